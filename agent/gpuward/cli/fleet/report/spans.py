"""Stretches of time, and sums of them."""

from collections.abc import Iterable
from typing import NamedTuple

HOUR, DAY = 3600, 86400


class Span(NamedTuple):
    """The time from `start` up to `end`, in Unix time."""

    start: float
    end: float

    @property
    def seconds(self) -> float:
        return max(self.end - self.start, 0)

    def has(self, moment: float) -> bool:
        return self.start <= moment < self.end

    def within(self, other: "Span") -> "Span":
        """Their common part, which has no seconds if there is none."""
        return Span(max(self.start, other.start), min(self.end, other.end))


def seconds_in(spans: Iterable[Span]) -> float:
    return sum(span.seconds for span in spans)


def united(spans: Iterable[Span]) -> list[Span]:
    """The same time, in order, as spans that do not touch."""
    found: list[Span] = []
    for span in sorted(span for span in spans if span.seconds):
        if found and span.start <= found[-1].end + 0.001:  # Prometheus rounds to milliseconds.
            found[-1] = Span(found[-1].start, max(span.end, found[-1].end))
        else:
            found.append(span)
    return found


def without(spans: Iterable[Span], holes: Iterable[Span]) -> list[Span]:
    left = united(spans)
    for hole in united(holes):
        sides = [
            (Span(span.start, min(span.end, hole.start)), Span(max(span.start, hole.end), span.end))
            for span in left
        ]
        left = [side for pair in sides for side in pair if side.seconds > 0.001]
    return left
