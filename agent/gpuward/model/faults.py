"""Faults, the incidents that they form, and the verdict on a node."""

from collections.abc import Iterable
from enum import StrEnum

from msgspec import Struct
from msgspec.structs import replace

from gpuward.model.components import Component
from gpuward.model.interventions import Intervention, Silence
from gpuward.model.vendors import Vendor
from gpuward.model.workloads import Workload

# The subject of a fault that no one device can be named for.
NODE = "node"


class Health(StrEnum):
    """The state of a device or a node, from best to worst."""

    HEALTHY = "healthy"
    UNKNOWN = "unknown"
    DEGRADED = "degraded"
    FAILED = "failed"


def worst(states: Iterable[Health]) -> Health:
    return max(states, key=list(Health).index, default=Health.UNKNOWN)


class Severity(StrEnum):
    """How much a fault weighs, from mildest to gravest."""

    NOTICE = "notice"
    DEGRADED = "degraded"
    FAILED = "failed"


class Action(StrEnum):
    """What an operator should do about a fault, from mildest to gravest."""

    NONE = "none"
    INSPECT = "inspect"
    RESET = "reset"
    REBOOT = "reboot"
    REPLACE = "replace"


class Scope(StrEnum):
    """How much a fault puts out of use."""

    DEVICE = "device"
    NODE = "node"


class Clears(StrEnum):
    """What can clear a fault, besides a new card and `gpuward clear`, which clear any."""

    RECOVERY = "recovery"  # The reading recovers.
    RESET = "reset"  # The driver's recovery action returns to none.
    REBOOT = "reboot"  # The boot id changes.


class Origin(StrEnum):
    """Whose trouble a fault can be, from the most to the least telling about its card."""

    CARD = "card"  # Its own.
    SHARED = "shared"  # Its own, unless others show it too: a link has two ends.
    NODE = "node"  # Any card's, or the driver's. It is never held against the card that shows it.


class IncidentClass(StrEnum):
    """The kind of trouble that an incident is counted under. `faults.toml` sorts the faults."""

    BUS = "bus"
    MEMORY = "memory"
    FIRMWARE = "firmware"
    LINK = "link"
    HEAT = "heat"
    POWER = "power"
    NETWORK = "network"
    HOST = "host"
    SITE = "site"
    OTHER = "other"


_RANKS: dict[StrEnum, int] = {
    value: rank for kind in (Severity, Action, Origin) for rank, value in enumerate(kind)
}


def rank(value: Severity | Action | Origin) -> int:
    """Its position in its enum."""
    return _RANKS[value]


class Fault(Struct, frozen=True, kw_only=True):
    """One thing that is wrong with one subject. It is stored, and public as it is."""

    subject: str  # A `Device.key`, an NVSwitch's PCI slot, a `Component.subject`, or NODE.
    reason: str
    severity: Severity
    action: Action
    scope: Scope
    summary: str
    evidence: str
    clears: tuple[Clears, ...]
    way_out: str  # The remedy, for people.
    since: float  # Unix time.
    boot_id: str
    uuid: str = ""
    serial: str = ""
    workloads: tuple[Workload, ...] = ()
    drill: bool = False
    until: float | None = None  # When a drill ends.
    was_reset: bool = False  # A reset has been seen since, and it only waits for the checks.
    unverifiable: bool = False  # The reading that would show whether a reset mends it is hidden.
    vendor: Vendor | None = None  # None for a component.
    origin: Origin = Origin.CARD
    incident: str = ""
    component: Component | None = None  # What it is on, unless that is an accelerator or the node.
    from_outside: bool = False  # Its cause may be outside the node, and so strike many at once.
    by_rule: bool = False  # One of `health.rules` has raised it.
    # The severity that it will have again, once a silence or maintenance has ended.
    silenced_severity: Severity | None = None

    @property
    def own_severity(self) -> Severity:
        return self.silenced_severity or self.severity

    def is_repaired(self, boot_id: str) -> bool:
        """It has had the reset or the reboot that clears it, and only waits for the checks."""
        return self.was_reset or (self.boot_id != boot_id and Clears.REBOOT in self.clears)

    def silenced(self) -> "Fault":
        return replace(self, severity=Severity.NOTICE, silenced_severity=self.own_severity)

    @property
    def where(self) -> str:
        """Its subject, as people call it."""
        return self.component.title if self.component else self.subject

    @property
    def key(self) -> str:
        return fault_key(self.subject, self.reason, drill=self.drill)

    @property
    def key_by_card(self) -> str:
        """Unlike `key`, this stays the same when another card takes its card's slot."""
        return fault_key(self.uuid or self.subject, self.reason)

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
            key=lambda fault: (
                -rank(fault.action),
                fault.subject != cause.subject,
                fault.key != cause.key,
            ),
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

    @property
    def where(self) -> str:
        """Its subject, as people call it."""
        named = (fault.where for fault in self.faults if fault.subject == self.subject)
        return next(named, self.subject)

    @classmethod
    def alone(cls, fault: Fault) -> "Incident":
        return cls.of(fault.incident, fault, fault.since, [fault])


class Verdict(Struct, frozen=True):
    """Health's conclusion on a node, which the outputs report and the cluster acts on."""

    devices: dict[str, Health] = {}  # The accelerators, by subject.
    faults: tuple[Fault, ...] = ()  # The active ones, oldest first.
    notices: tuple[Fault, ...] = ()  # Those that last for a while. They change nobody's health.
    counted: bool = True  # False while there may be fewer devices than there should be.
    incidents: tuple[Incident, ...] = ()
    # The keys of faults from an earlier boot, while nothing shows that this is the same machine.
    doubted: frozenset[str] = frozenset()
    silences: tuple[Silence, ...] = ()
    maintenance: Intervention | None = None
    incident_totals: dict[str, int] = {}  # How many there have been, by `IncidentClass`.

    @property
    def node(self) -> Health:
        # Maintenance keeps a fault from paging, but it does not make the node healthy.
        is_hiding = self.maintenance and any(notice.silenced_severity for notice in self.notices)
        doubt = (Health.UNKNOWN,) if is_hiding or not self.counted else ()
        faults = (Health(fault.severity) for fault in self.faults)
        return worst([*self.devices.values(), *doubt, *faults])

    def is_hiding_a_fault_of(self, subject: str) -> bool:
        """Whether maintenance keeps a fault of it from being raised. It is then not healthy."""
        return self.devices.get(subject) is not Health.HEALTHY and any(
            notice.silenced_severity and notice.subject == subject for notice in self.notices
        )

    @property
    def failed(self) -> list[Fault]:
        return [fault for fault in self.faults if fault.severity is Severity.FAILED]

    @property
    def has_failed_only_from_outside(self) -> bool:
        """Such nodes get only a part of the budget, since one switch can fail hundreds."""
        return bool(self.failed) and all(fault.from_outside for fault in self.failed)

    @property
    def has_nothing_to_watch(self) -> bool:
        """There is no device, and no sign that there should be one."""
        return self.counted and not self.devices

    @property
    def sees_everything(self) -> bool:
        return self.counted and bool(self.devices) and Health.UNKNOWN not in self.devices.values()
