"""What the ladder says of itself: its status, its events, and what it would do."""

from typing import Any

import msgspec
from msgspec import Struct

from gpuward.health.repair.state import Ladder
from gpuward.model.events import EventType
from gpuward.model.moments import Moment
from gpuward.model.repair import RepairStatus, Rung


class RepairEvent(Struct, frozen=True):
    """A repair has started, finished or stopped."""

    type: EventType
    status: RepairStatus
    message: str
    outcome: str = ""  # Once finished: "repaired", "handed-over" or "called-off".

    @property
    def data(self) -> dict[str, Any]:
        """The `data` of its CloudEvent."""
        status = msgspec.structs.asdict(self.status)
        return {**status, "message": self.message, "outcome": self.outcome}


class Plan(Struct, frozen=True, kw_only=True):
    """What a repair would do now. Its members are public."""

    up_to: Rung
    incident: str = ""  # Empty if there is nothing to repair.
    reason: str = ""
    subjects: tuple[str, ...] = ()
    rung: Rung = Rung.NONE  # The one that it would start at.
    steps: tuple[str, ...] = ()  # In order, for people.
    blockers: tuple[str, ...] = ()  # All that holds it up now, each with its way out.
    summary: str


def status(ladder: Ladder, now: Moment) -> RepairStatus | None:
    """None while there is no repair."""
    repair = ladder.repair
    if repair is None:
        return None
    deadline = None
    if repair.deadline is not None:
        deadline = round(now.wall + repair.deadline - ladder.clock.offset - now.uptime)
    return RepairStatus(
        incident=repair.incident,
        reason=repair.reason,
        subjects=repair.subjects,
        rung=repair.rung,
        phase=repair.phase,
        since=repair.since,
        detail=repair.detail,
        cause=repair.cause,
        way_out=repair.way_out,
        deadline=deadline,
        dry_run=repair.dry_run,
    )
