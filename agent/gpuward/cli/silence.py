"""`gpuward silence`: makes a fault only a notice for a while."""

from pathlib import Path

import click

from gpuward.cli.options import (
    complete_reason,
    read_duration,
    with_device,
    with_json,
    with_settings,
)
from gpuward.cli.printing import echo
from gpuward.util.errors import InputError


@click.command()
@click.argument("reason", required=False, shell_complete=complete_reason)
@with_device
@click.option("--for", "duration", metavar="DURATION", help="How long it lasts, up to 90d.")
@click.option("--why", metavar="TEXT", help="The reason, for whoever is on call next.")
@click.option("--list", "should_list", is_flag=True, help="List the silences.")
@click.option("--end", "should_end", is_flag=True, help="End the silences that fit, now.")
@with_json
@with_settings
def silence(
    reason: str | None,
    device: str | None,
    duration: str | None,
    why: str | None,
    should_list: bool,
    should_end: bool,
    as_json: bool,
    config_file: Path | None,
    assignments: tuple[str, ...],
) -> None:
    """Make a fault only a notice, for a while.

    Until the silence ends, the fault REASON on that --device taints nothing and pages nobody. With
    no REASON it covers every fault of the device, and with no --device that fault on any. It
    survives restarts and reboots. A fault that still holds at its end is raised again.
    """
    from gpuward.cli.client.admin import operator_name, send_command
    from gpuward.cli.interventions import describe_silence
    from gpuward.daemon.admin import protocol

    command: protocol.AnyCommand
    if should_list or should_end:
        if duration or why or (should_list and should_end):
            raise InputError("--list and --end each go alone, with no --for or --why")
        command = (protocol.EndSilences if should_end else protocol.ListSilences)(reason, device)
    elif duration is None or not (why or "").strip():
        raise InputError("a silence needs an end and a reason: give --for 2h and --why TEXT")
    else:
        seconds = read_duration("--for", duration, "1s", protocol.LONGEST_SILENCE)
        command = protocol.StartSilence(seconds, why or "", operator_name(), reason, device)
    silences = send_command(command, config_file, assignments).silences
    verb = "Ended" if should_end else "Silenced"
    lines = [f"{verb}: {describe_silence(one)}" for one in silences] or [
        "There is no such silence."
    ]
    echo(as_json, {"ended" if should_end else "silences": silences}, "\n".join(lines))
