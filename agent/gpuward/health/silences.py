"""Silences and maintenance, under which a fault is only a notice.

Such a fault is raised, stored and cleared as ever, but with its severity put aside. So when the
silence ends, whatever still holds is a fault again at once, in the incident that it had before.
Maintenance covers only the faults that are raised during it.

A silence is given for a length of time. In the boot in which it began, the uptime measures that,
so a jump of the wall clock moves its `until` along. After a reboot there is only the wall clock.
"""

from collections.abc import Collection

from msgspec.structs import replace

from gpuward.health import components, incidents, lifecycle, pending
from gpuward.health.catalogue import INIT_FAILED, LOST, MISSING
from gpuward.health.host import ports
from gpuward.health.presence import unresponsive_reason
from gpuward.health.state import HealthState, Memory
from gpuward.health.transition import Transition
from gpuward.model.events import EventType, HealthEvent, timestamp
from gpuward.model.faults import Fault, Severity, fault_key
from gpuward.model.interventions import Intervention, Silence
from gpuward.model.moments import Moment
from gpuward.model.vendors import Vendor

MOST_SILENCES = 64
# A smaller difference between the two clocks is only the time that passed between reading them.
SMALLEST_JUMP = 2.0
# The faults that are raised because a card does not answer.
NOT_ANSWERING = {LOST, MISSING, INIT_FAILED, "recovery-reset", *map(unresponsive_reason, Vendor)}


def in_force(state: HealthState, now: Moment) -> tuple[Silence, ...]:
    """The silences that have not run out, with their times by the wall clock as it is now."""
    found = []
    for silence in state.memory.silences:
        if silence.boot_id == state.memory.boot_id:
            jump = (now.wall - silence.since) - (now.uptime - silence.uptime)
            if abs(jump) >= SMALLEST_JUMP:
                silence = replace(silence, since=silence.since + jump, until=silence.until + jump)
        elif now.uptime - state.started >= silence.until - silence.since:
            continue  # This run alone has outlasted it, whatever the wall clock says.
        if now.wall < silence.until:
            found.append(silence)
    return tuple(found)


def are_current(state: HealthState, now: Moment) -> bool:
    return not state.memory.silences or in_force(state, now) == state.memory.silences


def start(transition: Transition, silence: Silence) -> None:
    """It takes the place of one for the same fault and card. Raises ValueError past the limit."""
    others = [old for old in transition.memory.silences if old.key != silence.key]
    if len(others) >= MOST_SILENCES:
        raise ValueError(f"a node takes at most {MOST_SILENCES} silences: end some first")
    timed = replace(silence, boot_id=transition.boot_id, uptime=transition.now.uptime)
    transition.memory.silences = (*others, timed)


def end(transition: Transition, ended: Collection[Silence]) -> None:
    memory, keys = transition.memory, {silence.key for silence in ended}
    memory.silences = tuple(silence for silence in memory.silences if silence.key not in keys)


def set_maintenance(transition: Transition, maintenance: Intervention | None) -> None:
    memory = transition.memory
    if memory.maintenance and not maintenance:
        _forget_handled_cables(transition)
        components.forget_results_of_commands(transition)
        memory.left_by_maintenance = frozenset(
            fault.key_by_card
            for fault in transition.faults.values()
            if fault.silenced_severity and not memory.silence_of(fault)
        )
    memory.maintenance = maintenance


def _forget_handled_cables(transition: Transition) -> None:
    """Reseating a cable looks like a flapping port for an hour. One that is bad will show again."""
    known_ports = transition.memory.ports
    for key, known in list(known_ports.items()):
        for reason, past in ((ports.FLAPPING, "outages"), (ports.LINK_ERRORS, "symbol_errors")):
            fault = transition.faults.get(fault_key(known.port.component.subject, reason))
            if fault and fault.incident:
                continue  # It was raised before the maintenance.
            known_ports[key] = replace(known_ports[key], **{past: ()})
            if fault:
                lifecycle.clear(transition, fault, "it happened during maintenance")


def apply(transition: Transition) -> None:
    """Bring each fault into line with the silences and the maintenance that are now in force."""
    memory = transition.memory
    memory.silences = in_force(transition.state, transition.now)
    memory.left_by_maintenance = frozenset(
        fault.key_by_card
        for fault in transition.faults.values()
        if fault.key_by_card in memory.left_by_maintenance and _awaits_a_look(transition, fault)
    )
    for fault in list(transition.faults.values()):
        silence = memory.silence_of(fault)
        is_put_off = memory.maintenance or fault.key_by_card in memory.left_by_maintenance
        is_put_off = is_put_off or lifecycle.is_doubted(transition, fault)  # Another machine's?
        if silence and fault.severity is not Severity.NOTICE:
            _put_aside(transition, fault, silence)
        elif fault.silenced_severity and not (
            silence or is_put_off or _is_about_to_clear(transition, fault)
        ):
            restored = replace(fault, severity=fault.silenced_severity, silenced_severity=None)
            lifecycle.add(transition, restored)


def cover_early_faults(transition: Transition, on_the_node: Collection[Fault]) -> None:
    """This run raised them before the Node told it of a silence or a maintenance.

    Those that the Node shows are from before that, and keep their incidents.
    """
    memory, older = transition.memory, {fault.key_by_card for fault in on_the_node}
    for fault in list(transition.faults.values()):
        is_early = fault.key in transition.state.raised and fault.key_by_card not in older
        is_covered = memory.maintenance or memory.silence_of(fault)
        if is_early and is_covered and fault.severity is not Severity.NOTICE:
            lifecycle.put(transition, replace(fault.silenced(), incident=""))
            incidents.withdraw(transition, fault)
            note = "the Node shows a silence or a maintenance that covers it"
            transition.events.append(HealthEvent(EventType.CLEARED, fault, note))


def _put_aside(transition: Transition, fault: Fault, silence: Silence) -> None:
    lifecycle.put(transition, fault.silenced())
    note = f"it is silenced until {timestamp(silence.until)}: {silence.why}"
    transition.events.append(HealthEvent(EventType.CLEARED, fault, note))


def _awaits_a_look(transition: Transition, fault: Fault) -> bool:
    """It may have been mended, or its card swapped, and that does not show until the next look."""
    state = transition.state
    if fault.component:
        return components.awaits_its_command(transition, fault)
    watch = state.watches.get(fault.subject)
    is_unread = state.is_opening or state.is_paused or bool(state.starting)
    return is_unread or lifecycle.is_doubted(transition, fault) or bool(watch and watch.cycles < 2)


def _is_about_to_clear(transition: Transition, fault: Fault) -> bool:
    """What is mended, and only waits for the checks, must not page as the silence ends."""
    if lifecycle.has_been_repaired(transition, fault) and not fault.unverifiable:
        return fault.component is None
    return pending.is_recovering(transition.state, fault)


def written_off(memory: Memory, answering: dict[str, bool]) -> set[str]:
    """The cards that do not answer, for a reason that is silenced. The node goes on without."""
    return {
        fault.subject
        for fault in memory.faults.values()
        if fault.silenced_severity is Severity.FAILED
        and answering.get(fault.subject) is False
        and (silence := memory.silence_of(fault))
        and (not silence.reason or fault.reason in NOT_ANSWERING)
    }
