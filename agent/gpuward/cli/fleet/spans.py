"""Stretches of time, and sums of them."""

from collections.abc import Iterable
from typing import NamedTuple

HOUR, DAY = 3600, 86400
RESOLUTION = 0.001  # Prometheus rounds times to milliseconds.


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

    def overlaps(self, other: "Span") -> bool:
        """Spans that only touch count too, so that a single moment can overlap one."""
        return self.start <= other.end and other.start <= self.end

    def widened(self, seconds: float) -> "Span":
        return Span(self.start - seconds, self.end + seconds)


def seconds_in(spans: Iterable[Span]) -> float:
    return sum(span.seconds for span in spans)


def joined(spans: Iterable[Span], longest_pause: float) -> list[Span]:
    """The spans in order, with those that overlap or nearly do made into one."""
    found: list[Span] = []
    for span in sorted(spans):
        if found and span.start <= found[-1].end + longest_pause:
            found[-1] = Span(found[-1].start, max(found[-1].end, span.end))
        else:
            found.append(span)
    return found


def united(spans: Iterable[Span]) -> list[Span]:
    """The same time, in order, as spans that do not touch. Empty ones are dropped."""
    return joined((span for span in spans if span.seconds), RESOLUTION)


def without(spans: Iterable[Span], holes: Iterable[Span]) -> list[Span]:
    left = united(spans)
    for hole in united(holes):
        sides = [
            (Span(span.start, min(span.end, hole.start)), Span(max(span.start, hole.end), span.end))
            for span in left
        ]
        left = [side for pair in sides for side in pair if side.seconds > RESOLUTION]
    return left
