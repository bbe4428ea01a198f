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


def render(measurements: list[Measurement], node: str, style: Format) -> bytes:
    """Encodes series whose values are not in the sampler's arrays, and keeps no template."""
    values = array("d", (value for _, _, value in measurements))
    cells = (
        (metric, label_text({"node": node, **labels}), "", values, position)
        for position, (metric, labels, _) in enumerate(measurements)
    )
    return template(cells, style).render()


def render_foreign(series: list[ForeignSeries]) -> bytes:
    """Always in the text format, since other exporters' names do not suit OpenMetrics."""
    values = array("d", (value for _, _, value in series))
    cells = ((metric, labels, "", values, n) for n, (metric, labels, _) in enumerate(series))
    return template(cells, Format.TEXT).render()
