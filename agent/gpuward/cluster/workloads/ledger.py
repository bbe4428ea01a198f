"""Adds up each workload's use of each device over time. NaN stands for an unknown amount."""

from math import nan

from msgspec import Struct

from gpuward.cluster.workloads.energy import EnergyMeter
from gpuward.cluster.workloads.grants import Allocation
from gpuward.cluster.workloads.shares import Owners, Use, add_known, divide, holders_by_device
from gpuward.model import metrics
from gpuward.model.metrics import Measurement, device_labels, slot
from gpuward.model.readings import Sample
from gpuward.model.workloads import Workload

POWER, ENERGY = slot("power_watts"), slot("energy_joules_total")


class _Totals(Struct):
    """One workload's time on one device since it was allocated, in seconds of the whole device."""

    allocated: float = 0
    busy: float = nan


class Ledger:
    """The running totals of every workload on every device."""

    def __init__(self) -> None:
        self._totals: dict[tuple[str, Workload], _Totals] = {}
        self._meters: dict[str, EnergyMeter] = {}
        self._at: float | None = None  # The time of the last round.
        self.uses: dict[str, dict[Workload, Use]] = {}  # By device, as of the last round.

    def interrupt(self) -> None:
        """The holders are unknown, so the time until the next round is charged to nobody."""
        self._at = None
        for meter in self._meters.values():
            meter.interrupt()

    def account(
        self, samples: list[Sample], allocations: list[Allocation], owners: Owners, now: float
    ) -> list[Measurement]:
        """One round: charges the time since the last one, and returns the workloads' series."""
        seconds = 0 if self._at is None else now - self._at
        self._at = now
        devices = {sample.device.key: device_labels(sample.device) for sample in samples}
        found = [_info(allocation, devices) for allocation in allocations]
        holders = holders_by_device(_billable(allocations, samples, owners))
        before, self._totals, self.uses = self._totals, {}, {}
        self._meters = {key: self._meters.get(key) or EnergyMeter() for key in devices}
        for sample in samples:
            key, values = sample.device.key, sample.values
            uses = self.uses[key] = divide(sample, holders.get(key, set()), owners)
            # When a new holder came is not known, so it is charged from this round on.
            paying = {who: part for who, part in _energy_shares(uses) if (key, who) in before}
            meter = self._meters[key]
            meter.charge(paying, seconds, values[POWER], values[ENERGY])
            for workload, use in uses.items():
                totals = self._totals[key, workload] = before.get((key, workload)) or _Totals()
                if workload in paying:
                    totals.allocated += seconds * use.share
                    totals.busy = add_known(totals.busy, seconds * use.busy)
                labels = devices[key] | workload.labels
                found += [
                    (metrics.WORKLOAD_MEMORY, labels, use.memory),
                    (metrics.WORKLOAD_UTILIZATION, labels, use.utilization),
                    (metrics.WORKLOAD_ALLOCATED, labels, totals.allocated),
                    (metrics.WORKLOAD_BUSY, labels, totals.busy),
                    (metrics.WORKLOAD_ENERGY, labels, meter.total_of(workload)),
                ]
        return found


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


def _energy_shares(uses: dict[Workload, Use]) -> list[tuple[Workload, float]]:
    """The allocated part of the energy is split by utilisation if all is known, else by share."""
    busy = sum(use.utilization for use in uses.values())
    if not busy > 0:
        return [(workload, use.share) for workload, use in uses.items()]
    allocated = sum(use.share for use in uses.values())
    return [(workload, allocated * use.utilization / busy) for workload, use in uses.items()]


def _info(allocation: Allocation, devices: dict[str, dict[str, str]]) -> Measurement:
    """`devices` has the labels of each."""
    grant, vendor, target = allocation
    labels = {"vendor": vendor.value, "gpu": "", "uuid": "", "device_id": grant.id}
    if target:
        labels = devices[target.key]
        if target.part is not None:
            labels = labels | {vendor.spec.part_label: str(target.part)}
    return metrics.ALLOCATION_INFO, {**labels, **grant.workload.labels, "claim": grant.claim}, 1
