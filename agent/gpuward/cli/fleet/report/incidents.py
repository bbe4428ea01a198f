"""Puts each incident together from its series.

An incident shows as a new series whenever one of its labels changes: its cause, its severity, or
the pod that Prometheus scrapes. So they are counted by identity, and timed by the agents' own
timestamps, which do not depend on when they were scraped.
"""

from collections import defaultdict
from collections.abc import Iterable
from functools import partial

from gpuward.cli.fleet.prometheus.client import Series
from gpuward.cli.fleet.prometheus.labels import device_of, incident_of, pod_of
from gpuward.cli.fleet.prometheus.past import Grid, Past
from gpuward.cli.fleet.prometheus.promql import any_of, duration
from gpuward.cli.fleet.report.model import Incident, State
from gpuward.cli.fleet.spans import DAY, Span
from gpuward.model import metrics
from gpuward.model.faults import Severity

INFO, ACTIVE, END = (
    metrics.PREFIX + metric.name
    for metric in (metrics.INCIDENT_INFO, metrics.INCIDENT_ACTIVE, metrics.INCIDENT_END)
)
# An incident from just before the window's end is first scraped after it, and a node that was
# off then tells of its incident once it is back.
LOOK_AHEAD = 7 * DAY
LOOK_BACK = 28 * DAY  # For what became of an older failure before the window.


class Trace:
    """All the series of one incident."""

    def __init__(self, series: list[Series]) -> None:
        self.series = series
        described = self._named(INFO)
        self.nodes = {labels.get("node", "") for labels, _ in described}
        self.first_seen = min(points[0][0] for _, points in described)
        self.labels, points = max(described, key=_last_time)
        self.last_seen, self.start = points[-1]
        self.node, self.device = self.labels.get("node", ""), device_of(self.labels)
        # An incident that has come back no longer has an end.
        ends = [points[-1] for _, points in self._named(END) if points[-1][0] >= self.last_seen]
        self.end = ends[0][1] if ends else None

    def _named(self, name: str, severity: Severity | None = None) -> list[Series]:
        named = (one for one in self.series if one.labels.get("__name__") == name)
        return [one for one in named if severity in (None, one.labels.get("severity"))]

    @property
    def failed_at(self) -> float | None:
        if not (failed := self._named(INFO, Severity.FAILED)):
            return None
        first = min(points[0][0] for _, points in failed)
        return self.start if first == self.first_seen else first

    @property
    def repaired_at(self) -> float | None:
        """The severity in INFO never falls, but that in ACTIVE does."""
        if (failed_at := self.failed_at) is None:
            return None
        last_failed = max([failed_at, *map(_last_time, self._named(ACTIVE, Severity.FAILED))])
        lesser = self._named(ACTIVE, Severity.DEGRADED)
        later = (at for _, points in lesser for at, _ in points if at > last_failed)
        return min(later, default=self.end)


def _last_time(series: Series) -> float:
    return series.points[-1][0]


def read_traces(past: Past, now: float) -> list[Trace]:
    """Oldest first. Some began after the window, or ended before it."""
    select = partial(past.select, "", f"__name__=~{any_of([INFO, ACTIVE, END])}")
    window = Span(past.window.start, min(now, past.window.end + LOOK_AHEAD))
    by_incident: dict[tuple[str, str], list[Series]] = defaultdict(list)
    for series in past.outline(select, None, window, is_flag=False):
        by_incident[incident_of(series.labels)].append(series)
    described = (
        found
        for found in by_incident.values()
        if any(one.labels.get("__name__") == INFO for one in found)
    )
    traces = list(map(Trace, described))
    older = [one for one in traces if one.failed_at is not None and one.start < window.start]
    if older:
        nodes = {one.node for one in older}
        before = time_before(window, (one.start for one in older))
        for series in past.outline(select, nodes, before, is_flag=False):
            by_incident[incident_of(series.labels)].append(series)
        traces = [Trace(by_incident[incident_of(one.labels)]) for one in traces]
    return sorted(_across_renames(traces), key=lambda trace: (trace.start, trace.node))


def time_before(window: Span, starts: Iterable[float]) -> Span:
    """The time from the earliest of these to the window."""
    return Span(max(min(starts), window.start - LOOK_BACK), window.start)


def _across_renames(traces: list[Trace]) -> list[Trace]:
    """A node that gets another name goes on telling of its incidents, with the same ids."""
    by_id: dict[tuple[str, float], list[Trace]] = defaultdict(list)
    for trace in sorted(traces, key=lambda trace: trace.first_seen):
        same = by_id[trace.labels.get("incident", ""), trace.start]
        if same and same[-1].last_seen < trace.first_seen:
            same[-1] = Trace(same[-1].series + trace.series)
        else:
            same.append(trace)
    return [trace for same in by_id.values() for trace in same]


def describe(past: Past, traces: list[Trace]) -> dict[Trace, Incident]:
    """Each incident that began before the window's end, as it stood then."""
    window = past.window
    shown_at_end = past.prometheus.instant(past.select("incident_info"), window.end)
    shown = {incident_of(labels) for labels, _ in shown_at_end}
    pods = _read_pods(past)
    found = {}
    for trace in traces:
        if trace.start < window.end:
            is_shown = trace.last_seen >= window.end or incident_of(trace.labels) in shown
            found[trace] = incident = _incident(trace, window.end, is_shown)
            incident.pods = sorted({pod for node in trace.nodes for pod in pods[node, incident.id]})
    return found


def _incident(trace: Trace, until: float, is_shown: bool) -> Incident:
    def so_far(moment: float | None) -> float | None:
        return moment if moment is not None and moment < until else None

    labels = defaultdict(str, trace.labels)
    end, failed_at = so_far(trace.end), so_far(trace.failed_at)
    unended = State.OPEN if is_shown else State.UNKNOWN
    return Incident(
        id=labels["incident"],
        node=trace.node,
        reason=labels["reason"],
        kind=labels["class"],
        severity=Severity.DEGRADED if failed_at is None else Severity.FAILED,
        action=labels["action"],
        uuid=labels["uuid"],
        serial=labels["serial"],
        device=labels["device"] or labels["component"],
        common=bool(labels["common"]),
        start=trace.start,
        end=end,
        state=unended if end is None else State.ENDED,
        last_seen=min(trace.last_seen, until),
        failed_at=failed_at,
        repaired_at=so_far(trace.repaired_at),
    )


def _read_pods(past: Past) -> dict[tuple[str, str], set[str]]:
    grid = Grid.over(past.window, DAY)
    seen = f"last_over_time({past.select('incident_workload_info')}[{duration(grid.step)}])"
    query = f"group by (node, incident, workload_namespace, workload_pod) ({seen})"
    pods: dict[tuple[str, str], set[str]] = defaultdict(set)
    for labels, _ in past.by_day(query, grid):
        pods[incident_of(labels)].add(pod_of(labels))
    return pods
