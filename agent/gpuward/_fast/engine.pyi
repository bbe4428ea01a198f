from array import array
from collections.abc import Iterable

from typing_extensions import disjoint_base

from gpuward._fast.snapshot import Snapshot
from gpuward._fast.step import Step
from gpuward._fast.turns import Turns

@disjoint_base
class DeviceSampler:
    def __new__(
        cls,
        snapshot: Snapshot,
        row: int,
        *,
        interval: float,
        stop_fd: int,
        low: array[float],
        high: array[float],
        watched: bytes,
        families: bytes,
        dropped_slot: int,
        errors_slot: int,
        energy_slot: int,
        turns: Turns,
        side_turns: Turns,
    ) -> DeviceSampler: ...
    def set_plan(self, steps: Iterable[Step], generation: int) -> None: ...
    @property
    def needs_side_thread(self) -> bool: ...
    @property
    def lost(self) -> bool: ...
    def run(self, seconds: float) -> bool: ...
    def report_silent(self, *, status: int, code: int) -> None: ...
    def beat(self) -> None: ...
    def reading(self, slot: int) -> float: ...
    def wait(self) -> None: ...
    def serve_blocking_steps(self) -> None: ...
    def end_side_thread(self) -> None: ...
