"""What health's state means for validation, device by device."""

from gpuward.health.catalogue import COMMAND_FAILED
from gpuward.health.state import HealthState
from gpuward.model.faults import Fault, Scope


def silent_devices(health: HealthState) -> frozenset[str]:
    """Without those that a silence has written off."""
    return frozenset(key for key in health.verdict.devices if not health.answering.get(key))


def is_command_fault(fault: Fault) -> bool:
    """Is it the fault of a failed validation command?"""
    return fault.reason == COMMAND_FAILED and not fault.drill


def devices_in_doubt(fault: Fault, health: HealthState) -> frozenset[str]:
    """The subjects that must pass again once this fault has cleared."""
    if fault.component:
        return frozenset()
    may_yet_answer = fault.subject in health.memory.inventory and (
        health.is_opening or health.starting
    )
    if fault.scope is Scope.DEVICE and (fault.subject in health.answering or may_yet_answer):
        return frozenset([fault.subject])
    return frozenset(health.answering) | {fault.subject}
