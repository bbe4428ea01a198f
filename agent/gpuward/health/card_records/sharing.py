"""What this node reads of cards' records in the cluster, what it believes, and what it writes.

Each card is looked up once in each run, and again if it newly arrives. What this node wrote itself
is always believed, and brings back what a lost state file held. Any other node could be lying, so
its record counts only for a newcomer: a card that was not here when the node last looked.

There are two exceptions, and neither can condemn a card. A node may have been off while its
condemned card was cleared in another. And the nodes that a card came from may tell its history.
"""

import zlib
from collections.abc import Iterator, Sequence

import msgspec
from msgspec.structs import replace

from gpuward.health import identity, incidents, lifecycle
from gpuward.health.card_records import condemnation, history
from gpuward.health.state import CardRecord, Errands, Lookup
from gpuward.health.transition import Transition
from gpuward.model.card_records import (
    LONGEST_TEXT,
    Condemnation,
    SharedRecord,
    condemnations_in,
)

MOST_EARLIER_NODES, MOST_CONDEMNATIONS, MOST_REPAIRS = 8, 8, 16


def awaited(transition: Transition) -> dict[str, str]:
    """By UUID, the subjects of the cards whose records could yet change what becomes of them."""
    state, memory = transition.state, transition.memory
    if not state.keeps_records:
        return {}
    return {
        uuid: subject
        for uuid, subject in transition.cards_here().items()
        if uuid not in memory.gone_on_without
        and (
            memory.inventory[subject].is_newcomer
            or (_record(transition, uuid).condemnations and (uuid, True) not in state.looked_up)
        )
    }


def _record(transition: Transition, uuid: str) -> CardRecord:
    return transition.memory.cards.get(uuid, CardRecord())


def errands(transition: Transition) -> Errands:
    state, memory = transition.state, transition.memory
    if not state.keeps_records:
        return Errands()
    held, changes = frozenset(awaited(transition).values()), dict(_changes(transition))
    # The Node tells which cards were here before, and a card that starts late may share a UUID.
    if state.awaits_node or state.starting:
        return Errands(held, has_news=bool(changes))
    here = transition.cards_here()
    newcomers = {uuid for uuid, subject in here.items() if memory.inventory[subject].is_newcomer}
    lookups = frozenset(
        Lookup(uuid, uuid in here)
        for uuid in sorted(here.keys() | changes.keys())
        if uuid in newcomers or (uuid, uuid in here) not in state.looked_up
    )
    # A write before the lookup could replace a record that knows more than the state file.
    unread = {lookup.uuid for lookup in lookups}
    writes = {uuid: changes[uuid] for uuid in changes if uuid not in unread}
    return Errands(held, lookups, writes, bool(changes))


def _changes(transition: Transition) -> Iterator[tuple[str, SharedRecord | None]]:
    for uuid, record in transition.memory.cards.items():
        shared = _to_share(transition, uuid, record)
        if _digest(shared) != record.published:
            yield uuid, shared


def _digest(shared: SharedRecord | None) -> str:
    return f"{zlib.crc32(msgspec.json.encode(shared)):08x}" if shared else ""


def _to_share(transition: Transition, uuid: str, record: CardRecord) -> SharedRecord | None:
    """None for a card with nothing to tell, or with no UUID of its own."""
    memory, node = transition.memory, transition.policy.node
    if not (record.failures or record.condemnations or record.cleared or record.elsewhere):
        return None
    cards = memory.inventory.values()
    is_an_address = ":" in uuid and not any(card.uuid == uuid for card in cards)
    if (is_an_address and not record.published) or not identity.own_uuid(uuid, memory.shared_uuids):
        return None
    is_present = any(card.uuid == uuid and not card.is_newcomer for card in cards)
    is_ours = record.failures or any(one.node == node for one in record.condemnations)
    if not (is_ours or record.published or uuid in transition.cards_here()):
        return None  # It came with a cloned disk.
    return SharedRecord(
        uuid,
        node,
        record.serial,
        record.model,
        is_present,
        record.failures,
        record.incidents,
        record.repairs[-MOST_REPAIRS:],
        record.condemnations,
        record.cleared,
        tuple(other.writer for other in record.elsewhere),
    )


def note_written(transition: Transition, uuid: str, written: SharedRecord | None) -> None:
    if record := transition.memory.cards.get(uuid):
        transition.memory.cards[uuid] = replace(record, published=_digest(written))


def go_on_without(transition: Transition, asked: frozenset[Lookup]) -> None:
    """The lookup has failed. These cards are still newcomers, should a later one succeed."""
    transition.memory.gone_on_without |= {lookup.uuid for lookup in asked if lookup.is_here}


def take(transition: Transition, asked: frozenset[Lookup], found: Sequence[SharedRecord]) -> None:
    """`found` has every record of the cards that were asked for, and all of this node's own."""
    memory, here = transition.memory, transition.cards_here()
    own = {record.uuid: record for record in found if record.writer == transition.policy.node}
    for uuid in sorted(own.keys() | {lookup.uuid for lookup in asked}):
        before = _record(transition, uuid)
        if uuid in own and own[uuid].is_of(uuid, before.serial):
            memory.cards[uuid] = _with_own(before, own[uuid])
        elif before.condemnations and uuid in here:  # It has been deleted, and is still needed.
            memory.cards[uuid] = replace(before, published="")
        # The state file may have missed a condemnation that this node has written down.
        was_condemned = bool(before.condemnations or _record(transition, uuid).condemnations)
        if uuid in here and (uuid, True) in asked:
            its = [record for record in found if record.is_of(uuid, before.serial)]
            _take_others(transition, here[uuid], its)
        if uuid in here:
            _act_on_news(transition, uuid, before, was_condemned=was_condemned)
    transition.state.looked_up |= asked
    memory.gone_on_without -= {lookup.uuid for lookup in asked}


def _with_own(record: CardRecord, own: SharedRecord) -> CardRecord:
    if _digest(own) == record.published:
        return record
    theirs = {incident.id: incident for incident in own.incidents}
    ours = {incident.id: incident for incident in record.incidents}
    together = sorted((theirs | ours).values(), key=lambda incident: incident.since)
    record = replace(
        record,
        serial=record.serial or own.serial,
        model=record.model or own.model,
        failures=max(record.failures, own.failures + len(ours.keys() - theirs.keys())),
        incidents=tuple(together[-history.MOST_INCIDENTS :]),
        elsewhere=record.elsewhere
        or tuple(SharedRecord(own.uuid, node) for node in own.earlier_nodes),
        published=_digest(own),
    )
    return _with_verdicts(record, [own])


def _with_verdicts(record: CardRecord, others: Sequence[SharedRecord]) -> CardRecord:
    """With the others' condemnations, clearings and repairs, as far as there is room."""
    ours = SharedRecord("", "", condemnations=record.condemnations, cleared=record.cleared)
    standing = condemnations_in([*others, ours])[:MOST_CONDEMNATIONS]
    cleared = dict.fromkeys(name for one in (*others, ours) for name in one.cleared)
    repairs = {*record.repairs, *(repair for one in others for repair in one.repairs)}
    return replace(
        record,
        condemnations=tuple(replace(one, summary=one.summary[:LONGEST_TEXT]) for one in standing),
        cleared=tuple(cleared)[-condemnation.MOST_CLEARED :],
        repairs=tuple(sorted(repairs, key=lambda repair: (repair.at, repair.reason)))[
            -MOST_REPAIRS:
        ],
    )


def _take_others(transition: Transition, subject: str, found: list[SharedRecord]) -> None:
    memory = transition.memory
    card = memory.inventory[subject]
    record = _record(transition, card.uuid)
    others = [one for one in found if one.writer != transition.policy.node]
    if card.is_newcomer:
        record = _with_verdicts(record, others)
        memory.inventory[subject] = replace(card, is_newcomer=False)
    else:
        faults = condemnation.faults_of(transition, card.uuid)
        if not any(fault.boot_id == transition.boot_id for fault in faults):  # It may have left.
            record = _with_clearings(record, others)
        came_from = {one.writer for one in record.elsewhere}
        others = [one for one in others if one.writer in came_from]
    past = {one.writer: one for one in (*record.elsewhere, *map(_history_in, others))}
    memory.cards[card.uuid] = replace(record, elsewhere=tuple(past.values())[-MOST_EARLIER_NODES:])


def _with_clearings(record: CardRecord, others: list[SharedRecord]) -> CardRecord:
    standing = {one.id for one in record.condemnations}
    cleared = sorted(standing.intersection(name for one in others for name in one.cleared))
    return _with_verdicts(record, [SharedRecord("", "", cleared=tuple(cleared))])


def _history_in(record: SharedRecord) -> SharedRecord:
    latest = record.incidents[-history.MOST_INCIDENTS :]
    return SharedRecord(record.uuid, record.writer, failures=record.failures, incidents=latest)


def _act_on_news(
    transition: Transition, uuid: str, before: CardRecord, *, was_condemned: bool
) -> None:
    after = _record(transition, uuid)
    if was_condemned and not after.condemnations:
        condemnation.lift(transition, uuid)
    faults = [fault for fault in transition.faults.values() if fault.uuid == uuid]
    known = {one.id for one in before.condemnations}
    known |= {Condemnation.of(fault, "").id for fault in faults}
    if any(one.id not in known for one in after.condemnations):
        condemnation.show(transition, uuid)
    if after.repairs != before.repairs:  # It may have failed here before those were known.
        for fault in faults:
            if fault.boot_id == transition.boot_id:
                active = transition.faults[fault.key]
                lifecycle.put(transition, incidents.reconsider(transition, active))
