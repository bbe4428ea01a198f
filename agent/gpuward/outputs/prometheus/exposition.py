"""The two text formats, as far as names and labels go. The encoder adds the numbers."""

from array import array
from collections.abc import Callable, Iterable
from enum import Enum
from functools import cache
from typing import Generic, NamedTuple, TypeVar

from gpuward._fast.encoder import Template
from gpuward.model.metrics import PREFIX, Measurement, Metric

T = TypeVar("T")

_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})


class Foreign(NamedTuple):
    """Another exporter's metric, whose name is used as it is."""

    name: str
    kind: str
    help: str


# A series: its metric, the text of its device's labels and of its own, and where its value will be.
Cell = tuple[Metric | Foreign, str, str, "array[float]", int]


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


def _name(metric: Metric | Foreign) -> str:
    return metric.name if isinstance(metric, Foreign) else PREFIX + metric.name


def _header(metric: Metric | Foreign, style: Format) -> bytes:
    name, meaning = _name(metric), metric.help.replace("\\", r"\\")
    if style is Format.OPENMETRICS:
        name = name.removesuffix("_total")
    return f"# HELP {name} {meaning}\n# TYPE {name} {metric.kind}\n".encode()


def template(cells: Iterable[Cell], style: Format) -> Template:
    families: dict[Metric | Foreign, list[tuple[bytes, bytes, array[float], int]]] = {}
    encoded = cache(lambda text: text.encode(errors="replace"))
    for metric, common, own, values, position in cells:
        ending = f",{own}}} " if own else "} "
        families.setdefault(metric, []).append((encoded(common), encoded(ending), values, position))
    return Template(
        [(_header(one, style), f"{_name(one)}{{".encode(), rows) for one, rows in families.items()]
    )


def render(measurements: list[Measurement], node: str, style: Format) -> bytes:
    """For series that change too seldom to keep a template for."""
    values = array("d", (value for _, _, value in measurements))
    cells = (
        (metric, label_text({"node": node, **labels}), "", values, position)
        for position, (metric, labels, _) in enumerate(measurements)
    )
    return template(cells, style).render()


def render_foreign(series: list[tuple[Foreign, str, float]]) -> bytes:
    """Each has its labels as text."""
    values = array("d", (value for _, _, value in series))
    cells = ((metric, labels, "", values, n) for n, (metric, labels, _) in enumerate(series))
    return template(cells, Format.TEXT).render()
