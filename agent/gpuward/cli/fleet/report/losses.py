"""The device-hours that each failure cost.

A device is lost while it has failed. All of a node's devices are lost while a failure keeps the
node quarantined, or is being mended under maintenance. Where failures overlap, the time goes to
the one that began first, so the parts add up to the whole.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import NamedTuple

from gpuward.cli.fleet.prometheus.client import Series
from gpuward.cli.fleet.prometheus.labels import device_of
from gpuward.cli.fleet.prometheus.past import Past
from gpuward.cli.fleet.report.coverage import Coverage
from gpuward.cli.fleet.report.incidents import Trace, time_before
from gpuward.cli.fleet.report.model import Incident, State
from gpuward.cli.fleet.spans import HOUR, Span, without
from gpuward.health.incidents import COMMON_FALL_CARDS

Points = list[tuple[float, float]]


class Failure(NamedTuple):
    """An incident, for as long as it was a failure."""

    incident: Incident
    span: Span
    nodes: set[str]  # The names that its node has had.
    devices: set[str]  # Those that failed.


def failures_of(incidents: dict[Trace, Incident], window: Span) -> list[Failure]:
    """In the order in which they began. One whose end is unknown lasts while it was seen."""
    found = []
    for trace, incident in incidents.items():
        if incident.failed_at is not None:
            unended = window.end if incident.state is State.OPEN else incident.last_seen
            span = Span(incident.failed_at, incident.repaired_at or unended)
            found.append(Failure(incident, span, trace.nodes, {trace.device} - {""}))
    return sorted(found, key=lambda failure: failure.span)


def add_losses(past: Past, coverage: Coverage, failures: list[Failure]) -> None:
    """Add to each failure's `device_hours_lost`, or make that None if it cannot be known."""
    if not failures:
        return
    _add_other_devices(past, coverage, failures)
    flags = [
        _read_flag(past, metric, failures)
        for metric in ("quarantine_applied", "quarantine_by_device", "maintenance")
    ]
    for names, its_failures in _by_machine(failures):
        applied, by_device, maintenance = (
            list(_while_set(sorted(p for name in names for p in flag[name]), its_failures))
            for flag in flags
        )
        quarantines = without(applied, by_device)
        size = max(
            (coverage.devices[name] for name in names & coverage.devices.keys()), default=None
        )
        _share_out(its_failures, quarantines, maintenance, size, past.window)


def _by_machine(failures: list[Failure]) -> list[tuple[set[str], list[Failure]]]:
    """Each node's names, and its failures in order."""
    names: dict[str, set[str]] = {}
    for failure in failures:
        joined = failure.nodes.union(*(names.get(node, ()) for node in failure.nodes))
        names |= dict.fromkeys(joined, joined)
    machines: dict[str, list[Failure]] = defaultdict(list)
    for failure in failures:
        machines[min(names[failure.incident.node])].append(failure)
    return [(names[name], found) for name, found in machines.items()]


def _add_other_devices(past: Past, coverage: Coverage, failures: list[Failure]) -> None:
    """Some incidents are of several devices, and name one or none."""
    wide: dict[str, list[Failure]] = defaultdict(list)
    for failure in failures:
        if failure.incident.common or not failure.incident.device:
            wide[failure.incident.node].append(failure)
    if not wide:
        return
    failed = past.select("device_health", 'state="failed"', node=wide)
    query = f"group by (node, vendor, gpu) ({failed} == 1)"
    for labels, points in past.by_day(query, coverage.grid):
        for failure in wide[labels["node"]]:
            if device_of(labels) and any(failure.span.has(at) for at, _ in points):
                failure.devices.add(device_of(labels))
    for failure in failures:  # The driver does not list a card that has gone from the bus.
        while failure.incident.common and len(failure.devices) < COMMON_FALL_CARDS:
            failure.devices.add(f"{failure.incident.id} {len(failure.devices)}")


def _read_flag(past: Past, metric: str, failures: list[Failure]) -> dict[str, Points]:
    """By node. What an agent only would have done, in observe mode, has kept no work away."""

    def read(of: list[Failure], span: Span) -> list[Series]:
        nodes = {node for failure in of for node in failure.nodes}
        return past.outline(partial(past.select, metric), nodes, span, is_flag=True)

    series = read(failures, past.window)
    if older := [one for one in failures if one.span.start < past.window.start]:
        series += read(older, time_before(past.window, (one.span.start for one in older)))
    found: dict[str, Points] = defaultdict(list)
    for labels, points in series:
        is_real = labels.get("dry_run") != "true"
        found[labels["node"]] += points if is_real else [(at, 0) for at, _ in points]
    return found


def _while_set(points: Points, failures: list[Failure]) -> Iterator[Span]:
    """When a flag was 1. It stays so while the node is off.

    It changed at some time between two samples. If a failure began or ended then, that was when.
    """
    starts = [failure.span.start for failure in failures]
    ends = [failure.span.end for failure in failures]
    since, previous = None, None
    for at, value in points:
        if value and since is None:
            if previous is None:
                causes = (failure.span.start for failure in failures if failure.span.has(at))
            else:
                causes = (start for start in starts if previous < start <= at)
            since = min(causes, default=at)
        elif not value and since is not None:
            yield Span(since, max((end for end in ends if (previous or 0) < end <= at), default=at))
            since = None
        previous = at
    if since is not None and previous is not None:
        standing = (failure.span.end for failure in failures if failure.span.has(previous))
        yield Span(since, max(standing, default=previous))


def _share_out(
    failures: list[Failure],
    quarantines: list[Span],
    maintenances: list[Span],
    size: int | None,
    window: Span,
) -> None:
    """Go through one node's time, from each change to the next. It has `size` devices."""
    spans = [*quarantines, *maintenances, *(failure.span for failure in failures)]
    for start, end in pairwise(sorted({moment for span in spans for moment in span})):
        hours = Span(start, end).within(window).seconds / HOUR
        if not hours:
            continue
        standing = [failure for failure in failures if failure.span.has(start)]
        quarantine = next((span for span in quarantines if span.has(start)), None)
        if standing and (quarantine or any(span.has(start) for span in maintenances)):
            _charge(standing[0], size, hours)
        elif quarantine:  # It waits for validation. With no failure behind it, it is a drill's.
            so_far = Span(quarantine.start, start)
            if behind := [one for one in failures if one.span.within(so_far).seconds]:
                _charge(max(behind, key=lambda one: one.span.end), size, hours)
        else:
            lost: set[str] = set()
            for failure in standing:
                _charge(failure, len(failure.devices - lost), hours)
                lost |= failure.devices


def _charge(failure: Failure, devices: int | None, hours: float) -> None:
    incident = failure.incident
    if devices is None:
        incident.device_hours_lost = None
    elif incident.device_hours_lost is not None:
        incident.device_hours_lost += devices * hours
