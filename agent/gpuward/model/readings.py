"""What a device last said."""

from array import array
from enum import IntEnum
from typing import NamedTuple

from msgspec import Struct

from gpuward.model.devices import Device

# What a sampler can be asked to read as well: these two, and the names of `EXTRA_READINGS`.
VERSIONS = "versions"
PEERS = "peers"


class SampleStatus(IntEnum):
    """The sampler reports 1 to 4, and the agent infers the rest."""

    STARTING = 0
    ANSWERING = 1
    LOST = 2  # The driver says so.
    VANISHED = 3  # It refuses every call as not supported, as a DCU that is gone does.
    ERRORING = 4
    STALLED = 5
    CRASHED = 6  # Reading it took the sampler down.
    UNWATCHED = 7  # No sampler is running.
    MISSING = 8  # The driver no longer lists it.


class Periods(NamedTuple):
    """Seconds between readings that move slowly, and between those that hardly move."""

    slow: float
    rare: float

    @classmethod
    def at(cls, interval: float) -> "Periods":
        return cls(*(max(interval, cycles * min(interval, 1)) for cycles in (5, 30)))


class Process(NamedTuple):
    """An unknown figure is NaN, and `gpu_instance` is -1 outside MIG."""

    pid: int
    gpu_instance: int
    memory: float
    utilization: float
    occupancy: float


class Peers(NamedTuple):
    """NVML's status of peer-to-peer over NVLink, by the other GPU's index, and when it expires."""

    statuses: dict[int, int]
    until: float


class Sample(Struct, eq=False):
    """A device's latest cycle. Its source updates it in place, so that a cycle allocates nothing.

    `values` is indexed by `metrics.slot`. An absent reading is NaN, as are all of them unless the
    device is answering. `streak` counts the cycles in a row that ended with this status. Times
    are on the monotonic clock.
    """

    device: Device
    values: "array[float]"
    status: SampleStatus = SampleStatus.STARTING
    streak: int = 0
    code: int = 0
    read_at: float | None = None
    filled_slots: tuple[int, ...] = ()
    processes: tuple[Process, ...] = ()
    peers: Peers | None = None

    @property
    def up(self) -> bool:
        return self.status is SampleStatus.ANSWERING
