"""Learns when readings are collected, so that the costly ones can be taken just before.

It goes by the times of arrival alone. Replicas of Prometheus may share an address, and one scraper
may use many. Three arrivals at equal distances are a collector; the rest are strays.
"""

from collections import deque
from math import inf

from msgspec import Struct

from gpuward.model.demand import MOST_SCHEDULES, Demand, Schedule
from gpuward.model.readings import Periods

# These are in beats: seconds, or sampling intervals where those are shorter.
BURST_GAP = 2  # Arrivals that follow each other closer than this are one burst.
MARGIN = 0.5  # Readings are asked for this much before their collector is expected.
LONGEST_GAP = 60  # So the last minute before a fault has every reading.
TOLERANCE = 0.1  # The part of its period by which a collector may be early or late.
MOST_STRAYS = 12


class _Collector(Struct):
    """Somebody who comes at a steady pace."""

    expected: float
    period: float
    jitter: float  # By how much it has lately missed the expected time.

    def follow(self, now: float) -> None:
        """Move only part of the way, since this arrival may have been a stray's."""
        error = now - self.expected
        self.jitter = max(abs(error), 0.8 * self.jitter)
        self.period += error / 4
        self.expected += error / 2 + self.period

    @property
    def gone_at(self) -> float:
        """Readings are still taken for the visit after one that it has missed."""
        return self.expected + 1.5 * self.period


class Collectors:
    """Those who collect readings, by a scrape, an export or a look at the status."""

    def __init__(self, interval: float) -> None:
        self._beat = min(interval, 1)
        self._longest_gap = LONGEST_GAP * self._beat
        self._slack = Periods.at(self._beat).slow
        self._known: list[_Collector] = []
        self._strays: deque[float] = deque(maxlen=MOST_STRAYS)
        self._latest = self._burst_began = self._fixed_until = -inf

    def demand(self) -> Demand:
        schedules = tuple(
            Schedule(one.expected - one.jitter - MARGIN * self._beat, one.period, one.gone_at)
            for one in self._known
        )
        return Demand(self._longest_gap, self._slack, self._fixed_until, schedules)

    def note(self, now: float) -> bool:
        """Take in one arrival. False if the demand is as it was."""
        is_in_burst = now - self._latest < BURST_GAP * self._beat
        self._latest = now
        awaited = [
            one for one in self._known if abs(now - one.expected) <= self._tolerance(one.period)
        ]
        if is_in_burst:  # It says nothing about anybody's timing.
            for collector in awaited:
                collector.expected += collector.period
            return self._follow_long_burst(now) or bool(awaited)
        self._burst_began = now
        self._known = [one for one in self._known if now < one.gone_at]
        if awaited:
            min(awaited, key=lambda one: abs(now - one.expected)).follow(now)
        elif self._find_collector(now):
            self._fixed_until = -inf
        else:
            self._note_stray(now)
        return True

    def _tolerance(self, period: float) -> float:
        return min(max(TOLERANCE * period, MARGIN * self._beat), BURST_GAP * self._beat)

    def _follow_long_burst(self, now: float) -> bool:
        """A burst that goes on is a collector too fast for any pacing."""
        gap = BURST_GAP * self._beat
        if now - self._burst_began < gap or now + gap < self._fixed_until:
            return False
        self._fixed_until = now + 2 * gap
        return True

    def _find_collector(self, now: float) -> bool:
        if len(self._known) == MOST_SCHEDULES:
            return False
        for second in reversed(self._strays):
            for first in self._strays:
                period, error = (now - first) / 2, abs(now - 2 * second + first)
                if first < second and error <= self._tolerance(period):
                    self._strays.remove(first)
                    self._strays.remove(second)
                    self._known.append(_Collector(now + period, period, error))
                    return True
        return False

    def _note_stray(self, now: float) -> None:
        """Until it is known when they come, they get the fixed pace. One alone does not."""
        gap = now - self._strays[-1] if self._strays else inf
        has_a_regular = any(now < one.expected for one in self._known)
        if gap < self._longest_gap or not has_a_regular:
            wait = min(2 * gap, self._longest_gap) + self._slack
            self._fixed_until = max(self._fixed_until, now + wait)
        self._strays.append(now)
