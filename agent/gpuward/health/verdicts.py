"""Sums the state up as a `Verdict`."""

from gpuward.health import lifecycle, silences
from gpuward.health.transition import Transition
from gpuward.model.faults import Health, Incident, Severity, Verdict, worst


def conclude(transition: Transition, incidents: tuple[Incident, ...]) -> Verdict:
    memory, everything = transition.memory, transition.faults.values()
    faults = tuple(fault for fault in everything if fault.severity is not Severity.NOTICE)
    return Verdict(
        _health_of_devices(transition),
        faults,
        tuple(fault for fault in everything if fault.severity is Severity.NOTICE),
        transition.state.counted,
        incidents,
        frozenset(fault.key for fault in faults if lifecycle.is_doubted(transition, fault)),
        memory.silences,
        memory.maintenance,
        dict(memory.totals),
    )


def _health_of_devices(transition: Transition) -> dict[str, Health]:
    state, memory = transition.state, transition.memory
    written_off = silences.written_off(memory, state.answering)
    devices = {
        key: Health.HEALTHY if up and key in state.checked else Health.UNKNOWN
        for key, up in state.answering.items()
        if key not in written_off
    }
    for fault in transition.faults.values():
        if fault.severity is not Severity.NOTICE and fault.subject in state.answering:
            health = devices.get(fault.subject, Health.UNKNOWN)
            devices[fault.subject] = worst([health, Health(fault.severity)])
        elif fault.silenced_severity and fault.subject in devices and not memory.silence_of(fault):
            # Maintenance keeps it from paging, but does not make the device healthy.
            devices[fault.subject] = worst([devices[fault.subject], Health.UNKNOWN])
    return devices
