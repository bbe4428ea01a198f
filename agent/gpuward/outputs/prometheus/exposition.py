"""Prepares names and labels for the Cython encoder, which fills in the numbers at each scrape."""

from array import array
from collections.abc import Iterable
from enum import Enum
from functools import cache
from typing import NamedTuple

from gpuward._fast.encoder import Template
from gpuward.model.metric_types import Metric
from gpuward.model.metrics import PREFIX, Measurement

_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})


class ForeignMetric(NamedTuple):
    """Another exporter's metric, whose name is used as it is."""

    name: str
    kind: str
    help: str


# One series of another exporter: its metric, its labels as text, and its value.
ForeignSeries = tuple[ForeignMetric, str, float]
# One line of a template: the metric, the labels that many lines share and its own (both as text),
# and the array and position from which the encoder takes the value.
Cell = tuple[Metric | ForeignMetric, str, str, "array[float]", int]


class Format(Enum):
    """A format of /metrics, by its content type."""

    TEXT = "text/plain; version=0.0.4; charset=utf-8"
    OPENMETRICS = "application/openmetrics-text; version=1.0.0; charset=utf-8"


def label_text(labels: dict[str, str]) -> str:
    return ",".join(f'{name}="{value.translate(_ESCAPES)}"' for name, value in labels.items())


def _name(metric: Metric | ForeignMetric) -> str:
    return metric.name if isinstance(metric, ForeignMetric) else PREFIX + metric.name


def _header(metric: Metric | ForeignMetric, style: Format) -> bytes:
    name, meaning = _name(metric), metric.help.replace("\\", r"\\")
    if style is Format.OPENMETRICS:
        name = name.removesuffix("_total")
    return f"# HELP {name} {meaning}\n# TYPE {name} {metric.kind}\n".encode()


def template(cells: Iterable[Cell], style: Format) -> Template:
    """Gathers the lines of each metric under its header, as both formats demand."""
    families: dict[Metric | ForeignMetric, list[tuple[bytes, bytes, array[float], int]]] = {}
    encoded = cache(lambda text: text.encode(errors="replace"))
    for metric, shared, own, values, position in cells:
        ending = f",{own}}} " if own else "} "
        families.setdefault(metric, []).append((encoded(shared), encoded(ending), values, position))
    return Template(
        [
            (_header(metric, style), f"{_name(metric)}{{".encode(), lines)
            for metric, lines in families.items()
        ]
    )


class SeriesEncoder:
    """Encodes a list of measurements again and again.

    Mostly only their values have changed, and then the template of the last time is used.
    """

    def __init__(self, node: str, style: Format) -> None:
        self._node, self._style = node, style
        self._series: list[tuple[Metric, dict[str, str]]] = []
        self._values = array("d")
        self._template = Template([])

    def encode(self, measurements: Iterable[Measurement]) -> bytes:
        series, values = [], array("d")
        for metric, labels, value in measurements:
            series.append((metric, labels))
            values.append(value)
        if series != self._series:
            cells = (
                (metric, label_text({"node": self._node, **labels}), "", values, position)
                for position, (metric, labels) in enumerate(series)
            )
            self._template, self._values = template(cells, self._style), values
        elif values:
            self._values[:] = values
        self._series = series
        return self._template.render()


def render_foreign(series: list[ForeignSeries]) -> bytes:
    """Always in the text format, since other exporters' names do not suit OpenMetrics."""
    values = array("d", (value for _, _, value in series))
    cells = ((metric, labels, "", values, n) for n, (metric, labels, _) in enumerate(series))
    return template(cells, Format.TEXT).render()
