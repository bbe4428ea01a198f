"""The checks of heat, and of hardware that slows itself down."""

from gpuward.health.checks.check import (
    HYGON_ONLY,
    NVIDIA_ONLY,
    Check,
    DeviceCycle,
    flag_check,
    slots_of,
)
from gpuward.health.debounce import Evidence, Finding
from gpuward.model.metrics import slot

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


def dcu_heat(cycle: DeviceCycle) -> Finding:
    margins = []
    for sensor, (reading, critical) in DCU_SENSORS.items():
        heat, limit = cycle.values[reading], cycle.values[critical]
        if sensor == "gpu" and not limit > 0:
            limit = DCU_EDGE_LIMIT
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
        reads=slots_of("temperature_celsius", "temperature_limit_celsius"),
    ),
]
