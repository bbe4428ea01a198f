"""The rows of the page's table of devices. Numbers are rounded to what the page shows."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from gpuward.model.descriptions import pod_names
from gpuward.model.status import (
    MEMORY_USED,
    POWER,
    TEMPERATURE,
    UTILIZATION,
    DeviceStatus,
    NodeStatus,
)
from gpuward.model.workloads import Holding

Json = dict[str, Any]
GIB = 2**30
PERCENT = 0.01


class Column(NamedTuple):
    """One reading, by its key in `DeviceStatus.readings`."""

    reading: str
    unit: float
    limit: str = ""


# In the order of COLUMNS in static/devices.js.
COLUMNS = (
    Column(UTILIZATION.key, PERCENT),
    Column(MEMORY_USED.key, GIB, "memory_total_bytes"),
    Column(TEMPERATURE.key, 1),
    Column(POWER.key, 1, "power_limit_watts"),
)


def device_rows(status: NodeStatus, holdings: list[Holding]) -> list[Json]:
    held: dict[str, list[Holding]] = {}
    for holding in holdings:
        held.setdefault(holding.key, []).append(holding)
    silenced = status.silenced_subjects
    return [
        _row(device, held.get(device.subject, []), is_silenced=device.subject in silenced)
        for device in status.devices
    ]


def _row(device: DeviceStatus, holdings: list[Holding], *, is_silenced: bool) -> Json:
    parts = list(_parts(device, holdings))
    on_parts = {pod for part in parts for pod in part["pods"]}
    row: Json = {
        "id": device.subject,
        "name": device.name,
        "model": device.model,
        "health": device.health,
        "status": "" if device.up else device.status,
        "silenced": is_silenced,
        "load_test": _load_test(device),
        "age": round(device.sample_age_seconds or 0),
        "is_old": device.has_old_readings,
        "values": [_rounded(device.readings.get(one.reading), one.unit) for one in COLUMNS],
        "limits": [_rounded(device.readings.get(one.limit), one.unit) for one in COLUMNS],
        "pods": [pod for pod in pod_names(device.workloads) if pod not in on_parts],
        "parts": parts,
    }
    if isinstance(device.trends, dict):
        row["trends"] = [_trend(device.trends.get(one.reading, []), one.unit) for one in COLUMNS]
    return row


def _load_test(device: DeviceStatus) -> str:
    if device.under_load_test:
        return "load test running"
    results = dict.fromkeys(outcome.result.replace("-", " ") for outcome in device.last_load_tests)
    return f"last load test: {', '.join(results)}" if results else ""


def _parts(device: DeviceStatus, holdings: list[Holding]) -> Iterator[Json]:
    """One for each MIG GPU instance, whose compute instances share its readings, or vDCU."""

    def part(number: int, name: str, profile: str, load: str, memory: str) -> Json:
        read = device.readings.get
        return {
            "name": name,
            "profile": profile,
            "values": [_rounded(read(load), PERCENT), _rounded(read(memory % "used"), GIB)],
            "limits": [None, _rounded(read(memory % "total"), GIB)],
            "pods": pod_names(one.workload for one in holdings if one.part == number),
        }

    for number in sorted({mig.gpu_instance for mig in device.mig_devices}):
        profiles = (mig.profile for mig in device.mig_devices if mig.gpu_instance == number)
        load = f"mig_activity_ratio{{gpu_instance={number},unit=graphics}}"
        memory = f"mig_memory_%s_bytes{{gpu_instance={number}}}"
        yield part(number, f"MIG {number}", ", ".join(dict.fromkeys(profiles)), load, memory)
    for number in device.vdcus:
        load = f"vdcu_utilization_ratio{{vdcu={number}}}"
        yield part(number, f"vDCU {number}", "", load, f"vdcu_memory_%s_bytes{{vdcu={number}}}")


def _trend(points: list[tuple[float, float]], unit: float) -> list[tuple[int, int | None]]:
    """No closer than the page's own refreshes, which carry the chart on from here."""
    by_step = {age // 2: (round(age), _rounded(value, unit)) for age, value in points}
    return list(by_step.values())


def _rounded(value: float | None, unit: float) -> int | None:
    """Halves go up, as in `gpuward status`."""
    return None if value is None else math.floor(value / unit + 0.5)
