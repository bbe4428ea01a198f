"""Early warnings from readings, which the agent does not count as faults."""

from alerts.fragments import DEVICE, NODE_AND_DEVICE, with_slot
from alerts.rule import Alert, Record, Rule
from alerts.silences import unless_silenced

_HEADROOM = "gpuward:device:thermal_headroom_celsius"
_CORRECTED = "gpuward:device:ecc_corrected:increase1h"
_RISING = f"{_CORRECTED} > 100 unless {_CORRECTED} < 2 * {_CORRECTED} offset 1d"
# The faults that tell the same news as each alert.
HEAT_FAULTS = (
    "thermal-slowdown",
    "straggler-thermal",
    "straggler-hot",
    "dcu-overheated",
    "dcu-critical-temperature",
)
CORRECTED_ECC_FAULTS = ("xid-92",)

RULES: list[Rule] = [
    # Limits differ by 20 degrees between models and sensors, so each is compared with its own.
    Record(
        _HEADROOM,
        f"""
        min by ({DEVICE}) (
          min by ({DEVICE}, sensor) (gpuward_temperature_limit_celsius)
            - max by ({DEVICE}, sensor) (gpuward_temperature_celsius)
          or gpuward_temperature_margin_celsius
        )
        """,
    ),
    Record(
        _CORRECTED,
        f'max by ({DEVICE}) (increase(gpuward_ecc_errors_total{{type="corrected"}}[1h]))',
    ),
    Alert(
        name="GpuwardDeviceHot",
        severity="warning",
        expr=unless_silenced(with_slot(f"{_HEADROOM} <= 3"), *HEAT_FAULTS),
        after="10m",
        summary=NODE_AND_DEVICE + ' has {{ printf "%.0f" $value }} °C left to its thermal limit',
        description="At the limit it slows down, and with it every job that waits for it.",
    ),
    Alert(
        name="GpuwardCorrectedEccRising",
        severity="warning",
        expr=unless_silenced(with_slot(_RISING), *CORRECTED_ECC_FAULTS),
        after="15m",
        summary=NODE_AND_DEVICE + ' corrected {{ printf "%.0f" $value }} ECC errors in an hour',
        description="No data was lost, but its memory may be wearing out.",
    ),
]
