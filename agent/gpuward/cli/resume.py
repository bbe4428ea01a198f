"""`gpuward resume`: ends a pause."""

from pathlib import Path

import click

from gpuward.cli.node_option import with_node_argument, with_why
from gpuward.cli.options import with_json, with_settings
from gpuward.cli.printing import echo


@click.command()
@with_why
@with_node_argument
@with_json
@with_settings
def resume(as_json: bool, config_file: Path | None, assignments: tuple[str, ...]) -> None:
    """Make the agent open its devices again after a pause."""
    from gpuward.cli.client.admin import send_command
    from gpuward.daemon.admin.protocol import Resume

    send_command(Resume(), config_file, assignments)
    echo(as_json, {"paused": False}, "Resumed.")
