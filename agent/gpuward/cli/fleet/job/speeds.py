"""Finds the devices and the whole nodes that hold a job back.

An agent compares a device with its siblings, so it cannot see that all of them are slow. Here each
is compared with the job's others of its model, by its median clock while it was busy.
"""

from collections.abc import Iterable
from statistics import median, median_high
from typing import NamedTuple

from gpuward.cli.fleet.job.answer import Slow, Speeds
from gpuward.cli.fleet.job.from_prometheus import History
from gpuward.cli.fleet.job.runs import Run
from gpuward.cli.fleet.prometheus.labels import Labels
from gpuward.cli.fleet.prometheus.promql import duration
from gpuward.cli.fleet.spans import Span
from gpuward.health.baselines import BUSY
from gpuward.health.stragglers import SLOWER

RECENT_SECONDS = 3600.0
MOST_STEPS, FEWEST_SAMPLES = 120, 3
# A device that was busy for a much shorter time than the others was only starting, or stopping.
LEAST_SHARE = 0.25
THROTTLES = "sw_power_cap|hw_slowdown|sw_thermal|hw_thermal|hw_power_brake|application_clocks"


class Pace(NamedTuple):
    """How one device ran while it was busy for the job."""

    node: str
    card: Labels  # Those of `device_info`.
    clock: float
    power_limit: float | None = None
    throttles: frozenset[str] = frozenset()


def read_paces(
    history: History, run: Run, cards: dict[str, Labels], at: float | None
) -> list[Pace]:
    """Of the run's last hour, or the hour up to `at`. If none was busy then, of the whole run."""
    start, end = whole = history.scraped_part(run.nodes, run.span)
    if at is not None and start < at < end:
        end = min(max(at, start + RECENT_SECONDS), end)
    recent = Span(max(start, end - RECENT_SECONDS), end)
    paces = _paces_in(history, run, cards, recent)
    return paces if paces or recent == whole else _paces_in(history, run, cards, whole)


def _paces_in(history: History, run: Run, cards: dict[str, Labels], span: Span) -> list[Pace]:
    length, here = span.end - span.start, history.on(run.nodes)
    step = max(length / MOST_STEPS, history.timelines.interval)
    # The newest sample may be 5 minutes old, where a series ends without a mark of staleness.
    lately = duration(history.timelines.longest_pause)
    held = f"last_over_time({history.allocations_of(run.pods)}[{lately}])"
    load = (
        f"(gpuward_utilization_ratio{{{here}}} or on (node, uuid) "
        f'gpuward_activity_ratio{{{here}, unit="graphics"}})'
    )

    def while_busy(function: str, selector: str) -> list[tuple[Labels, float]]:
        """`function` is a PromQL call up to its last argument, such as `avg_over_time(`."""
        reading = f"max by (node, uuid, reason) ({selector})"
        busy = f"{reading} and on (node, uuid) {load} >= {BUSY} and on (node, uuid) {held}"
        query = f"{function}({busy})[{duration(length)}:{duration(step)}])"
        return list(history.prometheus.instant(query, span.end))

    def by_card(function: str, selector: str) -> dict[tuple[str, str], float]:
        found = while_busy(function, selector)
        return {(labels["node"], labels.get("uuid", "")): value for labels, value in found}

    clock, middle = f'gpuward_clock_hertz{{{here}, clock="sm"}}', "quantile_over_time(0.5, "
    counts = by_card("count_over_time(", clock)
    if not counts:
        return []
    enough = max(FEWEST_SAMPLES, LEAST_SHARE * median(counts.values()))
    limits = by_card(middle, f"gpuward_power_limit_watts{{{here}}}")
    throttles: dict[str, set[str]] = {}
    flags = f'gpuward_throttle_active{{{here}, reason=~"{THROTTLES}"}}'
    for labels, share in while_busy("avg_over_time(", flags):
        if share >= 0.5:
            throttles.setdefault(labels.get("uuid", ""), set()).add(labels["reason"])
    return [
        Pace(node, cards[uuid], hertz, limits.get((node, uuid)), frozenset(throttles.get(uuid, ())))
        for (node, uuid), hertz in by_card(middle, clock).items()
        if uuid in cards and hertz > 0 and counts.get((node, uuid), 0) >= enough
    ]


def compare(paces: Iterable[Pace]) -> Speeds:
    models: dict[str, list[Pace]] = {}
    for pace in paces:
        models.setdefault(pace.card.get("model", ""), []).append(pace)
    groups = [peers for peers in models.values() if len(peers) > 1]
    devices = sorted((slow for peers in groups for slow in _slow_devices(peers)), key=_lag)
    nodes = sorted((slow for peers in groups for slow in _slow_nodes(peers)), key=_lag)
    whole = {(slow.node, slow.model) for slow in nodes}
    return Speeds(
        compared=sum(map(len, groups)),
        slowest_device=next(iter(devices), None),
        slow_devices=[slow for slow in devices if (slow.node, slow.model) not in whole],
        slow_nodes=nodes,
    )


def _lag(slow: Slow) -> tuple[float, str, str]:
    return slow.clock_hertz / slow.others_clock_hertz, slow.node, slow.gpu


def _usual(paces: Iterable[Pace]) -> float:
    return median_high(pace.clock for pace in paces)


def _by_node(peers: list[Pace]) -> dict[str, list[Pace]]:
    nodes: dict[str, list[Pace]] = {}
    for pace in peers:
        nodes.setdefault(pace.node, []).append(pace)
    return nodes


def _slow_devices(peers: list[Pace]) -> Iterable[Slow]:
    fastest, nodes = max(pace.clock for pace in peers), _by_node(peers)
    for pace in peers:
        if pace.clock >= SLOWER * fastest:
            continue
        # Siblings that are all slow must not hide it, where they are most of the job's devices.
        elsewhere = [other for other in peers if other.node != pace.node]
        siblings = [other for other in nodes[pace.node] if other is not pace]
        others = max(filter(None, (elsewhere, elsewhere + siblings)), key=_usual)
        if pace.clock < SLOWER * _usual(others):
            names = {name: pace.card.get(name, "") for name in ("gpu", "uuid", "serial")}
            yield _slow([pace], others, names)


def _slow_nodes(peers: list[Pace]) -> Iterable[Slow]:
    """Those with several devices in the job, of which even the fastest is slow."""
    fastest = max(pace.clock for pace in peers)
    for node, its in _by_node(peers).items():
        best = max(pace.clock for pace in its)
        if len(its) == 1 or best >= SLOWER * fastest:
            continue
        others = [pace for pace in peers if pace.node != node]
        if best < SLOWER * _usual(others):
            yield _slow(its, others, {})


def _slow(its: list[Pace], others: list[Pace], names: dict[str, str]) -> Slow:
    def limit(paces: list[Pace]) -> float | None:
        limits = [pace.power_limit for pace in paces if pace.power_limit]
        return median_high(limits) if limits else None

    first = its[0]
    return Slow(
        node=first.node,
        model=first.card.get("model", ""),
        vendor=first.card.get("vendor", ""),
        gpu=names.get("gpu", ""),
        uuid=names.get("uuid", ""),
        serial=names.get("serial", ""),
        clock_hertz=_usual(its),
        others_clock_hertz=_usual(others),
        power_limit_watts=limit(its),
        others_power_limit_watts=limit(others),
        throttled_by=sorted(first.throttles.intersection(*(pace.throttles for pace in its))),
    )
