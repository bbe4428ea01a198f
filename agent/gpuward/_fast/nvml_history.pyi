from collections.abc import Iterable, Sequence
from typing import Any, Unpack

from typing_extensions import disjoint_base

from gpuward._fast.step import Step, StepOptions

@disjoint_base
class Peak(Step):
    def __init__(
        self,
        function: int,
        device: int,
        slots: Iterable[int],
        arguments: Sequence[int],
        **options: Unpack[StepOptions],
    ) -> None: ...

@disjoint_base
class Gpm(Step):
    def __init__(
        self,
        functions: Sequence[int],
        device: int,
        metrics: Sequence[Any],
        *,
        instance: int = -1,
        period: float = 0,
    ) -> None: ...

@disjoint_base
class Processes(Step):
    def __init__(
        self,
        listers: Sequence[tuple[int, int, bool]],
        utilization: int,
        device: int,
        *,
        period: float,
    ) -> None: ...
