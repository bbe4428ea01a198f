"""Finds out whose series are the agents', whatever their scrape job is called.

The stand-in for dcgm-exporter serves the same series from a health engine of its own, so beside an
agent it would show each incident a second time, under another id.
"""

from collections import defaultdict
from itertools import permutations
from typing import NamedTuple

from gpuward.cli.fleet.prometheus.past import LOOKBACK, OUTLINE_STEPS, Grid, Past
from gpuward.cli.fleet.prometheus.promql import any_of
from gpuward.cli.phrases import some_of

USUAL_JOB = "gpuward"


class Doubt(NamedTuple):
    """A warning that these nodes' series may be missing, or mixed with another agent's."""

    message: str
    nodes: list[str]


def keep_to_the_agents(past: Past, *only: str) -> list[Doubt]:
    """Add a matcher to `past` that leaves other processes' scrape jobs out of all further queries.

    `only` are matchers that narrow the search for those jobs.
    """
    grid = Grid.over(past.window, max(past.window.seconds / OUTLINE_STEPS, 1))
    query = f"max by (cluster, job, node) ({past.select('agent_start_time_seconds', *only)})"
    # One agent that is scraped twice has one start time.
    started: dict[str, dict[tuple[str, str], dict[float, float]]] = defaultdict(dict)
    for labels, points in past.by_day(query, grid):
        source = labels.get("cluster", ""), labels.get("job", "")
        started[labels.get("node", "")].setdefault(source, {}).update(points)
    rivals = [
        (node, one, other)
        for node, sources in started.items()
        for one, other in permutations(sources, 2)
        if _ran_side_by_side(sources[one], sources[other])
    ]
    if not rivals:
        return []
    query = f"group by (job) ({past.select('quarantine_mode', *only)})"
    in_charge = {labels.get("job", "") for labels, _ in past.by_day(query, grid)}

    def rank(job: str) -> tuple[bool, bool]:
        return job in in_charge, job == USUAL_JOB

    lesser = {job for _, (_, job), (_, other) in rivals if rank(job) < rank(other)}
    past.matchers.append(f"job!~{any_of(lesser)}")
    left_out = [node for node in started if all(job in lesser for _, job in started[node])]
    doubled = {node for node, (_, job), (_, other) in rivals if not {job, other} & lesser}
    return _doubts(sorted(lesser), sorted(left_out), sorted(doubled))


def _ran_side_by_side(one: dict[float, float], other: dict[float, float]) -> bool:
    """A series shows for a while after its end, and so overlaps one that only follows it."""
    moments = [at for at in one.keys() & other.keys() if one[at] != other[at]]
    is_most_of_it = 2 * len(moments) > max(len(one), len(other))
    return is_most_of_it or (bool(moments) and max(moments) - min(moments) > LOOKBACK)


def _doubts(lesser_jobs: list[str], left_out: list[str], doubled: list[str]) -> list[Doubt]:
    doubts = []
    if left_out:
        message = (
            f"The job {some_of(lesser_jobs)} is left out, since it runs beside the agents. "
            f"No other job has {some_of(left_out)}; to see those, give --label job=NAME."
        )
        doubts.append(Doubt(message, left_out))
    if doubled:
        message = (
            f"Two agents go by the name of {some_of(doubled)}, so figures may be mixed or "
            "doubled. Choose with --label job=NAME or --label cluster=NAME."
        )
        doubts.append(Doubt(message, doubled))
    return doubts
