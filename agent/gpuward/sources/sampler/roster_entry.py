"""One device in the roster, with its two copies of the sampler's readings."""

from functools import lru_cache

from msgspec.structs import replace

from gpuward._fast.snapshot import RowCopy, Snapshot
from gpuward.model.devices import Device
from gpuward.model.metrics import SLOTS
from gpuward.model.readings import Peers, Process, Sample, SampleStatus

STATUSES = list(SampleStatus)
NO_GENERATION = 0  # The running sampler has not described the device yet.


@lru_cache(maxsize=16)
def _interned(slots: tuple[int, ...]) -> tuple[int, ...]:
    """Cards of one model fill the same slots, so they share one tuple and its integers."""
    return slots


class SampleCopy:
    """A `Sample`, and the copy of a shared row that its values live in."""

    def __init__(self, device: Device) -> None:
        self.row = RowCopy(len(SLOTS))
        self.sample = Sample(device, self.row.values, freshness=self.row.freshness)
        self._pulls = self._shape = 0
        self._process_changes = 0

    def pull(self, snapshot: Snapshot, generation: int) -> None:
        """Take the device's latest cycle, if there is a new one. The lookout may have copied it."""
        row, sample = self.row, self.sample
        row.pull(snapshot, sample.device.index, generation)
        if row.pulls == self._pulls:
            return
        self._pulls = row.pulls
        sample.status = STATUSES[row.status]
        sample.streak = row.streak
        sample.code = row.code
        sample.read_at = row.answered_at or sample.read_at
        if row.shape != self._shape:
            self._shape = row.shape
            sample.filled_slots = _interned(tuple(row.seen_slots()))
        if row.process_changes != self._process_changes:
            self._process_changes = row.process_changes
            sample.processes = tuple(map(Process._make, row.processes()))

    def mark_down(self, status: SampleStatus) -> None:
        """Give the sample a status that the agent has inferred, and make its readings absent."""
        if self.sample.status is not status:
            self.row.blank()
            self.sample.status = status
            self.sample.streak = 0
            self.sample.processes = ()


class RosterEntry:
    """One device. Health and the readers each have their own sample of it, for its whole life."""

    def __init__(self, device: Device) -> None:
        self.for_health = SampleCopy(device)
        self.for_readers = SampleCopy(device)
        self.copies = (self.for_health, self.for_readers)
        self.generation = NO_GENERATION

    @property
    def device(self) -> Device:
        return self.for_health.sample.device

    def set_device(self, device: Device) -> None:
        for copy in self.copies:
            copy.sample.device = device

    def amend(self, **changes: object) -> None:
        self.set_device(replace(self.device, **changes))

    def set_peers(self, peers: Peers | None) -> None:
        for copy in self.copies:
            copy.sample.peers = peers

    def describe(self, device: Device, generation: int) -> None:
        """Take a new description from the sampler."""
        old = self.device
        if old.parts != device.parts:  # The old parts' readings must not show under the new names.
            for copy in self.copies:
                copy.row.blank()
        # A device that is failing may no longer give all of its identity.
        kept = {
            name: getattr(old, name)
            for name in ("uuid", "model", "pci", "serial", "driver")
            if not getattr(device, name)
        }
        self.set_device(replace(device, **kept))
        self.generation = generation
