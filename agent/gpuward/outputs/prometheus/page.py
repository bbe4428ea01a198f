"""The body of /metrics. Each part of it is encoded again only when it has changed."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from gzip import compress
from typing import Generic, TypeVar

from prometheus_client.registry import Collector

from gpuward._fast.encoder import Template
from gpuward.model.readings import Sample
from gpuward.outputs.measurements import AGENT, Group, PlacedSeries, groups, placed_series
from gpuward.outputs.prometheus import exposition
from gpuward.outputs.prometheus.collector import MeasurementCollector
from gpuward.outputs.prometheus.exposition import Cell, Format, SeriesEncoder, label_text
from gpuward.outputs.view import NodeView

T = TypeVar("T")
RenderDcgm = Callable[[list[Sample]], bytes]

# Scrapes that come within this many seconds share one page, unless a device was read in between.
# So `sample_age_seconds` may be this much behind. A lone scrape's page is not kept, to save memory.
PAGE_LIFETIME = 0.05
OPENMETRICS_END = b"# EOF\n"


class _Cached(Generic[T]):
    """One value, which is kept for as long as what it was made from stays equal."""

    def __init__(self) -> None:
        self._kept: tuple[object, T] | None = None

    def get(self, inputs: object, make: Callable[[], T]) -> T:
        if self._kept is None or self._kept[0] != inputs:
            self._kept = inputs, make()
        return self._kept[1]


class MetricsPage:
    """The body of /metrics in one format."""

    def __init__(
        self,
        node: str,
        view: NodeView,
        style: Format,
        encode: Callable[[Collector], bytes],
        dcgm: RenderDcgm | None,
    ) -> None:
        """`encode` is prometheus-client's encoder for `style`. `dcgm` renders further series."""
        self._node, self._view, self._dcgm = node, view, dcgm
        self._style, self._encode = style, encode
        self._devices: _Cached[tuple[Template, list[PlacedSeries]]] = _Cached()
        self._groups: dict[str, _Cached[bytes]] = defaultdict(_Cached)
        self._encoders: dict[str, SeriesEncoder] = defaultdict(partial(SeriesEncoder, node, style))
        self._shared = b""
        self._shows: object = None  # The shared page's form, and which cycle of each device it has.
        self._expires = self._scraped_at = 0.0

    def body(self, *, gzip: bool, is_first: bool = False) -> bytes:
        now = time.monotonic()
        samples = self._view.samples(now)
        shows = gzip, is_first, [(sample.read_at, sample.status) for sample in samples]
        is_burst, self._scraped_at = now - self._scraped_at < PAGE_LIFETIME, now
        if now < self._expires and shows == self._shows:
            return self._shared
        self._shared, self._expires = b"", 0.0  # Or two pages would be in memory at once.
        page = self._render(samples, now, is_first)
        if gzip:
            page = compress(page, compresslevel=1, mtime=0)
        if is_burst:
            self._shared, self._shows, self._expires = page, shows, now + PAGE_LIFETIME
        return page

    def expire(self) -> None:
        self._expires = 0.0

    def _render(self, samples: list[Sample], now: float, is_first: bool) -> bytes:
        layout = [(sample, sample.device, sample.filled_slots) for sample in samples]
        template, devices = self._devices.get(layout, partial(self._lay_out, samples))
        for device in devices:
            device.update(now)
        parts = [
            self._groups[group.name].get(group.inputs, partial(self._encode_group, group))
            for group in groups(self._view, samples, is_first=is_first)
        ]
        if self._dcgm:
            parts.append(self._dcgm(samples))
        if self._style is Format.OPENMETRICS:
            parts.append(OPENMETRICS_END)
        return template.render(b"".join(parts))

    def _encode_group(self, group: Group) -> bytes:
        if group.name != AGENT:
            return self._encoders[group.name].encode(group.series)
        # prometheus-client ends what it encodes as if it were the whole page.
        encoded = self._encode(MeasurementCollector(group.series, self._node))
        return encoded.removesuffix(OPENMETRICS_END)

    def _lay_out(self, samples: list[Sample]) -> tuple[Template, list[PlacedSeries]]:
        devices = placed_series(samples)
        return exposition.template(self._cells(devices), self._style), devices

    def _cells(self, devices: list[PlacedSeries]) -> Iterator[Cell]:
        for device in devices:
            shared = label_text({"node": self._node, **device.labels})
            for metric, labels, values, position in device.places():
                yield metric, shared, label_text(labels), values, position
