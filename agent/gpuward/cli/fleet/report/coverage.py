"""When each node was watched, and how many devices it has."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from gpuward.cli.fleet.report.past import Grid, Past
from gpuward.cli.fleet.report.spans import Span, united, without
from gpuward.health.tally import NODE_WAIT

MOST_STEPS = 2016  # Five minutes each, for a week: as long as Prometheus shows a sample.
INVENTORIES = 7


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
        """The first at which the series were found there. The last is the span's end."""
        return self.grid.moment(self.grid.position(span.start) + 1)


def read_coverage(past: Past) -> Coverage:
    grid = Grid.over(past.window, max(past.window.seconds / MOST_STEPS, 1))
    counts = past.select("incidents_total", 'class="bus"')
    query = f"group by (node) ({counts}) or 0 * group by (node) ({past.select('build_info')})"
    runs: dict[str, dict[float, list[Span]]] = defaultdict(lambda: {0: [], 1: []})
    for labels, points in past.by_day(query, grid):
        for value, span in _runs(points, grid.step):
            runs[labels.get("node", "")][value].append(span.within(past.window))
    scraped, counted = {}, {}
    for node, found in runs.items():
        scraped[node] = united(found[0] + found[1])
        # An agent that has just started holds its counts back until it has read its Node.
        longest_start = NODE_WAIT + 2 * grid.step if found[1] else 0
        old = [span for span in united(found[0]) if span.seconds > longest_start]
        counted[node] = without(scraped[node], old)
    return Coverage(grid, scraped, counted, _count_devices(past, scraped))


def _runs(points: list[tuple[float, float]], step: float) -> Iterator[tuple[float, Span]]:
    """Each stretch of steps that have one value."""
    first, value = points[0]
    last = first
    for moment, its_value in points:
        if its_value != value or moment - last > 1.5 * step:
            yield value, Span(first - step, last)
            first, value = moment, its_value
        last = moment
    yield value, Span(first - step, last)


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
