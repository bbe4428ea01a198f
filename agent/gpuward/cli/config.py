"""config check and config show."""

from pathlib import Path

import click

from gpuward.cli.options import echo, with_json, with_settings


@click.group()
def config() -> None:
    """Check the settings, or show them."""


@config.command()
@with_json
@with_settings
def check(as_json: bool, config_file: Path | None, assignments: tuple[str, ...]) -> None:
    """Exit with 0 if the settings are valid, and otherwise with 2 and the line to fix."""
    from gpuward.config.loader import load_with_origins
    from gpuward.outputs.registry import check_outputs

    settings, origins = load_with_origins(config_file, assignments)
    check_outputs(settings)
    text = f"The settings are valid: {len(origins)} given, and the rest at their defaults."
    echo(as_json, {"valid": True, "given": origins}, text)


@config.command()
@with_json
@with_settings
def show(as_json: bool, config_file: Path | None, assignments: tuple[str, ...]) -> None:
    """Print the settings in effect, and where each came from. Secrets are hidden."""
    from gpuward.config import shown
    from gpuward.config.loader import load_with_origins

    settings, origins = load_with_origins(config_file, assignments)
    echo(as_json, shown.as_tree(settings), shown.as_yaml(settings, origins))
