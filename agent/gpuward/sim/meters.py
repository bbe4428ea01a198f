"""What each call of the simulated NVML costs, and how often it was made.

A call is named by its function, or by a field's id. All versions of a function count as one.
"power samples" and "utilization samples" name the two reads of nvmlDeviceGetSamples. A field or a
read of samples is charged on top of the function that asks for it.
"""

import re
from typing import Any

ENERGY_FIELD = 83
SAMPLE_BUFFERS = ("power samples", "utilization samples")

# Seconds of CPU, from the table in docs/performance.md, "On a real H100". That table times the
# agent's steps, so some of this is apportioned. That energy is what takes the slow batch's 5.5 ms
# is an assumption. The 1.5 ms of "Processes" is split evenly over that step's four calls. GPM's
# 1.1 ms goes to taking the sample. A call "under 0.03 ms", or one never timed, costs half of that.
USUAL_COST = 15e-6
SLOW_FIELD_COST = 5.5e-3
REAL_COSTS = {
    "nvmlDeviceGetComputeRunningProcesses": 1.5e-3 / 4,
    "nvmlDeviceGetMPSComputeRunningProcesses": 1.5e-3 / 4,
    "nvmlDeviceGetGraphicsRunningProcesses": 1.5e-3 / 4,
    "nvmlDeviceGetProcessUtilization": 1.5e-3 / 4,
    "utilization samples": 1.4e-3 - USUAL_COST,
    "power samples": 0.34e-3 - USUAL_COST,
    "nvmlGpmSampleGet": 1.1e-3,
    "nvmlGpmMigSampleGet": 1.1e-3,
    "nvmlDeviceGetMarginTemperature": 0.6e-3,
    "nvmlDeviceGetMemoryInfo": 0.075e-3,
    "nvmlDeviceGetMaxClockInfo": 1.2e-3,
    "nvmlDeviceGetPcieThroughput": 0.7e-3,  # With or without costs, it also sleeps for 20.1 ms.
}


def _without_version(function: str) -> str:
    return re.sub(r"(_v\d|V)$", "", function)


class Meters:
    """The cost and the count of every call that the library has."""

    def __init__(self, state: Any, library: bytes) -> None:
        self._fields = state.fields
        self._functions: dict[str, list[Any]] = {}
        found = {name.decode() for name in re.findall(rb"nvml(?:Device|Gpm)\w+", library)}
        for place, name in enumerate((*sorted(found), *SAMPLE_BUFFERS)):
            meter = state.functions[place]
            meter.name = name.encode()
            self._functions.setdefault(_without_version(name), []).append(meter)

    def charge_real_costs(self, slow_field: int) -> None:
        for name in self._functions:
            self.set_cost(name, REAL_COSTS.get(name, USUAL_COST))
        for field in range(len(self._fields)):
            self.set_cost(field, SLOW_FIELD_COST if field == slow_field else 0)
        if slow_field == ENERGY_FIELD:
            self.set_cost("nvmlDeviceGetTotalEnergyConsumption", SLOW_FIELD_COST)

    def set_cost(self, call: str | int, seconds: float) -> None:
        for meter in self._meters_of(call):
            meter.cpu_ns = round(seconds * 1e9)

    def calls_of(self, index: int, call: str | int) -> int:
        return sum(meter.calls[index] for meter in self._meters_of(call))

    def seconds_charged(self) -> dict[str | int, float]:
        """The CPU time of each call so far, on all devices and at its present cost."""
        calls: list[str | int] = [*self._functions, *range(len(self._fields))]
        return {
            call: sum(sum(meter.calls) * meter.cpu_ns for meter in self._meters_of(call)) / 1e9
            for call in calls
        }

    def _meters_of(self, call: str | int) -> list[Any]:
        if isinstance(call, int):
            return [self._fields[call]]
        return self._functions[_without_version(call)]
