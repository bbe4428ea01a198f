"""One vendor's devices, remembered across sampler restarts."""

from collections.abc import Callable

from msgspec.structs import replace

from gpuward._fast.snapshot import RowCopy, Snapshot
from gpuward.model.devices import NO_INDEX, Device, slot_sharers
from gpuward.model.metrics import SLOTS
from gpuward.model.readings import Peers, Process, Sample, SampleStatus
from gpuward.model.vendors import Vendor

STATUSES = list(SampleStatus)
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
        if sample.status is SampleStatus.ANSWERING:
            sample.read_at = row.taken_at
        if row.shape != self._shape:
            self._shape, sample.filled_slots = row.shape, tuple(row.seen_slots())
        if row.process_changes != self._process_changes:
            self._process_changes = row.process_changes
            sample.processes = tuple(map(Process._make, row.processes()))

    def silence(self, status: SampleStatus) -> None:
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

    def amend(self, **changes: object) -> None:
        self.sample.device = replace(self.sample.device, **changes)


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
            self._listed[index].sample.peers = None  # They are known by index.

    def closed(self, *, for_long: bool) -> None:
        """Across a restart, readings stand for as long as they would have anyway."""
        self._snapshot = None
        for entry in self._listed.values() if for_long else ():
            entry.silence(SampleStatus.UNWATCHED)

    def describe(self, device: Device, generation: int) -> None:
        """A driver that has been reloaded may list the same cards in any order."""
        index, here = device.index, self._listed[device.index]
        if device.pci and device.pci != here.sample.device.pci:
            self._bring_to(index, device)
        if not _could_be(self._listed[index].sample.device, device):
            self._listed[index] = Entry(device)  # The slot holds another card now.
        self._listed[index].describe(device, generation)
        self._tell_functions_apart()

    def _bring_to(self, index: int, device: Device) -> None:
        """Put the entry that has this device's address at its index."""
        here = self._listed[index]
        # Until a device has spoken, it is only presumed to be the one that had its index.
        presumed = {
            other: entry.sample.device
            for other, entry in self._listed.items()
            if other != index and entry.generation == NO_GENERATION
        }
        for other, known in presumed.items():
            if known.pci == device.pci:
                self._listed[index], self._listed[other] = self._listed[other], here
                here.amend(index=other)
                here.generation = NO_GENERATION
                return
        if here.sample.device.pci:
            self._unlist(index)
            here = Entry(Device(self._vendor, index))
        if device.pci not in self._unlisted and device.uuid:  # The card may have a new address.
            for other in [other for other, known in presumed.items() if known.uuid == device.uuid]:
                self._listed[other] = Entry(Device(self._vendor, other))
        self._listed[index] = self._unlisted.pop(device.pci, here)

    def _tell_functions_apart(self) -> None:
        entries = [*self._listed.values(), *self._unlisted.values()]
        sharers = slot_sharers(filter(None, (entry.sample.device.pci for entry in entries)))
        for entry in entries:
            if entry.sample.device.shares_slot != (entry.sample.device.pci in sharers):
                entry.amend(shares_slot=not entry.sample.device.shares_slot)

    def place(self, index: int, address: str) -> None:
        entry, known = self._listed[index], self._unlisted.pop(address, None)
        entry.sample.device = known.sample.device if known else entry.sample.device
        entry.amend(index=index, pci=address)
        self._tell_functions_apart()

    def note_peers(self, statuses: dict[int, dict[int, int]], until: float) -> None:
        for index, entry in self._listed.items():
            entry.sample.peers = Peers(statuses.get(index, {}), until)

    def drop(self, index: int) -> None:
        self._listed.pop(index, None)

    def forget_missing(self, may_go: Callable[[str], bool]) -> None:
        for address, entry in list(self._unlisted.items()):
            if entry.sample.status is SampleStatus.MISSING and may_go(entry.sample.device.key):
                del self._unlisted[address]

    @property
    def count(self) -> int:
        return len(self._listed)

    def device(self, index: int) -> Device:
        entry = self._listed.get(index)
        return entry.sample.device if entry else Device(self._vendor, index)

    def is_settled(self, now: float) -> bool:
        """Has every device had its chance to answer?"""
        return self._snapshot is not None and (
            now > self._opened_at + self._patience
            or all(
                entry.sample.status is not SampleStatus.STARTING for entry in self._listed.values()
            )
        )

    def samples(self, now: float, crashers: set[int]) -> list[Sample]:
        found = []
        overdue = self._snapshot is None or now > self._opened_at + self._patience
        for index, entry in sorted(self._listed.items()):
            if index in crashers:
                entry.silence(SampleStatus.CRASHED)
            elif self._snapshot is not None:
                entry.pull(self._snapshot)
            if now > entry.row.deadline and index not in crashers:
                if overdue:
                    entry.silence(
                        SampleStatus.STALLED if self._snapshot else SampleStatus.UNWATCHED
                    )
                elif entry.sample.status is not SampleStatus.STARTING:
                    entry.silence(SampleStatus.UNWATCHED)
            # A nameless series for the first moments would only be churn.
            if (
                entry.sample.status is not SampleStatus.STARTING
                or entry.generation != NO_GENERATION
            ):
                found.append(entry.sample)
        if self._unlisted:
            # It may yet turn out to be one of the devices that have not said who they are.
            certain = self._snapshot is not None and all(
                entry.sample.device.pci for entry in self._listed.values()
            )
            for entry in self._unlisted.values():
                entry.silence(SampleStatus.MISSING if certain else SampleStatus.UNWATCHED)
                successor = self._listed.get(entry.sample.device.index)
                if successor and successor.sample.device.pci:
                    entry.amend(index=NO_INDEX)
                found.append(entry.sample)
        return found

    def _unlist(self, index: int) -> None:
        entry = self._listed.pop(index)
        if entry.sample.device.pci:
            self._unlisted[entry.sample.device.pci] = entry
