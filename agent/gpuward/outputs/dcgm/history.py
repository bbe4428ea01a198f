"""What DCGM derives from a run of readings: Xids and clock events in a window, and link rates."""

from collections import Counter, deque
from math import isnan
from typing import NamedTuple

from gpuward.model.metrics import DIRECTIONS, slot
from gpuward.model.readings import Sample
from gpuward.outputs.dcgm.fields import LinkRates, throttle_mask

# In the order of NVML's bits.
CLOCK_EVENTS = (
    *("gpu_idle", "clocks_setting", "power_cap", "hw_slowdown", "sync_boost"),
    *("sw_thermal", "hw_thermal", "hw_power_brake", "display_clocks"),
)
DCGM_MEGABYTE = 1024 * 1000


class Spans(NamedTuple):
    """The lengths of time over which fields are computed, in seconds."""

    xids: float
    clock_events: float
    links: float  # The shortest over which an NVLink's rate is taken.


class _Window:
    """Counts, by name, of what happened in the last `seconds`."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self._entries: deque[tuple[float, Counter[str]]] = deque()
        self._total: Counter[str] = Counter()

    def add(self, counts: Counter[str], now: float) -> None:
        if counts:
            self._entries.append((now, counts))
            self._total += counts
        self.total(now)

    def total(self, now: float) -> Counter[str]:
        while self._entries and self._entries[0][0] < now - self.seconds:
            self._total -= self._entries.popleft()[1]
        return self._total


class GpuHistory:
    """The recent past of one GPU or GPU instance."""

    def __init__(self, spans: Spans, xids: Counter[str]) -> None:
        """`xids` are this boot's counts so far. Their times are unknown, so no window has them."""
        self._link_span = spans.links
        self._xids = xids
        self.recent_xids = _Window(spans.xids)
        self.recent_clock_events = _Window(spans.clock_events)
        self.clock_onsets: Counter[str] = Counter()  # How often each clock event has begun.
        self.link_rates: LinkRates = {}
        self._active_events: Counter[str] = Counter()
        self._read_at: float | None = None
        # When the links' byte counters were last read, and what they were.
        self._traffic: tuple[float, dict[tuple[int, str], float]] | None = None

    @property
    def awaits_link_rates(self) -> bool:
        """The counters have been read once, and a rate needs a second reading."""
        return bool(self._traffic and self._traffic[1]) and not self.link_rates

    def record(self, sample: Sample, xids: Counter[str], now: float) -> None:
        self.recent_xids.add(xids - self._xids, now)
        self._xids = xids
        if not sample.up or sample.read_at is None:
            self.link_rates, self._traffic = {}, None
        elif sample.read_at != self._read_at:
            self._read_at = sample.read_at
            self._record_clocks(throttle_mask(sample), now)
            # The counters may be read only for each scrape, so a rate goes by their own time.
            counted_at = (
                sample.time_of("nvlink_bytes_total") if sample.freshness else sample.read_at
            )
            self._record_links(sample, counted_at)

    def _record_clocks(self, mask: float, now: float) -> None:
        if not isnan(mask):
            active = Counter(name for bit, name in enumerate(CLOCK_EVENTS) if int(mask) >> bit & 1)
            self.recent_clock_events.add(active, now)
            self.clock_onsets += active - self._active_events
            self._active_events = active

    def _record_links(self, sample: Sample, at: float) -> None:
        then, before = self._traffic or (at, {})
        if before and at - then < self._link_span:
            return
        totals = {
            (link, way): sample.values[slot("nvlink_bytes_total", link, way)]
            for link in range(sample.device.links)
            for way in DIRECTIONS
        }
        self.link_rates = {
            key: (totals[key] - earlier) / (at - then) / DCGM_MEGABYTE
            for key, earlier in before.items()
            if key in totals and totals[key] >= earlier
        }
        self._traffic = at, {key: total for key, total in totals.items() if not isnan(total)}
