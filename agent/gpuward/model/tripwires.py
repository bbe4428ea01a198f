"""The changes of readings that could change a verdict, as data for the fast path to look for."""

from array import array
from typing import NamedTuple

Level = tuple[int, float]  # A slot, and a value that it must not reach, leave or cross.


class DeviceWires(NamedTuple):
    """What must hold for one device that answers."""

    key: str
    model: str
    steady: "array[int]"  # The slots that must keep their values.
    levels: tuple[Level, ...]
    best_clock: float


class Limits(NamedTuple):
    """The slots and constants by which a busy device stands out. See `health.stragglers`."""

    load: int
    load_fallback: int
    clock: int
    heat: int
    throttles: "array[int]"
    busy: float
    equal_load: float
    slower: float
    hotter: float
    slower_than_before: float
    clearly_faster: float
    fewest_siblings: int


class Wires(NamedTuple):
    """What must hold for the whole node."""

    devices: tuple[DeviceWires, ...]
    limits: Limits
    energy: int  # The slot of the counter that falls when the driver is loaded again.
