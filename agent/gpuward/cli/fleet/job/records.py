"""What agents have left on the API server: each Node's active faults, and recent Events."""

import re
from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from gpuward.cli.client.api_objects import unix_time
from gpuward.cli.fleet.job.facts import Sighting
from gpuward.cli.fleet.spans import Span
from gpuward.cluster import names, node_view, pod_events
from gpuward.cluster.api_types import Json
from gpuward.health.signals import HISTORIC
from gpuward.model.faults import NODE, Fault, Severity
from gpuward.model.tolerant import salvage
from gpuward.model.vendors import Vendor

# An Event about a Node has its facts only in its message. Released agents write these words.
_OPENING = re.compile(
    r"(?:Fault|Notice) (?P<reason>\S+)(?P<drill> \(a drill\))? on (?P<where>.+?)"
    r"(?:, (?P<severity>degraded|failed))?: "
)
_DEVICE = re.compile(r"(?P<noun>[A-Z]+)(?: (?P<index>\d+))?(?: \((?P<slot>[0-9a-f:]+)(?:\.\d)?\))?")
_SLOT = re.compile(r"[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}(\.[0-7])?")
_POD = r"[a-z0-9-]+/[a-z0-9.-]*[a-z0-9]"
_WORKLOADS = re.compile(rf" Workloads: ({_POD}(?:, {_POD})*)(?: and more)?\.")


def _of_fault(node: str, fault: Fault) -> Sighting:
    return Sighting(
        node=node,
        reason=fault.reason,
        when=Span(fault.since, fault.since),
        severity=fault.own_severity,
        uuid=fault.uuid,
        serial=fault.serial,
        vendor=fault.vendor or "",
        slot="" if fault.component or fault.subject == NODE else fault.subject,
        component=fault.where if fault.component else "",
        incident=fault.incident,
        summary=fault.summary,
        evidence=fault.evidence,
        pods=frozenset(f"{hit.namespace}/{hit.pod}" for hit in fault.workloads),
        is_drill=fault.drill,
        is_silenced=fault.silenced_severity is not None,
    )


def on_node(node: Json, now: float) -> Iterator[Sighting]:
    record = node_view.record_on(node)
    for fault in (*node_view.recorded_faults(node), *(record.silenced if record else ())):
        yield replace(_of_fault(node["metadata"]["name"], fault), stood_until=now)


def in_pod_event(event: Json) -> Sighting | None:
    """None unless it is an agent's."""
    about, node = event["involvedObject"], event.get("source", {}).get("host")
    text = names.annotations_of(event).get(pod_events.FAULT_ANNOTATION)
    if not (node and text and event.get("reason") == pod_events.REASON):
        return None
    try:
        faults = salvage([msgspec.json.decode(text)], list[Fault])
    except msgspec.DecodeError:
        return None
    pod = frozenset([f"{about.get('namespace')}/{about.get('name')}"])
    return replace(_of_fault(node, faults[0]), pods=pod, told=pod) if faults else None


def in_node_event(event: Json) -> Sighting | None:
    """None unless it is of a raised fault or a notice."""
    message, at = event.get("message", ""), event.get("firstTimestamp")
    opening = _OPENING.match(message)
    if not (opening and at and event.get("reason") in ("GPUFaultRaised", "GPUNotice")):
        return None
    if HISTORIC in message:  # The Event's time is not the line's.
        return None
    where = opening["where"]
    device, is_slot = _DEVICE.fullmatch(where), _SLOT.fullmatch(where)
    # The last, since the kernel's line comes before it, and a process chooses its own name.
    listed = _WORKLOADS.findall(message)[-1:]
    time = unix_time(at)
    return Sighting(
        node=event["involvedObject"].get("name", ""),
        reason=opening["reason"],
        when=Span(time, time + 0.999),  # The server drops the fraction.
        severity=Severity(opening["severity"] or Severity.NOTICE),
        gpu=(device["index"] or "") if device else "",
        vendor=_vendor_called(device["noun"]) if device else "",
        slot=(device["slot"] or "") if device else where if is_slot else "",
        component="" if device or is_slot or where == NODE else where,
        pods=frozenset(pod for pods in listed for pod in pods.split(", ")),
        is_drill=bool(opening["drill"]),
    )


def _vendor_called(noun: str) -> str:
    return next((vendor.value for vendor in Vendor if vendor.spec.noun == noun), "")
