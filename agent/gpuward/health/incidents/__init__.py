"""One cause is one incident, however many faults it shows as.

Each new fault joins the open `Case` that explains it, or opens one. The case keeps the fault that
best names the cause, and is charged to that fault's card: it counts in that card's record. It ends
when its faults have cleared and the card has then passed the checks. Only that makes a repair, so
a fault that comes straight back after `gpuward clear` is still the same incident.

`matching` finds the case that explains a fault, and `charges` the card that it counts against.
"""

import zlib

from msgspec.structs import replace

from gpuward.health import pending
from gpuward.health.incidents import charges, matching
from gpuward.health.remedies import sparing_others
from gpuward.health.state import Case
from gpuward.health.transition import Transition
from gpuward.model.faults import Fault, Incident, Severity, rank

# So many cards that fall off the bus within this time point to their board or switch.
COMMON_FALL_CARDS = 3
COMMON_FALL_SECONDS = 10.0


def assign(transition: Transition, fault: Fault) -> Fault:
    """File a fault that is about to be raised, and return it with its incident."""
    fault = _file(transition, _join_common_fall(transition, fault))
    charges.update(transition, fault)
    return charges.escalate_if_recurring(transition, fault)


def fallen_with(transition: Transition, fault: Fault) -> list[Fault]:
    """The falls off the bus at about this fault's time, with the fault last if it is one."""
    return [
        other
        for other in (*transition.faults.values(), fault)
        if transition.policy.catalogue[other.reason].is_fall_off_the_bus
        and not (other.drill or other.component)
        and other.boot_id == transition.boot_id
        and abs(other.since - fault.since) < COMMON_FALL_SECONDS
    ]


def _join_common_fall(transition: Transition, fault: Fault) -> Fault:
    """Several cards that fall off the bus together are one incident, and no card's fault."""
    fallen = fallen_with(transition, fault)
    if fault not in fallen or len({other.subject for other in fallen}) < COMMON_FALL_CARDS:
        return fault
    cases = transition.memory.cases
    filed = dict.fromkeys(other.incident for other in fallen if other.incident in cases)
    if not filed:  # They fell under a silence or in maintenance, and this is the first to count.
        return fault
    first, *others = filed
    for member in [other for other in transition.faults.values() if other.incident in others]:
        transition.faults[member.key] = replace(member, incident=first)
        withdraw(transition, member)
    cases[first] = replace(cases[first], is_common=True)
    return replace(fault, incident=first)


def adopt(transition: Transition, faults: list[Fault], *, counted: bool) -> list[Fault]:
    """File faults that an earlier run raised. `counted`: their cards' records have them."""
    cases, filed = transition.memory.cases, []
    for fault in faults:
        transition.faults[fault.key] = fault = _file(transition, fault)
        charges.update(transition, fault, counts=not counted)
        filed.append(fault)
    for fault in filed:  # They were filed together just now, but are not recent.
        cases[fault.incident] = replace(
            cases[fault.incident], latest=-matching.SYMPTOM_SECONDS, is_inherited=True
        )
    return filed


def rejoin(transition: Transition, fault: Fault, name: str) -> None:
    """This run has found a fault anew, which an earlier run had filed under `name`."""
    memory, ours = transition.memory, fault.incident
    entry = memory.tallied.get(ours)
    if ours not in memory.cases or name in ("", ours) or (entry and entry.is_listed):
        return
    memory.cases.setdefault(name, replace(memory.cases[ours], is_inherited=True))
    if memory.cases[name].charged == memory.cases[ours].charged:  # The charge goes with it.
        memory.cases[ours] = replace(memory.cases[ours], charged="")
    for member in transition.faults_in(ours):
        transition.faults[member.key] = replace(member, incident=name)
    withdraw(transition, fault)


def withdraw(transition: Transition, fault: Fault) -> None:
    """Undo the case of a fault that turns out to be part of another incident."""
    cases, cards = transition.memory.cases, transition.memory.cards
    if fault.incident not in cases or transition.faults_in(fault.incident):
        return
    entry = transition.memory.tallied.get(fault.incident)
    if entry and not entry.is_listed:
        del transition.memory.tallied[fault.incident]
    for card, known in list(cards.items()):
        others = tuple(one for one in known.incidents if one.id != fault.incident)
        cards[card] = replace(known, incidents=others)
    name = cases.pop(fault.incident).charged
    if record := cards.get(name):
        cards[name] = replace(record, failures=max(record.failures - 1, 0))


def _file(transition: Transition, fault: Fault) -> Fault:
    name = fault.incident or matching.case_for(transition, fault) or _new_name(transition, fault)
    fault = replace(fault, incident=name)
    case = transition.memory.cases.get(name) or Case(fault, fault.since, transition.boot_id, 0)
    new, old = _rank_as_cause(transition, fault), _rank_as_cause(transition, case.cause)
    is_the_cause = new <= old if fault.key == case.cause.key else new < old
    transition.memory.cases[name] = replace(
        case,
        cause=fault if is_the_cause else case.cause,
        boot_id=transition.boot_id,
        latest=transition.now.uptime,
        only_cleared=False,
        is_from_another_node=False,
    )
    return fault


def _new_name(transition: Transition, fault: Fault) -> str:
    digest = zlib.crc32(f"{fault.boot_id} {fault.key} {transition.now.uptime}".encode())
    return f"{int(fault.since):x}-{digest:08x}"


def _rank_as_cause(transition: Transition, fault: Fault) -> tuple[bool, int, bool, bool]:
    """The fault with the lowest rank is named as the cause. Of equals, the first is."""
    entry = transition.policy.catalogue[fault.reason]
    is_on_a_card = (
        fault.subject in transition.memory.inventory or fault.subject in transition.state.vendors
    )
    return fault.severity is not Severity.FAILED, rank(fault.origin), entry.symptom, is_on_a_card


def reconsider(transition: Transition, fault: Fault) -> Fault:
    """For an active fault whose card has only now become known."""
    if fault.incident not in transition.memory.cases:
        return fault
    charges.update(transition, fault)
    return charges.escalate_if_recurring(transition, fault)


def note_clear(transition: Transition, fault: Fault) -> None:
    """A card that has answered all along has not been reset: our open handle would block that."""
    case = transition.memory.cases.get(fault.incident)
    watch = transition.state.watches.get(fault.subject)
    if case and case.cause.subject == fault.subject:
        was_watched = watch and case.boot_id == transition.boot_id and watch.since <= case.latest
        transition.memory.cases[fault.incident] = replace(case, only_cleared=bool(was_watched))


def close_mended(transition: Transition, *, of_components: bool = False) -> None:
    """End the cases whose faults have cleared, once their card has passed."""
    cases = transition.memory.cases
    for name, case in list(cases.items()):
        if of_components and not case.cause.component:
            continue
        members, subject = transition.faults_in(name), case.cause.subject
        if any(
            other.own_severity is Severity.FAILED or other.key == case.cause.key
            for other in members
        ):
            continue
        if not case.cause.drill and pending.is_coming_back(transition.state, case.cause):
            continue
        can_pass = transition.is_real(subject) and not (case.cause.drill or case.cause.component)
        if can_pass and _has_failed_in_maintenance(transition, subject):
            continue
        if can_pass and not (
            transition.has_passed(subject) and _has_been_checked(transition, subject)
        ):
            continue
        if can_pass:
            charges.note_repair(transition, case)
        if members:
            cause = min(members, key=lambda fault: _rank_as_cause(transition, fault))
            has_failed = case.mended or case.cause.severity is Severity.FAILED
            cases[name] = replace(case, cause=cause, mended=has_failed)
        else:
            del cases[name]


def _has_failed_in_maintenance(transition: Transition, subject: str) -> bool:
    """Such a failure is in no incident until the maintenance ends, but its card is not mended."""
    return any(
        fault.subject == subject
        and fault.silenced_severity is Severity.FAILED
        and not (fault.drill or transition.memory.silence_of(fault))
        for fault in transition.faults.values()
    )


def drop_earlier_cases(transition: Transition) -> None:
    """Those of another machine, which would take this one's faults for their symptoms."""
    for name, case in list(transition.memory.cases.items()):
        if case.boot_id != transition.boot_id and not transition.faults_in(name):
            del transition.memory.cases[name]


def _has_been_checked(transition: Transition, subject: str) -> bool:
    return subject in transition.state.checked or subject not in transition.state.answering


def active(transition: Transition) -> dict[str, Incident]:
    """By id, the gravest first."""
    members: dict[str, list[Fault]] = {}
    for fault in transition.faults.values():
        if fault.incident and not fault.silenced_severity:
            members.setdefault(fault.incident, []).append(fault)
    found = [_incident(transition, name, faults) for name, faults in members.items()]
    found.sort(
        key=lambda incident: (-rank(incident.severity), incident.drill, -rank(incident.action))
    )
    return {incident.id: incident for incident in found}


def _incident(transition: Transition, name: str, faults: list[Fault]) -> Incident:
    case = transition.memory.cases[name]
    cause = transition.faults.get(case.cause.key, case.cause)
    if cause.silenced_severity:
        cause = min(faults, key=lambda fault: _rank_as_cause(transition, fault))
    elif cause.incident != name:
        cause = case.cause
    real = (fault for fault in transition.faults.values() if not fault.drill)
    lasting = (fault for fault in real if fault.own_severity is not Severity.NOTICE)
    return sparing_others(Incident.of(name, cause, case.since, faults), lasting)
