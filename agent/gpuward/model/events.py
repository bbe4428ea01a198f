"""Changes of health, and their public form: CloudEvents 1.0."""

from datetime import UTC, datetime
from enum import Enum, StrEnum, auto
from typing import Any
from urllib.parse import quote

import msgspec
from msgspec import Struct

from gpuward.model.devices import Device
from gpuward.model.faults import Fault, Incident, Severity

TYPE_PREFIX = "io.gpuward."


class EventType(StrEnum):
    RAISED = "fault.raised"
    CLEARED = "fault.cleared"
    NOTICE = "notice"
    APPLIED = "quarantine.applied"
    WITHHELD = "quarantine.withheld"
    LIFTED = "quarantine.lifted"
    PASSED = "validation.passed"
    FAILED = "validation.failed"


class Level(Enum):
    """How alarming an event is. The names are those of log levels."""

    INFO = auto()
    WARNING = auto()
    ERROR = auto()


_WARNINGS = (EventType.RAISED, EventType.APPLIED, EventType.WITHHELD, EventType.FAILED)


class HealthEvent(Struct, frozen=True):
    """`note` says why a fault cleared, or why a line was only a notice."""

    type: EventType
    fault: Fault
    note: str = ""
    incident: Incident | None = None  # The one that a raised fault is part of.


class CloudEvent(Struct, frozen=True, kw_only=True):
    """An event in its public form. What `data` holds depends on the type."""

    specversion: str = "1.0"
    id: str
    source: str
    type: str
    subject: str
    time: str
    datacontenttype: str = "application/json"
    data: dict[str, Any]

    @property
    def kind(self) -> str:
        """An `EventType`, or a type that only a later release knows."""
        return self.type.removeprefix(TYPE_PREFIX)

    @property
    def message(self) -> str:
        return str(self.data.get("message", ""))

    @property
    def level(self) -> Level:
        if self.kind == EventType.RAISED and self.data.get("severity") == Severity.FAILED:
            return Level.ERROR
        return Level.WARNING if self.kind in _WARNINGS else Level.INFO


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")[:-6] + "Z"


def identity(device: Device) -> dict[str, Any]:
    names = ("vendor", "uuid", "pci", "serial", "model")
    return {"gpu": device.index, **{name: str(getattr(device, name)) for name in names}}


def cloud_event(
    kind: EventType, subject: str, data: dict[str, Any], *, event_id: str, node: str, wall: float
) -> CloudEvent:
    """`data` has a `message`, which says it all in a sentence."""
    return CloudEvent(
        id=event_id,
        source=f"/nodes/{quote(node, safe='')}",
        type=TYPE_PREFIX + kind,
        subject=subject,
        time=timestamp(wall),
        data=msgspec.to_builtins(data),
    )


def fault_data(event: HealthEvent, device: Device | None) -> dict[str, Any]:
    fault, incident = event.fault, event.incident
    what = (
        f"{fault.reason}{' (a drill)' * fault.drill} on {device.name if device else fault.subject}"
    )
    pods = sorted({f"{workload.namespace}/{workload.pod}" for workload in fault.workloads})
    hit = f" Workloads: {', '.join(pods[:5])}{' and more' * (len(pods) > 5)}." if pods else ""
    if event.type is EventType.CLEARED:
        message = f"Fault {what} has cleared: {event.note}"
    elif event.type is EventType.NOTICE:
        message = f"Notice {what}: {fault.evidence}{f' ({event.note})' * bool(event.note)}{hit}"
    else:
        message = f"Fault {what}, {fault.severity}: {fault.summary} [{fault.evidence}].{hit} "
        if incident and (incident.subject, incident.reason) != (fault.subject, fault.reason):
            message += f"It is a symptom of {incident.reason} on {incident.subject}. "
        message += (incident or fault).way_out
    data = {
        **msgspec.structs.asdict(fault),
        "message": message,
        "note": event.note,
        "device": identity(device) if device else None,
    }
    if incident:
        data |= {"incident_reason": incident.reason, "incident_action": incident.action}
    return data
