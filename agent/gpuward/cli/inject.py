"""`gpuward inject`: asks the running agent to raise a drill."""

from pathlib import Path

import click

from gpuward.cli.node_option import with_node, with_why
from gpuward.cli.options import (
    complete_reason,
    read_duration,
    with_device,
    with_json,
    with_settings,
)
from gpuward.cli.printing import echo


@click.command()
@click.argument("reason", shell_complete=complete_reason)
@with_device
@click.option(
    "--duration",
    "--for",
    metavar="DURATION",
    default="5m",
    show_default=True,
    help="How long the drill lasts.",
)
@with_why
@with_node
@with_json
@with_settings
def inject(
    reason: str,
    device: str | None,
    duration: str,
    as_json: bool,
    config_file: Path | None,
    assignments: tuple[str, ...],
) -> None:
    """Raise a practice fault (a drill) that ends by itself.

    The hardware is not touched, but the agent treats the drill as a real fault: it sends events,
    and may taint the node. REASON is a fault's name, such as xid-79; `gpuward explain` lists them.
    """
    from gpuward.cli.client.admin import send_command
    from gpuward.daemon.admin.protocol import Inject

    seconds = read_duration("--duration", duration, "1s")
    (fault,) = send_command(Inject(reason, seconds, device), config_file, assignments).faults
    text = f"Drill {fault.reason} ({fault.severity}) on {fault.where}. It ends in {seconds:g} s."
    if fault.silenced_severity:
        text += " A silence or maintenance makes it only a notice."
    echo(as_json, {"raised": [fault]}, text)
