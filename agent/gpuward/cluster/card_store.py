"""Reads and writes the records of one node's cards. Each request here blocks."""

from collections.abc import Collection
from typing import TYPE_CHECKING

from gpuward.cluster import card_leases, names
from gpuward.cluster.api_types import MERGE_PATCH, Json
from gpuward.model.card_records import SharedRecord

if TYPE_CHECKING:
    from gpuward.cluster.api import Api

PAGE_SIZE = 50  # Records may be large, and the agent has little memory.
CARDS_IN_A_QUERY = 64
PRUNE_SECONDS = 3600.0


class CardStore:
    """One node's side of the cards' records."""

    def __init__(self, api: "Api", namespace: str, node: str) -> None:
        self._api, self._namespace, self._node = api, namespace, node
        self._path = names.leases_path(namespace)
        self._pruned_at: float | None = None

    def look_up(self, uuids: Collection[str]) -> list[SharedRecord]:
        """Every record of these cards, and all that this node has written. Oldest first."""
        cards = sorted(uuids)
        starts = range(0, len(cards), CARDS_IN_A_QUERY)
        queries = [card_leases.query_for(cards[at : at + CARDS_IN_A_QUERY]) for at in starts]
        found = {
            lease["metadata"]["name"]: card_leases.read(lease)
            for query in (*queries, card_leases.written_by(self._node))
            for lease in self._api.list(self._path, query, page_size=PAGE_SIZE)
        }
        oldest_first = sorted(found.values(), key=card_leases.age_order)
        return [stored.record for stored in oldest_first if stored.record]

    def write(self, uuid: str, record: SharedRecord | None) -> None:
        """Sets this node's record of the card, or with None deletes it."""
        name = card_leases.name_of(uuid, self._node)
        existing = next(self._api.list(self._path, names.named(name)), None)
        # A Lease of this name that another node holds would block ours for good.
        if existing and (record is None or names.holder_of(existing) != self._node):
            self._api.delete(self._path, existing)
            existing = None
        if record is None:
            return
        lease = card_leases.lease_for(record)
        if existing:
            self._api.patch(f"{self._path}/{name}", lease, MERGE_PATCH)
        else:
            self._prune(self._api.create_in(self._namespace, self._path, lease))

    def _prune(self, made: Json) -> None:
        """With no controller, whoever adds a record makes room. A node's own clock has no say."""
        now = card_leases.read(made).changed
        if self._pruned_at is not None and now - self._pruned_at < PRUNE_SECONDS:
            return
        leases = self._api.list(self._path, card_leases.ALL_QUERY, page_size=PAGE_SIZE)
        stored = [card_leases.without_history(card_leases.read(lease)) for lease in leases]
        for surplus in card_leases.surplus(stored, now):
            self._api.delete(self._path, surplus.lease)
        self._pruned_at = now
