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
MOST_NAMED_PODS = 5


class EventType(StrEnum):
    """The types of event, without `TYPE_PREFIX`."""

    RAISED = "fault.raised"
    CLEARED = "fault.cleared"
    NOTICE = "notice"
    APPLIED = "quarantine.applied"
    WITHHELD = "quarantine.withheld"
    LIFTED = "quarantine.lifted"
    PASSED = "validation.passed"
    FAILED = "validation.failed"
    SILENCE_STARTED = "silence.started"
    SILENCE_ENDED = "silence.ended"
    MAINTENANCE_STARTED = "maintenance.started"
    MAINTENANCE_ENDED = "maintenance.ended"
    REQUEST_RECEIVED = "request.received"
    REPAIR_STARTED = "repair.started"
    REPAIR_FINISHED = "repair.finished"
    REPAIR_STOPPED = "repair.stopped"
    LOAD_TEST_FINISHED = "loadtest.finished"


class Level(Enum):
    """How alarming an event is. The names are those of log levels."""

    INFO = auto()
    WARNING = auto()
    ERROR = auto()


_WARNINGS = (EventType.RAISED, EventType.APPLIED, EventType.WITHHELD, EventType.FAILED)


class HealthEvent(Struct, frozen=True):
    """A fault that is raised or cleared, or a notice."""

    type: EventType
    fault: Fault
    note: str = ""  # Why a fault cleared, or why a line was only a notice.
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
        if self.kind == EventType.REPAIR_STOPPED:
            return Level.ERROR
        if self.data.get("outcome") == "handed-over":
            return Level.WARNING
        if self.kind == EventType.RAISED and self.data.get("severity") == Severity.FAILED:
            return Level.ERROR
        if self.kind == EventType.LOAD_TEST_FINISHED and self.data.get("result") != "passed":
            return Level.WARNING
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


def _workloads_sentence(fault: Fault) -> str:
    pods = sorted({workload.pod_name for workload in fault.workloads})
    if not pods:
        return ""
    more = " and more" if len(pods) > MOST_NAMED_PODS else ""
    return f" Workloads: {', '.join(pods[:MOST_NAMED_PODS])}{more}."


def _pointer_to_the_job(fault: Fault) -> str:
    """One node cannot tell an application's own Xid from one that a failed peer has caused."""
    if not (fault.workloads and "xid-" in fault.reason):
        return ""
    command = f"gpuward fleet job {min(fault.workloads).pod_name}"
    return f" `{command}` tells whether it was the code, or hardware on any of the job's nodes."


def _fault_message(event: HealthEvent, device: Device | None) -> str:
    fault, incident = event.fault, event.incident
    reason = f"{fault.reason} (a drill)" if fault.drill else fault.reason
    what = f"{reason} on {device.name if device else fault.where}"
    if event.type is EventType.CLEARED:
        return f"Fault {what} has cleared: {event.note}"
    hit = _workloads_sentence(fault)
    if event.type is EventType.NOTICE:
        note = f" ({event.note})" if event.note else ""
        return f"Notice {what}: {fault.evidence}{note}{hit}{_pointer_to_the_job(fault)}"
    message = f"Fault {what}, {fault.severity}: {fault.summary} [{fault.evidence}].{hit} "
    if incident and (incident.subject, incident.reason) != (fault.subject, fault.reason):
        message += f"It is a symptom of {incident.reason} on {incident.where}. "
    return message + (incident or fault).way_out


def fault_data(event: HealthEvent, device: Device | None) -> dict[str, Any]:
    """The `data` of a fault's or a notice's CloudEvent."""
    fault, incident = event.fault, event.incident
    data = {
        **msgspec.structs.asdict(fault),
        "message": _fault_message(event, device),
        "note": event.note,
        "device": identity(device) if device else None,
    }
    if incident:
        data |= {"incident_reason": incident.reason, "incident_action": incident.action}
    return data
