"""The check that a vGPU guest has its licence."""

from gpuward.health.checks.check import (
    NVIDIA_ONLY,
    Check,
    DeviceCycle,
)
from gpuward.health.debounce import Evidence, Finding


def licence(cycle: DeviceCycle) -> Finding:
    device = cycle.sample.device
    if device.needs_licence and device.vgpu_licensed is False:
        return Evidence(
            "the driver says that it is unlicensed", coming_up=not cycle.baseline.licensed
        )
    return None if device.vgpu_licensed is None else False


CHECKS = [Check(reason="vgpu-unlicensed", evaluate=licence, vendors=NVIDIA_ONLY, reads=())]
