"""What has been done to keep work off a failed node."""

from enum import StrEnum
from types import MappingProxyType
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from gpuward.model.events import EventType
from gpuward.model.faults import Verdict

_OF_THE_FAULT = ("reason", "severity", "action", "subject", "uuid", "evidence", "workloads")


class Mode(StrEnum):
    """From least to most cautious."""

    ENFORCE = "enforce"
    OBSERVE = "observe"
    OFF = "off"


class Role(StrEnum):
    """What a taint of ours is for, whatever its key."""

    UNHEALTHY = "unhealthy"
    DEGRADED = "degraded"
    UNVALIDATED = "unvalidated"  # The user's to add, and ours to lift.

    @property
    def default_key(self) -> str:
        return f"gpuward.io/{self}"


DEFAULT_KEYS = MappingProxyType({role: role.default_key for role in Role})


class QuarantineState(StrEnum):
    NONE = "none"
    APPLIED = "applied"
    WITHHELD = "withheld"


class Cause(StrEnum):
    BUDGET = "budget"
    UNCHECKED = "unchecked"
    OVERRIDE = "override"


_WHY = {
    Cause.BUDGET: "the fleet's budget is used up",
    Cause.UNCHECKED: "the fleet's budget cannot be checked",
    Cause.OVERRIDE: "an admin has set gpuward.io/override",
}


class Quarantine(Struct, frozen=True):
    """With `dry_run`, it is what enforcing would have done. `what` is the taint or the rules."""

    standing: QuarantineState = QuarantineState.NONE
    what: str = ""
    cause: Cause | None = None
    dry_run: bool = False

    @property
    def summary(self) -> str:
        if self.standing is QuarantineState.NONE:
            return "not quarantined"
        verb = "would be" if self.dry_run else "is"
        why = f": {_WHY[self.cause]}" if self.cause else f": {self.what}"
        return f"quarantine {verb} {self.standing}{why}"


def describe_change(
    before: Quarantine, after: Quarantine, verdict: Verdict
) -> tuple[EventType, dict[str, Any]] | None:
    """The event that a change calls for, and its data."""
    if after.standing is QuarantineState.NONE:
        if before.standing is not QuarantineState.APPLIED:
            return None
        kind, told = EventType.LIFTED, before
        message = f"Quarantine {'would be' if before.dry_run else 'is'} lifted"
    elif replace(before, what=after.what) == after and (not before.what or after.cause):
        return None  # A restart forgets the wording, and nothing else.
    else:
        kind = (
            EventType.APPLIED if after.standing is QuarantineState.APPLIED else EventType.WITHHELD
        )
        told, message = after, after.summary[0].upper() + after.summary[1:]
    failed = verdict.failed
    drill = all(fault.drill for fault in failed) if failed else "=drill-" in told.what
    cause = {name: getattr(failed[0], name) for name in _OF_THE_FAULT} if failed else {}
    return kind, {
        **cause,
        "message": message + " (a drill)" * drill,
        "taint": told.what,
        "cause": told.cause,
        "dry_run": told.dry_run,
        "drill": drill,
    }
