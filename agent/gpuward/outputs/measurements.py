"""The one list of the agent's series, in no particular format. /metrics and OTLP both use it.

The readings' series are in `placed_series`, and all others in `groups`. A new reading needs only
its entry in the catalogue, and a service's new series only a line in its `measurements`.
"""

import os
import time
from array import array
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from math import nan
from resource import getpagesize
from typing import NamedTuple

from gpuward import __version__
from gpuward._fast.snapshot import oldest_readings
from gpuward.health.host.ports import expected_ports
from gpuward.health.state import HealthState
from gpuward.model import metrics
from gpuward.model.demand import FAMILIES, FAMILY_NUMBERS, PROCESSES
from gpuward.model.devices import Device
from gpuward.model.metric_types import Metric
from gpuward.model.metrics import Measurement, device_labels
from gpuward.model.readings import Process, Sample
from gpuward.model.vendors import Vendor
from gpuward.outputs import host_series, incident_series
from gpuward.outputs.health_series import of_health
from gpuward.outputs.view import NodeView

STARTED = time.time()
AGENT = "agent"  # The group of the few series about the agent's parts and the node as a whole.
_ONE = array("d", [1])


def _age(sample: Sample, now: float) -> float:
    if sample.read_at is None:
        return nan
    return round(max(now - sample.read_at, 0) * 1000) / 1000  # `round(age, 3)` is far slower.


# The series of a device that are not readings, but are computed whenever they are exported.
_COMPUTED: dict[Metric, Callable[[Sample, float], float]] = {
    metrics.DEVICE_UP: lambda sample, _now: sample.up,
    metrics.SAMPLE_AGE: _age,
}


class DeviceSeries:
    """The series of one device, each as the place in an array where its value is found.

    The sampler overwrites readings in place, so an encoder can keep these places for as long as
    the device and its `filled_slots` stay the same.
    """

    def __init__(self, sample: Sample) -> None:
        self._sample = sample
        self._computed = array("d", [nan]) * len(_COMPUTED)
        self.labels = device_labels(sample.device)  # Those that all its series have.

    def update(self, now: float) -> None:
        """Refreshes the computed values. `now` is the monotonic time."""
        for position, compute in enumerate(_COMPUTED.values()):
            self._computed[position] = compute(self._sample, now)

    def places(self) -> "Iterator[tuple[Metric, dict[str, str], array[float], int]]":
        """Each series' metric and further labels, and the array and position of its value."""
        sample, device = self._sample, self._sample.device
        identity = {name: getattr(device, name) for name in metrics.DEVICE_INFO.labels}
        yield metrics.DEVICE_INFO, identity, _ONE, 0
        for mig in device.mig_devices:
            values = (str(mig.gpu_instance), str(mig.compute_instance), mig.profile, mig.uuid)
            yield metrics.MIG_INFO, dict(zip(metrics.MIG_INFO.labels, values, strict=True)), _ONE, 0
        for position, metric in enumerate(_COMPUTED):
            yield metric, {}, self._computed, position
        for position, metric, labels in metrics.labelled_slots(device, sample.filled_slots):
            yield metric, labels, sample.values, position


class ReadingAges:
    """How old each of a vendor's readings is, and may get. It is used as a `DeviceSeries` is."""

    def __init__(self, vendor: Vendor, samples: list[Sample]) -> None:
        self._samples = [sample for sample in samples if sample.device.vendor is vendor]
        self._freshness = [sample.freshness for sample in self._samples if sample.freshness]
        self._ages = array("d", [nan]) * (2 * FAMILY_NUMBERS)
        self.labels = {"vendor": vendor.value}

    def update(self, now: float) -> None:
        oldest_readings(self._freshness, now, self._ages)

    def places(self) -> "Iterator[tuple[Metric, dict[str, str], array[float], int]]":
        slots = {position for sample in self._samples for position in sample.filled_slots}
        for name in sorted({PROCESSES, *(metrics.SLOTS[position][0].name for position in slots)}):
            yield metrics.READING_AGE, {"reading": name}, self._ages, 2 * FAMILIES[name]
            yield metrics.READING_MAX_AGE, {"reading": name}, self._ages, 2 * FAMILIES[name] + 1


PlacedSeries = DeviceSeries | ReadingAges


def placed_series(samples: list[Sample]) -> list[PlacedSeries]:
    """Every series whose value has a lasting place in an array."""
    vendors = dict.fromkeys(sample.device.vendor for sample in samples)
    return [*map(DeviceSeries, samples), *(ReadingAges(vendor, samples) for vendor in vendors)]


class Group(NamedTuple):
    """Series that change together. All the series of one metric must be in the same group."""

    name: str
    inputs: object  # What they are made from. While it is equal, an output may reuse its encoding.
    series: Iterable[Measurement]  # It may be lazy, and is then good for one pass.


def groups(view: NodeView, samples: list[Sample], *, is_first: bool = False) -> Iterator[Group]:
    """Every series that is not in `placed_series`.

    A receiver's first look has the incidents' counts as at the start, so that it sees them rise.
    """
    devices = [sample.device for sample in samples]
    health = view.state.health
    inputs = devices, health.verdict, health.memory.counts
    yield Group("health", inputs, of_health(devices, health))
    totals = incident_series.totals_of(health, as_at_start=is_first)
    yield Group("incident totals", totals, incident_series.of_totals(totals))
    recent = incident_series.of_recent(devices, health)
    yield Group("incidents", (*inputs, health.memory.tallied), recent)
    if view.shows_processes:
        running = [(sample.device, sample.processes) for sample in samples]
        yield Group("processes", running, _of_processes(running))
    yield Group("workloads", view.workload_series, view.workload_series)
    yield from _groups_of_the_host(health, devices)
    tested = {name: card.load for name, card in health.memory.cards.items() if card.load}
    if tested or health.under_load:
        from gpuward.outputs.load_test_series import of_load_tests

        shown = devices, tested, health.under_load, health.memory.inventory
        yield Group("load tests", shown, of_load_tests(devices, health))
    agent = [*_of_this_build(), *view.measurements()]
    yield Group(AGENT, agent, agent)
    # Apart from the agent's other series, since these change at every scrape.
    usage = list(_of_this_process())
    yield Group("agent process", usage, usage)


def _groups_of_the_host(health: HealthState, devices: list[Device]) -> Iterator[Group]:
    """Three, since each changes at its own pace."""
    if (rdma := health.rdma) and (rdma.readings or health.memory.ports):
        expected = expected_ports(health)
        ports = host_series.of_ports(rdma, expected, devices)
        inputs = rdma.readings, rdma.gone, expected, devices
        yield Group("ports", inputs, ports)
        counters = host_series.of_counters(rdma.counters)
        yield Group("port counters", rdma.counters, counters)
    if health.host:
        yield Group("host", health.host, host_series.of_host(health.host))


def of_everything(view: NodeView, now: float, *, is_first: bool = False) -> Iterator[Measurement]:
    """Every series with its present value, for an output that keeps nothing between exports."""
    view.note_collection()
    samples = view.samples(now)
    for device in placed_series(samples):
        device.update(now)
        for metric, labels, values, position in device.places():
            yield metric, device.labels | labels, values[position]
    for group in groups(view, samples, is_first=is_first):
        yield from group.series


def _of_processes(running: list[tuple[Device, tuple[Process, ...]]]) -> Iterator[Measurement]:
    for device, processes in running:
        for process in processes:
            labels = {**device_labels(device), "pid": str(process.pid)}
            if process.gpu_instance >= 0:
                labels["gpu_instance"] = str(process.gpu_instance)
            yield metrics.PROCESS_MEMORY, labels, process.memory
            yield metrics.PROCESS_UTILIZATION, labels, process.utilization
            yield metrics.PROCESS_OCCUPANCY, labels, process.occupancy


def _of_this_build() -> Iterator[Measurement]:
    yield metrics.BUILD_INFO, {"version": __version__}, 1
    yield metrics.AGENT_START, {}, STARTED


def _of_this_process() -> Iterator[Measurement]:
    yield metrics.AGENT_CPU, {}, time.process_time()
    resident_pages = int(os.pread(_memory_figures(), 256, 0).split()[1])
    yield metrics.AGENT_MEMORY, {}, resident_pages * getpagesize()


@cache
def _memory_figures() -> int:
    """It stays open, since opening it would take a tenth of a scrape's time."""
    return os.open("/proc/self/statm", os.O_RDONLY)
