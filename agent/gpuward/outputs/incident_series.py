"""The series of incidents: how many there have been, and what is known of the recent ones."""

from collections.abc import Iterator, Mapping

from gpuward.health.state import HealthState, Tallied
from gpuward.model import metrics
from gpuward.model.devices import Device
from gpuward.model.faults import NODE, IncidentClass
from gpuward.model.metrics import Measurement
from gpuward.outputs.health_series import Subjects

LONGEST_TEXT = 300


def of_totals(totals: Mapping[str, int] | None) -> Iterator[Measurement]:
    """With None they are not known yet, and so absent."""
    if totals is not None:
        for kind in IncidentClass:
            yield metrics.INCIDENTS, {"class": kind}, totals.get(kind, 0)


def totals_of(state: HealthState, *, as_at_start: bool = False) -> Mapping[str, int] | None:
    if state.awaits_node:
        return None
    return state.totals_at_start if as_at_start else state.memory.totals


def of_recent(devices: list[Device], state: HealthState) -> Iterator[Measurement]:
    subjects = Subjects(devices, state)
    active = {incident.id: incident for incident in state.verdict.incidents}
    pending = sum(not entry.is_listed for entry in state.memory.tallied.values())
    yield metrics.INCIDENTS_PENDING, {}, pending
    for name, entry in state.memory.tallied.items():
        if not entry.is_listed:
            continue
        its = {"incident": name}
        yield metrics.INCIDENT_INFO, its | _about(entry, subjects), round(entry.since, 3)
        texts = {"summary": entry.cause.summary, "evidence": entry.cause.evidence}
        yield metrics.INCIDENT_EVIDENCE, its | {key: _cut(text) for key, text in texts.items()}, 1
        for workload in entry.workloads:
            yield metrics.INCIDENT_WORKLOAD, its | workload.labels, 1
        if now := active.get(name):
            yield metrics.INCIDENT_ACTIVE, its | {"severity": now.severity, "action": now.action}, 1
        if entry.ended is not None:
            yield metrics.INCIDENT_END, its, round(entry.ended, 3)


def _about(entry: Tallied, subjects: Subjects) -> dict[str, str]:
    cause = entry.cause
    labels = {
        "class": entry.kind,
        "reason": cause.reason,
        "severity": entry.severity,
        "action": entry.action,
        "uuid": cause.uuid,
        "serial": cause.serial,
    }
    if entry.is_common:
        labels["common"] = "true"
    if cause.component:
        return labels | metrics.component_labels(cause.component)
    if cause.subject == NODE:
        return labels
    index = subjects.of_fault(cause)["gpu"]
    return labels | {"vendor": cause.vendor or "", "gpu": index, "device": cause.subject}


def _cut(text: str) -> str:
    return text if len(text) <= LONGEST_TEXT else text[: LONGEST_TEXT - 3] + "..."
