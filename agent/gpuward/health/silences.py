"""Silences and maintenance, under which a fault is only a notice.

Such a fault is raised, stored and cleared as ever, but with its severity put aside. So when the
silence ends, whatever still holds is a fault again at once, in the incident that it had before.
Maintenance covers only the faults that are raised during it.
"""

from collections.abc import Collection

from msgspec.structs import replace

from gpuward.health import lifecycle
from gpuward.health.state import HealthState, Memory
from gpuward.health.transition import Transition
from gpuward.model.events import EventType, HealthEvent, timestamp
from gpuward.model.faults import Fault, Severity
from gpuward.model.interventions import Silence
from gpuward.model.moments import Moment

MOST_SILENCES = 64


def has_one_expired(state: HealthState, now: Moment) -> bool:
    return any(now.wall >= silence.until for silence in state.memory.silences)


def start(transition: Transition, silence: Silence) -> None:
    """It takes the place of one for the same fault and card. Raises ValueError past the limit."""
    others = [old for old in transition.memory.silences if old.key != silence.key]
    if len(others) >= MOST_SILENCES:
        raise ValueError(f"a node takes at most {MOST_SILENCES} silences: end some first")
    transition.memory.silences = (*others, silence)


def end(transition: Transition, ended: Collection[Silence]) -> None:
    memory = transition.memory
    memory.silences = tuple(silence for silence in memory.silences if silence not in ended)


def apply(transition: Transition) -> None:
    """Bring each fault into line with the silences and the maintenance that are now in force."""
    memory, now = transition.memory, transition.now
    if has_one_expired(transition.state, now):
        memory.silences = tuple(one for one in memory.silences if now.wall < one.until)
    for fault in list(transition.faults.values()):
        silence = memory.silence_of(fault)
        if silence and fault.severity is not Severity.NOTICE:
            _put_aside(transition, fault, silence)
        elif fault.silenced_severity and not (
            silence or memory.maintenance or _is_about_to_clear(transition, fault)
        ):
            restored = replace(fault, severity=fault.silenced_severity, silenced_severity=None)
            lifecycle.add(transition, restored)


def _put_aside(transition: Transition, fault: Fault, silence: Silence) -> None:
    lifecycle.put(transition, fault.silenced())
    note = f"it is silenced until {timestamp(silence.until)}: {silence.why}"
    transition.events.append(HealthEvent(EventType.CLEARED, fault, note))


def _is_about_to_clear(transition: Transition, fault: Fault) -> bool:
    """A repair that only waits for the checks must not page anyone as the silence ends."""
    state = transition.state
    if lifecycle.has_been_repaired(transition, fault) and not fault.unverifiable:
        return fault.component is None
    track = state.tracks.get(fault.key)
    return track is not None and not track.bad


def written_off(memory: Memory, answering: dict[str, bool]) -> set[str]:
    """The cards that do not answer, for a reason that is silenced. The node goes on without."""
    return {
        fault.subject
        for fault in memory.faults.values()
        if fault.silenced_severity is Severity.FAILED
        and answering.get(fault.subject) is False
        and memory.silence_of(fault)
    }
