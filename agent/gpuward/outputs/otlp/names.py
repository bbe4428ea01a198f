"""Our metrics in OpenTelemetry's terms. The catalogue says which follow an `hw.*` convention."""

from functools import cache
from typing import NamedTuple

from gpuward.model.metric_types import Metric, OtlpKind


class Instrument(NamedTuple):
    """A metric as OTLP describes it."""

    name: str
    unit: str
    kind: OtlpKind
    help: str


# The conventions ask for this one. /metrics has only the two sizes that it is computed from.
MEMORY_SHARE = Instrument("hw.gpu.memory.utilization", "1", "gauge", "Share of memory in use.")
# Our labels that OpenTelemetry has an attribute for.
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
    """For a metric with no convention. OTLP keeps the unit and the kind out of the name."""
    name = metric.name.removesuffix("_total").removesuffix(metric.unit.suffix)
    return Instrument(f"gpuward.{name}", metric.unit.symbol, metric.kind, metric.help)


def translate(metric: Metric, labels: dict[str, str]) -> tuple[Instrument, dict[str, str]]:
    """One series' instrument and attributes. Empty labels are left out."""
    attributes = {ATTRIBUTES.get(name, name): value for name, value in labels.items() if value}
    convention = metric.otlp
    if convention is None:
        return own_instrument(metric), attributes
    if convention.label:
        if labels[convention.label] not in convention.values:
            return own_instrument(metric), attributes
        attributes[convention.attribute] = convention.values[attributes.pop(convention.label)]
    unit = convention.unit or metric.unit.symbol
    return Instrument(convention.name, unit, convention.kind, ""), attributes | convention.fixed
