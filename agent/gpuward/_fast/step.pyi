from collections.abc import Iterable
from typing import Self, TypedDict, Unpack, type_check_only

from typing_extensions import disjoint_base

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
    @property
    def cost(self) -> float: ...
    def guided_by(self, slot: int, change: float = ...) -> Self: ...
    def as_constant(self) -> Self: ...
