"""The table of devices in `gpuward status`, with the graphs of `--watch`."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from rich.text import Text

from gpuward.cli import layout
from gpuward.cli.layout import GAP, cell
from gpuward.cli.phrases import age, counted
from gpuward.model.descriptions import pod_names
from gpuward.model.status import (
    MEMORY_USED,
    POWER,
    TEMPERATURE,
    UTILIZATION,
    DeviceStatus,
    NodeStatus,
    Reading,
)

GIB = 2**30
TREND_SECONDS = 60
BARS = "▁▂▃▄▅▆▇█"
ASCII_BARS = "_.-=+*#@"
MEMORY_TOTAL = Reading.of("memory_total_bytes")
POWER_LIMIT = Reading.of("power_limit_watts")

Formatter = Callable[[float, float | None], str]  # From a value and its limit.


class Column(NamedTuple):
    """A column that shows one reading."""

    title: str
    reading: Reading
    format: Formatter
    limit: Reading | None = None  # Shown after a slash. It is also a graph's full height.
    graph_top: float = 0  # A graph's full height where there is no limit.


def _in_units(unit: str, scale: float = 1) -> Formatter:
    def rounded(number: float) -> int:
        return math.floor(number / scale + 0.5)  # Halves go up, as on the web page.

    def formatted(value: float, limit: float | None) -> str:
        if limit:
            return f"{rounded(value)}/{rounded(limit)} {unit}"
        return f"{rounded(value)} {unit}"

    return formatted


LOAD = Column("LOAD", UTILIZATION, lambda value, _: f"{value:.0%}", graph_top=1)
HEAT = Column("HEAT", TEMPERATURE, _in_units("C"), graph_top=100)
COLUMNS = (
    LOAD,
    Column("MEMORY", MEMORY_USED, _in_units("GiB", GIB), MEMORY_TOTAL),
    HEAT,
    Column("POWER", POWER, _in_units("W"), POWER_LIMIT),
)


def device_lines(status: NodeStatus, width: int, bars: str) -> Iterator[Text]:
    """With `bars` to draw them with, there are graphs, and each device keeps to one line."""
    graphed, graph_length = _graphs_that_fit(width) if bars else ((), 0)
    titles = ["DEVICE", "HEALTH"]
    for column in COLUMNS:
        titles.append(column.title)
        if column in graphed:
            titles.append(f"{TREND_SECONDS}s")
    devices, silenced = status.devices, status.silenced_subjects
    workloads = [_workload(device, is_silenced=device.subject in silenced) for device in devices]
    rows = [
        [*_cells(device, graphed, graph_length, bars), cell(workload)]
        for device, workload in zip(devices, workloads, strict=True)
    ]
    heading, *lines = layout.table(
        [*titles, "WORKLOAD"], rows, right_aligned=[column.title for column in COLUMNS]
    )
    yield heading
    for line, workload in zip(lines, workloads, strict=True):
        if bars:
            line.truncate(width, overflow="ellipsis" if bars == BARS else "crop")
        if line.cell_len <= width:
            yield line
        else:  # The workloads go on lines of their own.
            yield line[: len(heading) - len(f"{GAP}WORKLOAD")]
            yield from layout.paragraph(cell(" " * 8), workload, width)


def _graphs_that_fit(width: int) -> tuple[tuple[Column, ...], int]:
    """The columns that get a graph, and how many bars each graph has."""
    if width >= 150:
        return COLUMNS, 15
    if width >= 120:
        return COLUMNS, 10
    return (LOAD, HEAT), 10 if width >= 100 else 6


def _cells(
    device: DeviceStatus, graphed: tuple[Column, ...], graph_length: int, bars: str
) -> Iterator[Text]:
    yield cell(device.name)
    yield layout.state(device.health)
    for column in COLUMNS:
        value = device.readings.get(column.reading.key)
        limit = device.readings.get(column.limit.key) if column.limit else None
        yield cell("-" if value is None else column.format(value, limit))
        if column in graphed:
            points = (device.trends or {}).get(column.reading.key, [])
            yield cell(graph(points, limit or column.graph_top, graph_length, bars), "cyan")


def _workload(device: DeviceStatus, *, is_silenced: bool) -> str:
    parts = []
    if not device.up:
        parts.append(f"({device.status})")
    elif device.has_old_readings:
        parts.append(f"(read {age(device.sample_age_seconds or 0)} ago)")
    if is_silenced:
        parts.append("(silenced)")
    if device.workloads:
        parts.append(", ".join(pod_names(device.workloads)))
    if device.mig_devices:
        parts.append(f"({len(device.mig_devices)} MIG)")
    if device.vdcus:
        parts.append(f"({counted(len(device.vdcus), 'vDCU')})")
    return " ".join(parts) or "-"


def graph(points: list[tuple[float, float]], top: float, length: int, bars: str) -> str:
    """Each bar is the peak of the seconds that it covers. With no reading there is no bar."""
    peaks: dict[int, float] = {}
    for seconds_ago, value in points:
        position = length - 1 - int(seconds_ago * length / TREND_SECONDS)
        peaks[position] = max(peaks.get(position, 0), value)
    top = max(top, *peaks.values(), 1e-9)
    return "".join(
        bars[round(peaks[position] / top * (len(bars) - 1))] if position in peaks else " "
        for position in range(length)
    )
