from array import array
from collections.abc import Iterable

from typing_extensions import disjoint_base

@disjoint_base
class Template:
    def __new__(
        cls, families: Iterable[tuple[bytes, Iterable[tuple[bytes, array[float], int]]]]
    ) -> Template: ...
    def render(self, tail: bytes = b"") -> bytes: ...
