"""The fleet's cards that have a record, and its suspect nodes."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import asdict, replace

from gpuward.cluster import card_leases, names, node_view, writer
from gpuward.cluster.api_types import Json
from gpuward.cluster.card_leases import StoredRecord
from gpuward.model.card_records import (
    CardIncident,
    Condemnation,
    SharedRecord,
    Suspicion,
    condemnations_in,
    condemns,
    failures_in,
    incidents_in,
    suspicion_of,
)
from gpuward.model.cards import Repair
from gpuward.model.devices import address_of

if TYPE_CHECKING:
    from gpuward.cluster.api import Api

_UNWELL_NODES = {"labelSelector": f"{names.HEALTH_LABEL} in (failed,degraded)", **names.FROM_CACHE}


class CardRow(Struct, frozen=True, kw_only=True):
    """One card, with what every node has written of it."""

    uuid: str  # Empty for a card that has none of its own, and so no record.
    serial: str
    model: str = ""
    node: str  # Where it was last seen.
    pci: str = ""  # Where it last failed in that node.
    is_present: bool = True  # That node has not said that it is gone.
    failures: int = 0
    incidents: tuple[CardIncident, ...] = ()  # Oldest first.
    repairs: tuple[Repair, ...] = ()
    condemnation: Condemnation | None = None  # Set for a card to return.
    writers: tuple[str, ...] = ()


class SuspectNode(Suspicion, frozen=True, kw_only=True):
    """A node in which different cards keep failing."""

    node: str


class CardOverview(Struct, frozen=True):
    """The cards to return come first, and then those that have failed most."""

    cards: list[CardRow]
    suspect_nodes: list[SuspectNode]
    unreadable: list[str]  # The Leases that are labelled as records, and are none.

    @property
    def to_return(self) -> list[CardRow]:
        return [card for card in self.cards if card.condemnation]

    def only(self, name: str) -> "CardOverview":
        return CardOverview([card for card in self.cards if is_named(card, name)], [], [])


def is_named(card: CardRow | SharedRecord, name: str) -> bool:
    return name.strip().lower() in (card.uuid.lower(), card.serial.lower())


def read_records(api: "Api", namespace: str) -> list[StoredRecord]:
    leases = api.list(names.leases_path(namespace), card_leases.ALL_QUERY)
    return list(map(card_leases.read, leases))


def read_cards(api: "Api", namespace: str, now: float) -> CardOverview:
    """It needs `list` on Nodes and on the namespace's Leases."""
    nodes = api.list(names.NODES_PATH, _UNWELL_NODES)
    ours = (node for node in nodes if writer.namespace_of(node) in (None, namespace))
    return overview_of(read_records(api, namespace), ours, now)


def overview_of(stored: list[StoredRecord], nodes: Iterable[Json], now: float) -> CardOverview:
    oldest_first = sorted(stored, key=card_leases.age_order)
    records = [one.record for one in oldest_first if one.record]
    cards = _with_cards_on_nodes(list(map(_row, _by_card(records))), nodes)
    cards = [card for card in cards if card.failures or card.condemnation]
    cards.sort(key=lambda card: (not card.condemnation, -card.failures, card.node, card.uuid))
    unreadable = [one.lease["metadata"]["name"] for one in stored if one.record is None]
    return CardOverview(cards, list(_suspects(records, now)), unreadable)


def _by_card(records: list[SharedRecord]) -> list[list[SharedRecord]]:
    by_uuid: dict[str, list[list[SharedRecord]]] = {}
    for record in records:
        cards = by_uuid.setdefault(record.uuid, [])
        same = (card for card in cards if all(record.is_of(one.uuid, one.serial) for one in card))
        if card := next(same, None):
            card.append(record)
        else:
            cards.append([record])
    return [card for cards in by_uuid.values() for card in cards]


def _row(records: list[SharedRecord]) -> CardRow:
    """`records` are one card's, oldest first."""
    last = _last_holder(records)
    repairs = {repair for record in records for repair in record.repairs}
    return CardRow(
        uuid=last.uuid,
        serial=max(record.serial for record in records),
        model=max(record.model for record in records),
        node=last.writer,
        pci=last.incidents[-1].pci if last.incidents else "",
        is_present=last.is_present,
        failures=failures_in(records),
        incidents=incidents_in(records),
        repairs=tuple(sorted(repairs, key=lambda repair: repair.at)),
        condemnation=next(iter(condemnations_in(records)), None),
        writers=tuple(sorted(record.writer for record in records)),
    )


def _last_holder(records: list[SharedRecord]) -> SharedRecord:
    """The newest record of a node that has the card: one that is off still claims it."""
    left: set[str] = set()
    for record in reversed(records):
        if record.is_present and record.writer not in left:
            return record
        left.update(record.earlier_nodes)
    return records[-1]


def _with_cards_on_nodes(cards: list[CardRow], nodes: Iterable[Json]) -> list[CardRow]:
    """Only its Node tells of a condemned card that has no UUID, or whose agent keeps no records."""
    rows = {(card.uuid, card.serial): card for card in cards}
    for node in nodes:
        name = node["metadata"]["name"]
        for fault in filter(condemns, node_view.recorded_faults(node)):
            key = (fault.uuid, fault.serial) if fault.uuid else (name, fault.subject)
            pci = address_of(fault.subject)
            row = rows.get(key, CardRow(uuid=fault.uuid, serial=fault.serial, node=name, pci=pci))
            if not (row.condemnation or name in row.writers):
                rows[key] = replace(row, condemnation=Condemnation.of(fault, name))
    return list(rows.values())


def _suspects(records: list[SharedRecord], now: float) -> Iterator[SuspectNode]:
    by_node: dict[str, list[tuple[str, CardIncident]]] = {}
    for record in records:
        for incident in record.incidents:
            by_node.setdefault(record.writer, []).append((record.uuid, incident))
    for node, incidents in sorted(by_node.items()):
        if suspicion := suspicion_of(incidents, now):
            yield SuspectNode(**asdict(suspicion), node=node)
