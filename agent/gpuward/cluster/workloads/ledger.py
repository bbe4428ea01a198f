"""Each workload's share of each device. The shares of one device never add up to more than it."""

from collections import Counter
from collections.abc import Iterator
from math import isnan, nan
from typing import NamedTuple

from msgspec import Struct

from gpuward.cluster.workloads.grants import Allocation
from gpuward.model import metrics
from gpuward.model.devices import Device, Vendor
from gpuward.model.metrics import Measurement, device_labels, slot
from gpuward.model.readings import Process, Sample
from gpuward.model.workloads import Workload

UTILIZATION, ENERGY = slot("utilization_ratio"), slot("energy_joules_total")
MEMORY_USED, MEMORY_TOTAL = slot("memory_used_bytes"), slot("memory_total_bytes")
POWER = slot("power_watts")

Owners = dict[int, Workload | None]


class Use(Struct):
    """As shares of the whole device. NaN is unknown."""

    share: float = 0
    utilization: float = nan
    memory: float = nan


class Totals(Struct):
    allocated: float = 0
    busy: float = nan
    energy: float = nan


class _Part(NamedTuple):
    size: float
    utilization: float


def _add(total: float, more: float) -> float:
    """An unknown amount adds nothing, and the sum is unknown only while all of them are."""
    return total if isnan(more) else more if isnan(total) else total + more


def _part(sample: Sample, part: int | None) -> _Part:
    """A MIG instance or a vDCU counts by its share of the card's memory."""
    device, values = sample.device, sample.values
    is_mig = device.vendor is Vendor.NVIDIA
    ids = device.gpu_instances if is_mig else device.vdcus
    if part is None or part not in ids:
        return _Part(1, values[UTILIZATION])
    position = ids.index(part)
    memory = values[
        slot("mig_memory_total_bytes" if is_mig else "vdcu_memory_total_bytes", position)
    ]
    busy = (
        slot("mig_activity_ratio", position, "graphics")
        if is_mig
        else slot("vdcu_utilization_ratio", position)
    )
    size = memory / values[MEMORY_TOTAL] if values[MEMORY_TOTAL] > 0 else nan
    return _Part(1 / len(ids) if isnan(size) else size, values[busy])


def owner_of(
    process: Process, holders: set[tuple[Workload, int | None]], owners: Owners
) -> Workload | None:
    """By its cgroup, or failing that because only one workload could have started it."""
    if process.pid in owners:
        return owners[process.pid]
    near = {
        who
        for who, part in holders
        if process.gpu_instance < 0 or part in (None, process.gpu_instance)
    }
    return near.pop() if len(near) == 1 else None


def divide(
    sample: Sample, holders: set[tuple[Workload, int | None]], owners: Owners
) -> dict[Workload, Use]:
    uses = {workload: Use() for workload, _ in holders}
    sharing = Counter(part for _, part in holders)
    placed = [(process, owner_of(process, holders, owners)) for process in sample.processes]
    all_placed = all(owner or process.pid in owners for process, owner in placed)
    for process, owner in placed:
        if owner in uses and owner is not None:
            use = uses[owner]
            use.memory = _add(use.memory, process.memory)
            use.utilization = _add(use.utilization, process.utilization)
    measured = {workload for workload, use in uses.items() if not isnan(use.utilization)}
    working = {owner for _, owner in placed}
    for workload, part in holders:
        use, (size, busy) = uses[workload], _part(sample, part)
        use.share += size / sharing[part]
        if placed and all_placed and workload not in working:
            use.memory = use.utilization = 0
        elif workload not in measured and (sharing[part] == 1 or busy == 0):
            use.utilization = _add(use.utilization, size * busy)
    whole_busy = sample.values[UTILIZATION]
    limits = {"share": 1, "utilization": 1 if isnan(whole_busy) else whole_busy}
    for name, limit in {**limits, "memory": sample.values[MEMORY_USED]}.items():
        total = sum(value for use in uses.values() if not isnan(value := getattr(use, name)))
        for use in uses.values() if total > limit else ():
            setattr(use, name, getattr(use, name) * limit / total)
    return uses


class Ledger:
    def __init__(self) -> None:
        self._totals: dict[tuple[str, Workload], Totals] = {}
        self._energy: dict[str, float] = {}
        self._at: float | None = None
        self.uses: dict[str, dict[Workload, Use]] = {}

    def interrupt(self) -> None:
        """Time in which nobody knew who held what is charged to nobody."""
        self._at, self._energy = None, {}

    def account(
        self, samples: list[Sample], allocations: list[Allocation], owners: Owners, now: float
    ) -> list[Measurement]:
        seconds, self._at = 0 if self._at is None else now - self._at, now
        devices = {sample.device.key: sample.device for sample in samples}
        found = [_info(allocation, devices) for allocation in allocations]
        holders = holders_by_device(_billable(allocations, samples, owners))
        before, self._totals, self.uses = self._totals, {}, {}
        for sample in samples:
            key = sample.device.key
            uses = self.uses[key] = divide(sample, holders.get(key, set()), owners)
            joules = self._energy_since(sample, seconds)
            for workload, use in uses.items():
                totals = self._totals[key, workload] = before.get((key, workload), Totals())
                if (key, workload) in before:
                    totals.allocated += seconds * use.share
                    totals.busy = _add(totals.busy, seconds * use.utilization)
                    totals.energy = _add(totals.energy, joules * _energy_share(use, uses))
                found += _series({**device_labels(sample.device), **workload.labels}, use, totals)
        return found

    def _energy_since(self, sample: Sample, seconds: float) -> float:
        key, reading = sample.device.key, sample.values[ENERGY]
        previous, self._energy[key] = self._energy.get(key, nan), reading
        if isnan(reading):
            return sample.values[POWER] * seconds
        return reading - previous if reading >= previous else nan


def _billable(
    allocations: list[Allocation], samples: list[Sample], owners: Owners
) -> list[Allocation]:
    """A claim that may be for admin access pays only for a device on which it runs a process."""
    running = {
        (sample.device.key, owners.get(process.pid))
        for sample in samples
        for process in sample.processes
    }
    return [
        one
        for one in allocations
        if not one.grant.in_doubt
        or (one.target and (one.target.key, one.grant.workload) in running)
    ]


def holders_by_device(allocations: list[Allocation]) -> dict[str, set[tuple[Workload, int | None]]]:
    holders: dict[str, set[tuple[Workload, int | None]]] = {}
    for grant, _, target in allocations:
        if target:
            holders.setdefault(target.key, set()).add((grant.workload, target.part))
    return holders


def _energy_share(use: Use, uses: dict[Workload, Use]) -> float:
    """The allocated part of the card's energy goes by use where all use is known, else by share."""
    busy = sum(other.utilization for other in uses.values())
    if not busy > 0:
        return use.share
    return sum(other.share for other in uses.values()) * use.utilization / busy


def _info(allocation: Allocation, devices: dict[str, Device]) -> Measurement:
    grant, vendor, target = allocation
    labels = {"vendor": vendor.value, "gpu": "", "uuid": "", "device_id": grant.id}
    if target:
        device = devices[target.key]
        labels = device_labels(device)
        if target.part is not None:
            labels["gpu_instance" if device.vendor is Vendor.NVIDIA else "vdcu"] = str(target.part)
    return metrics.ALLOCATION_INFO, {**labels, **grant.workload.labels, "claim": grant.claim}, 1


def _series(labels: dict[str, str], use: Use, totals: Totals) -> Iterator[Measurement]:
    yield metrics.WORKLOAD_MEMORY, labels, use.memory
    yield metrics.WORKLOAD_UTILIZATION, labels, use.utilization
    yield metrics.WORKLOAD_ALLOCATED, labels, totals.allocated
    yield metrics.WORKLOAD_BUSY, labels, totals.busy
    yield metrics.WORKLOAD_ENERGY, labels, totals.energy
