"""Health's whole interface: (state, what happened, time) to (state, events)."""

from collections.abc import Iterable

from msgspec.structs import replace

from gpuward.health import learning, presence, recovery, signals, stragglers
from gpuward.health.checks import CHECKS, Look
from gpuward.health.draft import Draft
from gpuward.health.draft import Step as Step
from gpuward.health.state import BusScan, HealthState, Memory, Moment, Policy
from gpuward.model.devices import Vendor, slot_of
from gpuward.model.faults import Fault, Severity
from gpuward.model.readings import Sample
from gpuward.model.signals import Signal


def start(memory: Memory | None, boot_id: str, policy: Policy, now: Moment) -> Step:
    """Faults survive a reboot too: they clear once the devices have shown themselves well."""
    if memory is None:
        memory = Memory(boot_id)
    elif memory.boot_id != boot_id:
        memory = Memory(
            boot_id,
            memory.faults,
            memory.cards,
            memory.most_devices,
            memory.seen_on_bus,
            memory.recalled,
        )
    draft = Draft(HealthState(memory, now.uptime), policy, now)
    recovery.end_drills(draft)
    return draft.finish()


def on_signals(state: HealthState, found: Iterable[Signal], policy: Policy, now: Moment) -> Step:
    draft = Draft(state, policy, now)
    for signal in found:
        signals.take(draft, signal)
    return draft.finish()


def on_samples(
    state: HealthState, samples: list[Sample], bus: BusScan | None, policy: Policy, now: Moment
) -> Step:
    """`samples` is every device that the sources know. `bus` is None if it cannot be read."""
    draft = Draft(state, policy, now)
    functions = bus.functions if bus else ()
    handed_over = {slot_of(found.address) for found in functions if presence.is_handed_over(found)}
    keyed = {
        key: sample
        for sample in samples
        if (key := sample.device.key) not in handed_over or sample.up
    }
    samples = list(keyed.values())
    draft.answering = {key: sample.up for key, sample in keyed.items()}
    answering = {key: sample for key, sample in keyed.items() if draft.answering[key]}
    draft.watches = {key: watch for key, watch in draft.watches.items() if key in answering}
    for vendor in Vendor:
        up = {key for key, sample in answering.items() if sample.device.vendor is vendor}
        presence.update_sight(draft, vendor, up)
    if draft.faults:  # Only a card that answers is known to be in its slot.
        recovery.follow_cards(draft, [sample.device for sample in answering.values()])
    _check_readings(draft, answering)
    for key, sample in keyed.items():
        if key not in answering:
            presence.check_silent(draft, key, sample)
    presence.count_devices(draft, samples, bus)
    draft.end_broken_runs()
    draft.vetted = (draft.vetted | answering.keys() - draft.suspects()) & answering.keys()
    signals.follow_up(draft)
    if draft.faults:
        recovery.settle(draft, [sample.device for sample in samples], handed_over)
        recovery.end_drills(draft)
    return draft.finish()


def _check_readings(draft: Draft, answering: dict[str, Sample]) -> None:
    models: dict[str, list[Sample]] = {}
    for key, sample in answering.items():
        learning.learn(draft, key, sample)
        models.setdefault(sample.device.model, []).append(sample)
    behind: dict[tuple[str, str], str] = {}
    for peers in models.values():
        behind |= stragglers.find(peers)
    troubled = {fault.subject for fault in draft.faults.values()} | {key for key, _ in behind}
    for key, sample in answering.items():
        device, watch = sample.device, draft.watches[key]
        look = Look(
            sample,
            sample.values,
            draft.baselines[key],
            watch,
            draft.cards.get(device.uuid),
            models[device.model],
            draft.now,
        )
        findings = {reason: check(look) for reason, check in CHECKS[device.vendor].items()}
        if key not in troubled and not any(findings.values()):
            continue
        findings |= {reason: behind.get((key, reason), False) for reason in stragglers.REASONS}
        findings |= {"device-lost": False, presence.UNRESPONSIVE[device.vendor]: False}
        for reason, finding in findings.items():
            draft.observe(key, reason, finding, watch.cycles, watched_since=watch.since)


def clear(
    state: HealthState, reason: str | None, subject: str | None, policy: Policy, now: Moment
) -> Step:
    """`gpuward clear`. What is still wrong is found again before its device counts as healthy."""
    draft = Draft(state, policy, now)
    for fault in list(draft.faults.values()):
        if reason in (None, fault.reason) and subject in (None, fault.subject):
            draft.clear(fault, "cleared by an operator", repaired=True)
            draft.vetted.discard(fault.subject)
            if (baseline := draft.baselines.get(fault.subject)) and not fault.drill:
                draft.baselines[fault.subject] = recovery.accept_present(baseline, fault.reason)
    if reason in (None, presence.MISSING):
        draft.most_devices.clear()
        for key in list(draft.baselines):
            if subject in (None, key) and not draft.answering.get(key):
                del draft.baselines[key]
    draft.counted &= not any(event.fault.reason == presence.MISSING for event in draft.events)
    return draft.finish()


def inject(
    state: HealthState, reason: str, subject: str, seconds: float, policy: Policy, now: Moment
) -> Step:
    draft = Draft(state, policy, now)
    entry = policy.catalogue[reason]
    if entry.by_line:  # A drill of these is a drill of their worst.
        entry = replace(entry, severity=Severity.FAILED, by_line=None)
    fault = replace(
        draft.describe(subject, entry, "a drill, raised with `gpuward inject`"),
        summary=f"Drill: {entry.meaning}",
        way_out=f"Nothing: the drill ends after {seconds:g} s, or on `gpuward clear`.",
        clears=(),
        drill=True,
        until=now.wall + seconds,
    )
    draft.add(fault)
    return draft.finish()


def recall(
    state: HealthState, faults: Iterable[Fault], policy: Policy, now: Moment, *, again: bool = False
) -> Step:
    """Take up the faults on the Node, once for each state folder: it may have been wiped."""
    draft = Draft(state, policy, now)
    if again or not draft.recalled:
        draft.recalled = True
        draft.faults = {fault.key: fault for fault in faults} | draft.faults
        recovery.end_drills(draft)
    return draft.finish()


def assume_checks_pass(state: HealthState, policy: Policy, now: Moment) -> Step:
    """For a saved log, which has no readings: every repair in it is taken to have worked."""
    draft = Draft(state, policy, now)
    for fault in list(draft.faults.values()):
        if draft.has_been_repaired(fault):
            recovery.clear_repaired(draft, fault)
    return draft.finish()
