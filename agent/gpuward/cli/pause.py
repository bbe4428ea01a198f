"""`gpuward pause`: asks the running agent to close its devices."""

from pathlib import Path

import click

from gpuward.cli.node_option import runnable, with_node_argument, with_why
from gpuward.cli.options import with_json, with_settings
from gpuward.cli.printing import echo


@click.command()
@with_why
@with_node_argument
@with_json
@with_settings
def pause(as_json: bool, config_file: Path | None, assignments: tuple[str, ...]) -> None:
    """Make the agent close its devices, as before a reset.

    A device cannot be reset, nor its driver unloaded, while a process has it open. The agent
    reports the devices' health as unknown until `gpuward resume` or a reboot. A restart of the
    agent does not end the pause.
    """
    from gpuward.cli.client.admin import operator_name, send_command
    from gpuward.daemon.admin.protocol import Pause

    send_command(Pause(operator_name()), config_file, assignments)
    text = "Paused: the agent has no device open, and reports unknown until `gpuward resume`."
    echo(as_json, {"paused": True}, runnable(text))
