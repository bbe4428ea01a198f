"""The agent's own metrics, through prometheus-client."""

import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from resource import getpagesize

from prometheus_client import exposition
from prometheus_client.metrics_core import Metric as Family
from prometheus_client.openmetrics import exposition as openmetrics

from gpuward import __version__
from gpuward.model import metrics
from gpuward.model.metrics import Measurement
from gpuward.sinks.prometheus.exposition import Format


class OwnMetrics:
    def __init__(self, node: str, measure: Callable[[], Iterable[Measurement]]) -> None:
        self._node, self._measure = node, measure
        self._started = time.time()

    def render(self, style: Format) -> bytes:
        """The end of a page: in OpenMetrics it closes with `# EOF`."""
        encoder = openmetrics if style is Format.OPENMETRICS else exposition
        return bytes(encoder.generate_latest(self))

    def collect(self) -> Iterable[Family]:
        families: dict[str, Family] = {}
        for metric, labels, value in (*self._of_process(), *self._measure()):
            name = metrics.PREFIX + metric.name
            if name not in families:
                families[name] = Family(name.removesuffix("_total"), metric.help, metric.kind)
            families[name].add_sample(name, {"node": self._node, **labels}, value)
        return families.values()

    def _of_process(self) -> Iterator[Measurement]:
        yield metrics.BUILD_INFO, {"version": __version__}, 1
        yield metrics.AGENT_START, {}, self._started
        yield metrics.AGENT_CPU, {}, time.process_time()
        resident_pages = int(Path("/proc/self/statm").read_bytes().split()[1])
        yield metrics.AGENT_MEMORY, {}, resident_pages * getpagesize()
