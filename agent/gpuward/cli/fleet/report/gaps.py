"""Says where Prometheus has not seen the fleet."""

from collections import Counter
from collections.abc import Iterator

from gpuward.cli.fleet.prometheus.past import LOOKBACK, Past
from gpuward.cli.fleet.prometheus.promql import any_of
from gpuward.cli.fleet.report import words
from gpuward.cli.fleet.report.coverage import Coverage
from gpuward.cli.fleet.report.incidents import Trace
from gpuward.cli.fleet.report.losses import Failure
from gpuward.cli.fleet.report.model import Gap, GapKind, Incident, State
from gpuward.cli.fleet.spans import Span, seconds_in, without
from gpuward.cli.phrases import counted, some_of
from gpuward.health.tally import CAUSE_WAIT


def of_the_fleet(past: Past, coverage: Coverage) -> Iterator[Gap]:
    """The times with no agent at all."""
    holes = without([past.window], coverage.any_scraped)

    def scrapes_others(hole: Span) -> bool:
        return bool(
            past.prometheus.instant("count(up)", (coverage.first_moment_of(hole) + hole.end) / 2)
        )

    for hole, was_up in zip(holes, list(past.each(scrapes_others, holes)), strict=True):
        when = (
            f"{words.moment(hole.start)} to {words.moment(hole.end)} ({words.length(hole.seconds)})"
        )
        if hole == past.window:
            kind = GapKind.NO_AGENT_SCRAPED
            message = "Prometheus has no series of any agent in this time. Does it scrape them?"
            if past.matchers:
                message += " Does --label fit?"
        elif was_up:
            kind, message = GapKind.NO_AGENT_SCRAPED, f"Prometheus scraped no agent from {when}."
        elif hole.start == past.window.start:
            kind = GapKind.BEFORE_DATA
            message = (
                f"Prometheus has nothing from {when}: "
                "its retention is shorter than the window, or it was not running yet."
            )
        else:
            kind = GapKind.PROMETHEUS_DOWN
            message = f"Prometheus has nothing from {when}: it was down, or has lost that data."
        yield Gap(kind, message, [], *hole)


def of_nodes(coverage: Coverage, failures: list[Failure]) -> Iterator[Gap]:
    """A node that is off in the midst of a failure hides nothing: it is being repaired."""
    fleet = coverage.any_scraped
    repairs: dict[str, list[Span]] = {}
    for failure in failures:
        for node in failure.nodes:
            repairs.setdefault(node, []).append(failure.span)
    unscraped, absent, old = {}, {}, {}
    for node, spans in coverage.scraped.items():
        life = Span(spans[0].start, spans[-1].end)
        # The grid shows a gap up to a step early or late, and an agent takes a moment to start.
        slack = 2 * coverage.grid.step
        excused = [Span(start - slack, end + slack) for start, end in repairs.get(node, ())]
        holes = without(fleet, spans + excused)
        unscraped[node] = seconds_in(hole.within(life) for hole in holes)
        # Targets are scraped in turn, so some come a step later than others.
        absent[node] = seconds_in(one for one in without(holes, [life]) if one.seconds > slack)
        old[node] = seconds_in(without(spans, coverage.counted[node]))
    yield from _of_some(GapKind.NODE_NOT_SCRAPED, unscraped, "went unscraped for a time")
    yield from _of_some(
        GapKind.NODE_CAME_OR_WENT,
        absent,
        "had no series at the start or the end, being new, gone or not scraped",
    )
    yield from _of_some(
        GapKind.OLD_AGENT,
        old,
        "ran an agent too old to count incidents, so none of that time is counted",
    )


def _of_some(kind: GapKind, seconds: dict[str, float], what: str) -> Iterator[Gap]:
    if nodes := sorted(filter(seconds.get, seconds), key=lambda node: (-seconds[node], node)):
        worst = some_of([f"{node} ({words.length(seconds[node])})" for node in nodes])
        yield Gap(kind, f"{counted(len(nodes), 'node')} {what}: {worst}.", nodes)


def of_targets(past: Past, coverage: Coverage) -> Iterator[Gap]:
    """A node that never answered has no series of ours, but it has `up`."""
    at = coverage.any_scraped[-1].end
    jobs = past.prometheus.instant(f"group by (job) ({past.select('build_info')})", at)
    ours = any_of(labels.get("job", "") for labels, _ in jobs)
    up = past.select("", '__name__="up"', f"job=~{ours}")
    down = past.prometheus.instant(f"{up} == 0", at)
    if names := sorted({labels.get("node") or labels.get("instance", "") for labels, _ in down}):
        message = f"{counted(len(names), 'agent')} did not answer Prometheus at the end"
        yield Gap(GapKind.TARGET_DOWN, f"{message}: {some_of(names)}.", names)


def of_incidents(incidents: list[Incident]) -> Iterator[Gap]:
    if unended := [one for one in incidents if one.state is State.UNKNOWN]:
        nodes = sorted({one.node for one in unended})
        message = (
            f"The end of {counted(len(unended), 'incident')} is unknown, on "
            f"{some_of(nodes)}: the node is off or gone, or has lost its state. "
            "Hours count until it was last seen."
        )
        yield Gap(GapKind.END_UNKNOWN, message, nodes)
    if nodes := sorted({one.node for one in incidents if one.device_hours_lost is None}):
        message = f"The hours lost on {some_of(nodes)} are left out: no device was listed."
        yield Gap(GapKind.DEVICES_UNKNOWN, message, nodes)


def of_missed_incidents(past: Past, coverage: Coverage, traces: list[Trace]) -> Iterator[Gap]:
    """An incident can come and go within a gap. The agent's counter still has it afterwards."""
    holed = {node: spans for node, spans in coverage.counted.items() if len(spans) > 1}
    first = {node: coverage.first_moment_of(spans[0]) for node, spans in holed.items()}
    last = {node: spans[-1].end for node, spans in holed.items()}

    def query(nodes: list[str]) -> str:
        return (
            f"sum by (node) (max by (node, class) ({past.select('incidents_total', node=nodes)}))"
        )

    before, after = (
        {labels["node"]: int(total) for labels, total in past.at_moments(query, moments)}
        for moments in (first, last)
    )
    missed = Counter({node: after[node] - before[node] for node in before.keys() & after.keys()})
    for trace in traces:
        for node in trace.nodes & missed.keys():
            was_counted = (
                trace.first_seen <= first[node]
                and trace.start < first[node] - LOOKBACK - CAUSE_WAIT
            )
            if not was_counted and trace.first_seen <= last[node]:
                missed[node] -= 1
    if missed := +missed:
        nodes = sorted(missed)
        message = (
            f"Agents counted {counted(missed.total(), 'more incident')} while they were not "
            f"scraped, on {some_of(nodes)}. No figure here includes those."
        )
        yield Gap(GapKind.INCIDENTS_MISSED, message, nodes)
