"""The incidents in each card's record, and what they say of the card and of the node."""

from msgspec.structs import replace

from gpuward.health.state import CardRecord, Case, Memory
from gpuward.health.transition import Transition
from gpuward.model.card_records import (
    LONGEST_TEXT,
    CardIncident,
    SharedRecord,
    Suspicion,
    failures_in,
    incidents_in,
    suspicion_of,
)
from gpuward.model.devices import address_of
from gpuward.model.faults import rank
from gpuward.model.status import CardHistory

MOST_INCIDENTS = 16


def follow(transition: Transition) -> None:
    """An incident stays open to change, and to being charged to another card, as its case does."""
    memory = transition.memory
    charged = {case.charged for case in memory.cases.values()}
    for card, record in list(memory.cards.items()):
        if card in charged or any(incident.ended is None for incident in record.incidents):
            memory.cards[card] = replace(record, incidents=_incidents(transition, card, record))


def _incidents(transition: Transition, card: str, record: CardRecord) -> tuple[CardIncident, ...]:
    cases, listed = transition.memory.cases, {one.id: one for one in record.incidents}
    told_elsewhere = {incident.id for incident in incidents_in(record.elsewhere)}
    for name, case in cases.items():
        if case.charged != card:
            listed.pop(name, None)
        elif not (case.mended or name in told_elsewhere):
            listed[name] = _entry(transition, name, case, listed.get(name))
    for name, incident in listed.items():
        if incident.ended is None and (name not in cases or cases[name].mended):
            listed[name] = replace(incident, ended=transition.now.wall)
    return tuple(listed.values())[-MOST_INCIDENTS:]


def _entry(transition: Transition, name: str, case: Case, old: CardIncident | None) -> CardIncident:
    cause = case.cause
    actions = [fault.action for fault in transition.faults.values() if fault.incident == name]
    return CardIncident(
        name,
        transition.policy.node,
        cause.reason,
        max([*actions, old.action if old else cause.action], key=rank),
        case.since,
        old.pci if old else address_of(cause.subject),
        cause.evidence[:LONGEST_TEXT],
    )


def leave_to(transition: Transition, former_node: str) -> None:
    """The state file is now another node's, and what it holds did not happen in that one."""
    cards = transition.memory.cards
    for card, record in cards.items():
        if record.failures:
            past = SharedRecord(
                card, former_node, failures=record.failures, incidents=record.incidents
            )
            record = replace(record, failures=0, incidents=(), elsewhere=(*record.elsewhere, past))
        cards[card] = replace(record, published="")


def summary(record: CardRecord) -> CardHistory:
    """With what happened to the card in other nodes."""
    here = SharedRecord("", "", failures=record.failures, incidents=record.incidents)
    everywhere = (*record.elsewhere, here)
    return CardHistory(
        failures_in(everywhere),
        record.repairs,
        incidents_in(everywhere),
        next(iter(record.condemnations), None),
        record.load.outcomes if record.load else (),
    )


def suspicion(memory: Memory, now: float) -> Suspicion | None:
    cards = memory.cards.items()
    return suspicion_of(((card, one) for card, record in cards for one in record.incidents), now)
