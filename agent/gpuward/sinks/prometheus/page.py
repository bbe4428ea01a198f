"""The page, from parts that are each rendered again only when they have changed."""

import time
import zlib
from array import array
from math import nan
from typing import Protocol

from gpuward._fast.encoder import Template
from gpuward.health.state import HealthState
from gpuward.model.metrics import Measurement
from gpuward.model.readings import Sample
from gpuward.sinks.prometheus import exposition, series
from gpuward.sinks.prometheus.exposition import Format, Memo
from gpuward.sinks.prometheus.own_metrics import OwnMetrics

# A burst of scrapes shares one page, so `sample_age_seconds` may be this much behind.
PAGE_LIFETIME = 0.05
GZIP_CONTAINER = 31


class Subject(Protocol):
    def samples(self, now: float) -> list[Sample]: ...

    @property
    def workload_series(self) -> list[Measurement]: ...

    @property
    def shows_processes(self) -> bool: ...

    @property
    def health(self) -> HealthState: ...


class Page:
    """In one format."""

    def __init__(self, node: str, style: Format, subject: Subject, own: OwnMetrics) -> None:
        self._node, self._style, self._subject, self._own = node, style, subject, own
        self._readings: Memo[tuple[Template, array[float]]] = Memo()
        self._processes: Memo[bytes] = Memo()
        self._workloads: Memo[bytes] = Memo()
        self._health: Memo[bytes] = Memo()
        self._plain, self._compressed = b"", b""
        self._expires = 0.0

    def body(self, *, gzip: bool) -> bytes:
        now = time.monotonic()
        if now >= self._expires:
            self._plain, self._compressed = self._render(now), b""
            self._expires = now + PAGE_LIFETIME
        if gzip and not self._compressed:
            self._compressed = zlib.compress(self._plain, level=1, wbits=GZIP_CONTAINER)
        return self._compressed if gzip else self._plain

    def expire(self) -> None:
        self._expires = 0.0

    def _render(self, now: float) -> bytes:
        samples, state = self._subject.samples(now), self._subject.health
        layout = [(sample, sample.device, sample.filled_slots) for sample in samples]
        template, live = self._readings.get(layout, lambda: self._lay_out(samples))
        for start, sample in zip(range(0, len(live), series.LIVE_VALUES), samples, strict=True):
            live[start + series.UP] = sample.up
            age = nan if sample.read_at is None else round(max(now - sample.read_at, 0), 3)
            live[start + series.AGE] = age
        devices = [sample.device for sample in samples]
        health = self._health.get(
            (devices, state.verdict, state.memory.counts),
            lambda: exposition.render(
                list(series.of_health(devices, state)), self._node, self._style
            ),
        )
        running = [
            (sample.device, sample.processes) for sample in samples if self._subject.shows_processes
        ]
        processes = self._processes.get(
            running,
            lambda: exposition.render(
                [found for pair in running for found in series.of_processes(*pair)],
                self._node,
                self._style,
            ),
        )
        used = self._subject.workload_series
        workloads = self._workloads.get(
            used, lambda: exposition.render(used, self._node, self._style)
        )
        return template.render(health + processes + workloads + self._own.render())

    def _lay_out(self, samples: list[Sample]) -> "tuple[Template, array[float]]":
        live = array("d", [nan]) * (series.LIVE_VALUES * len(samples))
        cells = (
            cell
            for number, sample in enumerate(samples)
            for cell in series.of_device(sample, self._node, live, number * series.LIVE_VALUES)
        )
        return exposition.template(cells, self._style), live
