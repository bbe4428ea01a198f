"""Verdicts."""

from collections.abc import Iterable
from enum import StrEnum

from msgspec import Struct

from gpuward.model.components import Component
from gpuward.model.vendors import Vendor
from gpuward.model.workloads import Workload

# The subject of a fault that no one device can be named for.
NODE = "node"


class Health(StrEnum):
    """From best to worst."""

    HEALTHY = "healthy"
    UNKNOWN = "unknown"
    DEGRADED = "degraded"
    FAILED = "failed"


def worst(states: Iterable[Health]) -> Health:
    return max(states, key=list(Health).index, default=Health.UNKNOWN)


class Severity(StrEnum):
    """From mildest to gravest."""

    NOTICE = "notice"
    DEGRADED = "degraded"
    FAILED = "failed"


class Action(StrEnum):
    """From mildest to gravest."""

    NONE = "none"
    INSPECT = "inspect"
    RESET = "reset"
    REBOOT = "reboot"
    REPLACE = "replace"


class Scope(StrEnum):
    DEVICE = "device"
    NODE = "node"


class Clears(StrEnum):
    """Ways out, besides the two that every fault has: a new card, and `gpuward clear`."""

    RECOVERY = "recovery"  # The reading recovers.
    RESET = "reset"  # The driver's recovery action returns to none.
    REBOOT = "reboot"  # The boot id changes.


class Origin(StrEnum):
    """Whose trouble a fault can be, from the most to the least telling about its card."""

    CARD = "card"  # Its own.
    SHARED = "shared"  # Its own, unless others show it too: a link has two ends.
    NODE = "node"  # Any card's, or the driver's. It is never held against the card that shows it.


_RANKS: dict[StrEnum, int] = {
    value: rank for kind in (Severity, Action, Origin) for rank, value in enumerate(kind)
}


def rank(value: Severity | Action | Origin) -> int:
    """Its position in its enum."""
    return _RANKS[value]


class Fault(Struct, frozen=True, kw_only=True):
    """Stored, and shown as it is on the Node and in the API. Times are Unix time.

    `subject` is a `Device.key`, an NVSwitch's PCI slot, or NODE. `until` is when a drill ends.
    `was_reset`: a reset has been seen since, and the fault only waits for the checks to pass.
    `unverifiable`: the reading that would show whether a reset mends it cannot be had.
    """

    subject: str
    reason: str
    severity: Severity
    action: Action
    scope: Scope
    summary: str
    evidence: str
    clears: tuple[Clears, ...]
    way_out: str
    since: float
    boot_id: str
    uuid: str = ""
    serial: str = ""
    workloads: tuple[Workload, ...] = ()
    drill: bool = False
    until: float | None = None
    was_reset: bool = False
    unverifiable: bool = False
    vendor: Vendor | None = None
    origin: Origin = Origin.CARD
    incident: str = ""
    component: Component | None = None  # What it is on, unless that is an accelerator or the node.

    @property
    def key(self) -> str:
        return fault_key(self.subject, self.reason, drill=self.drill)

    @property
    def gravity(self) -> tuple[int, int]:
        return rank(self.severity), rank(self.action)


def fault_key(subject: str, reason: str, *, drill: bool = False) -> str:
    """A drill has a key of its own, so that it can never stand in for the real thing."""
    return f"{subject}/{reason}/drill" if drill else f"{subject}/{reason}"


class Incident(Struct, frozen=True, kw_only=True):
    """One cause, with all the faults that it shows as, those with the gravest action first.

    `reason`, `summary` and the card are the cause's. `action` and `way_out` are the gravest.
    """

    id: str
    reason: str
    action: Action
    severity: Severity
    summary: str
    subject: str
    uuid: str
    serial: str
    since: float
    way_out: str
    drill: bool
    faults: tuple[Fault, ...]

    @classmethod
    def of(cls, name: str, cause: Fault, since: float, faults: Iterable[Fault]) -> "Incident":
        """`cause` may have cleared before its symptoms."""
        ordered = sorted(
            faults,
            key=lambda one: (-rank(one.action), one.subject != cause.subject, one.key != cause.key),
        )
        return cls(
            id=name,
            reason=cause.reason,
            action=ordered[0].action,
            severity=max((fault.severity for fault in ordered), key=rank),
            summary=cause.summary,
            subject=cause.subject,
            uuid=cause.uuid,
            serial=cause.serial,
            since=since,
            way_out=ordered[0].way_out,
            drill=cause.drill,
            faults=tuple(ordered),
        )

    @classmethod
    def alone(cls, fault: Fault) -> "Incident":
        return cls.of(fault.incident, fault, fault.since, [fault])


class Verdict(Struct, frozen=True):
    """What sinks reconcile towards. Faults are oldest first; `notices` stand, but weigh nothing.

    `counted` is false while there may be fewer devices than there should be. `doubted` are the
    keys of faults from an earlier boot, while nothing shows that this is still the same machine.
    """

    devices: dict[str, Health] = {}
    faults: tuple[Fault, ...] = ()
    notices: tuple[Fault, ...] = ()
    counted: bool = True
    incidents: tuple[Incident, ...] = ()
    doubted: frozenset[str] = frozenset()

    @property
    def node(self) -> Health:
        doubt = () if self.counted else (Health.UNKNOWN,)
        faults = (Health(fault.severity) for fault in self.faults)
        return worst([*self.devices.values(), *doubt, *faults])

    @property
    def failed(self) -> list[Fault]:
        return [fault for fault in self.faults if fault.severity is Severity.FAILED]

    @property
    def has_nothing_to_watch(self) -> bool:
        """There is no device, and no sign that there should be one."""
        return self.counted and not self.devices

    @property
    def sees_everything(self) -> bool:
        return self.counted and bool(self.devices) and Health.UNKNOWN not in self.devices.values()
