"""`gpuward clear`: tells the running agent that a fault has been repaired."""

from pathlib import Path

import click

from gpuward.cli.node_option import with_node, with_why
from gpuward.cli.options import complete_reason, with_device, with_json, with_settings
from gpuward.cli.printing import echo


@click.command()
@click.argument("reason", required=False, shell_complete=complete_reason)
@with_device
@with_why
@with_node
@with_json
@with_settings
def clear(
    reason: str | None,
    device: str | None,
    as_json: bool,
    config_file: Path | None,
    assignments: tuple[str, ...],
) -> None:
    """Clear faults after you have repaired them.

    It clears all faults, or only those with one REASON (such as xid-79) or on one --device. A
    fault whose reading is still bad is raised again. Clearing a missing card tells the agent that
    the card was removed on purpose.

    If no fault is left, it also tells validation to stop waiting for what the node had before,
    such as a device plugin's capacity.
    """
    from gpuward.cli.client.admin import send_command
    from gpuward.daemon.admin.protocol import Clear

    reply = send_command(Clear(reason, device), config_file, assignments)
    lines = [f"Cleared {fault.reason} on {fault.where}." for fault in reply.faults]
    if not lines:
        lines.append("No such fault is active.")
    result: dict[str, object] = {"cleared": reply.faults}
    if reply.given_up:
        lines.append(f"No longer waiting for {reply.given_up}.")
        result["no_longer_awaited"] = reply.given_up
    echo(as_json, result, "\n".join(lines))
