"""The checks of heat, and of hardware that slows itself down."""

from array import array

from gpuward.health.checks.check import (
    HYGON_ONLY,
    NVIDIA_ONLY,
    Check,
    DeviceCycle,
    flag_check,
    slots_of,
)
from gpuward.health.debounce import Evidence, Finding
from gpuward.health.state import Baseline
from gpuward.model.metrics import slot
from gpuward.model.tripwires import Level

HW_SLOWDOWN = slot("throttle_active", "hw_slowdown")
SLOWDOWN_CAUSES = slot("throttle_active", "hw_thermal"), slot("throttle_active", "hw_power_brake")
# Each sensor's reading, and its limit.
DCU_SENSORS = {
    sensor: (
        slot("temperature_celsius", sensor),
        slot("temperature_limit_celsius", sensor, "critical"),
    )
    for sensor in ("gpu", "hotspot", "memory")
}
DCU_EDGE_LIMIT = 90  # °C, where the driver gives no limit.
DCU_COOLING = 5  # How far below their limits all sensors must be for the fault to clear.


def hardware_slowdown(cycle: DeviceCycle) -> Finding:
    """Heat and the power brake set this reason too, and have faults of their own."""
    active = cycle.values[HW_SLOWDOWN]
    if active == 1 and not any(cycle.values[cause] == 1 for cause in SLOWDOWN_CAUSES):
        return Evidence("hardware slowdown")
    return False if active >= 0 else None


def _dcu_limit(sensor: str, values: "array[float]") -> float:
    limit = values[DCU_SENSORS[sensor][1]]
    return DCU_EDGE_LIMIT if sensor == "gpu" and not limit > 0 else limit


def _dcu_heat_levels(values: "array[float]", _baseline: Baseline) -> list[Level]:
    return [
        (reading, _dcu_limit(sensor, values) - margin)
        for sensor, (reading, _) in DCU_SENSORS.items()
        for margin in (0, DCU_COOLING)
    ]


def dcu_heat(cycle: DeviceCycle) -> Finding:
    margins = []
    for sensor, (reading, _) in DCU_SENSORS.items():
        heat, limit = cycle.values[reading], _dcu_limit(sensor, cycle.values)
        if heat >= limit:
            return Evidence(
                f"the {sensor} sensor reads {heat:.0f} °C, and its limit is {limit:.0f} °C"
            )
        if heat < limit:
            margins.append(limit - heat)
    return False if margins and min(margins) >= DCU_COOLING else None


CHECKS = [
    flag_check(
        "thermal-slowdown",
        NVIDIA_ONLY,
        "throttle_active",
        "hw_thermal",
        text="hardware thermal slowdown",
    ),
    flag_check(
        "power-brake", NVIDIA_ONLY, "throttle_active", "hw_power_brake", text="hardware power brake"
    ),
    Check(
        reason="hw-slowdown",
        evaluate=hardware_slowdown,
        vendors=NVIDIA_ONLY,
        reads=(HW_SLOWDOWN, *SLOWDOWN_CAUSES),
    ),
    Check(
        reason="dcu-overheated",
        evaluate=dcu_heat,
        vendors=HYGON_ONLY,
        reads=slots_of("temperature_limit_celsius"),
        gauges=slots_of("temperature_celsius"),
        levels=_dcu_heat_levels,
    ),
]
