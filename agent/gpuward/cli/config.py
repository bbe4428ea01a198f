"""`gpuward config check` and `gpuward config show`."""

from pathlib import Path

import click

from gpuward.cli.options import with_json, with_settings
from gpuward.cli.printing import echo, echo_text


@click.group()
def config() -> None:
    """Check or show the settings, without starting the agent."""


@config.command()
@with_json
@with_settings
def check(as_json: bool, config_file: Path | None, assignments: tuple[str, ...]) -> None:
    """Check that the settings are valid.

    Exits with 0 if they are. Otherwise it names the line or variable to fix, and exits with 2.
    """
    from gpuward.config.loader import load_as_given
    from gpuward.outputs.registry import check_outputs

    loaded = load_as_given(config_file, assignments)
    check_outputs(loaded.settings)
    origins = loaded.origins
    text = f"The settings are valid: {len(origins)} given, and the rest at their defaults."
    echo(as_json, {"valid": True, "given": origins}, text)
    for warning in loaded.warnings():
        echo_text(f"Warning: {warning}", err=True)


@config.command()
@with_json
@with_settings
def show(as_json: bool, config_file: Path | None, assignments: tuple[str, ...]) -> None:
    """Print every setting, and where its value came from.

    Passwords and other secrets are hidden.
    """
    from gpuward.config import shown
    from gpuward.config.loader import load_with_origins

    settings, origins = load_with_origins(config_file, assignments)
    echo(as_json, shown.as_tree(settings), shown.as_yaml(settings, origins))
