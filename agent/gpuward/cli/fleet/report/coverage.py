"""When each node was watched, and how many devices it has."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from gpuward.cli.fleet.prometheus.client import Series
from gpuward.cli.fleet.prometheus.past import LOOKBACK, Grid, Past
from gpuward.cli.fleet.prometheus.promql import duration
from gpuward.cli.fleet.spans import Span, united, without
from gpuward.health.tally import NODE_WAIT

MOST_STEPS = 2016  # Five minutes each, for a week: as long as Prometheus shows a sample.
FEWEST_STEPS = 200
INVENTORIES = 7

Runs = list[tuple[str, Span]]  # Each with its node.


class Coverage(NamedTuple):
    """What Prometheus has of the window, to the nearest step of `grid`."""

    grid: Grid
    scraped: dict[str, list[Span]]  # By node, as are the others.
    counted: dict[str, list[Span]]  # The part in which its agent was one that counts incidents.
    devices: dict[str, int]

    @property
    def any_scraped(self) -> list[Span]:
        return united(span for spans in self.scraped.values() for span in spans)

    @property
    def any_counted(self) -> list[Span]:
        return united(span for spans in self.counted.values() for span in spans)

    def first_moment_of(self, span: Span) -> float:
        """The first moment of the grid in the span. The last is the span's end."""
        return self.grid.moment(self.grid.position(span.start) + 1)


def read_coverage(past: Past) -> Coverage:
    coverage = _read_over(past, past.window)
    seen, enough = coverage.any_scraped, FEWEST_STEPS * coverage.grid.step
    # With little data in a long window, as just after an install, one step would be much of it.
    is_little = not seen or past.window.end - seen[0].start < enough < past.window.seconds / 2
    if is_little and (with_data := _time_with_data(past, coverage.grid)):
        coverage = _read_over(past, with_data)
    if not coverage.scraped:
        return coverage
    return coverage._replace(devices=_count_devices(past, coverage.scraped))


def _time_with_data(past: Past, grid: Grid) -> Span | None:
    """It looks within the steps too, since all that there is may lie between two of them."""
    query = f"count(count_over_time({past.select('build_info')}[{duration(grid.step)}]))"
    moments = [moment for _, points in past.by_day(query, grid) for moment, _ in points]
    return Span(moments[0] - grid.step, moments[-1]).within(past.window) if moments else None


def _read_over(past: Past, time: Span) -> Coverage:
    """The coverage of that time, with no count of devices yet."""
    grid = Grid.over(time, max(time.seconds / MOST_STEPS, 1))
    counted: dict[str, list[Span]] = defaultdict(list)
    others: dict[str, list[Span]] = defaultdict(list)
    for its_counted, its_others in past.each(lambda day: _read_day(past, day), grid.days()):
        for whole, part in ((counted, its_counted), (others, its_others)):
            for node, span in part:
                whole[node].append(span.within(past.window))
    scraped = {node: united(counted[node] + others[node]) for node in sorted({*counted, *others})}
    for node, spans in scraped.items():
        # An agent that has just started holds its counts back until it has read its Node.
        longest_start = NODE_WAIT + 2 * grid.step if counted[node] else 0
        old = [span for span in without(spans, counted[node]) if span.seconds > longest_start]
        counted[node] = without(spans, old)
    return Coverage(grid, scraped, dict(counted), {})


def _read_day(past: Past, day: Grid) -> tuple[Runs, Runs]:
    """When nodes had the counter of incidents, and when those that ever lacked it were scraped.

    The steps are asked of bare selectors, which cost Prometheus a fraction of any operator.
    """
    counter = past.select("incidents_total", 'class="bus"')
    whole_day = duration(day.size * day.step + LOOKBACK)
    counts, scrapes = (
        f"sum by (node) (count_over_time({selector}[{whole_day}]))"
        for selector in (counter, past.select("build_info"))
    )
    counted, scraped = (
        {labels.get("node", ""): count for labels, count in past.prometheus.instant(one, day.last)}
        for one in (counts, scrapes)
    )
    nodes = [node for node, count in scraped.items() if count > counted.get(node, 0)]
    others = past.on_grid(past.select("build_info", node=nodes), day) if nodes else []
    return list(_runs(past.on_grid(counter, day), day.step)), list(_runs(others, day.step))


def _runs(found: list[Series], step: float) -> Iterator[tuple[str, Span]]:
    """Each stretch of steps with no hole in it."""
    for labels, points in found:
        node, first = labels.get("node", ""), points[0][0]
        for (last, _), (moment, _) in pairwise(points):
            if moment - last > 1.5 * step:
                yield node, Span(first - step, last)
                first = moment
        yield node, Span(first - step, points[-1][0])


def _count_devices(past: Past, scraped: dict[str, list[Span]]) -> dict[str, int]:
    """The most that each node had at a few moments. To look at every sample would take too long."""

    def query(nodes: list[str] | None = None) -> str:
        selector = past.select("device_info", node=nodes) if nodes else past.select("device_info")
        return f"count by (node) (group by (node, vendor, gpu, pci) ({selector}))"

    grid = Grid.over(past.window, past.window.seconds / INVENTORIES)
    answers = past.each(
        lambda at: past.prometheus.instant(query(), grid.moment(at)), range(grid.size)
    )
    samples = [sample for answer in answers for sample in answer]
    unseen = scraped.keys() - {labels.get("node") for labels, _ in samples}
    samples += past.at_moments(query, {node: scraped[node][-1].end for node in unseen})
    devices: dict[str, int] = {}
    for labels, count in samples:
        node = labels.get("node", "")
        devices[node] = max(int(count), devices.get(node, 0))
    return devices
