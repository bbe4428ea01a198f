"""Keeps a card's condemnation and its faults in step.

A fault is of one node, and goes when its card does. The condemnation stays in the card's record
until a person clears the fault with the card in the node. So accepting an empty slot with
`gpuward clear` says nothing of the card that was in it.
"""

from collections.abc import Collection

from msgspec.structs import replace

from gpuward.health import identity, lifecycle
from gpuward.health.catalogue import CONDEMNED, MISSING
from gpuward.health.state import CardRecord
from gpuward.health.transition import Transition
from gpuward.model.card_records import Condemnation, condemns
from gpuward.model.events import timestamp
from gpuward.model.faults import Action, Fault, Severity

MOST_CLEARED = 32
_CLEARED_ELSEWHERE = "an operator has cleared its card's record"


def follow(transition: Transition, awaited: Collection[str]) -> None:
    """The `awaited` cards are yet to be looked up, and may turn out to have been cleared."""
    memory = transition.memory
    for fault in list(transition.faults.values()):
        if fault.reason == CONDEMNED and not (fault.uuid or fault.drill):
            lifecycle.clear(transition, fault, "several cards give the UUID that was condemned")
    uuids = {fault.uuid for fault in transition.faults.values() if _condemns(transition, fault)}
    uuids |= {uuid for uuid, record in memory.cards.items() if record.condemnations}
    for uuid in sorted(uuids):
        if identity.own_uuid(uuid, memory.shared_uuids):
            _follow_card(transition, uuid, is_awaited=uuid in awaited)
        elif uuid in memory.cards:
            memory.cards[uuid] = replace(memory.cards[uuid], condemnations=(), shown_since=None)


def _condemns(transition: Transition, fault: Fault) -> bool:
    is_presumed = transition.is_on_a_presumed_card(fault)
    is_carried = fault.reason == CONDEMNED and not fault.drill  # However the site has rated it.
    return bool(fault.uuid) and not is_presumed and (is_carried or condemns(fault))


def faults_of(transition: Transition, uuid: str) -> list[Fault]:
    """The active faults that condemn this card."""
    faults = transition.faults.values()
    return [fault for fault in faults if fault.uuid == uuid and _condemns(transition, fault)]


def _follow_card(transition: Transition, uuid: str, *, is_awaited: bool) -> None:
    cards, node = transition.memory.cards, transition.policy.node
    record, faults = cards.get(uuid, CardRecord()), faults_of(transition, uuid)
    if not faults:
        _note_if_it_left(transition, uuid, record.shown_since)
        if record.shown_since is not None and _was_pardoned(transition, uuid, record.shown_since):
            cleared = (*record.cleared, *(one.id for one in record.condemnations))
            record = replace(record, condemnations=(), cleared=cleared[-MOST_CLEARED:])
        cards[uuid] = replace(record, shown_since=None)
        if record.condemnations and not is_awaited:
            show(transition, uuid)
        return
    first = faults[0]
    # The Node may have kept the fault of a card whose condemnation is still to be read.
    is_unread = is_awaited or _is_yet_to_be_read(transition, uuid)
    if not (record.condemnations or (is_unread and first.reason == CONDEMNED)):
        found = Condemnation.of(first, node)
        if found.id in record.cleared:
            lift(transition, uuid)
            return
        record = replace(record, condemnations=(found,), serial=record.serial or first.serial)
    cards[uuid] = replace(record, shown_since=first.since)


def _is_yet_to_be_read(transition: Transition, uuid: str) -> bool:
    state = transition.state
    is_given_up = uuid in transition.memory.gone_on_without
    return state.keeps_records and not (is_given_up or (uuid, True) in state.looked_up)


def _note_if_it_left(transition: Transition, uuid: str, since: float | None) -> None:
    """The clearing may be applied again to an older state, in which the card is still here."""
    memory = transition.memory
    if since is None or any(card.uuid == uuid for card in memory.inventory.values()):
        return
    for key, clearing in memory.clearings.items():
        if (clearing.uuid, clearing.since) == (uuid, since):
            memory.clearings[key] = replace(clearing, card_has_left=True)


def _was_pardoned(transition: Transition, uuid: str, since: float) -> bool:
    """Whether its fault has ended on a person's word or by the settings, and not by its leaving."""
    memory = transition.memory
    for clearing in memory.clearings.values():
        if (clearing.uuid, clearing.since) == (uuid, since):
            return clearing.card_was_here if clearing.by_operator else not clearing.card_has_left
    return any(
        (fault.uuid, fault.since) == (uuid, since) and not condemns(fault)
        for fault in transition.faults.values()
    )


def show(transition: Transition, uuid: str) -> None:
    """Raise the fault of a card that was condemned before it came here, if it is here."""
    memory = transition.memory
    subject = transition.cards_here().get(uuid)
    if subject is None:
        return
    standing = memory.cards[uuid].condemnations
    found = next((one for one in standing if one.severity is Severity.FAILED), standing[0])
    entry = transition.policy.catalogue[CONDEMNED]
    if found.severity is not Severity.FAILED and not entry.is_pinned:
        entry = replace(entry, severity=Severity.DEGRADED)
    evidence = f"condemned on {found.where} at {timestamp(found.since)} for {found.reason}"
    lifecycle.raise_fault(transition, subject, entry, f"{evidence}: {found.summary}")
    if faults := faults_of(transition, uuid):
        memory.cards[uuid] = replace(memory.cards[uuid], shown_since=faults[0].since)


def lift(transition: Transition, uuid: str) -> None:
    """Its record has been cleared elsewhere. What this boot has found on the card still holds."""
    cards = transition.memory.cards
    for fault in list(transition.faults.values()):
        is_old = fault.boot_id != transition.boot_id or fault.reason in (CONDEMNED, MISSING)
        is_cleared = Condemnation.of(fault, "").id in cards[uuid].cleared
        is_for_a_new_card = fault.action is Action.REPLACE or fault.reason == CONDEMNED
        if fault.uuid == uuid and is_for_a_new_card and (is_old or is_cleared) and not fault.drill:
            lifecycle.clear(transition, fault, _CLEARED_ELSEWHERE, by_operator=True)
    cards[uuid] = replace(cards[uuid], shown_since=None)
