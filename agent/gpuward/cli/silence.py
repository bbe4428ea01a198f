"""`gpuward silence`: makes a fault only a notice for a while."""

import time
from pathlib import Path
from typing import TYPE_CHECKING

import click

from gpuward.cli.node_option import remote_agent, with_node
from gpuward.cli.options import (
    complete_reason,
    read_duration,
    with_device,
    with_json,
    with_settings,
)
from gpuward.cli.printing import echo
from gpuward.util.errors import InputError, UserError

if TYPE_CHECKING:
    from gpuward.daemon.admin.protocol import Reply


@click.command()
@click.argument("reason", required=False, shell_complete=complete_reason)
@with_device
@click.option(
    "--for", "duration", metavar="DURATION", help="How long it lasts, such as 2h. At most 90d."
)
@click.option("--why", metavar="TEXT", help="The reason, for whoever is on call next.")
@click.option("--list", "should_list", is_flag=True, help="List the silences.")
@click.option(
    "--end",
    "should_end",
    is_flag=True,
    help="End the silences of that REASON and --device, or all.",
)
@with_node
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

    \b
    gpuward silence xid-63 --device 3 --for 7d --why "RMA 4711"
    gpuward silence --list
    gpuward silence xid-63 --device 3 --end
    """
    from gpuward.cli.client.admin import operator_name, send_command
    from gpuward.cli.interventions import closing_lines, describe_silence
    from gpuward.daemon.admin import protocol

    if should_list and should_end:
        raise InputError("give --list or --end, not both")
    if (should_list or should_end) and duration is not None:
        raise InputError("--list and --end take no --for")
    if should_list and why is not None:
        raise InputError("--list takes no --why")
    result: dict[str, object]
    if should_list:
        reply = _list(reason, device, config_file, assignments)
        verb, result, closing = "Silenced", {"silences": reply.silences}, []
    elif should_end:
        signed = "" if why is None else protocol.checked_why(why)
        ending = protocol.EndSilences(reason, device)
        reply = send_command(ending, config_file, assignments, signed)
        verb, closing = "Ended", closing_lines(reply, "Raised again")
        result = {"ended": reply.silences, "raised": reply.faults, "warning": reply.warning or None}
    elif duration is None or why is None:
        raise InputError("a silence needs an end and a reason: give --for 2h and --why TEXT")
    else:
        seconds = read_duration("--for", duration, "1s", protocol.LONGEST_SILENCE)
        asked = protocol.checked_why(why), operator_name()
        command = protocol.StartSilence(seconds, *asked, reason, device)
        reply = send_command(command, config_file, assignments)
        verb, closing = "Silenced", closing_lines(reply, "Now only a notice")
        result = {"silences": reply.silences, "covered": reply.faults}
        result["warning"] = reply.warning or None
    now = time.time() if should_list or should_end else reply.silences[0].since
    lines = [f"{verb}: {describe_silence(one, now)}" for one in reply.silences]
    if not lines:
        lines = ["There is no such silence." if reason or device else "There is no silence."]
    echo(as_json, result, "\n".join([*lines, *closing]))


def _list(
    reason: str | None, device: str | None, config_file: Path | None, assignments: tuple[str, ...]
) -> "Reply":
    """With no agent, the whole list can still be read from the state file."""
    from gpuward import config
    from gpuward.daemon.admin import protocol

    settings = config.load_to_reach_agent(config_file, assignments)
    if remote := remote_agent(settings):
        return remote.send(protocol.ListSilences(reason, device))
    try:
        return protocol.send(settings.state_dir, protocol.ListSilences(reason, device))
    except UserError as error:
        if (reason, device) != (None, None) or protocol.is_listening(settings.state_dir):
            raise
        from gpuward.cli.client import saved

        settings = config.load(config_file, assignments)  # Saved faults are rated by the policy.
        state = saved.restore(settings, saved.instead_of_agent(settings, error))
        return protocol.Reply(silences=list(state.memory.silences))
