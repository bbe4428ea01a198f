"""`gpuward repair`: has the running agent repair its failed node now."""

import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gpuward.cli.node_option import runnable, with_node_argument, with_why
from gpuward.cli.options import with_json, with_settings
from gpuward.cli.printing import echo, echo_text
from gpuward.util.errors import RefusedError, UserError

if TYPE_CHECKING:
    from gpuward.cli.client.agent import AgentClient
    from gpuward.model.repair import RepairStatus

POLL_SECONDS = 0.25
LONGEST_SILENCE = 1800.0  # Of the agent, as while its node boots.


@click.command()
@click.option(
    "--up-to",
    type=click.Choice(["reset", "reboot", "replace"], case_sensitive=False),
    help="How far this repair may go. The default is repair.up_to, or reset where that is none.",
)
@click.option("--dry-run", is_flag=True, help="Only say what it would do, and what holds it up.")
@click.option(
    "--wait", is_flag=True, help="Follow the repair to its end. Ctrl-C leaves it running."
)
@with_why
@with_node_argument
@with_json
@with_settings
def repair(
    up_to: str | None,
    dry_run: bool,
    wait: bool,
    as_json: bool,
    config_file: Path | None,
    assignments: tuple[str, ...],
) -> None:
    """Repair this failed node now, by a reset or a reboot.

    It also takes up a repair that has stopped. The safety rules hold as they do for a repair that
    nobody has asked for: it never acts on a healthy node, or without the API server.

    Exits with 0 once the repair has begun, and with 1 if it is refused or has stopped. With --wait,
    it exits with 0 only if the node is repaired.
    """
    import msgspec

    from gpuward import config
    from gpuward.cli.client.admin import send_to_agent
    from gpuward.cli.client.agent import AgentClient
    from gpuward.daemon.admin.protocol import Repair
    from gpuward.model.repair import Phase, RepairStatus, Rung

    if dry_run and wait:
        raise click.UsageError("--dry-run does nothing that --wait could wait for")
    settings = config.load_to_reach_agent(config_file, assignments)
    reply = send_to_agent(Repair(Rung(up_to) if up_to else None, dry_run), settings)
    if dry_run:
        plan = msgspec.json.decode(reply.body)
        echo(as_json, {"dry_run": True, **plan}, runnable(_plan_text(plan)))
        return
    agent = AgentClient.find(settings, None, None)
    status = msgspec.json.decode(reply.body, type=RepairStatus | None)
    if wait:
        status = _follow(agent, status, is_quiet=as_json)
    outcome, text = _outcome(agent, status)
    echo(as_json, {"outcome": outcome, "repair": status}, runnable(text))
    is_well = outcome == "repaired" if wait else outcome != Phase.STOPPED
    sys.exit(0 if is_well else 1)


def _plan_text(plan: dict[str, Any]) -> str:
    summary = f"Repair up to {plan['up_to']}: {plan['summary']}."
    blockers = [f"  - {blocker}" for blocker in plan["blockers"]]
    if blockers:
        blockers.insert(0, "What holds it up now:")
    return "\n".join([summary, *blockers, "This is a dry run: nothing was done."])


def _follow(
    agent: "AgentClient", status: "RepairStatus | None", *, is_quiet: bool
) -> "RepairStatus | None":
    """Until the repair has ended or halted. An agent that restarts or reboots is asked again."""
    shown, heard = "", time.time()
    while status and not (status.is_halted or status.dry_run):
        if status.summary != shown and not is_quiet:
            echo_text(f"Repair: {(shown := status.summary)}")
        time.sleep(POLL_SECONDS)
        try:
            found = agent.status()
        except UserError as error:
            if time.time() > heard + LONGEST_SILENCE or isinstance(error, RefusedError):
                raise
            continue
        heard = time.time()
        # An agent that has lost its state file knows of the repair only once it has read its Node.
        if found.repair or (found.ready and found.quarantine):
            status = found.repair
    return status


def _outcome(agent: "AgentClient", status: "RepairStatus | None") -> tuple[str, str]:
    """How the repair stands: one word for `--json`, and a text."""
    from gpuward.model.events import EventType

    if status:
        text = f"Repair: {status.summary}\n{status.way_out}".strip()
        if status.is_halted:
            return status.phase, text
        if status.dry_run:
            return "dry-run", text
        return "under-way", f"{text}\n`gpuward status` shows how it goes on."
    for event in reversed(agent.events().events):
        if event.kind == EventType.REPAIR_FINISHED:
            return event.data["outcome"], event.message
        if event.kind == EventType.REPAIR_STARTED:
            break
    return "unknown", "The repair is over, and the agent has no record of how it ended."
