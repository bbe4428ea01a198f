"""Verdicts."""

from collections.abc import Iterable
from enum import StrEnum

from msgspec import Struct


class Health(StrEnum):
    """From best to worst."""

    HEALTHY = "healthy"
    UNKNOWN = "unknown"
    DEGRADED = "degraded"
    FAILED = "failed"


def worst(states: Iterable[Health]) -> Health:
    return max(states, key=list(Health).index, default=Health.UNKNOWN)


class Severity(StrEnum):
    NOTICE = "notice"
    DEGRADED = "degraded"
    FAILED = "failed"


class Action(StrEnum):
    NONE = "none"
    INSPECT = "inspect"
    RESET = "reset"
    REBOOT = "reboot"
    REPLACE = "replace"


class Fault(Struct, frozen=True):
    """`subject` is a `Device.key`, and `since` is Unix time."""

    subject: str
    reason: str
    severity: Severity
    action: Action
    summary: str
    evidence: str
    way_out: str
    since: float
    boot_id: str
    uuid: str = ""


class Verdict(Struct, frozen=True):
    """What sinks reconcile towards. Faults are oldest first."""

    devices: dict[str, Health] = {}
    faults: tuple[Fault, ...] = ()

    @property
    def node(self) -> Health:
        return worst([*self.devices.values(), *(Health(fault.severity) for fault in self.faults)])

    @property
    def sees_everything(self) -> bool:
        return bool(self.devices) and Health.UNKNOWN not in self.devices.values()
