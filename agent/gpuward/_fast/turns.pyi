from typing_extensions import disjoint_base

@disjoint_base
class Turns:
    def __new__(cls, patience: float) -> Turns: ...
    @property
    def patience(self) -> float: ...
