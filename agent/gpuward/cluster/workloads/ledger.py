"""Divides each device's use among the workloads that hold it, and adds that up over time.

The shares of one device never add up to more than the whole. NaN stands for an unknown amount.
"""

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
from gpuward.model.workloads import Workload

UTILIZATION, ENERGY = slot("utilization_ratio"), slot("energy_joules_total")
MEMORY_USED, MEMORY_TOTAL = slot("memory_used_bytes"), slot("memory_total_bytes")
POWER = slot("power_watts")

Owners = dict[int, Workload | None]  # By pid. None for a process that is in no pod.
Holders = set[tuple[Workload, int | None]]  # Each with the part that it holds, or None for all.


class Use(Struct):
    """One workload's present use of one device."""

    share: float = 0  # How much of the device is allocated to it, from 0 to 1.
    utilization: float = nan  # Of the whole device, from 0 to 1.
    memory: float = nan  # In bytes.


class Totals(Struct):
    """One workload's use of one device since it was allocated."""

    allocated: float = 0  # In seconds of the whole device.
    busy: float = nan  # The same.
    energy: float = nan  # In joules.


class _Part(NamedTuple):
    """A MIG instance, a vDCU, or a whole device."""

    size: float  # As a share of the device.
    utilization: float  # Of the part itself.


class _Running(NamedTuple):
    """The processes on a part, from one holder's point of view."""

    own: list[Process]
    neighbours: list[Process]  # Those of the device's other holders.
    strangers: list[Process]  # Those of no holder.
    is_listed: bool  # The device has some process, which shows that its driver lists them.


def _add(total: float, more: float) -> float:
    """An unknown amount adds nothing, and the sum is unknown only while all of them are."""
    if isnan(more):
        return total
    return more if isnan(total) else total + more


def _part(sample: Sample, part: int | None) -> _Part:
    """A MIG instance or a vDCU counts by its share of the card's memory."""
    device, values = sample.device, sample.values
    if part is not None and part in device.gpu_instances:
        count, position = len(device.gpu_instances), device.gpu_instances.index(part)
        memory = values[slot("mig_memory_total_bytes", position)]
        utilization = values[slot("mig_activity_ratio", position, "graphics")]
    elif part is not None and part in device.vdcus:
        count, position = len(device.vdcus), device.vdcus.index(part)
        memory = values[slot("vdcu_memory_total_bytes", position)]
        utilization = values[slot("vdcu_utilization_ratio", position)]
    else:
        return _Part(1, values[UTILIZATION])
    size = memory / values[MEMORY_TOTAL] if values[MEMORY_TOTAL] > 0 else nan
    return _Part(1 / count if isnan(size) else size, utilization)


def _may_run_on(process: Process, part: int | None) -> bool:
    return process.gpu_instance < 0 or part in (None, process.gpu_instance)


def owner_of(process: Process, holders: Holders, owners: Owners) -> Workload | None:
    """The process's workload: by its cgroup, or else the only one that could have started it."""
    if process.pid in owners:
        return owners[process.pid]
    candidates = {workload for workload, part in holders if _may_run_on(process, part)}
    return candidates.pop() if len(candidates) == 1 else None


def divide(sample: Sample, holders: Holders, owners: Owners) -> dict[Workload, Use]:
    """Each holder's use of one device."""
    uses = {workload: Use() for workload, _ in holders}
    sharing = Counter(part for _, part in holders)
    placed = [(process, owner_of(process, holders, owners)) for process in sample.processes]
    for process, owner in placed:
        if owner is not None and owner in uses:
            uses[owner].memory = _add(uses[owner].memory, process.memory)
    for workload, part_id in holders:
        use, part = uses[workload], _part(sample, part_id)
        on_part = [(process, owner) for process, owner in placed if _may_run_on(process, part_id)]
        running = _Running(
            own=[process for process, owner in on_part if owner == workload],
            neighbours=[
                process for process, owner in on_part if owner in uses and owner != workload
            ],
            strangers=[process for process, owner in on_part if owner not in uses],
            is_listed=bool(placed),
        )
        use.share += part.size / sharing[part_id]
        utilization = _utilization(running, part, is_sole_holder=sharing[part_id] == 1)
        use.utilization = _add(use.utilization, utilization)
        if running.is_listed and not (running.own or running.strangers):
            use.memory = _add(use.memory, 0)
    _scale_to_fit(list(uses.values()), sample)
    return uses


def _scale_to_fit(uses: list[Use], sample: Sample) -> None:
    """Processes are read at other moments than their device, and can add up to more than it."""
    device_utilization = sample.values[UTILIZATION]
    limits = {
        "share": 1,
        "utilization": 1 if isnan(device_utilization) else device_utilization,
        "memory": sample.values[MEMORY_USED],
    }
    for name, limit in limits.items():
        amounts = [getattr(use, name) for use in uses]
        total = sum(amount for amount in amounts if not isnan(amount))
        if total > limit:
            for use, amount in zip(uses, amounts, strict=True):
                setattr(use, name, amount * limit / total)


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
    """The running totals of every workload on every device."""

    def __init__(self) -> None:
        self._totals: dict[tuple[str, Workload], Totals] = {}
        self._energy: dict[str, float] = {}  # Each device's energy counter at the last round.
        self._at: float | None = None  # The time of the last round.
        self.uses: dict[str, dict[Workload, Use]] = {}  # By device, as of the last round.

    def interrupt(self) -> None:
        """The holders are unknown, so the time until the next round is charged to nobody."""
        self._at = None
        self._energy = {}

    def account(
        self, samples: list[Sample], allocations: list[Allocation], owners: Owners, now: float
    ) -> list[Measurement]:
        """One round: charges the time since the last one, and returns the workloads' series."""
        seconds = 0 if self._at is None else now - self._at
        self._at = now
        devices = {sample.device.key: sample.device for sample in samples}
        found = [_info(allocation, devices) for allocation in allocations]
        holders = holders_by_device(_billable(allocations, samples, owners))
        before = self._totals
        self._totals = {}
        self.uses = {}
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
        previous = self._energy.get(key, nan)
        self._energy[key] = reading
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

    def is_billable(allocation: Allocation) -> bool:
        grant, _, target = allocation
        if not grant.in_doubt:
            return True
        return target is not None and (target.key, grant.workload) in running

    return list(filter(is_billable, allocations))


def holders_by_device(allocations: list[Allocation]) -> dict[str, Holders]:
    holders: dict[str, Holders] = {}
    for grant, _, target in allocations:
        if target:
            holders.setdefault(target.key, set()).add((grant.workload, target.part))
    return holders


def _energy_share(use: Use, uses: dict[Workload, Use]) -> float:
    """The allocated part of the energy is split by utilisation if all is known, else by share."""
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
            labels[device.vendor.spec.part_label] = str(target.part)
    return metrics.ALLOCATION_INFO, {**labels, **grant.workload.labels, "claim": grant.claim}, 1


def _series(labels: dict[str, str], use: Use, totals: Totals) -> Iterator[Measurement]:
    yield metrics.WORKLOAD_MEMORY, labels, use.memory
    yield metrics.WORKLOAD_UTILIZATION, labels, use.utilization
    yield metrics.WORKLOAD_ALLOCATED, labels, totals.allocated
    yield metrics.WORKLOAD_BUSY, labels, totals.busy
    yield metrics.WORKLOAD_ENERGY, labels, totals.energy
