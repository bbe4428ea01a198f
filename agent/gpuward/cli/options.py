"""The options that several commands share, and the shell's completions for their values."""

import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import click

from gpuward.cli import kubectl
from gpuward.util.errors import InputError

Command = TypeVar("Command", bound=Callable[..., None])


def complete_setting(_context: click.Context, _option: click.Parameter, typed: str) -> list[str]:
    from gpuward.config.schema import KEYS

    return [f"{key}=" for key in KEYS if key.startswith(typed)]


def complete_reason(context: click.Context, _argument: click.Parameter, typed: str) -> list[str]:
    from gpuward import config
    from gpuward.health.catalogue import reasons

    known, given = reasons(), context.params
    with contextlib.suppress(InputError):  # The command itself will say what is wrong.
        settings = config.load(given.get("config_file"), given.get("assignments") or ())
        known += [rule.reason for rule in settings.health.rules or ()]
    return [reason for reason in known if reason.startswith(typed.lower())]


def with_settings(command: Command) -> Command:
    """Add the arguments `config_file` and `assignments`."""
    command = click.option(
        "--set",
        "assignments",
        metavar="KEY=VALUE",
        multiple=True,
        callback=lambda _context, _option, given: kubectl.as_assignments(given),
        shell_complete=complete_setting,
        help="Change one setting, such as log.level=debug. May be repeated. "
        "`gpuward config show` lists the keys.",
    )(command)
    return click.option(
        "--config",
        "config_file",
        metavar="FILE",
        type=click.Path(path_type=Path),
        envvar="GPUWARD_CONFIG",
        help="Read the settings from this YAML file. Default: $GPUWARD_CONFIG.",
    )(command)


def with_json(command: Command) -> Command:
    """Add the argument `as_json`."""
    return click.option("--json", "as_json", is_flag=True, help="Print JSON instead of text.")(
        command
    )


def with_selector(command: Command) -> Command:
    """Add the argument `selector`."""
    return click.option(
        "-l",
        "--selector",
        metavar="LABELS",
        default="",
        help="Show only nodes with these labels, as in kubectl: pool=train.",
    )(command)


def with_device(command: Command) -> Command:
    """Add the argument `device`."""
    return click.option(
        "--device",
        "--gpu",
        metavar="DEVICE",
        help="Which device: its index, UUID, serial number or PCI address, "
        "or an RDMA port such as mlx5_0/1.",
    )(command)


def with_driver_timeout(command: Command) -> Command:
    """Add the argument `timeout`."""
    return click.option(
        "--timeout",
        metavar="DURATION",
        default="20s",
        show_default=True,
        help="How long to wait for the drivers to answer.",
    )(command)


def with_agent(command: Command) -> Command:
    """Add the arguments `url` and `ca_file`."""
    command = click.option(
        "--ca-file",
        metavar="FILE",
        type=click.Path(path_type=Path),
        help="For an https URL, trust the certificate authority in this PEM file.",
    )(command)
    return click.option(
        "--url",
        metavar="URL",
        envvar="GPUWARD_URL",
        help="Ask the agent at this address, such as https://USER:PASSWORD@HOST:9400. "
        "Default: $GPUWARD_URL, or else the agent on this machine.",
    )(command)


def read_duration(option: str, text: str, shortest: str, longest: str = "1d") -> float:
    """The seconds in an option's value, such as `5m`. Raises InputError."""
    from gpuward.config import values

    try:
        return values.duration(shortest, longest)(text)
    except ValueError as error:
        raise InputError(f"{option} {text}: {error}") from None
