"""One device's thread in a sampler."""

import itertools
import threading
import time
from array import array
from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from gpuward._fast.engine import DeviceSampler
from gpuward._fast.snapshot import Snapshot
from gpuward._fast.turns import Turns
from gpuward.model.demand import FAMILIES
from gpuward.model.devices import Device
from gpuward.model.metrics import SLOTS, WATCHED, slot
from gpuward.model.readings import Periods, reading_time
from gpuward.sources.sampler.backend import CardReader, ForeignDeviceError, SilentDeviceError
from gpuward.sources.sampler.protocol import Described, ForeignDevice, SamplerMessage, StatusChanged

# For each slot: the least and greatest possible value, and whether health checks it.
LOW = array("d", (metric.bounds[0] for metric, _ in SLOTS))
HIGH = array("d", (metric.bounds[1] for metric, _ in SLOTS))
IS_WATCHED = bytes(metric.name in WATCHED for metric, _ in SLOTS)
FAMILY_OF = bytes(FAMILIES[metric.name] for metric, _ in SLOTS)
GENERATIONS = itertools.count(1)


class DriverTurns(NamedTuple):
    """The turns that the devices of one sampler take: for their cycles, and for blocking calls."""

    cycles: Turns
    blocking: Turns

    @classmethod
    def at(cls, interval: float) -> "DriverTurns":
        """Waiting for a turn must not make a cycle too late for health's look at it."""
        return cls(Turns(reading_time(interval) / 2), Turns(interval / 2))


def make_sampler(
    snapshot: Snapshot, row: int, interval: float, stop_fd: int, turns: DriverTurns | None = None
) -> DeviceSampler:
    turns = turns or DriverTurns.at(interval)
    return DeviceSampler(
        snapshot,
        row,
        interval=interval,
        stop_fd=stop_fd,
        low=LOW,
        high=HIGH,
        watched=IS_WATCHED,
        families=FAMILY_OF,
        dropped_slot=slot("readings_dropped_total"),
        errors_slot=slot("read_errors_total"),
        energy_slot=slot("energy_joules_total"),
        turns=turns.cycles,
        side_turns=turns.blocking,
    )


def _needs_new_plan(before: Device, after: Device) -> bool:
    """The plan and the row's layout depend on all of a description but these two fields."""
    return after != replace(before, link_ends=after.link_ends, vgpu_licensed=after.vgpu_licensed)


class DeviceTask:
    """The work of one device's thread: identify the device, plan its calls, and run the plan."""

    def __init__(
        self,
        index: int,
        card: CardReader,
        snapshot: Snapshot,
        *,
        interval: float,
        stop_fd: int,
        turns: DriverTurns,
        send: Callable[[SamplerMessage], None],
    ) -> None:
        self._index = index
        self._card = card
        self._snapshot = snapshot
        self._send = send
        self._parts_period = Periods.at(interval).slow
        self._sampler = make_sampler(snapshot, index, interval, stop_fd, turns)
        card.attach(self._sampler)
        self._device: Device | None = None
        self._generation = 0
        self._side_thread: threading.Thread | None = None
        self._answering: bool | None = None  # None until the first attempt has ended.
        self._described_at = 0.0
        self.has_been_tried = threading.Event()  # Set once the first attempt has ended.
        self.is_foreign = False
        self.silent_since: float | None = None

    @property
    def is_lost(self) -> bool:
        return self._sampler.lost

    @property
    def is_answering(self) -> bool:
        """For other threads. A hung thread cannot say so, so it must also have run lately."""
        is_recent = time.monotonic() - self._described_at < 2 * self._parts_period
        return bool(self._answering) and is_recent

    def run(self, stopping: threading.Event) -> None:
        try:
            while not stopping.is_set():
                self._attempt()
                self._sampler.wait()
        except ForeignDeviceError:
            self.is_foreign = True
            self._send(ForeignDevice(self._index))
        finally:
            self.has_been_tried.set()
            if self._side_thread:
                self._sampler.end_side_thread()
                self._side_thread.join()

    def probe(self, seconds: float) -> None:
        """Make every kind of call on the device."""
        try:
            self._identify()
            self._sampler.run(seconds)
        except (SilentDeviceError, ForeignDeviceError):
            return

    def _attempt(self) -> None:
        """Identify the device, and sample until it stops answering."""
        try:
            self._identify()
            if self._sampler.run(0):
                self._set_answering(answering=True)
                # If it began to answer halfway through `_identify`, its identity has gaps.
                device = self._identify()
                self.has_been_tried.set()
                self._sample(device)
        except SilentDeviceError as silent:
            self._sampler.report_silent(status=silent.status, code=silent.code)
        self._set_answering(answering=False)
        self.has_been_tried.set()

    def _sample(self, device: Device) -> None:
        """Run cycles until the device stops answering, and look for changed parts in between."""
        card = self._card
        while self._sampler.run(0 if card.must_identify_again else self._parts_period):
            device = self._identify() if card.must_identify_again else self._describe(device)

    def _identify(self) -> Device:
        device = self._describe(self._card.identify())
        self._card.subscribe()
        return device

    def _describe(self, identity: Device) -> Device:
        """Find the device's parts. If anything changed, tell the agent and renew the plan."""
        device = self._card.find_parts(identity)
        self._described_at = time.monotonic()
        known = self._device
        self._device = device
        if known is None or _needs_new_plan(known, device) or self._answering is False:
            self._generation = next(GENERATIONS)
            self._send(Described(device, self._generation))
            self._sampler.set_plan(self._card.plan(device), self._generation)
        elif known != device:
            self._send(Described(device, self._generation))
        if self._side_thread is None and self._sampler.needs_side_thread:
            self._side_thread = threading.Thread(target=self._serve_side, daemon=True)
            self._side_thread.start()
        return device

    def _serve_side(self) -> None:
        self._snapshot.claim(self._index)
        self._sampler.serve_blocking_steps()

    def _set_answering(self, *, answering: bool) -> None:
        if answering != self._answering:
            self._answering = answering
            self.silent_since = None if answering else time.monotonic()
            self._send(StatusChanged(self._index))
