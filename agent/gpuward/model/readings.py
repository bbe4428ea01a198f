"""A device's latest readings, and whether it is answering."""

from array import array
from enum import IntEnum
from math import nan
from typing import NamedTuple

from msgspec import Struct

from gpuward.model.demand import FAMILIES
from gpuward.model.devices import Device

# Extras, which a sampler reads only on request. The names of `EXTRA_READINGS` are extras too.
VERSIONS = "versions"
PEERS = "peers"


class SampleStatus(IntEnum):
    """How a device's latest cycle ended. The sampler reports 1 to 4; the agent infers the rest."""

    STARTING = 0  # Its first cycle has not ended.
    ANSWERING = 1
    LOST = 2  # The driver reports it as lost.
    VANISHED = 3  # It refuses every call as not supported, as a DCU that is gone does.
    ERRORING = 4  # Its calls fail with some other error.
    STALLED = 5  # A call has not returned in time.
    CRASHED = 6  # Reading it crashed the sampler.
    UNWATCHED = 7  # No sampler is running.
    MISSING = 8  # The driver no longer lists it.


class Periods(NamedTuple):
    """The seconds between readings of values that change slowly, and of those that rarely do."""

    slow: float
    rare: float

    @classmethod
    def at(cls, interval: float) -> "Periods":
        """Every 5 and 30 cycles, but no rarer than every 5 and 30 s if the interval allows."""
        cycle = min(interval, 1)
        return cls(slow=max(interval, 5 * cycle), rare=max(interval, 30 * cycle))


def reading_time(interval: float) -> float:
    """The seconds from the start of a cycle until health looks at its readings."""
    return min(interval / 5, 0.2)


class Process(NamedTuple):
    """One process that uses a device. A figure that is not known is NaN."""

    pid: int
    gpu_instance: int  # -1 outside MIG.
    memory: float
    utilization: float
    occupancy: float


class Peers(NamedTuple):
    """NVML's status of peer-to-peer access from one GPU to the others, over NVLink."""

    statuses: dict[int, int]  # By the other GPU's index.
    until: float  # When they expire, on the monotonic clock.


class Sample(Struct, eq=False):
    """A device's latest cycle. It is updated in place, so that a cycle allocates nothing."""

    device: Device
    # Indexed by `metrics.slot`. An absent reading is NaN, as all are unless the device answers.
    values: "array[float]"
    status: SampleStatus = SampleStatus.STARTING
    streak: int = 0  # How many cycles in a row have ended with this status.
    code: int = 0  # The most serious return code of the cycle.
    read_at: float | None = None  # When it last answered, on the monotonic clock.
    filled_slots: tuple[int, ...] = ()  # Those that have ever held a value.
    processes: tuple[Process, ...] = ()
    peers: Peers | None = None
    # For each of `demand.FAMILIES`: when it was read, and how old it may get. NaN if it is absent.
    freshness: "array[float] | None" = None

    @property
    def up(self) -> bool:
        return self.status is SampleStatus.ANSWERING

    def time_of(self, reading: str) -> float:
        """When the oldest series of that name was read, on the monotonic clock. NaN if unknown."""
        return self.freshness[2 * FAMILIES[reading]] if self.freshness else nan
