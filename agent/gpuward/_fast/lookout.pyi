from array import array

from typing_extensions import disjoint_base

from gpuward._fast.snapshot import RowCopy, Snapshot
from gpuward._fast.tape import Tape
from gpuward.model.tripwires import Wires

@disjoint_base
class Tripwires:
    def __new__(cls, wires: Wires, values: list[array[float]]) -> Tripwires: ...
    def are_tripped(self, values: list[array[float]]) -> bool: ...
    def energies(self) -> list[float]: ...

@disjoint_base
class Lookout:
    until: float
    def __new__(
        cls,
        posts: list[tuple[RowCopy, Snapshot, int, int, Tape]],
        tripwires: Tripwires,
        *,
        interval: float,
        lag: float,
        until: float,
    ) -> Lookout: ...
    @property
    def quiet_cycles(self) -> int: ...
    def watch(self) -> None: ...
