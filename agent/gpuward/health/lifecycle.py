"""The few ways in which faults are raised and cleared, each with its event."""

import re

from msgspec.structs import replace

from gpuward.health import incidents
from gpuward.health.catalogue import MISSING, FaultSpec
from gpuward.health.incidents import charges
from gpuward.health.remedies import with_remedy
from gpuward.health.transition import Transition
from gpuward.model.cards import Clearing
from gpuward.model.events import EventType, HealthEvent, timestamp
from gpuward.model.faults import NODE, Fault, Origin, Scope, Severity, fault_key, rank
from gpuward.model.vendors import Vendor
from gpuward.model.workloads import Workload

NOTICE_SECONDS = 60.0
MOST_NOTICES = 800
# For each device, for the node, and for each kind of line on all the addresses that are no device.
MOST_FAULTS = 32
MOST_CLEARINGS = 64
_PID = re.compile(r"\bpid[=:](\d{1,10})\b")


def describe(transition: Transition, subject: str, entry: FaultSpec, evidence: str) -> Fault:
    """A new fault, with all that is known of its subject. It is not active yet."""
    known = transition.memory.inventory.get(subject)
    card = known if entry.reason == MISSING else transition.card_at(subject)
    component = transition.component_at(subject)
    return Fault(
        subject=subject,
        reason=entry.reason,
        severity=entry.severity,
        action=entry.action,
        scope=entry.scope,
        summary=entry.meaning,
        evidence=evidence,
        clears=entry.clears,
        way_out="",
        since=transition.now.wall,
        boot_id=transition.boot_id,
        uuid=card.uuid if card else "",
        serial=card.serial if card else "",
        workloads=_workloads_hit(transition, subject, entry, evidence),
        vendor=None if component else _vendor_of(transition, subject, entry),
        origin=Origin.NODE if subject == NODE else entry.origin,
        component=component,
        from_outside=entry.from_outside,
        by_rule=entry.by_rule,
    )


def _vendor_of(transition: Transition, subject: str, entry: FaultSpec) -> Vendor | None:
    if subject in transition.state.vendors:
        return transition.state.vendors[subject]
    card = transition.memory.inventory.get(subject)
    return card.vendor if card else Vendor.of_reason(entry.reason)


def _family(reason: str) -> str:
    return reason.partition("-")[0]


def _workloads_hit(
    transition: Transition, subject: str, entry: FaultSpec, evidence: str
) -> tuple[Workload, ...]:
    tenancy = transition.state.tenancy
    if subject in transition.state.under_load and not tenancy.holders.get(subject):
        return ()  # The process is our own, whichever pod the agent runs in.
    hits_one_process = entry.blame == "application" or entry.severity is Severity.NOTICE
    pid = _PID.search(evidence) if hits_one_process else None
    if pid and int(pid[1]) in tenancy.owners:
        return (tenancy.owners[int(pid[1])],)
    if entry.scope is Scope.NODE and subject not in transition.state.answering:
        return tuple(sorted({who for held in tenancy.holders.values() for who in held}))
    return tenancy.holders.get(subject, ())


def notice(
    transition: Transition, subject: str, entry: FaultSpec, evidence: str, note: str = ""
) -> None:
    """A passing event. Each kind is reported once a minute, however often it happens."""
    key, now = fault_key(subject, entry.reason), transition.now.uptime
    noticed = transition.state.noticed
    for old in [old for old, at in noticed.items() if now - at >= NOTICE_SECONDS]:
        del noticed[old]
    if key not in noticed and transition.has_room(noticed, key, subject, MOST_NOTICES):
        noticed[key] = now
        fault = replace(describe(transition, subject, entry, evidence), severity=Severity.NOTICE)
        transition.events.append(HealthEvent(EventType.NOTICE, with_remedy(fault, entry), note))


def has_been_repaired(transition: Transition, fault: Fault) -> bool:
    return fault.is_repaired(transition.boot_id)


def is_doubted(transition: Transition, fault: Fault) -> bool:
    """True for a fault from an earlier boot, until the cards show that this is the same machine."""
    return fault.boot_id != transition.boot_id and not transition.memory.identified


def raise_fault(transition: Transition, subject: str, entry: FaultSpec, evidence: str) -> bool:
    """Returns whether it was raised. It is not if it is active already, and no graver now."""
    key = fault_key(subject, entry.reason)
    old, incident = transition.faults.get(key), ""
    if old and has_been_repaired(transition, old):
        # It is back before the checks could pass. The taint stays on throughout.
        case = transition.memory.cases.get(old.incident)
        if case and case.cause.key == key:
            charges.note_repair(transition, case)
        elif case and old.origin is Origin.SHARED and entry.severity is Severity.FAILED:
            # A link's other end, which nothing else would tie to the first one now.
            incident = "" if case.mended else old.incident
        clear(transition, old, "repaired, but it has come back")
    elif old and not _is_graver(entry, old):
        if is_doubted(transition, old):  # Seen again, so it is this machine's.
            transition.faults[key] = replace(old, boot_id=transition.boot_id)
        return False
    if key not in transition.faults and not _make_room(transition, subject, entry):
        return False
    add(transition, replace(describe(transition, subject, entry, evidence), incident=incident))
    return True


def _is_graver(entry: FaultSpec, old: Fault) -> bool:
    if entry.severity is not old.own_severity:
        return rank(entry.severity) > rank(old.own_severity)
    return set(entry.clears) < set(old.clears)


def _make_room(transition: Transition, subject: str, entry: FaultSpec) -> bool:
    """At the cap, a fault gets in only by taking the place of a milder one."""
    if transition.is_real(subject):
        rivals = [fault for fault in transition.faults.values() if fault.subject == subject]
    else:
        rivals = [
            fault
            for fault in transition.faults.values()
            if _family(fault.reason) == _family(entry.reason)
            and not transition.is_real(fault.subject)
        ]
    if len(rivals) < MOST_FAULTS:
        return True
    mildest = min(rivals, key=lambda fault: fault.gravity)
    if mildest.gravity >= (rank(entry.severity), rank(entry.action)):
        return False
    clear(transition, mildest, "a graver fault has taken its place")
    return True


def add(transition: Transition, fault: Fault) -> None:
    """Make a new fault active, with its incident and its event."""
    why_silent, old = _why_silent(transition, fault), transition.faults.get(fault.key)
    # A failure from before the maintenance keeps its taint, however it changes.
    stands = old and old.severity is Severity.FAILED and not transition.memory.silence_of(fault)
    if why_silent and not stands:
        if old and old.severity is not Severity.NOTICE:
            transition.events.append(HealthEvent(EventType.CLEARED, old, why_silent))
        fault = fault.silenced()
    is_notice = fault.severity is Severity.NOTICE
    if not is_notice:
        fault = incidents.assign(transition, fault)
    put(transition, fault)
    if not fault.drill:
        for name in (fault.uuid, fault.subject):
            transition.memory.clearings.pop(fault_key(name, fault.reason), None)
    transition.memory.without_line -= {fault.key}
    transition.state.raised.setdefault(fault.key, None)
    fault = transition.faults[fault.key]
    kind = EventType.NOTICE if is_notice or why_silent else EventType.RAISED
    transition.events.append(
        HealthEvent(kind, fault.silenced() if why_silent else fault, why_silent)
    )


def _why_silent(transition: Transition, fault: Fault) -> str:
    if fault.severity is Severity.NOTICE:
        return ""
    if silence := transition.memory.silence_of(fault):
        return f"silenced until {timestamp(silence.until)}: {silence.why}"
    return "the node is in maintenance" if transition.memory.maintenance else ""


def put(transition: Transition, fault: Fault) -> None:
    """Store it as active, with a remedy that fits and no event."""
    entry = transition.policy.catalogue[fault.reason]
    by_address = transition.is_on_a_presumed_card(fault) and fault.reason != MISSING
    transition.faults[fault.key] = with_remedy(fault, entry, by_address=by_address)


def clear(transition: Transition, fault: Fault, why: str, *, by_operator: bool = False) -> None:
    place = transition.state.raised.get(fault.key)
    remove(transition, fault)
    if fault.severity is not Severity.NOTICE:
        transition.events.append(HealthEvent(EventType.CLEARED, fault, why))
    if not fault.drill and (by_operator or fault.own_severity is not Severity.NOTICE):
        baseline = transition.memory.baselines.get(fault.subject)
        uncorrected = baseline.uncorrected if baseline and by_operator else None
        remember_clearing(
            transition,
            Clearing(
                fault.subject,
                fault.reason,
                fault.since,
                transition.boot_id,
                fault.uuid,
                place,
                by_operator,
                uncorrected,
                card_was_here=by_operator and fault.uuid in transition.cards_here(),
            ),
        )


def remove(transition: Transition, fault: Fault) -> None:
    """Drop it, with no event."""
    del transition.faults[fault.key]
    transition.memory.occurrences.pop(fault.key, None)
    transition.tracks.pop(fault.key, None)
    transition.state.raised.pop(fault.key, None)
    transition.state.unordered -= {fault.key}
    transition.memory.without_line -= {fault.key}


def remember_clearing(transition: Transition, clearing: Clearing) -> None:
    clearings = transition.memory.clearings
    clearings.pop(clearing.key, None)
    clearings[clearing.key] = clearing
    if len(clearings) > MOST_CLEARINGS:
        del clearings[next(iter(clearings))]
