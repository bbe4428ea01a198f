"""Health's whole interface: (state, what happened, time) to (state, events)."""

from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from gpuward.health import (
    absence,
    calm,
    clearing,
    debounce,
    handover,
    identity,
    incidents,
    inventory,
    lifecycle,
    polling,
    presence,
    recovery,
    signals,
)
from gpuward.health.state import BusScan, HealthState, Memory, Policy, Scene, suspects_in
from gpuward.health.transition import Draft, Step
from gpuward.model.cards import Clearing, NodeRecord
from gpuward.model.drivers import DriverReport, DriverState
from gpuward.model.events import EventType
from gpuward.model.faults import NODE, Fault, Health, Severity, Verdict, fault_key, worst
from gpuward.model.moments import Moment
from gpuward.model.readings import Sample
from gpuward.model.signals import Signal
from gpuward.model.vendors import Vendor

__all__ = [
    "Step",
    "assume_checks_pass",
    "clear",
    "inject",
    "on_command_result",
    "on_samples",
    "on_signals",
    "recall",
    "scene_of",
    "start",
]


def start(
    memory: Memory | None,
    boot_id: str,
    policy: Policy,
    now: Moment,
    clearings: Iterable[Clearing] = (),
) -> Step:
    """Faults survive a reboot too: they clear once the devices have shown themselves well.

    `clearings` are those that may have come after `memory` was saved.
    """
    memory = memory or Memory(boot_id)
    has_rebooted = memory.boot_id != boot_id
    state = HealthState(memory.after_reboot(boot_id) if has_rebooted else memory, now.uptime)
    draft = Draft(state, policy, now)
    unfiled = [fault for fault in draft.faults.values() if fault.incident not in memory.cases]
    for fault in unfiled:
        lifecycle.remove(draft, fault)
    handover.take_up(draft, unfiled, counted=True)
    clearing.take_up(draft, clearings)
    if has_rebooted and memory.node not in ("", policy.node):
        inventory.forget_unidentified(draft)
    draft.memory.node = policy.node
    recovery.end_drills(draft)
    return _finish(draft)


def on_signals(state: HealthState, found: Iterable[Signal], policy: Policy, now: Moment) -> Step:
    draft = Draft(state, policy, now)
    for signal in found:
        signals.take(draft, signal)
    return _finish(draft)


def scene_of(
    samples: list[Sample], bus: BusScan | None, drivers: Mapping[Vendor, DriverReport], now: Moment
) -> Scene:
    """`samples` is every device that the sources know. `bus` is None if it cannot be read."""
    functions = {function.key: function for function in bus.functions} if bus else {}
    keyed = {
        key: presence.as_good_as(sample)
        for sample in samples
        if (key := sample.device.key) not in functions
        or sample.up
        or not functions[key].is_handed_over
    }
    return Scene(keyed, functions if bus else None, bus.at if bus else now.uptime, drivers)


def on_samples(state: HealthState, scene: Scene, policy: Policy, now: Moment) -> Step:
    seen = calm.signature(scene)
    if unchanged := calm.pass_over(state, scene, seen, now):
        return Step(unchanged, [])
    draft = Draft(state, policy, now)
    _judge(draft, scene)
    draft.state.calm = calm.after_full_pass(state, draft, seen)
    return _finish(draft)


def _judge(draft: Draft, scene: Scene) -> None:
    state = draft.state
    state.answering = {key: sample.up for key, sample in scene.samples.items()}
    state.vendors = {key: function.vendor for key, function in (scene.bus or {}).items()}
    state.vendors |= {key: sample.device.vendor for key, sample in scene.samples.items()}
    state.starting = frozenset(one for one in scene.drivers if identity.is_starting(scene, one))
    state.is_paused = any(one.state is DriverState.PAUSED for one in scene.drivers.values())
    answering = {key: sample for key, sample in scene.samples.items() if sample.up}
    state.watches = {key: watch for key, watch in state.watches.items() if key in answering}
    for vendor in scene.drivers:
        presence.update_sight(draft, scene, vendor)
    inventory.update(draft, scene)
    polling.check_readings(draft, scene, answering)
    for key, sample in scene.samples.items():
        if not sample.up:
            presence.check_silent(draft, scene, key, sample)
    presence.check_drivers(draft, scene)
    absence.check(draft, scene)
    debounce.end_broken_runs(draft)
    unsuspected = answering.keys() - suspects_in(state.tracks)
    state.vetted = (state.vetted | unsuspected).intersection(answering)
    signals.follow_up(draft)
    recovery.settle(draft, scene)
    recovery.end_drills(draft)
    incidents.close_mended(draft)


def clear(
    state: HealthState, reason: str | None, subject: str | None, policy: Policy, now: Moment
) -> Step:
    draft = Draft(state, policy, now)
    clearing.clear(draft, reason, subject)
    return _finish(draft)


def inject(
    state: HealthState, reason: str, subject: str, seconds: float, policy: Policy, now: Moment
) -> Step:
    draft = Draft(state, policy, now)
    entry = policy.catalogue[reason]
    if entry.by_line:  # A drill of these is a drill of their worst.
        entry = replace(entry, severity=Severity.FAILED, by_line=None)
    fault = replace(
        lifecycle.describe(draft, subject, entry, "a drill, raised with `gpuward inject`"),
        summary=f"Drill: {entry.meaning}",
        way_out=f"Nothing: the drill ends by itself after {seconds:g} s.",
        clears=(),
        drill=True,
        until=now.wall + seconds,
    )
    lifecycle.add(draft, fault)
    return _finish(draft)


def on_command_result(state: HealthState, error: str | None, policy: Policy, now: Moment) -> Step:
    """One of `validation.commands` has failed or, with no `error`, that fault is over."""
    draft = Draft(state, policy, now)
    if error:
        lifecycle.raise_fault(draft, NODE, policy.catalogue[lifecycle.COMMAND_FAILED], error)
    elif fault := draft.faults.get(fault_key(NODE, lifecycle.COMMAND_FAILED)):
        lifecycle.clear(draft, fault, "its devices have passed validation")
    return _finish(draft)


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
    draft = Draft(state, policy, now)
    draft.state.node_is_new = record is None
    handover.recall(draft, faults, record or NodeRecord(), again=again)
    recovery.end_drills(draft)
    return _finish(draft)


def assume_checks_pass(state: HealthState, policy: Policy, now: Moment) -> Step:
    """For a saved log, which has no readings: every repair in it is taken to have worked."""
    draft = Draft(state, policy, now)
    for fault in list(draft.faults.values()):
        could_restart = fault.reason == lifecycle.INIT_FAILED and fault.boot_id != draft.boot_id
        if could_restart or lifecycle.has_been_repaired(draft, fault):
            recovery.clear_repaired(draft, fault)
    draft.memory.cases = {
        fault.incident: draft.memory.cases[fault.incident]
        for fault in draft.faults.values()
        if fault.incident
    }
    return _finish(draft)


def _finish(draft: Draft) -> Step:
    standing = incidents.standing(draft)
    state = draft.state
    devices = {
        key: Health.HEALTHY if up and key in state.vetted else Health.UNKNOWN
        for key, up in state.answering.items()
    }
    faults = tuple(one for one in draft.faults.values() if one.severity is not Severity.NOTICE)
    for fault in faults:
        if fault.subject in devices:
            devices[fault.subject] = worst([devices[fault.subject], Health(fault.severity)])
    state.verdict = Verdict(
        devices,
        faults,
        tuple(one for one in draft.faults.values() if one.severity is Severity.NOTICE),
        state.counted,
        tuple(standing.values()),
        frozenset(fault.key for fault in faults if lifecycle.is_doubted(draft, fault)),
    )
    events = [
        replace(event, incident=standing.get(event.fault.incident))
        if event.type is EventType.RAISED
        else event
        for event in draft.events
    ]
    return Step(state, events)
