"""The page, from parts that are each rendered again only when they have changed."""

import time
import zlib
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from math import nan

from gpuward._fast.encoder import Template
from gpuward.model import metrics
from gpuward.model.metrics import Measurement
from gpuward.model.readings import Sample
from gpuward.outputs import measurements
from gpuward.outputs.prometheus import exposition
from gpuward.outputs.prometheus.exposition import Cell, Format, Memo, label_text
from gpuward.outputs.view import NodeView

# Between two readings a burst of scrapes shares one page, so
# `sample_age_seconds` may be this much behind.
PAGE_LIFETIME = 0.05
GZIP_CONTAINER = 31
ONE = array("d", [1])


class Page:
    """In one format. `more` gives the series of a compatibility view."""

    def __init__(self, node: str, style: Format, view: NodeView, more: Callable[[], bytes]) -> None:
        self._node, self._style, self._view, self._more = node, style, view, more
        self._readings: Memo[tuple[Template, array[float]]] = Memo()
        self._parts: dict[str, Memo[bytes]] = defaultdict(Memo)
        self._plain, self._compressed = b"", b""
        self._cycles: object = None
        self._expires = 0.0

    def body(self, *, gzip: bool) -> bytes:
        now = time.monotonic()
        samples = self._view.samples(now)
        cycles = [(sample.read_at, sample.status) for sample in samples]
        if now >= self._expires or cycles != self._cycles:
            self._plain = self._compressed = b""  # Else two pages would be held at once.
            self._plain, self._cycles = self._render(samples, now), cycles
            self._expires = now + PAGE_LIFETIME
        if gzip and not self._compressed:
            self._compressed = zlib.compress(self._plain, level=1, wbits=GZIP_CONTAINER)
        return self._compressed if gzip else self._plain

    def expire(self) -> None:
        self._expires = 0.0

    def _render(self, samples: list[Sample], now: float) -> bytes:
        view, state = self._view, self._view.state.health
        layout = [(sample, sample.device, sample.filled_slots) for sample in samples]
        template, live = self._readings.get(layout, lambda: self._lay_out(samples))
        for number, sample in enumerate(samples):
            live[2 * number], live[2 * number + 1] = sample.up, measurements.age_of(sample, now)
        devices = [sample.device for sample in samples]
        running = [(one.device, one.processes) for one in samples if view.shows_processes]
        processes = (found for pair in running for found in measurements.of_processes(*pair))
        health = measurements.of_health(devices, state)
        own = [*measurements.of_this_build(), *view.measurements()]
        parts = (
            self._part("health", (devices, state.verdict, state.memory.counts), health),
            self._part("processes", running, processes),
            self._part("workloads", view.workload_series, view.workload_series),
            self._more(),
            self._part("own", own, own),
            exposition.render(list(measurements.of_this_process()), self._node, self._style),
            b"# EOF\n" * (self._style is Format.OPENMETRICS),
        )
        return template.render(b"".join(parts))

    def _part(self, name: str, source: object, found: Iterable[Measurement]) -> bytes:
        """`found` is only gone through if `source` has changed."""
        return self._parts[name].get(
            source, lambda: exposition.render(list(found), self._node, self._style)
        )

    def _lay_out(self, samples: list[Sample]) -> "tuple[Template, array[float]]":
        """Also where the two values of each device go that depend on the time of the scrape."""
        live = array("d", [nan]) * (2 * len(samples))
        cells = (
            cell for n, sample in enumerate(samples) for cell in self._cells(sample, live, 2 * n)
        )
        return exposition.template(cells, self._style), live

    def _cells(self, sample: Sample, live: "array[float]", start: int) -> Iterator[Cell]:
        device, node = sample.device, {"node": self._node}
        common = label_text(node | metrics.device_labels(device))
        for metric, labels, _ in measurements.of_identity(device):
            yield metric, label_text(node | labels), "", ONE, 0
        yield metrics.DEVICE_UP, common, "", live, start
        yield metrics.SAMPLE_AGE, common, "", live, start + 1
        for position, metric, labels in metrics.labelled_slots(device, sample.filled_slots):
            yield metric, common, label_text(labels), sample.values, position
