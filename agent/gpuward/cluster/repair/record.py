"""Reads and writes the annotation `gpuward.io/repair`. No I/O."""

import msgspec

from gpuward.cluster import names
from gpuward.cluster.api_types import Json
from gpuward.cluster.repair.interface import Hold, Record
from gpuward.model.tolerant import salvage

# A hold that nothing has renewed ends this long after its step's deadline, so no taint is for ever.
HOLD_MARGIN = 600.0


def text_of(record: Record | None) -> str | None:
    return None if record is None else msgspec.json.encode(record).decode()


def text_on(node: Json) -> str | None:
    return names.annotations_of(node).get(names.REPAIR_ANNOTATION)


def record_on(node: Json) -> Record | None:
    """One that cannot be read is empty and not absent, since a Lease may still go with it."""
    text = text_on(node)
    if text is None:
        return None
    try:
        return salvage(msgspec.json.decode(text), Record)
    except msgspec.DecodeError:
        return Record()


def hold_on(node: Json, now: float) -> Hold:
    record = record_on(node) or Record()
    deadline = record.status.deadline if record.status else None
    return Hold.NONE if deadline is not None and now > deadline + HOLD_MARGIN else record.hold


def patch(node: Json, text: str | None) -> Json:
    return names.metadata_patch(node, annotations={names.REPAIR_ANNOTATION: text})
