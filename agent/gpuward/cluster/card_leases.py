"""Cards' records as Leases: one for each card and node, held by the node that wrote it. No I/O.

They are not ConfigMaps, since the right to write those would reach the agents' own settings.
"""

from collections.abc import Collection, Iterable
from datetime import datetime
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from gpuward.cluster import names
from gpuward.cluster.api_types import Json
from gpuward.model.card_records import SharedRecord, condemnations_in
from gpuward.model.tolerant import salvage

MOST_RECORDS = 2000
KEPT_SECONDS = 365 * 86400  # After its last change, unless the card is condemned.
ALL_QUERY = {"labelSelector": names.CARD_LABEL}


class StoredRecord(NamedTuple):
    """A Lease that is labelled as a card's record. `record` is None if it cannot be read."""

    lease: Json  # Only what it takes to change or delete it.
    record: SharedRecord | None
    changed: float  # By the API server's clock.


def name_of(uuid: str, node: str) -> str:
    return f"gpuward-card-{names.digest(uuid)}-{names.digest(node)}"


def query_for(uuids: Collection[str]) -> dict[str, str]:
    return {"labelSelector": f"{names.CARD_LABEL} in ({','.join(map(names.digest, uuids))})"}


def written_by(node: str) -> dict[str, str]:
    return {"labelSelector": f"{names.CARD_LABEL},{names.NODE_LABEL}={names.digest(node)}"}


def lease_for(record: SharedRecord) -> Json:
    """It has no owner, so that it outlives the Node."""
    metadata = {
        "name": name_of(record.uuid, record.writer),
        "labels": {
            names.CARD_LABEL: names.digest(record.uuid),
            names.NODE_LABEL: names.digest(record.writer),
        },
        "annotations": {names.CARD_ANNOTATION: msgspec.json.encode(record).decode()},
    }
    return {"metadata": metadata, "spec": {"holderIdentity": record.writer}}


def read(lease: Json) -> StoredRecord:
    metadata = lease["metadata"]
    writes = (entry.get("time", "") for entry in metadata.get("managedFields", ()))
    changed = datetime.fromisoformat(max([metadata["creationTimestamp"], *writes])).timestamp()
    handle = {"metadata": {"name": metadata["name"], "uid": metadata["uid"]}}
    return StoredRecord(handle, _record_in(lease), changed)


def _record_in(lease: Json) -> SharedRecord | None:
    """The admission policy vouches for the holder alone, so the text must agree with that."""
    try:
        text = names.annotations_of(lease)[names.CARD_ANNOTATION]
        record = salvage(msgspec.json.decode(text), SharedRecord)
    except (KeyError, msgspec.DecodeError):
        return None
    is_honest = (
        record.writer == names.holder_of(lease)
        and lease["metadata"]["name"] == name_of(record.uuid, record.writer)
        and names.labels_of(lease).get(names.CARD_LABEL) == names.digest(record.uuid)
        and record.is_plausible
    )
    if not is_honest:
        return None
    own = tuple(incident for incident in record.incidents if incident.node == record.writer)
    return replace(record, incidents=own)


def age_order(stored: StoredRecord) -> tuple[float, int]:
    """The server's times are whole seconds. Within one, a card has been to more nodes later."""
    return stored.changed, len(stored.record.earlier_nodes) if stored.record else 0


def without_history(stored: StoredRecord) -> StoredRecord:
    """All that `surplus` needs, in a fraction of the memory."""
    if (record := stored.record) is None:
        return stored
    return stored._replace(record=replace(record, incidents=(), repairs=(), earlier_nodes=()))


def surplus(stored: Iterable[StoredRecord], now: float) -> list[StoredRecord]:
    """What must go: the old, and then the oldest past the limit, with condemned cards last.

    A card's records go together. One that is left alone could miss the `clear` in another.
    """
    by_card: dict[str, list[StoredRecord]] = {}
    for one in stored:
        card = one.record.uuid if one.record else one.lease["metadata"]["name"]
        by_card.setdefault(card, []).append(one)

    def worth(card: list[StoredRecord]) -> tuple[bool, float]:
        is_condemned = bool(condemnations_in([one.record for one in card if one.record]))
        return is_condemned, max(one.changed for one in card)

    found, left = [], sum(map(len, by_card.values()))
    for card in sorted(by_card.values(), key=worth):
        is_condemned, changed = worth(card)
        if left > MOST_RECORDS or (not is_condemned and now - changed > KEPT_SECONDS):
            found += card
            left -= len(card)
    return found
