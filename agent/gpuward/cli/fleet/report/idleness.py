"""Finds the devices that did nothing: those that a pod held idle, and those that nobody used."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise

from gpuward.cli.fleet.prometheus.labels import Labels
from gpuward.cli.fleet.prometheus.past import Grid, Past
from gpuward.cli.fleet.prometheus.promql import duration
from gpuward.cli.fleet.report.coverage import Coverage
from gpuward.cli.fleet.report.model import Gap, GapKind, Idle, IdlePod, UnusedDevice
from gpuward.cli.fleet.spans import DAY, HOUR, Span
from gpuward.cli.phrases import counted, some_of

IDLE_BELOW = 0.01  # Of what is held, as for the alert GpuwardDeviceIdle.
DEVICE = ("node", "vendor", "gpu", "uuid")
HOLDER = ("workload_namespace", "workload_pod", *DEVICE)

Holder = tuple[str, ...]  # The values of HOLDER: one pod with one of its devices.


def read_idle(past: Past, coverage: Coverage, out_of_service: set[str]) -> tuple[Idle, list[Gap]]:
    """The devices of the nodes that are `out_of_service` are lost, and not unused."""
    at = coverage.any_scraped[-1].end
    gaps = list(_unmeasured(past, at))
    unused = _unused_devices(past, at, out_of_service)
    pods = _idle_pods(past, Span(coverage.any_scraped[0].start, at))
    if not (pods or _knows_holders(past, at)):
        message = "No agent could tell what pods do with their devices, so idle pods are unknown."
        return Idle(None, None, unused), [*gaps, Gap(GapKind.USE_UNKNOWN, message)]
    return Idle(sum(pod.device_hours for pod in pods), pods, unused), gaps


def _values(labels: Labels, names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(labels.get(name, "") for name in names)


def _knows_holders(past: Past, at: float) -> bool:
    """Some pod's use is measured, or else the kubelets say that no pod holds a device."""
    measured, held, answers = map(
        past.select, ("workload_utilization_ratio", "allocation_info", "kubelet_up")
    )
    query = f"count({measured}) or (count({answers} == 1) unless count({held}))"
    return bool(past.prometheus.instant(query, at))


def _idle_pods(past: Past, watched: Span) -> list[IdlePod]:
    seconds: dict[tuple[str, ...], dict[tuple[str, ...], float]] = defaultdict(
        lambda: defaultdict(float)
    )
    if watched.seconds < HOUR:
        parts = [list(_idle_so_far(past, watched))]
    else:
        days = Grid.over(past.window, HOUR).days()
        parts = list(past.each(lambda day: list(_idle_hours(past, day)), days))
    for found in parts:
        for holder, held in found:
            seconds[holder[:2]][holder[2:]] += held
    pods = [
        IdlePod(
            namespace=namespace,
            pod=pod,
            nodes=sorted({node for node, *_ in devices}),
            devices=len(devices),
            device_hours=sum(devices.values()) / HOUR,
        )
        for (namespace, pod), devices in seconds.items()
    ]
    return sorted(pods, key=lambda pod: (-pod.device_hours, pod.namespace, pod.pod))


def _per_holder(series: str) -> str:
    by = ", ".join(HOLDER)  # The inner `max` is for an agent that is scraped twice.
    return f"sum by ({by}) (max by ({by}, workload_container) ({series}))"


def _idle_so_far(past: Past, watched: Span) -> Iterator[tuple[Holder, float]]:
    """With no whole hour, the device-seconds of each pod that sat idle for most of the time."""
    use, counter, scrapes = (
        f"{past.select(metric)}[{duration(watched.seconds)}]"
        for metric in (
            "workload_utilization_ratio",
            "workload_allocated_seconds_total",
            "build_info",
        )
    )
    held = _per_holder(f"max_over_time({counter}) - min_over_time({counter})")
    used = f"{_per_holder(f'avg_over_time({use})')} * {watched.seconds:.3f}"
    is_for_long = (
        f"max by ({', '.join(HOLDER)}) (count_over_time({use})) "
        f">= on (node) group_left () max by (node) (count_over_time({scrapes})) / 2"
    )
    query = f"({held} > {used} / {IDLE_BELOW}) and ({is_for_long})"
    for labels, seconds in past.prometheus.instant(query, watched.end):
        yield _values(labels, HOLDER), seconds


def _idle_hours(past: Past, hours: Grid) -> Iterator[tuple[Holder, float]]:
    """The device-seconds of each hour in which a pod held a device throughout, and left it idle."""
    use = f"avg_over_time({past.select('workload_utilization_ratio')}[{duration(hours.step)}])"
    low: dict[Holder, dict[float, float]] = defaultdict(dict)
    for labels, points in past.on_grid(f"{_per_holder(use)} < {IDLE_BELOW}", hours):
        low[_values(labels, HOLDER)].update(points)
    if not low:
        return
    # This counter goes by the pod's share, so a shared device is counted once.
    counter = past.select(
        "workload_allocated_seconds_total", workload_pod={pod for _, pod, *_ in low}
    )
    edges = Grid(hours.moment(-1), hours.step, hours.size + 1)
    counts: dict[Holder, list[tuple[float, float]]] = defaultdict(list)
    for labels, points in past.on_grid(_per_holder(counter), edges):
        counts[_values(labels, HOLDER)] += points
    for holder, used in low.items():
        for (start, before), (end, after) in pairwise(counts[holder]):
            # A restart of the agent resets the counter, and leaves the part since then.
            held = min(after - before if after >= before else after, hours.step * 1.1)
            is_one_hour = end - start < 1.5 * hours.step
            if is_one_hour and end in used and used[end] * hours.step < IDLE_BELOW * held:
                yield holder, held


def _unused_devices(past: Past, at: float, out_of_service: set[str]) -> list[UnusedDevice] | None:
    """Those idle at the end are followed back, a day at a time. Most have worked lately."""

    def peaks(series: str, moment: float) -> dict[tuple[str, ...], float]:
        found = past.prometheus.instant(f"max by ({', '.join(DEVICE)}) ({series})", moment)
        return {_values(labels, DEVICE): peak for labels, peak in found}

    if not (latest := peaks(past.select("utilization_ratio"), at)):
        return None
    idle = {one for one, use in latest.items() if use < IDLE_BELOW and one[0] not in out_of_service}
    days = Grid.over(past.window, DAY)
    past.progress.expect(days.size)
    for day in reversed(range(days.size)):
        if idle:
            selector = past.select("utilization_ratio", uuid={uuid for *_, uuid in idle})
            found = peaks(f"max_over_time({selector}[{duration(days.step)}])", days.moment(day))
            idle -= {device for device, peak in found.items() if peak >= IDLE_BELOW}
        past.progress.advance()
    return sorted(UnusedDevice(*device) for device in idle)


def _unmeasured(past: Past, at: float) -> Iterator[Gap]:
    """As under MIG before Hopper, where the driver gives no utilisation."""
    for noun, there, measured, labels in (
        ("device", f"{past.select('device_up')} == 1", "utilization_ratio", DEVICE),
        ("held device", past.select("allocation_info"), "workload_utilization_ratio", HOLDER),
    ):
        unknown = f"{there} unless on ({', '.join(labels)}) {past.select(measured)}"
        if found := past.prometheus.instant(f"group by ({', '.join(DEVICE)}) ({unknown})", at):
            nodes = sorted({sample.labels.get("node", "") for sample in found})
            message = (
                f"The use of {counted(len(found), noun)} is not measured, on "
                f"{some_of(nodes)}. Such a device is never listed as idle."
            )
            yield Gap(GapKind.USE_UNKNOWN, message, nodes)
