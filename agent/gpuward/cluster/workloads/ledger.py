"""Each workload's share of each device. The shares of one device never add up to more than it."""

from collections import Counter
from collections.abc import Iterator
from math import isnan, nan
from typing import NamedTuple

from msgspec import Struct

from gpuward.cluster.workloads.grants import Allocation
from gpuward.model import metrics
from gpuward.model.devices import Device
from gpuward.model.metrics import Measurement, device_labels, slot
from gpuward.model.readings import Process, Sample
from gpuward.model.vendors import Vendor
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


class _Running(NamedTuple):
    """The processes on a part: one holder's, the other holders', and all the rest.

    `is_listed` is whether the device has any, which shows that its driver lists them.
    """

    own: list[Process]
    neighbours: list[Process]
    strangers: list[Process]
    is_listed: bool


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


def _may_run_on(process: Process, part: int | None) -> bool:
    return process.gpu_instance < 0 or part in (None, process.gpu_instance)


def owner_of(
    process: Process, holders: set[tuple[Workload, int | None]], owners: Owners
) -> Workload | None:
    """By its cgroup, or failing that because only one workload could have started it."""
    if process.pid in owners:
        return owners[process.pid]
    near = {who for who, part in holders if _may_run_on(process, part)}
    return near.pop() if len(near) == 1 else None


def divide(
    sample: Sample, holders: set[tuple[Workload, int | None]], owners: Owners
) -> dict[Workload, Use]:
    uses = {workload: Use() for workload, _ in holders}
    sharing = Counter(part for _, part in holders)
    placed = [(process, owner_of(process, holders, owners)) for process in sample.processes]
    for process, owner in placed:
        if owner is not None and owner in uses:
            uses[owner].memory = _add(uses[owner].memory, process.memory)
    for workload, part_id in holders:
        use, part = uses[workload], _part(sample, part_id)
        near = [(process, owner) for process, owner in placed if _may_run_on(process, part_id)]
        running = _Running(
            own=[process for process, owner in near if owner == workload],
            neighbours=[process for process, owner in near if owner in uses and owner != workload],
            strangers=[process for process, owner in near if owner not in uses],
            is_listed=bool(placed),
        )
        use.share += part.size / sharing[part_id]
        utilization = _utilization(running, part, is_sole_holder=sharing[part_id] == 1)
        use.utilization = _add(use.utilization, utilization)
        if running.is_listed and not (running.own or running.strangers):
            use.memory = _add(use.memory, 0)
    whole_busy = sample.values[UTILIZATION]
    limits = {"share": 1, "utilization": 1 if isnan(whole_busy) else whole_busy}
    for name, limit in {**limits, "memory": sample.values[MEMORY_USED]}.items():
        total = sum(value for use in uses.values() if not isnan(value := getattr(use, name)))
        if total > limit:
            for use in uses.values():
                setattr(use, name, getattr(use, name) * limit / total)
    return uses


def _utilization(running: _Running, part: _Part, *, is_sole_holder: bool) -> float:
    """One holder's use of one part.

    A driver may credit a holder's work to another process, as NVML credits an MPS client's to
    the MPS server. So a holder is idle only if the part is, or if its neighbours did the work.
    """
    credited = sum(process.utilization for process in running.own)  # NaN if any is unknown.
    if credited > 0:
        return credited
    if part.utilization == 0:
        return 0
    if credited == 0:
        if _may_be_busy(running.strangers):
            return nan
        if _may_be_busy(running.neighbours) or (running.is_listed and isnan(part.utilization)):
            return 0
    return part.size * part.utilization if is_sole_holder else nan


def _may_be_busy(processes: list[Process]) -> bool:
    return any(isnan(process.utilization) or process.utilization > 0 for process in processes)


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
