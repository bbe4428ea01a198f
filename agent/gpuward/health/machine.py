"""The health machine: each function maps (state, what happened, time) to (state, events)."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from msgspec.structs import replace

from gpuward.health import (
    absence,
    calm,
    card_records,
    clearing,
    components,
    debounce,
    handover,
    identity,
    incidents,
    inventory,
    lifecycle,
    own_resets,
    polling,
    presence,
    recovery,
    rerating,
    signals,
    silences,
    tally,
    verdicts,
)
from gpuward.health.card_records import history, sharing
from gpuward.health.catalogue import COMMAND_FAILED, INIT_FAILED
from gpuward.health.host import occurrences, ports, scans
from gpuward.health.observations import CardLookup, CardWritten, Findings
from gpuward.health.state import BusScan, HealthState, Memory, Policy, Scene, suspects_in
from gpuward.health.transition import Step, Transition
from gpuward.model.cards import Clearing, NodeRecord
from gpuward.model.drivers import DriverReport, DriverState
from gpuward.model.events import EventType
from gpuward.model.faults import NODE, Fault, Severity, fault_key
from gpuward.model.host import HostScan
from gpuward.model.interventions import Intervention, Silence
from gpuward.model.moments import Moment
from gpuward.model.rdma import RdmaScan
from gpuward.model.readings import Sample
from gpuward.model.repair import OwnReset
from gpuward.model.signals import Signal
from gpuward.model.vendors import Vendor

if TYPE_CHECKING:
    from gpuward.health.load_tests.judging import Charge, Judged

__all__ = [
    "Step",
    "assume_checks_pass",
    "clear",
    "end_silences",
    "inject",
    "note_reset",
    "on_card_records",
    "on_command_result",
    "on_findings",
    "on_host",
    "on_load_tests",
    "on_policy",
    "on_rdma",
    "on_samples",
    "on_signals",
    "on_wrong_bits",
    "recall",
    "scene_of",
    "set_load",
    "set_maintenance",
    "set_pause",
    "silence",
    "start",
]


def start(
    memory: Memory | None,
    boot_id: str,
    policy: Policy,
    now: Moment,
    clearings: Iterable[Clearing] = (),
    *,
    has_a_node: bool = False,
) -> Step:
    """Faults survive a reboot too: they clear once the devices have shown themselves well.

    `clearings` are those that may have come after `memory` was saved. With `has_a_node`, `recall`
    is to follow.
    """
    memory = memory or Memory(boot_id)
    has_rebooted = memory.boot_id != boot_id
    state = HealthState(memory.after_reboot(boot_id) if has_rebooted else memory, now.uptime)
    state.awaits_node = state.keeps_records = has_a_node
    transition = Transition(state, policy, now)
    unfiled = [fault for fault in transition.faults.values() if fault.incident not in memory.cases]
    for fault in unfiled:
        lifecycle.remove(transition, fault)
    handover.take_up(transition, unfiled, counted=True)
    clearing.take_up(transition, clearings)
    if has_rebooted and memory.node not in ("", policy.node):
        inventory.forget_unidentified(transition)
        tally.start_afresh(transition)
        history.leave_to(transition, memory.node)
    transition.memory.node = policy.node
    recovery.end_drills(transition)
    _apply_policy(transition)
    step = _finish(transition)
    step.state.totals_at_start = dict(step.state.memory.totals)
    return step


def on_policy(state: HealthState, policy: Policy, now: Moment) -> Step:
    """The settings have changed, or the Node's pool has."""
    transition = Transition(state, policy, now)
    _apply_policy(transition)
    return _finish(transition)


def _apply_policy(transition: Transition) -> None:
    rerating.apply(transition)
    components.await_first_runs(transition)
    if transition.policy.is_settled:
        components.forget_removed_rules(transition)
        if not transition.policy.rdma_enabled:
            ports.stop_watching(transition)


def on_signals(state: HealthState, found: Iterable[Signal], policy: Policy, now: Moment) -> Step:
    transition = Transition(state, policy, now)
    for signal in found:
        signals.take(transition, signal)
    return _finish(transition)


def on_findings(state: HealthState, findings: Findings, policy: Policy, now: Moment) -> Step:
    """The one way in for any source that watches components other than accelerators."""
    if components.is_uneventful(state, findings):
        return Step(state, [])
    transition = Transition(state, policy, now)
    components.evaluate(
        transition, findings.source, components.without_removed_rules(findings, policy)
    )
    return _finish_for_components(transition, state)


def on_rdma(state: HealthState, scan: RdmaScan, policy: Policy, now: Moment) -> Step:
    if not policy.rdma_enabled:
        return Step(state, [])
    if ports.is_uneventful(state, scan, policy, now.uptime):  # But its counters may have moved.
        return Step(state if scan == state.rdma else replace(state, rdma=scan), [])
    transition = Transition(state, policy, now)
    ports.evaluate(transition, scan)
    return _finish_for_components(transition, state)


def on_host(state: HealthState, scan: HostScan, policy: Policy, now: Moment) -> Step:
    transition = Transition(state, policy, now)
    scans.evaluate(transition, scan)
    return _finish_for_components(transition, state)


def _finish_for_components(transition: Transition, state: HealthState) -> Step:
    incidents.close_mended(transition, of_components=True)
    if transition.memory == state.memory:
        transition.state.calm = state.calm  # The accelerators need no full pass for this.
    return _finish(transition)


def scene_of(
    samples: list[Sample], bus: BusScan | None, drivers: Mapping[Vendor, DriverReport], now: Moment
) -> Scene:
    """`samples` is every device that the sources know. `bus` is None if it cannot be read."""
    functions = {function.key: function for function in bus.functions} if bus else {}
    keyed = {
        key: presence.with_true_status(sample)
        for sample in samples
        if (key := sample.device.key) not in functions
        or sample.up
        or not functions[key].is_handed_over
    }
    return Scene(keyed, functions if bus else None, bus.at if bus else now.uptime, drivers)


def on_samples(state: HealthState, scene: Scene, policy: Policy, now: Moment) -> Step:
    if calm.may_skip(state, scene, now):
        return Step(state, [])
    transition = Transition(state, policy, now)
    _full_pass(transition, scene)
    transition.state.calm = calm.after_full_pass(state, transition, scene)
    return _finish(transition)


def _full_pass(transition: Transition, scene: Scene) -> None:
    state = transition.state
    state.answering = {key: sample.up for key, sample in scene.samples.items()}
    state.vendors = {key: function.vendor for key, function in (scene.bus or {}).items()}
    state.vendors |= {key: sample.device.vendor for key, sample in scene.samples.items()}
    state.starting = frozenset(
        vendor for vendor in scene.drivers if identity.is_starting(scene, vendor)
    )
    state.is_paused = any(report.state is DriverState.PAUSED for report in scene.drivers.values())
    state.is_opening = any(
        report.state is DriverState.OPENING and not report.hung for report in scene.drivers.values()
    )
    answering = {key: sample for key, sample in scene.samples.items() if sample.up}
    state.watches = {key: watch for key, watch in state.watches.items() if key in answering}
    for vendor in scene.drivers:
        presence.update_visibility(transition, scene, vendor)
    inventory.update(transition, scene)
    polling.check_readings(transition, scene, answering)
    for key, sample in scene.samples.items():
        if not sample.up:
            presence.check_silent(transition, scene, key, sample)
    presence.check_drivers(transition, scene)
    absence.check(transition, scene)
    debounce.drop_unobserved_tracks(transition)
    unsuspected = answering.keys() - suspects_in(state.tracks)
    state.checked = (state.checked | unsuspected).intersection(answering)
    signals.follow_up(transition)
    occurrences.follow_up(transition)
    recovery.settle(transition, scene)
    recovery.end_drills(transition)
    incidents.close_mended(transition)


def clear(
    state: HealthState, reason: str | None, subject: str | None, policy: Policy, now: Moment
) -> Step:
    transition = Transition(state, policy, now)
    clearing.clear(transition, reason, subject)
    return _finish(transition)


def inject(
    state: HealthState, reason: str, subject: str, seconds: float, policy: Policy, now: Moment
) -> Step:
    transition = Transition(state, policy, now)
    entry = policy.catalogue[reason]
    if entry.by_line:  # A drill of these is a drill of their worst.
        entry = replace(entry, severity=Severity.FAILED, by_line=None)
    fault = replace(
        lifecycle.describe(transition, subject, entry, "a drill, raised with `gpuward inject`"),
        summary=f"Drill: {entry.meaning}",
        way_out=f"Nothing: the drill ends by itself after {seconds:g} s.",
        clears=(),
        drill=True,
        until=now.wall + seconds,
    )
    lifecycle.add(transition, fault)
    return _finish(transition)


def silence(state: HealthState, new: Silence, policy: Policy, now: Moment) -> Step:
    transition = Transition(state, policy, now)
    silences.start(transition, new)
    return _finish(transition)


def end_silences(state: HealthState, ended: list[Silence], policy: Policy, now: Moment) -> Step:
    transition = Transition(state, policy, now)
    silences.end(transition, ended)
    return _finish(transition)


def set_maintenance(
    state: HealthState, maintenance: Intervention | None, policy: Policy, now: Moment
) -> Step:
    transition = Transition(state, policy, now)
    silences.set_maintenance(transition, maintenance)
    return _finish(transition)


def set_pause(state: HealthState, pause: Intervention | None, policy: Policy, now: Moment) -> Step:
    """It only remembers the pause. The drivers' reports say when they are really closed."""
    transition = Transition(state, policy, now)
    transition.memory.pause = pause
    return _finish(transition)


def note_reset(state: HealthState, reset: OwnReset, policy: Policy, now: Moment) -> Step:
    """The agent is about to reset cards, or has done so."""
    transition = Transition(state, policy, now)
    own_resets.note(transition, reset)
    return _finish(transition)


def on_command_result(state: HealthState, error: str | None, policy: Policy, now: Moment) -> Step:
    """One of `validation.commands` has failed or, with no `error`, that fault is over."""
    transition = Transition(state, policy, now)
    if error:
        lifecycle.raise_fault(transition, NODE, policy.catalogue[COMMAND_FAILED], error)
    elif fault := transition.faults.get(fault_key(NODE, COMMAND_FAILED)):
        lifecycle.clear(transition, fault, "its devices have passed validation")
    return _finish(transition)


def set_load(state: HealthState, subjects: frozenset[str]) -> Step:
    """Our own load test is now on these devices, and on no other."""
    return Step(replace(state, under_load=subjects, calm=None), [])


def on_wrong_bits(state: HealthState, charge: "Charge", policy: Policy, now: Moment) -> Step:
    """A load test that is still running has already failed this card."""
    transition = Transition(state, policy, now)
    lifecycle.raise_fault(transition, *charge)
    return _finish(transition)


def on_load_tests(
    state: HealthState, judged: "list[Judged]", present: frozenset[str], policy: Policy, now: Moment
) -> Step:
    """A round of load tests has ended. `present` are the UUIDs that the node has now."""
    from gpuward.health.load_tests import recording

    transition = Transition(state, policy, now)
    recording.record(transition, judged, present)
    transition.state.under_load = frozenset()
    return _finish(transition)


def recall(
    state: HealthState,
    faults: list[Fault],
    record: NodeRecord | None,
    policy: Policy,
    now: Moment,
    *,
    again: bool = False,
) -> Step:
    """Take up what is on the Node: the state file may have been wiped, or cloned from another.

    `record` is None for a Node that shows no sign of ever having had cards.
    """
    transition = Transition(state, policy, now)
    transition.state.node_is_new = record is None
    transition.state.awaits_node = False
    handover.recall(transition, faults, record or NodeRecord(), again=again)
    recovery.end_drills(transition)
    _apply_policy(transition)
    return _finish(transition)


def on_card_records(
    state: HealthState, result: CardLookup | CardWritten, policy: Policy, now: Moment
) -> Step:
    """The cluster has run one of `state.errands`."""
    transition = Transition(state, policy, now)
    if isinstance(result, CardWritten):
        sharing.note_written(transition, result.uuid, result.record)
    elif result.found is None:
        sharing.go_on_without(transition, result.asked)
    else:
        sharing.take(transition, result.asked, result.found)
    return _finish(transition)


def assume_checks_pass(state: HealthState, policy: Policy, now: Moment) -> Step:
    """For a saved log, which has no readings: every repair in it is taken to have worked."""
    transition = Transition(state, policy, now)
    for fault in list(transition.faults.values()):
        could_restart = fault.reason == INIT_FAILED and fault.boot_id != transition.boot_id
        if could_restart or lifecycle.has_been_repaired(transition, fault):
            recovery.clear_repaired(transition, fault)
    transition.memory.cases = {
        fault.incident: transition.memory.cases[fault.incident]
        for fault in transition.faults.values()
        if fault.incident
    }
    return _finish(transition)


def _finish(transition: Transition) -> Step:
    silences.apply(transition)
    card_records.follow(transition)
    active = incidents.active(transition)
    tally.update(transition, active)
    transition.state.verdict = verdicts.conclude(transition, tuple(active.values()))
    events = [
        replace(event, incident=active.get(event.fault.incident))
        if event.type is EventType.RAISED
        else event
        for event in transition.events
    ]
    return Step(transition.state, events)
