"""What has been done to keep work off a failed node."""

from enum import StrEnum
from types import MappingProxyType
from typing import Any

from msgspec import Struct

from gpuward.model.events import EventType
from gpuward.model.faults import Verdict

_OF_THE_FAULT = ("reason", "severity", "action", "subject", "uuid", "evidence", "workloads")


class Mode(StrEnum):
    """Whether taints are written, only reported, or left alone. From least to most cautious."""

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
MAINTENANCE_KEY = "gpuward.io/maintenance"  # No setting renames it.


class QuarantineState(StrEnum):
    """Whether a node is quarantined. `withheld`: it should be, but something forbids it."""

    NONE = "none"
    APPLIED = "applied"
    WITHHELD = "withheld"


class Cause(StrEnum):
    """Why a quarantine is withheld."""

    BUDGET = "budget"
    NETWORK = "network"  # What is left of the budget is kept for broken hardware.
    UNCHECKED = "unchecked"
    OVERRIDE = "override"


_WHY = {
    Cause.BUDGET: "{budget} is used up",
    Cause.NETWORK: "only its network has failed, and the rest of {budget} is for broken hardware",
    Cause.UNCHECKED: "the fleet's budget cannot be checked",
    Cause.OVERRIDE: "an admin has set gpuward.io/override",
}


class Quarantine(Struct, frozen=True):
    """What has been done to keep work off the node. Its members are public, in the status."""

    standing: QuarantineState = QuarantineState.NONE
    what: str = ""  # The taint or the rules, for people.
    cause: Cause | None = None
    dry_run: bool = False  # Nothing was done: this is what enforcing would have done.
    drill: bool = False  # The taint is only for a drill.
    by_device: bool = False  # Only the failed devices are tainted, and the others take work.
    full_pool: str = ""  # The entry of `pools` whose budget has no room, if it is not the fleet's.

    @property
    def waits_for_a_slot(self) -> bool:
        return self.cause in (Cause.BUDGET, Cause.NETWORK)

    @property
    def summary(self) -> str:
        if self.standing is QuarantineState.NONE:
            return "not quarantined"
        verb = "would be" if self.dry_run else "is"
        budget = f"pool {self.full_pool}'s budget" if self.full_pool else "the fleet's budget"
        why = _WHY[self.cause].format(budget=budget) if self.cause else self.what
        return f"quarantine {verb} {self.standing}: {why}"


def describe_change(
    before: Quarantine, after: Quarantine, verdict: Verdict
) -> tuple[EventType, dict[str, Any]] | None:
    """The event that a change calls for, and its data."""
    if after.standing is QuarantineState.NONE:
        if before.standing is not QuarantineState.APPLIED:
            return None
        kind, quarantine = EventType.LIFTED, before
        message = f"Quarantine {'would be' if before.dry_run else 'is'} lifted"
    elif _is_the_same_decision(before, after):
        return None
    else:
        is_applied = after.standing is QuarantineState.APPLIED
        kind, quarantine = EventType.APPLIED if is_applied else EventType.WITHHELD, after
        message = after.summary[0].upper() + after.summary[1:]
    failed = verdict.failed
    drill = all(fault.drill for fault in failed) if failed else quarantine.drill
    oldest_failure = {name: getattr(failed[0], name) for name in _OF_THE_FAULT} if failed else {}
    return kind, {
        **oldest_failure,
        "message": f"{message} (a drill)" if drill else message,
        "taint": quarantine.what,
        "cause": quarantine.cause,
        "dry_run": quarantine.dry_run,
        "drill": drill,
    }


def _is_the_same_decision(before: Quarantine, after: Quarantine) -> bool:
    """Another taint is a change only if it is applied. After a restart the old may be unknown."""
    if before.standing is not after.standing or before.cause is not after.cause:
        return False
    if before.dry_run != after.dry_run:
        return False
    return after.cause is not None or before.what in ("", after.what)
