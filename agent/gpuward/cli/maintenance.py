"""`gpuward maintenance start` and `gpuward maintenance end`."""

from pathlib import Path

import click

from gpuward.cli.node_option import runnable, with_node_argument, with_why
from gpuward.cli.options import with_json, with_settings
from gpuward.cli.printing import echo


@click.group()
def maintenance() -> None:
    """Take the node out of service while you work on it."""


@maintenance.command()
@click.option("--why", metavar="TEXT", required=True, help="What is being done to the node.")
@with_node_argument
@with_json
@with_settings
def start(why: str, as_json: bool, config_file: Path | None, assignments: tuple[str, ...]) -> None:
    """Keep new work off the node, and page nobody for it.

    The node gets the taint gpuward.io/maintenance, which takes no slot of the budget. Running pods
    stay. New faults are only notices. It survives restarts and reboots, until `maintenance end`.
    """
    from gpuward.cli.client.admin import operator_name, send_command
    from gpuward.cli.interventions import closing_lines
    from gpuward.daemon.admin.protocol import StartMaintenance, checked_why

    command = StartMaintenance(checked_why(why), operator_name())
    reply = send_command(command, config_file, assignments)
    text = "In maintenance: new faults are only notices, until `gpuward maintenance end`."
    result: dict[str, object] = {"maintenance": reply.maintenance, "warning": reply.warning or None}
    echo(as_json, result, "\n".join([runnable(text), *closing_lines(reply)]))


@maintenance.command()
@with_why
@with_node_argument
@with_json
@with_settings
def end(as_json: bool, config_file: Path | None, assignments: tuple[str, ...]) -> None:
    """Validate the node, and then let it take work again.

    A fault that still holds is raised now. `gpuward validate` follows the validation.
    """
    from gpuward.cli.client.admin import send_command
    from gpuward.cli.interventions import closing_lines
    from gpuward.daemon.admin.protocol import EndMaintenance

    reply = send_command(EndMaintenance(), config_file, assignments)
    text = "The node was not in maintenance."
    if reply.maintenance:
        text = "Maintenance has ended. The node takes work again once it has passed validation."
    result: dict[str, object] = {"ended": reply.maintenance, "raised": reply.faults}
    result["warning"] = reply.warning or None
    echo(as_json, result, "\n".join([text, *closing_lines(reply, "Still there")]))
