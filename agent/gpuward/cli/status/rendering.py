"""`gpuward status`: the devices, then each incident, then the node's standing."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

from rich.text import Text

from gpuward.cli import layout
from gpuward.cli.layout import BLANK, GAP, cell, facts, paragraph, pod_names, state
from gpuward.model.events import timestamp
from gpuward.model.faults import NODE, Fault, Incident
from gpuward.model.status import DeviceStatus, NodeStatus

GIB = 2**30
TREND_SECONDS = 60
BARS, ASCII_BARS = "▁▂▃▄▅▆▇█", "_.-=+*#@"
NO_CLUSTER = "none: the agent is not in touch with a cluster"


class Column(NamedTuple):
    """A graph's full height is the reading `limit`, or else `top`."""

    title: str
    reading: str
    text: Callable[[float, float | None], str]
    limit: str = ""
    top: float = 0


def _out_of(unit: str, scale: float = 1) -> Callable[[float, float | None], str]:
    def whole(number: float) -> int:
        return math.floor(number / scale + 0.5)  # As the page rounds.

    return lambda value, limit: f"{whole(value)}{f'/{whole(limit)}' if limit else ''} {unit}"


LOAD = Column("LOAD", "utilization_ratio", lambda value, _: f"{value:.0%}", top=1)
MEMORY = Column("MEMORY", "memory_used_bytes", _out_of("GiB", GIB), "memory_total_bytes")
HEAT = Column("HEAT", "temperature_celsius{sensor=gpu}", _out_of("C"), top=100)
POWER = Column("POWER", "power_watts", _out_of("W"), "power_limit_watts")
COLUMNS = (LOAD, MEMORY, HEAT, POWER)


def lines_of(status: NodeStatus, width: int, bars: str = "") -> Iterator[Text]:
    """With `bars` to draw them, there are graphs, and each device keeps to one line."""
    yield Text.assemble(cell(status.node, "bold"), ": ", state(status.health))
    kinds = Counter((one.model or "unnamed", one.driver) for one in status.devices)
    for (model, driver), count in kinds.items():
        yield cell(f"{count} x {model}{f', driver {driver}' * bool(driver)}", "dim")
    yield BLANK
    if status.devices:
        yield from _devices(status.devices, width, bars)
    else:
        yield cell(
            "No device was found: `gpuward doctor` says why." if status.ready else "Starting."
        )
    for incident in (*status.every_incident, *map(Incident.alone, status.notices)):
        yield BLANK
        yield from incident_lines(incident, status.devices, status.time, width)
    yield BLANK
    yield from facts(_standing(status), width)


def _devices(devices: list[DeviceStatus], width: int, bars: str) -> Iterator[Text]:
    graphed = () if not bars else COLUMNS if width >= 120 else (LOAD, HEAT)
    length = 15 if width >= 150 else 10 if width >= 100 else 6
    titles = ["DEVICE", "HEALTH"]
    for column in COLUMNS:
        titles += [column.title, "60s"] if column in graphed else [column.title]
    rows = []
    for device in devices:
        row = [cell(device.name), state(device.health)]
        for column in COLUMNS:
            value, limit = device.readings.get(column.reading), device.readings.get(column.limit)
            row.append(cell("-" if value is None else column.text(value, limit)))
            if column in graphed:
                points = (device.trends or {}).get(column.reading, [])
                row.append(cell(graph(points, limit or column.top, length, bars), "cyan"))
        rows.append([*row, cell(_workload(device))])
    head, *body = layout.table([*titles, "WORKLOAD"], rows, [column.title for column in COLUMNS])
    yield head
    for line, device in zip(body, devices, strict=True):
        if bars:
            line.truncate(width, overflow="ellipsis" if bars == BARS else "crop")
        if line.cell_len <= width:
            yield line
        else:
            yield line[: len(head) - len(f"{GAP}WORKLOAD")]
            yield from paragraph(cell(" " * 8), _workload(device), width)


def _workload(device: DeviceStatus) -> str:
    parts = [
        *([] if device.up else [f"({device.status})"]),
        ", ".join(pod_names(device.workloads)),
        f"({len(device.mig_devices)} MIG)" if device.mig_devices else "",
        f"({layout.counted(len(device.vdcus), 'vDCU')})" if device.vdcus else "",
    ]
    return " ".join(filter(None, parts)) or "-"


def graph(points: list[tuple[float, float]], top: float, length: int, bars: str) -> str:
    """Each bar is the peak of its seconds. Where there was no reading there is no bar."""
    peaks: dict[int, float] = {}
    for age, value in points:
        position = length - 1 - int(age * length / TREND_SECONDS)
        peaks[position] = max(peaks.get(position, 0), value)
    top = max(top, *peaks.values(), 1e-9)
    return "".join(
        bars[round(peaks[position] / top * (len(bars) - 1))] if position in peaks else " "
        for position in range(length)
    )


def incident_lines(
    incident: Incident, devices: list[DeviceStatus], now: float, width: int
) -> Iterator[Text]:
    device = _device_of(incident, devices)
    drill = " (a drill)" if incident.drill else ""
    title = f"{incident.reason}{drill} on {_where(incident, devices)}: {incident.summary}"
    lead = cell(incident.severity.upper().ljust(12), layout.STYLES.get(incident.severity, ""))
    yield from paragraph(lead, title, width, "bold")
    serial = incident.serial or (device.serial if device else "")
    card = [device.pci if device else "", serial and f"serial {serial}", incident.uuid]
    if device and device.record and device.record.failures > 1:
        card.append(f"has failed {device.record.failures} times")
    causes = (one for one in incident.faults if _is_cause(one, incident))
    cause, steps = next(causes, incident.faults[0]), incident.way_out
    if incident.drill:
        steps = f"Nothing: it ends by itself in {layout.age((cause.until or now) - now)}."
    rows = {
        "Since": f"{timestamp(incident.since)[:19]}Z, {layout.age(now - incident.since)} ago",
        "Card": ", ".join(filter(None, card)),
        "Workloads": ", ".join(pod_names(who for one in incident.faults for who in one.workloads)),
        "Evidence": cause.evidence,
        "Action": "" if incident.drill else incident.action,
        "Next step": steps,
    }
    yield from facts([*rows.items(), *_symptoms(incident, devices)], width, GAP)


def _is_cause(fault: Fault, incident: Incident) -> bool:
    return (fault.subject, fault.reason) == (incident.subject, incident.reason)


def _symptoms(incident: Incident, devices: list[DeviceStatus]) -> Iterator[tuple[str, str]]:
    """One row for each reason, however many cards show it."""
    by_reason: dict[str, list[Fault]] = {}
    for fault in incident.faults:
        if not _is_cause(fault, incident):
            by_reason.setdefault(fault.reason, []).append(fault)
    for number, (reason, faults) in enumerate(by_reason.items()):
        is_elsewhere = any(fault.subject != incident.subject for fault in faults)
        where = f" on {', '.join(_where(one, devices) for one in faults)}" if is_elsewhere else ""
        yield "" if number else "Symptoms", f"{reason}{where}: {faults[0].summary}"


def _device_of(trouble: Fault | Incident, devices: list[DeviceStatus]) -> DeviceStatus | None:
    return next((one for one in devices if one.subject == trouble.subject), None)


def _where(trouble: Fault | Incident, devices: list[DeviceStatus]) -> str:
    if device := _device_of(trouble, devices):
        return device.name
    return "the node" if trouble.subject == NODE else trouble.subject


def _standing(status: NodeStatus) -> Iterator[tuple[str, str]]:
    validation = status.validation
    yield "Quarantine", (status.quarantine_summary or NO_CLUSTER).removeprefix("quarantine ")
    yield (
        "Validation",
        ": ".join(filter(None, (validation.state, validation.check, validation.detail))),
    )
    if validation.way_out:
        yield "Way out", validation.way_out
    if status.paused:
        yield (
            "Paused",
            "The agent has let go of the driver, for `gpuward pause` or the GPU Operator.",
        )
    for problem in status.problems:
        yield "Agent", problem
    for note in dict.fromkeys(note for device in status.devices for note in device.notes):
        yield "Note", note
