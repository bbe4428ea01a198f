from array import array
from collections.abc import Iterable
from typing import TypedDict, Unpack, type_check_only

from typing_extensions import disjoint_base

from gpuward._fast.snapshot import Snapshot

__pyx_capi__: dict[str, object]

@type_check_only
class StepOptions(TypedDict, total=False):
    scale: tuple[float, float]
    period: float
    blocking: bool
    vital: bool

@disjoint_base
class Step:
    def __init__(self, slots: Iterable[int], **options: Unpack[StepOptions]) -> None: ...
    @property
    def slots(self) -> tuple[int, ...]: ...
    @property
    def period(self) -> float: ...
    @property
    def took(self) -> float: ...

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
        dropped_slot: int,
        errors_slot: int,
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
