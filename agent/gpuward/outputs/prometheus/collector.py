"""Hands the series of the agent and of the node to prometheus-client."""

from collections.abc import Iterable
from math import isfinite

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.core import Metric as MetricFamily
from prometheus_client.registry import Collector

from gpuward.model.metric_types import Metric
from gpuward.model.metrics import PREFIX, Measurement

_FAMILY_TYPES = {"counter": CounterMetricFamily, "gauge": GaugeMetricFamily}


class MeasurementCollector(Collector):
    """A custom collector, in prometheus-client's sense, of measurements that are already taken."""

    def __init__(self, measurements: Iterable[Measurement], node: str) -> None:
        self._measurements = measurements
        self._node = node

    def collect(self) -> Iterable[MetricFamily]:
        families: dict[Metric, MetricFamily] = {}
        for metric, labels, value in self._measurements:
            if not isfinite(value):  # It is absent.
                continue
            name = PREFIX + metric.name
            if metric not in families:
                families[metric] = _FAMILY_TYPES[metric.kind](name, metric.help)
            families[metric].add_sample(name, _as_utf8({"node": self._node, **labels}), value)
        return families.values()


def _as_utf8(labels: dict[str, str]) -> dict[str, str]:
    """Text from the environment or a file name may not be UTF-8, which would fail the scrape."""
    return {name: value.encode(errors="replace").decode() for name, value in labels.items()}
