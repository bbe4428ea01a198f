"""Changes of health, and their public form: CloudEvents 1.0."""

from datetime import UTC, datetime
from enum import StrEnum
from typing import Any
from urllib.parse import quote

import msgspec
from msgspec import Struct

from gpuward.model.devices import Device
from gpuward.model.faults import Fault

TYPE_PREFIX = "io.gpuward."


class EventType(StrEnum):
    RAISED = "fault.raised"
    CLEARED = "fault.cleared"
    NOTICE = "notice"


class HealthEvent(Struct, frozen=True):
    """`note` says why a fault cleared, or why a line was only a notice."""

    type: EventType
    fault: Fault
    note: str = ""


class CloudEvent(Struct, frozen=True, kw_only=True):
    specversion: str = "1.0"
    id: str
    source: str
    type: str
    subject: str
    time: str
    datacontenttype: str = "application/json"
    data: dict[str, Any]


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")[:-6] + "Z"


def identity(device: Device) -> dict[str, Any]:
    names = ("vendor", "uuid", "pci", "serial", "model")
    return {"gpu": device.index, **{name: str(getattr(device, name)) for name in names}}


def cloud_event(
    event: HealthEvent, device: Device | None, *, event_id: str, node: str, wall: float
) -> CloudEvent:
    fault = event.fault
    return CloudEvent(
        id=event_id,
        source=f"/nodes/{quote(node, safe='')}",
        type=TYPE_PREFIX + event.type,
        subject=fault.uuid or fault.subject,
        time=timestamp(wall),
        data={
            **msgspec.to_builtins(fault),
            "note": event.note,
            "device": identity(device) if device else None,
        },
    )
