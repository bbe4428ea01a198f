"""What a Node should show, as the patches that would make it so, and reading that back. No I/O."""

from collections import Counter
from math import isnan

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from gpuward.cluster import names
from gpuward.cluster.api_types import Json
from gpuward.cluster.gpu_operator import PAUSED_BY_US
from gpuward.health import handover
from gpuward.health.quarantine import is_fit
from gpuward.model.cards import NodeRecord
from gpuward.model.events import timestamp
from gpuward.model.faults import Fault, Health, Verdict, rank
from gpuward.model.metrics import slot
from gpuward.model.quarantine import Quarantine, QuarantineState
from gpuward.model.readings import Sample
from gpuward.model.tolerant import salvage
from gpuward.model.validation import Validation

# A Node's annotations hold 256 KiB between them.
MOST_ANNOTATED_FAULTS, MOST_ANNOTATED_WORKLOADS = 32, 8
MEMORY_TOTAL = slot("memory_total_bytes")


class Desired(Struct, frozen=True):
    """Health's results, as far as the Node shows them."""

    verdict: Verdict
    validation: Validation
    inventory: dict[str, str] | None = None  # None while some device does not answer.
    ready: bool = True  # Discovery has ended.
    record: NodeRecord | None = None  # None leaves the one on the Node as it is.


def shows_repair(node: Json) -> bool:
    """Whether a repair has left anything on the Node. Only then is `cluster.repair` imported."""
    marks = {one.get(key) for one in names.conditions_of(node) for key in ("type", "reason")}
    return (
        names.REPAIR_ANNOTATION in names.annotations_of(node)
        or names.REPLACEMENT_CONDITION in marks
        or any(value.startswith(PAUSED_BY_US) for value in names.labels_of(node).values())
    )


def recorded_faults(node: Json) -> list[Fault]:
    text = names.annotations_of(node).get(names.FAULTS_ANNOTATION, "[]")
    try:
        return salvage(msgspec.json.decode(text), list[Fault])
    except msgspec.DecodeError:
        return []


def record_on(node: Json) -> NodeRecord | None:
    """The Node's record. None for a Node that shows no sign of ever having had cards."""
    try:
        text = names.annotations_of(node)[names.RECORD_ANNOTATION]
        return salvage(msgspec.json.decode(text), NodeRecord)
    except (KeyError, msgspec.DecodeError):
        return NodeRecord() if names.INVENTORY_LABELS["count"] in names.labels_of(node) else None


def record_for(node: Json, desired: Desired) -> NodeRecord | None:
    """The record to write, if any.

    While no card answers, as often in maintenance, health has none, since this may be another
    machine. What an operator asks for meanwhile goes into the record that is there.
    """
    if desired.record is not None:
        return desired.record
    verdict, record = desired.verdict, record_on(node)
    silenced = _silenced_here(desired, record or NodeRecord())
    if record is None and all(fault.component for fault in silenced):
        return None  # A record would be taken for a sign that the node has had cards.
    record = record or NodeRecord()
    asked = replace(
        record, silences=verdict.silences, maintenance=verdict.maintenance, silenced=silenced
    )
    if record.unsaved:  # The next run goes on from these counts.
        totals = Counter(record.incident_totals) | Counter(verdict.incident_totals)
        if totals != Counter(record.incident_totals):
            asked = replace(asked, incident_totals=dict(totals), uncounted=())
    return None if asked == record else asked


def _silenced_here(desired: Desired, record: NodeRecord) -> tuple[Fault, ...]:
    """One from an earlier boot may be another machine's, unless the Node has it already."""
    recorded = {(fault.reason, fault.since) for fault in record.silenced}
    return handover.silenced_among(
        fault
        for fault in desired.verdict.notices
        if fault.boot_id == desired.validation.boot_id or (fault.reason, fault.since) in recorded
    )


def record_patch(node: Json, record: NodeRecord) -> Json | None:
    text = None if record == NodeRecord() else msgspec.json.encode(record).decode()
    if names.annotations_of(node).get(names.RECORD_ANNOTATION) == text:
        return None
    return {"metadata": {"annotations": {names.RECORD_ANNOTATION: text}}}


def for_this_node(node: Json, desired: Desired) -> Desired:
    """Leaves out what may be true only of another machine, or of an earlier Node of this name."""
    if desired.validation.node_uid not in ("", node["metadata"]["uid"]):
        desired = replace(desired, validation=Validation(), record=None)
    return _without_doubted_faults(node, desired)


def _without_doubted_faults(node: Json, desired: Desired) -> Desired:
    """Faults that may be another machine's are written only to a Node that already has them."""
    verdict = desired.verdict
    if not verdict.doubted:
        return desired
    recorded = {(fault.reason, fault.since) for fault in recorded_faults(node)}
    kept = tuple(
        fault
        for fault in verdict.faults
        if fault.key not in verdict.doubted or (fault.reason, fault.since) in recorded
    )
    if kept == verdict.faults:
        return desired
    devices = dict.fromkeys(verdict.devices, Health.UNKNOWN)
    unsure = replace(verdict, devices=devices, faults=kept, counted=False)
    return replace(desired, verdict=unsure, validation=Validation())


def inventory_of(samples: list[Sample]) -> dict[str, str] | None:
    """The values of the inventory labels, with `mixed` where devices differ."""
    if not samples or not all(sample.up for sample in samples):
        return None
    sizes = (sample.values[MEMORY_TOTAL] for sample in samples)
    facts = {
        "vendor": {sample.device.vendor.value for sample in samples},
        "model": {sample.device.model for sample in samples},
        "driver": {sample.device.driver for sample in samples},
        "memory-mib": {str(int(size) >> 20) for size in sizes if not isnan(size)},
        "count": {str(len(samples))},
    }
    return {
        name: names.label_value(values.pop()) if len(values) == 1 else "mixed"
        for name, values in facts.items()
        if values
    }


def _faults_annotation(desired: Desired) -> str | None:
    """If there are too many, the mildest go first, and of those the least likely to be a cause."""
    faults = sorted(
        desired.verdict.faults, key=lambda fault: (-rank(fault.severity), rank(fault.origin))
    )
    shown = [
        replace(fault, workloads=fault.workloads[:MOST_ANNOTATED_WORKLOADS])
        for fault in faults[:MOST_ANNOTATED_FAULTS]
    ]
    return msgspec.json.encode(shown).decode() if shown else None


def node_patch(node: Json, desired: Desired, taints: list[Json], keys: str | None) -> Json | None:
    """The patch for taints, labels and annotations, or None if the Node has them all.

    A merge patch replaces the whole list of taints, so it names the version that it is based on.
    """
    labels: dict[str, str | None] = {
        names.HEALTH_LABEL: desired.verdict.node.value,
        names.VALIDATION_LABEL: desired.validation.stage.value,
    }
    if (inventory := desired.inventory) is not None:
        labels |= {key: inventory.get(name) or None for name, key in names.INVENTORY_LABELS.items()}
    annotations = {
        names.FAULTS_ANNOTATION: _faults_annotation(desired),
        names.KEYS_ANNOTATION: keys,
    }
    if (
        taints == names.taints_of(node)
        and all(names.labels_of(node).get(key) == value for key, value in labels.items())
        and all(names.annotations_of(node).get(key) == text for key, text in annotations.items())
    ):
        return None
    patch = names.metadata_patch(node, labels=labels, annotations=annotations)
    return patch | {"spec": {"taints": taints}}


def _condition(desired: Desired, quarantine: Quarantine) -> Json:
    verdict, failed = desired.verdict, desired.verdict.failed
    if failed:
        parts = [f"{fault.subject}: {fault.reason}, {fault.summary}" for fault in failed[:8]]
        reason = "Drill" if all(fault.drill for fault in failed) else "DeviceFailed"
        if quarantine.standing is QuarantineState.WITHHELD:
            reason = names.WITHHELD_REASON
        return {
            "status": "True",
            "reason": reason,
            "message": "; ".join([*parts, quarantine.summary]),
        }
    if verdict.sees_everything or is_fit(verdict, desired.validation):
        return {"status": "False", "reason": "NoDeviceFailed", "message": "No device has failed"}
    unseen = [key for key, health in verdict.devices.items() if health is Health.UNKNOWN]
    message = f"Cannot see {', '.join(unseen) or 'every device'}"
    return {"status": "Unknown", "reason": "DevicesUnseen", "message": message}


def status_patch(node: Json, desired: Desired, quarantine: Quarantine, now: float) -> Json | None:
    """The patch for our condition, if it differs. A strategic patch leaves the others alone."""
    wanted, old = _condition(desired, quarantine), names.condition_of(node)
    if all(old.get(name) == value for name, value in wanted.items()):
        return None
    wanted |= {"type": names.CONDITION, "lastHeartbeatTime": timestamp(now)}
    if old.get("status") != wanted["status"]:
        wanted["lastTransitionTime"] = timestamp(now)
    return {"status": {"conditions": [wanted]}}
