"""Our metrics in OpenTelemetry's terms: its `hw.*` conventions where it has one."""

from functools import cache
from typing import Literal, NamedTuple

from msgspec import Struct

from gpuward.model.metrics import Metric


class Instrument(NamedTuple):
    name: str
    unit: str
    kind: Literal["gauge", "counter", "updowncounter"]
    help: str


class Convention(Struct, frozen=True):
    """With `label`, only series whose value of it is in `values` follow the convention."""

    name: str
    unit: str
    kind: Literal["gauge", "counter", "updowncounter"]
    fixed: dict[str, str] = {}
    label: str = ""
    attribute: str = ""
    values: dict[str, str] = {}


def _same(*values: str) -> dict[str, str]:
    return {value: value for value in values}


_GPU = {"hw.type": "gpu"}
# fmt: off
CONVENTIONS = {
    "utilization_ratio": Convention("hw.gpu.utilization", "1", "gauge", {"hw.gpu.task": "general"}),
    "video_utilization_ratio": Convention(
        "hw.gpu.utilization", "1", "gauge", {}, "engine", "hw.gpu.task",
        _same("encoder", "decoder")),
    "memory_used_bytes": Convention("hw.gpu.memory.usage", "By", "updowncounter"),
    "memory_total_bytes": Convention("hw.gpu.memory.limit", "By", "updowncounter"),
    "pcie_bytes_total": Convention(
        "hw.gpu.io", "By", "counter", {}, "direction", "network.io.direction",
        _same("transmit", "receive")),
    "ecc_errors_total": Convention(
        "hw.errors", "{error}", "counter", _GPU, "type", "error.type",
        _same("corrected", "uncorrected")),
    "device_health": Convention(
        "hw.status", "1", "updowncounter", _GPU, "state", "hw.state",
        {"healthy": "ok", **_same("degraded", "failed", "unknown")}),
    "power_watts": Convention("hw.power", "W", "gauge", _GPU),
    "energy_joules_total": Convention("hw.energy", "J", "counter", _GPU),
    "temperature_celsius": Convention("hw.temperature", "Cel", "gauge"),
    "temperature_limit_celsius": Convention(
        "hw.temperature.limit", "Cel", "gauge", {}, "limit", "hw.limit_type",
        {"slowdown": "high.degraded", "critical": "high.degraded", "shutdown": "high.critical"}),
}
# fmt: on
MEMORY_SHARE = Instrument("hw.gpu.memory.utilization", "1", "gauge", "Share of memory in use.")
UNITS = {
    "_bytes_per_second": "By/s",
    "_bytes": "By",
    "_ratio": "1",
    "_celsius": "Cel",
    "_watts": "W",
    "_joules": "J",
    "_hertz": "Hz",
    "_seconds": "s",
}
ATTRIBUTES = {
    "uuid": "hw.id",
    "vendor": "hw.vendor",
    "sensor": "hw.sensor_location",
    "workload_namespace": "k8s.namespace.name",
    "workload_pod": "k8s.pod.name",
    "workload_container": "k8s.container.name",
}


@cache
def own_instrument(metric: Metric) -> Instrument:
    name = metric.name.removesuffix("_total")
    ending, unit = next((pair for pair in UNITS.items() if name.endswith(pair[0])), ("", ""))
    kind: Literal["counter", "gauge"] = "counter" if metric.kind == "counter" else "gauge"
    return Instrument(f"gpuward.{name.removesuffix(ending)}", unit, kind, metric.help)


def translate(metric: Metric, labels: dict[str, str]) -> tuple[Instrument, dict[str, str]]:
    attributes = {ATTRIBUTES.get(name, name): value for name, value in labels.items() if value}
    known = CONVENTIONS.get(metric.name)
    if known is None or (known.label and labels[known.label] not in known.values):
        return own_instrument(metric), attributes
    if known.label:
        attributes[known.attribute] = known.values[attributes.pop(known.label)]
    return Instrument(known.name, known.unit, known.kind, ""), attributes | known.fixed
