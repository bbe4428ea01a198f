"""Counts Xids and the kernel's other reports, and turns them into notices and faults.

An Xid usually arrives twice, as the driver's event and as a kernel line, and counts once. A line
from before the agent began watching stays unconfirmed until a live reading agrees with it.
"""

from msgspec.structs import replace

from gpuward.health import clearing, lifecycle, own_resets, recovery, xid_rules
from gpuward.health.catalogue import INIT_FAILED, FaultSpec
from gpuward.health.debounce import Evidence, limited_by
from gpuward.health.host import lines
from gpuward.health.state import Baseline, Unpaired, count_key
from gpuward.health.transition import Transition
from gpuward.model.faults import Action, Clears, Fault, Origin, Severity, fault_key
from gpuward.model.signals import Kind, Signal

PAIRING_SECONDS = 10.0
# An event has a code and no text, so where the text decides it waits this long for its line.
LINE_WAIT = 2.0
MOST_COUNTERS = 2000
FELL_OFF_THE_BUS_XID = "xid-79"
HISTORIC = "logged before gpuward was watching, and no live reading confirms it"
UNLESS_LISTED = "it becomes a fault unless the driver lists the card"
# Not a fault: a count that only a reset or a driver reload would have taken back to zero.
VOLATILE_ECC = "volatile-ecc"


def take(transition: Transition, signal: Signal) -> None:
    memory = transition.memory
    if signal.kind is Kind.BOOT:
        memory.unconfirmed.clear()
        return
    if signal.kind in (Kind.HOST, Kind.RULE):
        lines.take(transition, signal)
        return
    if xid_rules.is_follow_up(signal):
        return
    key = count_key(signal)
    is_duplicate = (
        signal.kind is Kind.XID
        and not signal.historic
        and _is_second_report(transition, key, signal)
    )
    if signal.code is not None and not is_duplicate:
        _count(transition, memory.counts, key, signal)
    if signal.instance is not None:
        _count_for_instance(transition, key, signal, is_duplicate=is_duplicate)
    if signal.kind is Kind.DCU_EVENT:
        return
    if not signal.from_driver:
        memory.deferred.pop(key, None)
        _evaluate(transition, signal)
        if is_duplicate:
            _fill_in_evidence(transition, signal)
    elif is_duplicate:
        return
    elif _needs_its_line(transition.policy.catalogue[signal.name]):
        memory.deferred.setdefault(key, (signal, transition.now.uptime))
    else:
        _evaluate(transition, signal)


def _count(transition: Transition, counts: dict[str, int], key: str, signal: Signal) -> None:
    if transition.has_room(counts, key, signal.subject, MOST_COUNTERS):
        counts[key] = counts.pop(key, 0) + 1  # The latest goes last.


def _count_for_instance(
    transition: Transition, key: str, signal: Signal, *, is_duplicate: bool
) -> None:
    """Of an event and its line, either or both may name the instance."""
    if not (is_duplicate and transition.memory.unpaired[key].named_instance):
        _count(transition, transition.memory.instance_counts, f"{key}/{signal.instance}", signal)


def _needs_its_line(entry: FaultSpec) -> bool:
    """For its severity, or for the process that tells whose crash it was."""
    is_a_crash = entry.blame == "application" and entry.severity is Severity.NOTICE
    return is_a_crash or entry.by_line is not None


def _is_second_report(transition: Transition, key: str, signal: Signal) -> bool:
    """Has the other source already reported this Xid? Each report pairs with just one."""
    unpaired, now = transition.memory.unpaired, transition.now.uptime
    old = unpaired.get(key)
    waiting = old.count if old and now - old.at < PAIRING_SECONDS else 0
    if old and waiting and old.from_driver != signal.from_driver:
        unpaired[key] = replace(old, count=waiting - 1, at=now)
        return True
    if transition.has_room(unpaired, key, signal.subject, MOST_COUNTERS):
        unpaired[key] = Unpaired(signal.from_driver, waiting + 1, now, signal.instance is not None)
    return False


def _fill_in_evidence(transition: Transition, line: Signal) -> None:
    """The line says more than the event that came before it, so it becomes the evidence."""
    fault = transition.faults.get(fault_key(line.subject, line.name))
    if fault and fault.key in transition.memory.without_line:
        transition.memory.without_line -= {fault.key}
        transition.faults[fault.key] = replace(fault, evidence=line.text)


def _evaluate(transition: Transition, signal: Signal) -> None:
    subject, entry = signal.subject, xid_rules.entry_for(signal, transition.policy.catalogue)
    key = fault_key(subject, entry.reason)
    evidence = signal.text or f"NVML reported Xid {signal.code}"
    if clearing.is_dismissed(transition, key, signal.place):
        return
    if not signal.historic:
        _note_requested_repair(transition, signal)
    awaits_listing = entry.reason == INIT_FAILED and transition.policy.has_readings
    if entry.severity is Severity.NOTICE or not _has_repeated_enough(transition, signal, entry):
        lifecycle.notice(transition, subject, entry, evidence)
    elif signal.historic or awaits_listing:
        note = UNLESS_LISTED if awaits_listing else HISTORIC
        lifecycle.notice(transition, subject, entry, evidence, note)
        _await_a_reading(transition, key, signal)
    elif own_resets.may_have_caused(transition, subject, entry):
        lifecycle.notice(transition, subject, entry, evidence, own_resets.DURING_A_RESET)
        if _await_a_reading(transition, key, signal):
            transition.memory.reset_lines |= {key}
    elif signal.kind is not Kind.OFF_BUS or not _is_off_the_bus(transition, subject):
        _raise(transition, signal, entry, evidence)


def _await_a_reading(transition: Transition, key: str, signal: Signal) -> bool:
    has_room = transition.has_room(
        transition.memory.unconfirmed, key, signal.subject, MOST_COUNTERS
    )
    if has_room:
        transition.memory.unconfirmed[key] = signal
    return has_room


def _raise(transition: Transition, signal: Signal, entry: FaultSpec, evidence: str) -> None:
    key, state = fault_key(signal.subject, entry.reason), transition.state
    if transition.card_at(signal.subject) is None and _has_a_failed_card(
        transition, signal.subject
    ):
        # That card may have left with its faults, and this line be another's.
        transition.memory.deferred[count_key(signal)] = signal, transition.now.uptime
        return
    own_resets.note_repeat(transition, key)
    is_new = lifecycle.raise_fault(transition, signal.subject, entry, evidence)
    if is_new and signal.from_driver:
        transition.memory.without_line |= {key}
    if key in transition.faults:
        state.raised[key] = signal.place or state.raised.get(key)
        if signal.subject not in state.watches and key not in state.unordered:
            state.unordered |= {key}


def _has_a_failed_card(transition: Transition, subject: str) -> bool:
    return subject in transition.memory.inventory and any(
        fault.subject == subject and fault.uuid and fault.boot_id != transition.boot_id
        for fault in transition.faults.values()
        if fault.own_severity is Severity.FAILED
    )


def _note_requested_repair(transition: Transition, signal: Signal) -> None:
    """So that a reset shows, even if it was over before the card could be read."""
    subject, baselines = signal.subject, transition.memory.baselines
    change = xid_rules.recovery_change(signal)
    if change and change[1] == 0:
        recovery.action_returned_to_none(transition, subject, change[0])
    elif subject in transition.state.watches or not transition.is_real(subject):
        return
    elif change:
        baselines[subject] = replace(baselines.get(subject, Baseline()), recovery_action=change[1])
    elif signal.name == recovery.REMAP_RECORDED:
        baselines[subject] = replace(baselines.get(subject, Baseline()), repair_pending=True)


def _has_repeated_enough(transition: Transition, signal: Signal, entry: FaultSpec) -> bool:
    if entry.repeats == 1:
        return True
    repeats, key = transition.memory.repeats, fault_key(signal.subject, entry.reason)
    if signal.historic or not transition.has_room(repeats, key, signal.subject, MOST_COUNTERS):
        return False
    count = min(repeats.get(key, (0, 0))[0] + 1, entry.repeats)
    repeats[key] = count, transition.now.uptime
    return count == entry.repeats


def _is_off_the_bus(transition: Transition, subject: str) -> bool:
    """The driver follows Xid 79 with a line that says the same."""
    fault = transition.faults.get(fault_key(subject, FELL_OFF_THE_BUS_XID))
    return fault is not None and fault.boot_id == transition.boot_id


def follow_up(transition: Transition) -> None:
    """Settle the signals that were waiting for time to pass, or for a live reading."""
    memory, now = transition.memory, transition.now.uptime
    for key, (signal, at) in list(memory.deferred.items()):
        if now - at >= LINE_WAIT:
            del memory.deferred[key]
            _evaluate(transition, signal)
    for key, waiting in list(memory.unpaired.items()):
        if now - waiting.at >= PAIRING_SECONDS:
            del memory.unpaired[key]
    for key, (_, at) in list(memory.repeats.items()):
        if now - at >= transition.policy.catalogue[key.partition("/")[2]].clear_after:
            del memory.repeats[key]
            if fault := transition.faults.get(key):
                lifecycle.clear(transition, fault, "the lines have stopped")
    for key, signal in list(memory.unconfirmed.items()):
        if signal.kind in (Kind.HOST, Kind.RULE):
            lines.settle_old(transition, key, signal)
        elif not own_resets.is_disturbing_links(transition):
            _confirm_or_drop(transition, key, signal)
    if memory.reset_lines:
        memory.reset_lines = memory.reset_lines.intersection(memory.unconfirmed)


def _confirm_or_drop(transition: Transition, key: str, signal: Signal) -> None:
    entry = xid_rules.entry_for(signal, transition.policy.catalogue)
    if _is_confirmed(transition, signal, entry):
        del transition.memory.unconfirmed[key]
        _evaluate(transition, replace(signal, historic=False))
        transition.state.unordered -= {key}
    elif transition.state.counted and transition.has_passed(signal.subject):
        watch = transition.state.watches.get(signal.subject)
        if watch is None and signal.subject in transition.state.vendors:
            return  # It is on the bus, and has yet to answer.
        del transition.memory.unconfirmed[key]
        if key in transition.memory.reset_lines:
            return
        if why := _why_it_may_still_hold(transition, signal, entry):
            text = f"{signal.text} (earlier in this boot, and {why})"
            _raise(transition, signal, limited_by(entry, Evidence(text, guess=True)), text)


def _why_it_may_still_hold(transition: Transition, signal: Signal, entry: FaultSpec) -> str | None:
    """For an old line on a device that looks well now."""
    # That a card answers is proof enough that it has started, and is on the bus.
    is_disproved = entry.is_fall_off_the_bus or entry.reason == INIT_FAILED
    if entry.severity is not Severity.FAILED or is_disproved:
        return None
    baseline = transition.memory.baselines.get(signal.subject)
    if Clears.RESET not in entry.clears:
        is_ours = baseline is not None or signal.kind is Kind.SXID
        is_polled = signal.code == xid_rules.RECOVERY_XID
        return "only a reboot ends it" if is_ours and not is_polled else None
    is_blind = baseline is not None and not baseline.reports_recovery
    return "this driver cannot show a reset" if is_blind else None


def _is_confirmed(transition: Transition, signal: Signal, entry: FaultSpec) -> bool:
    watch = transition.state.watches.get(signal.subject)
    if VOLATILE_ECC in entry.confirmed_by and watch and watch.uncorrected > 0:
        return True
    return any(
        fault.reason in entry.confirmed_by
        and not (fault.drill or fault.was_reset)  # That one only waits for the checks.
        and fault.own_severity is transition.policy.catalogue[fault.reason].severity  # No guess.
        and fault.boot_id == transition.boot_id
        and (signal.kind is Kind.SXID or _is_evidence_about(transition, fault, signal.subject))
        for fault in transition.faults.values()
    )


def _is_evidence_about(transition: Transition, fault: Fault, subject: str) -> bool:
    """Every card asks for a reboot when one has failed, which says nothing of the others."""
    case = transition.memory.cases.get(fault.incident)
    # Under a silence or in maintenance it has no incident, and so no known cause.
    grave = (one for one in transition.faults.values() if one.action is Action.REBOOT)
    causes = [case.cause] if case else grave
    is_elsewhere = any(one.origin is Origin.CARD and one.subject != subject for one in causes)
    return fault.subject == subject and not (is_elsewhere and fault.origin is Origin.NODE)
