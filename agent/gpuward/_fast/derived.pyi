from collections.abc import Callable, Iterable
from typing import Unpack

from typing_extensions import disjoint_base

from gpuward._fast.step import Step, StepOptions

@disjoint_base
class LimitRefresh(Step):
    def __init__(self, power: int, limit: Step) -> None: ...

@disjoint_base
class PowerCheck(Step):
    def __init__(self, power: int, limit: int) -> None: ...

@disjoint_base
class ResetRequired(Step):
    asked_in_discovery: bool

@disjoint_base
class PythonCall(Step):
    def __init__(
        self,
        function: Callable[[], Iterable[float] | None],
        slots: Iterable[int],
        **options: Unpack[StepOptions],
    ) -> None: ...
