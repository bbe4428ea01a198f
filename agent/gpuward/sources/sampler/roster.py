"""One vendor's devices, remembered across sampler restarts.

A device is "listed" while the driver has an index for it. One that the driver has dropped is kept
as "unlisted", by its PCI address, so that it shows as missing and does not just disappear.

There are two ways to get the samples. `poll` is for health. `samples` is for everyone else: it
refreshes only the readers' copies, so that a scrape cannot change what health sees.
"""

from collections.abc import Callable
from typing import NamedTuple

from gpuward._fast.snapshot import RowCopy, Snapshot
from gpuward.model.devices import NO_INDEX, Device, slot_sharers
from gpuward.model.readings import Peers, Sample, SampleStatus
from gpuward.model.vendors import Vendor
from gpuward.sources.sampler.roster_entry import NO_GENERATION, RosterEntry, SampleCopy


class Post(NamedTuple):
    """Where health's copy of a device's readings comes from."""

    copy: RowCopy
    snapshot: Snapshot
    row: int
    generation: int


def _could_be_same_card(known: Device, seen: Device) -> bool:
    return all(
        not ours or not theirs or ours == theirs
        for ours, theirs in ((known.uuid, seen.uuid), (known.pci, seen.pci))
    )


class Roster:
    """The devices of one vendor: which card has which index, and the latest sample of each."""

    def __init__(self, vendor: Vendor, grace: float) -> None:
        """`grace`: how long a new sampler may take over a device before that counts as stalled."""
        self._vendor = vendor
        self._grace = grace
        self._listed: dict[int, RosterEntry] = {}
        self._unlisted: dict[str, RosterEntry] = {}
        self._count = 0  # As the driver counts, with any cards of other vendors.
        self._snapshot: Snapshot | None = None  # None while no sampler is running.
        self._opened_at = 0.0
        self.crashed_rows: set[int] = set()  # Their threads crashed a sampler, and are not run.

    def poll(self, now: float) -> list[Sample]:
        """Bring the roster up to date, and return health's samples."""
        for entry in self._unlisted.values():
            successor = self._listed.get(entry.device.index)
            if successor and successor.device.pci:
                entry.amend(index=NO_INDEX)
        # The readers' copies follow too. Otherwise, when a device or the sampler failed, they
        # would be left with what the last scrape saw, however long ago that was.
        self.samples(now)
        return self._refresh(now, lambda entry: entry.for_health)

    def samples(self, now: float) -> list[Sample]:
        """The readers' samples, as of now. The roster and health's samples stay as they are."""
        return self._refresh(now, lambda entry: entry.for_readers)

    def posts(self) -> dict[str, Post] | None:
        """For the lookout, by key. None if a device is silent, as its row then needs Python."""
        if self._snapshot is None:
            return None if self._listed else {}
        if not all(entry.for_health.sample.up for entry in self._listed.values()):
            return None
        return {
            entry.device.key: Post(entry.for_health.row, self._snapshot, index, entry.generation)
            for index, entry in self._listed.items()
        }

    def _refresh(self, now: float, copy_of: Callable[[RosterEntry], SampleCopy]) -> list[Sample]:
        found = []
        for index, entry in sorted(self._listed.items()):
            copy = copy_of(entry)
            if index in self.crashed_rows:
                copy.mark_down(SampleStatus.CRASHED)
            else:
                self._refresh_listed(copy, entry.generation, now)
            # A device that has no name yet is left out, or its series would soon change labels.
            if copy.sample.status is not SampleStatus.STARTING or entry.generation != NO_GENERATION:
                found.append(copy.sample)
        for entry in self._unlisted.values():
            copy = copy_of(entry)
            copy.mark_down(self._status_of_unlisted())
            found.append(copy.sample)
        return found

    def _refresh_listed(self, copy: SampleCopy, generation: int, now: float) -> None:
        if self._snapshot is not None:
            copy.pull(self._snapshot, generation)
        if not copy.row.is_overdue(now):
            return
        if self._snapshot is None:
            copy.mark_down(SampleStatus.UNWATCHED)
        elif now > self._opened_at + self._grace:
            copy.mark_down(SampleStatus.STALLED)
        elif copy.sample.status is not SampleStatus.STARTING:
            copy.mark_down(SampleStatus.UNWATCHED)

    def _status_of_unlisted(self) -> SampleStatus:
        """An unlisted card may still turn out to be a listed one that has not given its address."""
        if self._snapshot is not None and all(entry.device.pci for entry in self._listed.values()):
            return SampleStatus.MISSING
        return SampleStatus.UNWATCHED

    def is_settled(self, now: float) -> bool:
        """Whether every device has had its chance to answer."""
        if self._snapshot is None:
            return False
        return now > self._opened_at + self._grace or all(
            entry.for_health.sample.status is not SampleStatus.STARTING
            for entry in self._listed.values()
        )

    @property
    def count(self) -> int:
        return len(self._listed)

    def device(self, index: int) -> Device:
        entry = self._listed.get(index)
        return entry.device if entry else Device(self._vendor, index)

    def opened(self, count: int, snapshot: Snapshot, now: float) -> None:
        """A new sampler has opened the library, which lists `count` devices."""
        if count != self._count:  # The indexes may have shifted.
            for index in list(self._listed):
                self._unlist(index)
        self._count = count
        self._snapshot = snapshot
        self._opened_at = now
        for index in range(count):
            if index not in self._listed:
                self._listed[index] = self._nameless_entry(index)
            self._listed[index].generation = NO_GENERATION
            self._listed[index].set_peers(None)  # They name the other GPUs by index.

    def closed(self, *, for_long: bool) -> None:
        """The sampler has ended. Unless `for_long`, readings are kept until their deadline."""
        snapshot, self._snapshot = self._snapshot, None
        for entry in self._listed.values():
            for copy in entry.copies:
                if snapshot:  # While health rests, the copies may be many cycles behind.
                    copy.pull(snapshot, entry.generation)
                if for_long:
                    copy.mark_down(SampleStatus.UNWATCHED)

    def describe(self, device: Device, generation: int) -> None:
        """Take the sampler's description. A reloaded driver may list the cards in any order."""
        index = device.index
        if device.pci and device.pci != self._listed[index].device.pci:
            self._move_to_index(device)
        if not _could_be_same_card(self._listed[index].device, device):
            self._listed[index] = RosterEntry(device)  # The slot holds another card now.
        self._listed[index].describe(device, generation)
        self._mark_slot_sharers()

    def _move_to_index(self, device: Device) -> None:
        """Put the entry that has this device's address at this device's index."""
        index = device.index
        occupant = self._listed[index]
        # Until the sampler describes a device, we only presume that it has kept its index.
        presumed = {
            other: entry.device
            for other, entry in self._listed.items()
            if other != index and entry.generation == NO_GENERATION
        }
        for other, known in presumed.items():
            if known.pci == device.pci:
                self._listed[index], self._listed[other] = self._listed[other], occupant
                occupant.amend(index=other)
                occupant.generation = NO_GENERATION
                return
        if occupant.device.pci:
            self._unlist(index)
            occupant = self._nameless_entry(index)
        if device.pci not in self._unlisted and device.uuid:  # The card may have a new address.
            for other, known in presumed.items():
                if known.uuid == device.uuid:
                    self._listed[other] = self._nameless_entry(other)
        self._listed[index] = self._unlisted.pop(device.pci, occupant)

    def _mark_slot_sharers(self) -> None:
        entries = [*self._listed.values(), *self._unlisted.values()]
        sharers = slot_sharers(entry.device.pci for entry in entries if entry.device.pci)
        for entry in entries:
            shares_slot = entry.device.pci in sharers
            if entry.device.shares_slot != shares_slot:
                entry.amend(shares_slot=shares_slot)

    def place(self, index: int, address: str) -> None:
        """Give this address to a listed device that cannot tell its own."""
        entry = self._listed[index]
        if known := self._unlisted.pop(address, None):
            entry.set_device(known.device)
        entry.amend(index=index, pci=address)
        self._mark_slot_sharers()

    def note_peers(self, statuses: dict[int, dict[int, int]], until: float) -> None:
        for index, entry in self._listed.items():
            entry.set_peers(Peers(statuses.get(index, {}), until))

    def drop(self, index: int) -> None:
        """Leave out a device that has turned out to be another vendor's."""
        self._listed.pop(index, None)

    def forget_missing(self, may_forget: Callable[[str], bool]) -> None:
        """Drop the missing devices for whose key `may_forget` is true."""
        for address, entry in list(self._unlisted.items()):
            is_missing = entry.for_health.sample.status is SampleStatus.MISSING
            if is_missing and may_forget(entry.device.key):
                del self._unlisted[address]

    def _nameless_entry(self, index: int) -> RosterEntry:
        return RosterEntry(Device(self._vendor, index))

    def _unlist(self, index: int) -> None:
        entry = self._listed.pop(index)
        if entry.device.pci:
            self._unlisted[entry.device.pci] = entry
