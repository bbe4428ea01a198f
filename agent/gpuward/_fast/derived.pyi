from typing_extensions import disjoint_base

from gpuward._fast.engine import Step

@disjoint_base
class LimitRefresh(Step):
    def __init__(self, power: int, limit: Step) -> None: ...

@disjoint_base
class PowerCheck(Step):
    def __init__(self, power: int, limit: int) -> None: ...

@disjoint_base
class ResetRequired(Step):
    asked_in_discovery: bool
