"""Sorts what a job's pods held into runs, since a name is used again and again. No I/O."""

from typing import NamedTuple

from msgspec.structs import replace

from gpuward.cli.fleet.job.facts import CLOCK_SLACK, Hold
from gpuward.cli.fleet.spans import Span


class Run(NamedTuple):
    """Holds that overlap in time, or whose pods have one owner."""

    holds: list[Hold]

    @property
    def span(self) -> Span:
        spans = [hold.span for hold in self.holds]
        return Span(min(span.start for span in spans), max(span.end for span in spans))

    @property
    def is_open(self) -> bool:
        return any(hold.is_open for hold in self.holds)

    @property
    def nodes(self) -> list[str]:
        return sorted({hold.node for hold in self.holds})

    @property
    def pods(self) -> list[str]:
        return sorted({hold.pod for hold in self.holds})


def with_stays(held: list[Hold], stays: list[Hold], dated: set[str]) -> list[Hold]:
    """Joins Prometheus's holds with the stays of the pods that exist.

    A pod keeps its cards for life. So where its kubelet has dated that life, which is true of the
    `dated` uids, those times count: a kubelet can go on listing a pod that has ended.
    """
    by_place = {(stay.pod, stay.node): stay for stay in stays}
    holds, found = [], set()
    for hold in held:
        stay = by_place.get((hold.pod, hold.node))
        if stay is None or not stay.span.widened(CLOCK_SLACK).overlaps(hold.span):
            holds.append(hold)
            continue
        found.add(stay.pod_uid)
        hold = replace(hold, pod_uid=stay.pod_uid, owner=stay.owner)
        if stay.pod_uid not in dated:
            holds.append(hold)
            continue
        holds.append(replace(hold, span=stay.span, is_open=stay.is_open))
        if hold.span.start < stay.span.start - CLOCK_SLACK:
            # An earlier pod of this name had the card, until just before.
            earlier = Span(hold.span.start, stay.span.start)
            holds.append(replace(hold, span=earlier, pod_uid="", is_open=False))
    return [*holds, *(stay for stay in stays if stay.pod_uid not in found)]


def runs_of(holds: list[Hold], longest_pause: float) -> list[Run]:
    """Oldest first."""
    last_start = {hold.owner: hold.span.start for hold in sorted(holds, key=lambda h: h.span)}
    runs: list[Run] = []
    reach = float("-inf")
    for hold in sorted(holds, key=lambda hold: hold.span):
        if hold.span.start - reach > longest_pause:
            runs.append(Run([]))
        runs[-1].holds.append(hold)
        reach = max(reach, hold.span.end, last_start[hold.owner] if hold.owner else reach)
    return runs


def chosen(runs: list[Run], at: float | None) -> Run:
    """The latest, or else the one that was under way at that time, or that is nearest to it."""
    if at is None:
        return runs[-1]
    return min(reversed(runs), key=lambda run: max(run.span.start - at, at - run.span.end, 0))
