"""Options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import click

from gpuward.cli.completion import complete_setting
from gpuward.util.errors import InputError

Command = TypeVar("Command", bound=Callable[..., None])


def with_settings(command: Command) -> Command:
    """Adds the arguments `config_file` and `assignments`."""
    command = click.option(
        "--set",
        "assignments",
        metavar="KEY=VALUE",
        multiple=True,
        shell_complete=complete_setting,
        help="Change one setting.",
    )(command)
    return click.option(
        "--config",
        "config_file",
        metavar="FILE",
        type=click.Path(path_type=Path),
        help="A YAML file of settings.",
    )(command)


def with_json(command: Command) -> Command:
    """Adds the argument `as_json`."""
    return click.option("--json", "as_json", is_flag=True, help="Print JSON.")(command)


def with_patience(command: Command) -> Command:
    """Adds the argument `timeout`."""
    return click.option(
        "--timeout",
        metavar="DURATION",
        default="20s",
        show_default=True,
        help="How long the drivers get to answer.",
    )(command)


def with_agent(command: Command) -> Command:
    """Adds the arguments `url` and `ca_file`."""
    command = click.option(
        "--ca-file",
        metavar="FILE",
        type=click.Path(path_type=Path),
        help="Trust this authority for an https URL.",
    )(command)
    return click.option(
        "--url",
        metavar="URL",
        envvar="GPUWARD_URL",
        help="The agent, as in https://USER:PASSWORD@HOST:9400. Default: $GPUWARD_URL, "
        "else this machine's.",
    )(command)


def echo_json(result: object) -> None:
    """In ASCII, since some of the characters that JSON lets through can drive a terminal."""
    import json

    import msgspec

    click.echo(json.dumps(msgspec.to_builtins(result), separators=(",", ":")))


def echo_text(text: str, *, err: bool = False) -> None:
    from gpuward.util.logs import printable

    click.echo("\n".join(map(printable, text.split("\n"))), err=err)


def echo(as_json: bool, result: dict[str, object], text: str) -> None:
    if as_json:
        echo_json(result)
    else:
        echo_text(text)


def read_duration(option: str, text: str, shortest: str, longest: str = "1d") -> float:
    from gpuward.config import values

    try:
        return values.duration(shortest, longest)(text)
    except ValueError as error:
        raise InputError(f"{option} {text}: {error}") from None
