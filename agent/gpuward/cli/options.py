"""Options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import click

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
