"""What the agent wants of its samplers: which readings health needs, and when others are used."""

from math import inf
from typing import NamedTuple

from gpuward.model.metrics import READINGS

MOST_SCHEDULES = 8
# A family is all the series of one reading. These are their numbers in a sampler's snapshot.
FAMILIES = {metric.name: number for number, metric in enumerate(READINGS)}
PROCESSES = "processes"
FAMILIES[PROCESSES] = 127
FAMILY_NUMBERS = 128


class Schedule(NamedTuple):
    """One collector wants readings by `phase`, and again in each `period`. Times are uptimes."""

    phase: float
    period: float
    until: float  # It is taken to have gone by then, unless it comes again.


class Demand(NamedTuple):
    """All that a sampler needs to pace its costly calls."""

    longest_gap: float  # Between two such calls, if nobody collects sooner.
    slack: float  # Added to the gap, so that a punctual collector never lets it run out.
    fixed_until: float = inf  # Until then the collectors' pace is not known, or is too fast.
    schedules: tuple[Schedule, ...] = ()
    judged: frozenset[int] = frozenset()  # The families that keep their period, whatever it costs.
