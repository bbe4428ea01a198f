"""The two text formats, as far as names and labels go. The encoder adds the numbers."""

from array import array
from collections.abc import Callable, Iterable
from enum import Enum
from typing import Generic, TypeVar

from gpuward._fast.encoder import Template
from gpuward.model.metrics import PREFIX, Measurement, Metric

T = TypeVar("T")

_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})

Cell = tuple[Metric, str, "array[float]", int]


class Format(Enum):
    TEXT = "text/plain; version=0.0.4; charset=utf-8"
    OPENMETRICS = "application/openmetrics-text; version=1.0.0; charset=utf-8"


class Memo(Generic[T]):
    """Keeps a rendering for as long as what it was made from is unchanged."""

    def __init__(self) -> None:
        self._kept: tuple[object, T] | None = None

    def get(self, key: object, make: Callable[[], T]) -> T:
        if self._kept is None or self._kept[0] != key:
            self._kept = key, make()
        return self._kept[1]


def label_text(labels: dict[str, str]) -> str:
    return ",".join(f'{name}="{value.translate(_ESCAPES)}"' for name, value in labels.items())


def _header(metric: Metric, style: Format) -> bytes:
    name = PREFIX + metric.name
    if style is Format.OPENMETRICS:
        name = name.removesuffix("_total")
    return f"# HELP {name} {metric.help}\n# TYPE {name} {metric.kind}\n".encode()


def template(cells: Iterable[Cell], style: Format) -> Template:
    """Each cell is a series: its metric, its labels' text, and where its value will be."""
    families: dict[Metric, list[tuple[bytes, array[float], int]]] = {}
    for metric, labels, values, position in cells:
        start = f"{PREFIX}{metric.name}{{{labels}}} ".encode(errors="replace")
        families.setdefault(metric, []).append((start, values, position))
    return Template((_header(metric, style), series) for metric, series in families.items())


def render(measurements: list[Measurement], node: str, style: Format) -> bytes:
    """For series that change too seldom to keep a template for."""
    values = array("d", (value for _, _, value in measurements))
    cells = (
        (metric, label_text({"node": node, **labels}), values, position)
        for position, (metric, labels, _) in enumerate(measurements)
    )
    return template(cells, style).render()
