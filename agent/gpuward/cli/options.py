"""Options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import click

from gpuward.runtime.errors import InputError

Command = TypeVar("Command", bound=Callable[..., None])


def with_settings(command: Command) -> Command:
    """Adds the arguments `config_file` and `assignments`."""
    command = click.option(
        "--set", "assignments", metavar="KEY=VALUE", multiple=True, help="Change one setting."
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


def echo(as_json: bool, result: dict[str, object], text: str) -> None:
    import msgspec

    click.echo(msgspec.json.encode(result) if as_json else text)


def read_duration(option: str, text: str, shortest: str) -> float:
    from gpuward.config import values

    try:
        return values.duration(shortest, "1d")(text)
    except ValueError as error:
        raise InputError(f"{option} {text}: {error}") from None
