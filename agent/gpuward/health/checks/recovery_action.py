"""The checks of what NVIDIA's driver asks to have done to a GPU, such as a reset."""

from gpuward.health import baselines
from gpuward.health.checks.check import (
    NVIDIA_ONLY,
    Check,
    DeviceCycle,
    slots_of,
)
from gpuward.health.debounce import Evidence, Finding
from gpuward.health.xid_rules import RECOVERY_REASONS, UNKNOWN_RECOVERY


def _check_for(action: int, reason: str) -> Check:
    def evaluate(cycle: DeviceCycle) -> Finding:
        value = cycle.watch.recovery_action
        if value != action:
            return False if value == 0 else None
        if cycle.values[baselines.RECOVERY_ACTION] != action:
            return Evidence("NVML answers calls with error 16, reset required")
        return Evidence(f"recovery action {action}")

    reads = slots_of("recovery_action")
    if action == baselines.RESET_ACTION:
        reads += slots_of("reset_required")
    return Check(reason=reason, evaluate=evaluate, vendors=NVIDIA_ONLY, reads=reads)


def unknown_recovery_action(cycle: DeviceCycle) -> Finding:
    value = cycle.watch.recovery_action
    if value > 0 and value not in RECOVERY_REASONS:
        return Evidence(f"recovery action {value:.0f}")
    return False if value >= 0 else None


CHECKS = [
    *(_check_for(action, reason) for action, reason in RECOVERY_REASONS.items()),
    Check(
        reason=UNKNOWN_RECOVERY,
        evaluate=unknown_recovery_action,
        vendors=NVIDIA_ONLY,
        reads=slots_of("recovery_action"),
    ),
]
