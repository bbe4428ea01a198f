"""Divides one device's present use among the workloads that hold it. No I/O.

The shares of one device never add up to more than the whole. NaN stands for an unknown amount.
"""

from collections import Counter
from math import isnan, nan
from typing import NamedTuple

from msgspec import Struct

from gpuward.cluster.workloads.grants import Allocation
from gpuward.model.metrics import slot
from gpuward.model.readings import Process, Sample
from gpuward.model.workloads import Workload

UTILIZATION = slot("utilization_ratio")
MEMORY_USED, MEMORY_TOTAL = slot("memory_used_bytes"), slot("memory_total_bytes")

Owners = dict[int, Workload | None]  # By pid. None for a process that is in no pod.
Holders = set[tuple[Workload, int | None]]  # Each with the part that it holds, or None for all.


class Use(Struct):
    """One workload's present use of one device."""

    share: float = 0  # How much of the device is allocated to it, from 0 to 1.
    utilization: float = nan  # Of the whole device, from 0 to 1.
    memory: float = nan  # In bytes.
    # Its part of the device's utilisation at this moment, which is what adds up over time. A
    # process's own figure is a mean, over a stretch that may have ended a minute ago.
    busy: float = nan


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


def add_known(total: float, more: float) -> float:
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


def holders_by_device(allocations: list[Allocation]) -> dict[str, Holders]:
    holders: dict[str, Holders] = {}
    for grant, _, target in allocations:
        if target:
            holders.setdefault(target.key, set()).add((grant.workload, target.part))
    return holders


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
            uses[owner].memory = add_known(uses[owner].memory, process.memory)
    parts = {part_id: _part(sample, part_id) for part_id in sharing}
    for workload, part_id in holders:
        use, part = uses[workload], parts[part_id]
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
        use.utilization = add_known(use.utilization, utilization)
        use.busy = add_known(use.busy, _busy(running, part, otherwise=utilization))
        if running.is_listed and not (running.own or running.strangers):
            use.memory = add_known(use.memory, 0)
    _scale_to_fit(list(uses.values()), sample)
    return uses


def _scale_to_fit(uses: list[Use], sample: Sample) -> None:
    """Processes are read at other moments than their device, and can add up to more than it."""
    device_utilization = sample.values[UTILIZATION]
    most = 1 if isnan(device_utilization) else device_utilization
    limits = {"share": 1, "utilization": most, "busy": most, "memory": sample.values[MEMORY_USED]}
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


def _busy(running: _Running, part: _Part, *, otherwise: float) -> float:
    """The part's present utilisation, divided as the processes' figures are, if all are known."""
    own = sum(process.utilization for process in running.own)
    if not own > 0:
        return otherwise
    others = sum(process.utilization for process in (*running.neighbours, *running.strangers))
    busy = part.size * part.utilization * own / (own + others)
    return otherwise if isnan(busy) else busy


def _may_be_busy(processes: list[Process]) -> bool:
    return any(isnan(process.utilization) or process.utilization > 0 for process in processes)
