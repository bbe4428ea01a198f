"""Which card an incident counts against, and when repairs of that card are given up."""

from msgspec.structs import replace

from gpuward.health.catalogue import CONDEMNED
from gpuward.health.state import CardRecord, Case
from gpuward.health.transition import Transition
from gpuward.model.cards import Repair
from gpuward.model.faults import Action, Fault, Origin, Severity

REPAIR_MEMORY = 30 * 86400
REPAIRS_BEFORE_REPLACING = 2


def update(transition: Transition, fault: Fault, *, counts: bool = True) -> None:
    """Move its incident to the record of the card that now seems to have caused it, if any."""
    name = fault.incident
    case, cards = transition.memory.cases[name], transition.memory.cards
    members = [*transition.faults_in(name), fault]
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


def escalate_if_recurring(transition: Transition, fault: Fault) -> Fault:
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


def _failure_mode(transition: Transition, reason: str) -> str:
    """Faults that share this count as the same failure, when a card fails again."""
    return transition.policy.catalogue[reason].like or reason


def _recent_repairs(transition: Transition, card: str) -> list[Repair]:
    repairs = transition.memory.cards.get(card, CardRecord()).repairs
    return [repair for repair in repairs if transition.now.wall - repair.at < REPAIR_MEMORY]


def note_repair(transition: Transition, case: Case) -> None:
    if case.charged and not (case.mended or case.only_cleared):
        cause, now = case.cause, transition.now.wall
        repairs = tuple(_recent_repairs(transition, case.charged))
        # After a full disk the case may be an old one, whose repair the cluster's record has kept.
        if not any(one.reason == cause.reason and cause.since < one.at <= now for one in repairs):
            repairs += (Repair(cause.reason, now),)
        record = transition.memory.cards.get(case.charged, CardRecord())
        transition.memory.cards[case.charged] = replace(record, repairs=repairs)
