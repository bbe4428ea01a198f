"""Reads when each series was there, and with what value, exactly to the scrape.

Two weeks of a large job are too many samples to fetch. So the time is cut into buckets, and
Prometheus counts the samples in each. Only a bucket in which something changes is read in full.
"""

import math
from collections.abc import Iterable
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from gpuward.cli.fleet.prometheus.client import Prometheus
from gpuward.cli.fleet.prometheus.labels import Labels
from gpuward.cli.fleet.prometheus.promql import duration
from gpuward.cli.fleet.spans import Span

MOST_BUCKETS, SHORTEST_BUCKET = 400, 600.0
USUAL_INTERVAL = 30.0  # Until samples show the real one.
SHORTEST_GAP = 5.0

_Key = frozenset[tuple[str, str]]


class Stretch(NamedTuple):
    """A time in which a series was scraped again and again with one value."""

    labels: Labels
    span: Span
    value: float


def _key(labels: Labels) -> _Key:
    return frozenset(item for item in labels.items() if item[0] != "__name__")


def _is_like_its_neighbours(number: int, values: dict[int, float]) -> bool:
    return number in values and values.get(number - 1) == values[number] == values.get(number + 1)


class Timelines:
    """A reader of series, which learns the scrape interval from what it reads."""

    def __init__(self, prometheus: Prometheus) -> None:
        self._prometheus = prometheus
        self.interval = USUAL_INTERVAL

    @property
    def longest_pause(self) -> float:
        """Samples that are further apart have a gap between them. One lost scrape makes none."""
        return max(2.5 * self.interval, SHORTEST_GAP)

    def read(self, selector: str, span: Span) -> list[Stretch]:
        """The stretches of all the series that the selector matches, oldest first."""
        length = span.end - span.start
        pieces: dict[_Key, list[tuple[Span, float]]] = {}
        if length <= 3 * SHORTEST_BUCKET:
            self._add_samples(pieces, selector, [span])
        else:
            self._add_buckets(pieces, selector, span)
        found = [one for key, its in pieces.items() for one in self._joined(dict(key), its)]
        return sorted(found, key=lambda stretch: stretch.span)

    def _add_buckets(
        self, pieces: dict[_Key, list[tuple[Span, float]]], selector: str, span: Span
    ) -> None:
        size = math.ceil(max((span.end - span.start) / MOST_BUCKETS, SHORTEST_BUCKET))
        origin = span.end - math.ceil((span.end - span.start) / size) * size
        within = f"{selector}[{duration(size)}]"

        def by_bucket(query: str) -> dict[_Key, dict[int, float]]:
            return {
                _key(labels): {round((at - origin) / size) - 1: value for at, value in points}
                for labels, points in self._prometheus.range(query, origin + size, span.end, size)
            }

        def bucket(number: int) -> Span:
            return Span(origin + number * size, origin + (number + 1) * size)

        counts = by_bucket(f"count_over_time({within})")
        if not counts:
            return
        steady = by_bucket(f"max_over_time({within}) == min_over_time({within})")
        uneven = {
            number
            for key, its in counts.items()
            for number in its
            if not _is_like_its_neighbours(number, steady.get(key, {}))
        }
        self._add_samples(pieces, selector, map(bucket, sorted(uneven)))
        full = size / self.interval - 1.5  # Only now is the interval known.
        holed = {number for its in counts.values() for number, n in its.items() if n < full}
        # A gap's edge may be in the bucket next to it.
        read = uneven | {number + step for number in holed for step in (-1, 0, 1)}
        read &= {number for its in counts.values() for number in its}
        self._add_samples(pieces, selector, map(bucket, sorted(read - uneven)))
        for key, values in steady.items():
            whole = [(bucket(n), value) for n, value in values.items() if n not in read]
            pieces.setdefault(key, []).extend(whole)

    def _add_samples(
        self, pieces: dict[_Key, list[tuple[Span, float]]], selector: str, spans: Iterable[Span]
    ) -> None:
        pauses = []
        for span in spans:
            for labels, points in self._prometheus.samples(selector, *span):
                its = pieces.setdefault(_key(labels), [])
                its.extend((Span(at, at), value) for at, value in points)
                pauses += [later[0] - earlier[0] for earlier, later in pairwise(points[:20])]
        if len(pauses) > 2:
            self.interval = median(pauses)

    def _joined(self, labels: Labels, pieces: list[tuple[Span, float]]) -> list[Stretch]:
        joined: list[Stretch] = []
        for span, value in sorted(pieces):
            last = joined[-1] if joined else None
            if last and last.value == value and span.start - last.span.end <= self.longest_pause:
                joined[-1] = last._replace(span=Span(last.span.start, max(last.span.end, span.end)))
            else:
                joined.append(Stretch(labels, span, value))
        return joined
