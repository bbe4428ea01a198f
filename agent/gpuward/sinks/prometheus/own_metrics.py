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
from gpuward.sinks.prometheus.exposition import Format, Memo


class _Collector:
    def __init__(self, node: str, measurements: Iterable[Measurement]) -> None:
        self._families: dict[str, Family] = {}
        for metric, labels, value in measurements:
            name = metrics.PREFIX + metric.name
            if name not in self._families:
                self._families[name] = Family(name.removesuffix("_total"), metric.help, metric.kind)
            self._families[name].add_sample(name, {"node": node, **labels}, value)

    def collect(self) -> Iterable[Family]:
        return self._families.values()


class OwnMetrics:
    def __init__(
        self, node: str, style: Format, measure: Callable[[], Iterable[Measurement]]
    ) -> None:
        self._node, self._measure = node, measure
        self._encoder = openmetrics if style is Format.OPENMETRICS else exposition
        self._constant: list[Measurement] = [
            (metrics.BUILD_INFO, {"version": __version__}, 1),
            (metrics.AGENT_START, {}, time.time()),
        ]
        self._settled: Memo[bytes] = Memo()

    def render(self) -> bytes:
        """The end of a page: in OpenMetrics it closes with `# EOF`."""
        states = [*self._constant, *self._measure()]
        settled = self._settled.get(states, lambda: self._encode(states).removesuffix(b"# EOF\n"))
        return settled + self._encode(self._of_process())

    def _encode(self, measurements: Iterable[Measurement]) -> bytes:
        return bytes(self._encoder.generate_latest(_Collector(self._node, measurements)))

    def _of_process(self) -> Iterator[Measurement]:
        yield metrics.AGENT_CPU, {}, time.process_time()
        resident_pages = int(Path("/proc/self/statm").read_bytes().split()[1])
        yield metrics.AGENT_MEMORY, {}, resident_pages * getpagesize()
