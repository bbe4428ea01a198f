"""One vendor's devices, remembered across sampler restarts."""

from msgspec.structs import replace

from gpuward._fast.snapshot import RowCopy, Snapshot
from gpuward.model.devices import Device, Vendor
from gpuward.model.metrics import SLOTS
from gpuward.model.readings import Process, Sample, Status

STATUSES = list(Status)
NO_GENERATION = 0


class Entry:
    def __init__(self, device: Device) -> None:
        self.row = RowCopy(len(SLOTS))
        self.sample = Sample(device, self.row.values)
        self.generation = NO_GENERATION
        self._shape = self._process_changes = 0

    def pull(self, snapshot: Snapshot) -> None:
        row, sample = self.row, self.sample
        if not row.pull(snapshot, sample.device.index, self.generation):
            return
        sample.status, sample.streak, sample.code = STATUSES[row.status], row.streak, row.code
        if sample.status is Status.ANSWERING:
            sample.read_at = row.taken_at
        if row.shape != self._shape:
            self._shape, sample.filled_slots = row.shape, tuple(row.seen_slots())
        if row.process_changes != self._process_changes:
            self._process_changes = row.process_changes
            sample.processes = tuple(map(Process._make, row.processes()))

    def silence(self, status: Status) -> None:
        if self.sample.status is not status:
            self.row.blank()
            self.sample.status, self.sample.streak, self.sample.processes = status, 0, ()

    def describe(self, device: Device, generation: int) -> None:
        old = self.sample.device
        if (old.mig_devices, old.vdcus) != (device.mig_devices, device.vdcus):
            self.row.blank()  # Its slots would be shown under the new parts' names.
        # A silent device gives less of its identity than it once did.
        kept = {
            name: getattr(old, name)
            for name in ("uuid", "model", "pci", "serial", "driver")
            if not getattr(device, name)
        }
        self.sample.device, self.generation = replace(device, **kept), generation


def _could_be(known: Device, seen: Device) -> bool:
    return all(
        not ours or not theirs or ours == theirs
        for ours, theirs in ((known.uuid, seen.uuid), (known.pci, seen.pci))
    )


class Roster:
    def __init__(self, vendor: Vendor, patience: float) -> None:
        """`patience`: how long a new sampler may take over a device before it counts as stalled."""
        self._vendor, self._patience = vendor, patience
        self._listed: dict[int, Entry] = {}
        self._unlisted: dict[str, Entry] = {}
        self._count = 0
        self._snapshot: Snapshot | None = None
        self._opened_at = 0.0

    def opened(self, count: int, snapshot: Snapshot, now: float) -> None:
        if count != self._count:  # Indexes have shifted, and no longer say who is who.
            for index in list(self._listed):
                self._unlist(index)
        self._count, self._snapshot, self._opened_at = count, snapshot, now
        for index in range(count):
            if index not in self._listed:
                self._listed[index] = Entry(Device(self._vendor, index))
            self._listed[index].generation = NO_GENERATION

    def closed(self, *, for_long: bool) -> None:
        """Across a restart, readings stand for as long as they would have anyway."""
        self._snapshot = None
        for entry in self._listed.values() if for_long else ():
            entry.silence(Status.UNWATCHED)

    def describe(self, device: Device, generation: int) -> None:
        listed = self._listed[device.index].sample.device
        known = self._unlisted.pop(device.key, None)
        if known and not _could_be(known.sample.device, device):
            known = None  # The slot holds another card now.
        if known or not _could_be(listed, device):
            if listed.key != device.key:
                self._unlist(device.index)
            self._listed[device.index] = known or Entry(device)
        self._listed[device.index].describe(device, generation)

    def drop(self, index: int) -> None:
        self._listed.pop(index, None)

    def forget_missing(self) -> None:
        self._unlisted.clear()

    def device(self, index: int) -> Device:
        entry = self._listed.get(index)
        return entry.sample.device if entry else Device(self._vendor, index)

    def is_settled(self, now: float) -> bool:
        """Has every device had its chance to answer?"""
        return self._snapshot is not None and (
            now > self._opened_at + self._patience
            or all(entry.sample.status is not Status.STARTING for entry in self._listed.values())
        )

    def samples(self, now: float, crashers: set[int]) -> list[Sample]:
        found = []
        overdue = self._snapshot is None or now > self._opened_at + self._patience
        for index, entry in sorted(self._listed.items()):
            if index in crashers:
                entry.silence(Status.CRASHED)
            elif self._snapshot is not None:
                entry.pull(self._snapshot)
            if now > entry.row.deadline and index not in crashers:
                if overdue:
                    entry.silence(Status.STALLED if self._snapshot else Status.UNWATCHED)
                elif entry.sample.status is not Status.STARTING:
                    entry.silence(Status.UNWATCHED)
            # A nameless series for the first moments would only be churn.
            if entry.sample.status is not Status.STARTING or entry.generation != NO_GENERATION:
                found.append(entry.sample)
        if self._unlisted:
            # It may yet turn out to be one of the devices that have not said who they are.
            certain = self._snapshot is not None and all(
                entry.sample.device.pci for entry in self._listed.values()
            )
            for entry in self._unlisted.values():
                entry.silence(Status.MISSING if certain else Status.UNWATCHED)
                found.append(entry.sample)
        return found

    def _unlist(self, index: int) -> None:
        entry = self._listed.pop(index)
        if entry.sample.device.pci:
            self._unlisted[entry.sample.device.key] = entry
