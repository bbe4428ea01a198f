"""One cause is one incident, however many faults it shows as.

Each new fault joins the open `Case` that explains it, or opens one. The case keeps the fault that
best names the cause, and is charged to that fault's card: it counts in that card's record. It ends
when its faults have cleared and the card has then passed the checks. Only that makes a repair, so
a fault that comes straight back after `gpuward clear` is still the same incident.
"""

import zlib

from msgspec.structs import replace

from gpuward.health.catalogue import CONDEMNED
from gpuward.health.host import wiring
from gpuward.health.remedies import sparing_others
from gpuward.health.state import CardRecord, Case
from gpuward.health.transition import Transition
from gpuward.model.cards import Repair
from gpuward.model.faults import Action, Fault, Incident, Origin, Scope, Severity, rank

# Symptoms show within seconds of their cause, but some must last for minutes before they count.
SYMPTOM_SECONDS = 300.0
REPAIR_MEMORY = 30 * 86400
REPAIRS_BEFORE_REPLACING = 2
# So many cards that fall off the bus within this time point to their board or switch.
COMMON_FALL_CARDS = 3
COMMON_FALL_SECONDS = 10.0


def assign(transition: Transition, fault: Fault) -> Fault:
    """File a fault that is about to be raised, and return it with its incident."""
    fault = _file(transition, _join_common_fall(transition, fault))
    _update_charge(transition, fault)
    return _escalate_if_recurring(transition, fault)


def _failure_mode(transition: Transition, reason: str) -> str:
    """Faults that share this count as the same failure, when a card fails again."""
    return transition.policy.catalogue[reason].like or reason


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
        _update_charge(transition, fault, counts=not counted)
        filed.append(fault)
    for fault in filed:  # They were filed together just now, but are not recent.
        cases[fault.incident] = replace(
            cases[fault.incident], latest=-SYMPTOM_SECONDS, is_inherited=True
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
    for member in _members(transition, ours):
        transition.faults[member.key] = replace(member, incident=name)
    withdraw(transition, fault)


def withdraw(transition: Transition, fault: Fault) -> None:
    """Undo the case of a fault that turns out to be part of another incident."""
    cases, cards = transition.memory.cases, transition.memory.cards
    if fault.incident not in cases or _members(transition, fault.incident):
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
    name = fault.incident or _case_for(transition, fault) or _new_name(transition, fault)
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


def _members(transition: Transition, name: str) -> list[Fault]:
    return [fault for fault in transition.faults.values() if fault.incident == name]


def _case_for(transition: Transition, fault: Fault) -> str | None:
    """The newest that explains it, and of those one of its own card first."""
    cases = transition.memory.cases
    fitting = [name for name in cases if _explains(transition, name, fault)]
    if not transition.memory.identified:  # Those of an earlier boot may be another machine's.
        fitting = [name for name in fitting if not cases[name].is_from_another_node]
        fitting = [name for name in fitting if cases[name].boot_id == transition.boot_id] or fitting
    own = [name for name in fitting if cases[name].cause.subject == fault.subject]
    return next(reversed(own or fitting), None)


def _explains(transition: Transition, name: str, fault: Fault) -> bool:
    case = transition.memory.cases[name]
    cause = case.cause
    if fault.drill or cause.drill or (case.mended and fault.severity is Severity.FAILED):
        return False
    is_recent = (
        case.boot_id == transition.boot_id and transition.now.uptime - case.latest < SYMPTOM_SECONDS
    )
    earlier, catalogue = (cause, *_members(transition, name)), transition.policy.catalogue
    if any(
        wiring.share_a_cause(old, fault, catalogue, is_recent=is_recent)
        for old in earlier
        if old.component or fault.component
    ):
        return True
    if fault.component or cause.component:
        return False
    if case.is_common and transition.policy.catalogue[fault.reason].is_fall_off_the_bus:
        return True
    if _is_the_far_end(transition, case, fault):
        return True
    if fault.origin is cause.origin is Origin.CARD and fault.subject != cause.subject:
        return False
    return any(_are_related(old, fault, is_recent) for old in earlier if not old.component)


def _is_the_far_end(transition: Transition, case: Case, fault: Fault) -> bool:
    """A restart or a reset gives links their grace anew, so their ends can fail far apart."""
    watch, cause = transition.state.watches.get(fault.subject), case.cause
    is_alike = fault.reason == cause.reason and fault.origin is cause.origin is Origin.SHARED
    if not (watch and is_alike and case.boot_id == transition.boot_id):
        return False
    watched = transition.now.uptime - watch.since
    is_first_chance = watched < transition.policy.startup_grace + SYMPTOM_SECONDS
    was_unwatched = is_first_chance and watch.since >= case.latest
    track = transition.tracks.get(fault.key)
    was_down_already = track is not None and track.since <= case.latest
    return (was_unwatched or was_down_already) and cause.key in transition.faults


def _are_related(old: Fault, new: Fault, is_recent: bool) -> bool:
    """`wide` is the fault that could be another card's doing, and `narrow` the other one."""
    if old.key == new.key:
        return True
    wide, narrow = (new, old) if rank(new.origin) >= rank(old.origin) else (old, new)
    has_failed = narrow.severity is Severity.FAILED
    # Trouble that takes a reboot goes on showing elsewhere for as long as it lasts.
    spreads = has_failed and narrow.scope is Scope.NODE
    if wide.origin is Origin.NODE:
        if narrow.origin is Origin.CARD and not has_failed:
            return False
        is_asked_for = wide.action is Action.REBOOT and (spreads or (wide is new and has_failed))
        return is_recent or old.reason == new.reason or is_asked_for or (spreads and wide is new)
    if old.subject == new.subject:
        waits_for_the_same = old.action is new.action is not Action.INSPECT
        return is_recent or old.severity is Severity.FAILED or waits_for_the_same
    if narrow.origin is Origin.CARD:  # A card that dies takes its peers' links down with it.
        return spreads and (is_recent or wide is new)
    return is_recent or spreads


def _update_charge(transition: Transition, fault: Fault, *, counts: bool = True) -> None:
    """Move its incident to the record of the card that now seems to have caused it, if any."""
    name = fault.incident
    case, cards = transition.memory.cases[name], transition.memory.cards
    members = [*_members(transition, name), fault]
    is_nobodys = case.is_common or _is_old_damage(transition, case, members)
    culprit = "" if is_nobodys else _culprit(transition, case.cause, members)
    if case.mended or culprit == case.charged:
        return
    transition.memory.cases[name] = replace(case, charged=culprit)
    for card, change in ((case.charged, -1), (culprit, 1)):
        if card and counts:
            record = cards.get(card, CardRecord())
            cards[card] = replace(record, failures=max(record.failures + change, 0))


def _is_old_damage(transition: Transition, case: Case, members: list[Fault]) -> bool:
    """A card that arrives condemned shows again what it was condemned for, which is counted."""
    record = transition.memory.cards.get(case.cause.uuid, CardRecord())
    return any(one.since < case.since for one in record.condemnations) and any(
        (other.reason, other.subject) == (CONDEMNED, case.cause.subject)
        and other.severity is Severity.FAILED
        for other in members
    )


def _culprit(transition: Transition, cause: Fault, members: list[Fault]) -> str:
    if not _counts_against_card(cause):
        return ""
    showing = {other.subject for other in members if _counts_against_card(other)} | {cause.subject}
    if cause.origin is Origin.SHARED and len(showing) > 1:
        return ""
    card = transition.card_at(cause.subject)
    if card is None or (card.uuid and cause.boot_id != transition.boot_id):
        return cause.uuid  # Whichever card is in its slot now may be another.
    return cause.uuid or card.id


def _counts_against_card(fault: Fault) -> bool:
    """What only needs inspecting, such as the fabric or a cable, is no fault of the card's."""
    return (
        fault.severity is Severity.FAILED
        and fault.origin is not Origin.NODE
        and fault.action is not Action.INSPECT
        and fault.reason != CONDEMNED
        and not (fault.drill or fault.component)
    )


def reconsider(transition: Transition, fault: Fault) -> Fault:
    """For an active fault whose card has only now become known."""
    if fault.incident not in transition.memory.cases:
        return fault
    _update_charge(transition, fault)
    return _escalate_if_recurring(transition, fault)


def _escalate_if_recurring(transition: Transition, fault: Fault) -> Fault:
    """Give up on a card that fails the same way after repairs."""
    case = transition.memory.cases[fault.incident]
    is_its_own = case.charged and fault.subject == case.cause.subject
    if not (is_its_own and _counts_against_card(fault)) or fault.action is Action.REPLACE:
        return fault
    recent = _recent_repairs(transition, case.charged)
    mode = _failure_mode(transition, fault.reason)
    repairs = [repair for repair in recent if _failure_mode(transition, repair.reason) == mode]
    if len(repairs) < REPAIRS_BEFORE_REPLACING:
        return fault
    summary = f"{fault.summary}, again after {len(repairs)} repairs in 30 days"
    return replace(fault, action=Action.REPLACE, clears=(), summary=summary)


def _recent_repairs(transition: Transition, card: str) -> list[Repair]:
    repairs = transition.memory.cards.get(card, CardRecord()).repairs
    return [repair for repair in repairs if transition.now.wall - repair.at < REPAIR_MEMORY]


def note_clear(transition: Transition, fault: Fault) -> None:
    """A card that has answered all along has not been reset: our open handle would block that."""
    case, watch = (
        transition.memory.cases.get(fault.incident),
        transition.state.watches.get(fault.subject),
    )
    if case and case.cause.subject == fault.subject:
        was_watched = watch and case.boot_id == transition.boot_id and watch.since <= case.latest
        transition.memory.cases[fault.incident] = replace(case, only_cleared=bool(was_watched))


def note_repair(transition: Transition, case: Case) -> None:
    if case.charged and not (case.mended or case.only_cleared):
        cause, now = case.cause, transition.now.wall
        repairs = tuple(_recent_repairs(transition, case.charged))
        # After a full disk the case may be an old one, whose repair the cluster's record has kept.
        if not any(one.reason == cause.reason and cause.since < one.at <= now for one in repairs):
            repairs += (Repair(cause.reason, now),)
        record = transition.memory.cards.get(case.charged, CardRecord())
        transition.memory.cards[case.charged] = replace(record, repairs=repairs)


def close_mended(transition: Transition, *, of_components: bool = False) -> None:
    """End the cases whose faults have cleared, once their card has passed."""
    cases = transition.memory.cases
    for name, case in list(cases.items()):
        if of_components and not case.cause.component:
            continue
        members, subject = _members(transition, name), case.cause.subject
        if any(
            other.own_severity is Severity.FAILED or other.key == case.cause.key
            for other in members
        ):
            continue
        if not case.cause.drill and _is_coming_back(transition, case.cause):
            continue
        can_pass = transition.is_real(subject) and not (case.cause.drill or case.cause.component)
        if can_pass and _has_failed_in_maintenance(transition, subject):
            continue
        if can_pass and not (
            transition.has_passed(subject) and _has_been_checked(transition, subject)
        ):
            continue
        if can_pass:
            note_repair(transition, case)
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


def _is_coming_back(transition: Transition, fault: Fault) -> bool:
    """It has been cleared, but its check still finds it, and will raise it again in time."""
    state = transition.state
    all_tracks = (state.tracks, *(source.tracks for source in state.sources.values()))
    return any(fault.key in tracks and tracks[fault.key].bad for tracks in all_tracks)


def drop_earlier_cases(transition: Transition) -> None:
    """Those of another machine, which would take this one's faults for their symptoms."""
    for name, case in list(transition.memory.cases.items()):
        if case.boot_id != transition.boot_id and not _members(transition, name):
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
