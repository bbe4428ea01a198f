"""Reads the state file, for when no agent is running."""

import contextlib
import shutil
import tempfile
import time
from pathlib import Path

from msgspec.structs import replace

from gpuward import __version__
from gpuward.cli.printing import echo_text
from gpuward.config import Settings
from gpuward.config.schema import InForce
from gpuward.daemon.store.database import FILE_NAME, CorruptError, Database, Saved
from gpuward.health import machine, repair
from gpuward.health.card_records import history
from gpuward.health.state import HealthState
from gpuward.model.faults import Health, worst
from gpuward.model.repair import RepairStatus
from gpuward.model.status import NodeStatus
from gpuward.model.tolerant import salvage
from gpuward.model.validation import Stage, ValidationStatus
from gpuward.sources.host.boot import read_boot_id
from gpuward.util import clock
from gpuward.util.errors import UserError


def read_saved(state_dir: Path) -> Saved | None:
    """None if there is no file. It reads a copy: opening it may roll it back or migrate it."""
    source = state_dir / FILE_NAME
    try:
        with tempfile.TemporaryDirectory(prefix="gpuward-") as folder:
            for name in (FILE_NAME, f"{FILE_NAME}-journal"):
                with contextlib.suppress(FileNotFoundError):
                    shutil.copyfile(state_dir / name, Path(folder, name))
            return Database(Path(folder)).load()
    except (OSError, CorruptError) as error:
        cause = getattr(error, "strerror", None) or error
        raise UserError(f"cannot read {source}: {cause}") from None


def restore(settings: Settings, saved: Saved) -> HealthState:
    """What an agent would start with now: a silence may have run out, or a reboot ended a pause."""
    try:
        boot_id = read_boot_id(settings.host.procfs)
    except OSError:
        boot_id = saved.memory.boot_id
    # The tool's settings need not be the agent's, so no fault is rated anew by them.
    policy = replace(InForce(settings, is_settled=False).policy(), node=saved.memory.node)
    return machine.start(saved.memory, boot_id, policy, clock.now()).state


def status_of(settings: Settings, saved: Saved) -> NodeStatus:
    """The status that the state file gives. No device is read, so it is never healthy."""
    state = restore(settings, saved)
    memory, verdict = state.memory, state.verdict
    check, detail = "agent", "no agent answers"
    if verdict.maintenance:
        check, detail = "maintenance", "the node is in maintenance"
    return NodeStatus(
        node=memory.node or settings.node,
        health=worst([verdict.node, Health.UNKNOWN]),
        faults=verdict.faults,
        incidents=verdict.incidents,
        validation=ValidationStatus(Stage.PENDING, check, detail),
        silences=verdict.silences,
        maintenance=verdict.maintenance,
        pool=memory.pool or None,
        repair=_repair_in(saved),
        version=__version__,
        time=round(time.time(), 3),
        boot_id=memory.boot_id,
        ready=False,
        paused=memory.pause is not None,
        pause=memory.pause,
        devices=[],
        notices=verdict.notices,
        quarantine_summary=None,
        problems=[],
        suspect=history.suspicion(memory, time.time()),
        from_state_file=True,
    )


def _repair_in(saved: Saved) -> RepairStatus | None:
    """The saved repair, without its deadline: no agent is running to enforce that."""
    if saved.repair is None:
        return None
    status = repair.status(salvage(saved.repair, repair.Ladder), clock.now())
    return status and replace(status, deadline=None)


def instead_of_agent(settings: Settings, error: UserError) -> Saved:
    """Read the state file, and say on stderr why. Raises `error` if there is no such file."""
    saved = read_saved(settings.state_dir)
    if saved is None:
        raise error
    echo_text(f"Reading the state file, since {error}", err=True)
    return saved
