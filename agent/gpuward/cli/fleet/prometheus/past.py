"""Reads a long time from Prometheus, in pieces that a busy server can answer."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeVar

from gpuward.cli.fleet.prometheus.client import Prometheus, Sample, Series, TooManySamplesError
from gpuward.cli.fleet.prometheus.progress import Progress
from gpuward.cli.fleet.prometheus.promql import any_of, duration
from gpuward.cli.fleet.spans import DAY, Span
from gpuward.model.metrics import PREFIX

T = TypeVar("T")
R = TypeVar("R")

QUERIES_AT_ONCE = 4  # Of the 20 that Prometheus runs by default, so that its rules get their turn.
LOOKBACK = 300.0  # How long Prometheus goes on showing a sample.
OUTLINE_STEPS = 84  # Two hours each, for a week.
SHORTEST_OUTLINE_STEP = 600.0


class Grid(NamedTuple):
    """Evenly spaced moments. Each stands for the step that leads up to it."""

    first: float
    step: float
    size: int

    @classmethod
    def over(cls, window: Span, step: float) -> "Grid":
        """With steps of about this length, the last of which ends with the window."""
        size = max(round(window.seconds / step), 1)
        step = math.ceil(window.seconds / size * 1000) / 1000
        return cls(round(window.end - (size - 1) * step, 3), step, size)

    @property
    def last(self) -> float:
        return self.moment(self.size - 1)

    def moment(self, position: int) -> float:
        return round(self.first + position * self.step, 3)

    def position(self, moment: float) -> int:
        return round((moment - self.first) / self.step)

    def pieces(self, size: int) -> list["Grid"]:
        starts = range(0, self.size, size)
        return [Grid(self.moment(at), self.step, min(size, self.size - at)) for at in starts]

    def days(self) -> list["Grid"]:
        return self.pieces(max(round(DAY / self.step), 1))


class Past:
    """The agents' series in one Prometheus, over one window of time."""

    def __init__(
        self,
        prometheus: Prometheus,
        window: Span,
        matchers: Sequence[str],
        progress: Progress | None = None,
    ) -> None:
        self.prometheus, self.window = prometheus, window
        self.progress = progress or Progress(stages=0)  # With no stage, it shows nothing.
        self.matchers = list(matchers)  # Every selector gets them.

    def select(self, metric: str, *matchers: str, **among: Iterable[str]) -> str:
        """The selector of one of our metrics. `among` has the values that a label may have."""
        choices = [f"{label}=~{any_of(values)}" for label, values in among.items()]
        name = PREFIX + metric if metric else ""
        return f"{name}{{{', '.join([*matchers, *choices, *self.matchers])}}}"

    def each(self, ask: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """The answers in order. Several are asked for at once."""
        pool = ThreadPoolExecutor(QUERIES_AT_ONCE)
        try:
            futures = [pool.submit(ask, item) for item in items]
            self.progress.expect(len(futures))
            while futures:
                yield futures.pop(0).result()
                self.progress.advance()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def on_grid(self, query: str, grid: Grid) -> list[Series]:
        """One query, or several if it is too large. A series may then come in several parts."""
        try:
            return self.prometheus.range(query, grid.first, grid.last, grid.step)
        except TooManySamplesError:
            if grid.size == 1:
                raise
        halves = grid.pieces(math.ceil(grid.size / 2))
        return [series for half in halves for series in self.on_grid(query, half)]

    def by_day(self, query: str, grid: Grid) -> Iterator[Series]:
        """A series comes in several parts, oldest first."""
        for found in self.each(lambda day: self.on_grid(query, day), grid.days()):
            yield from found

    def at_moments(
        self, query: Callable[[list[str]], str], moments: Mapping[str, float]
    ) -> Iterator[Sample]:
        """Ask about each node at a moment of its own. `query` is given those that share one."""
        nodes: dict[float, list[str]] = defaultdict(list)
        for node, moment in moments.items():
            nodes[moment].append(node)
        for found in self.each(lambda at: self.prometheus.instant(query(nodes[at]), at), nodes):
            yield from found

    def outline(
        self,
        select: Callable[..., str],
        nodes: Iterable[str] | None,
        window: Span,
        *,
        is_flag: bool,
    ) -> list[Series]:
        """The raw samples of series that seldom change, without most of those that only repeat.

        It has each series' first and last sample, and those on both sides of a change. `select`
        makes the selector, and takes `node`. With `is_flag`, values are 0 or 1, and a short pulse
        counts as a change too.
        """
        grid = Grid.over(window, max(window.seconds / OUTLINE_STEPS, SHORTEST_OUTLINE_STEP))
        selector = select() if nodes is None else select(node=nodes)
        summary = "avg_over_time" if is_flag else "last_over_time"
        coarse = _joined(self.by_day(f"{summary}({selector}[{duration(grid.step)}])", grid))
        changing: dict[int, set[str]] = defaultdict(set)
        for labels, points in coarse:
            values = {grid.position(moment): value for moment, value in points}
            for at, value in values.items():
                if not values.get(at - 1) == value == values.get(at + 1) or 0 < value < 1:
                    changing[at].add(labels.get("node", ""))

        def closely(at: int) -> list[Series]:
            return self._samples(
                select(node=changing[at]), Span(grid.moment(at - 1), grid.moment(at))
            )

        return _joined(series for found in self.each(closely, sorted(changing)) for series in found)

    def _samples(self, selector: str, span: Span) -> list[Series]:
        try:
            return self.prometheus.samples(selector, *span)
        except TooManySamplesError:
            if span.seconds < 60:
                raise
        middle = (span.start + span.end) / 2
        halves = Span(span.start, middle), Span(middle, span.end)
        return [series for half in halves for series in self._samples(selector, half)]


def _joined(parts: Iterable[Series]) -> list[Series]:
    whole: dict[frozenset[tuple[str, str]], Series] = {}
    for labels, points in parts:
        whole.setdefault(frozenset(labels.items()), Series(labels, [])).points.extend(points)
    return list(whole.values())
