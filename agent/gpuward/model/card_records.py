"""A card's record as the cluster keeps it, and what several of them add up to.

Each node writes a record of its own for a card, and never changes another's. Nothing in them is
ordered by a clock: a condemnation stands until some record lists its id as cleared.
"""

import zlib
from collections.abc import Iterable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from gpuward.model.cards import Repair
from gpuward.model.faults import Action, Fault, Origin, Severity

# A node is suspect once this many different cards have failed in it within this time.
SUSPECT_CARDS, SUSPECT_DAYS = 3, 30
LONGEST_TEXT = 200
_MISSING = "device-missing"  # It says little of a card, which may only have been taken out.
_LONGEST_NAME = 253
_YEAR_3000 = 32503680000


class CardIncident(Struct, frozen=True, omit_defaults=True):
    """An incident that a card has caused. Times are Unix time."""

    id: str
    node: str
    reason: str
    action: Action
    since: float
    pci: str = ""
    evidence: str = ""
    ended: float | None = None  # When the card passed again, or left the node.


class Condemnation(Struct, frozen=True):
    """A node's finding that no repair will mend a card."""

    id: str
    node: str
    reason: str
    severity: Severity
    summary: str
    since: float
    told_by: str = ""  # The node whose record it was read from, if that is another.

    @property
    def where(self) -> str:
        return f"{self.node} (by the record of {self.told_by})" if self.told_by else self.node

    @classmethod
    def of(cls, fault: Fault, node: str) -> "Condemnation":
        """The same fault gives the same id, so that a lost state file changes nothing."""
        name = f"{int(fault.since * 1000):x}-{zlib.crc32(fault.reason.encode()):08x}"
        summary = fault.summary[:LONGEST_TEXT]
        return cls(name, node, fault.reason, fault.own_severity, summary, fault.since)


def condemns(fault: Fault) -> bool:
    """Whether it says that its card is to be returned."""
    return (
        fault.action is Action.REPLACE
        and fault.own_severity is not Severity.NOTICE
        and fault.origin is not Origin.NODE
        and fault.reason != _MISSING
        and not (fault.clears or fault.drill or fault.component)
    )


class SharedRecord(Struct, frozen=True, omit_defaults=True):
    """What one node, its `writer`, has to tell of one card."""

    uuid: str
    writer: str
    serial: str = ""
    model: str = ""
    is_present: bool = False  # The card was in that node when it last looked.
    failures: int = 0  # In that node. Only the latest are listed in `incidents`.
    incidents: tuple[CardIncident, ...] = ()
    repairs: tuple[Repair, ...] = ()
    condemnations: tuple[Condemnation, ...] = ()
    cleared: tuple[str, ...] = ()  # The ids of condemnations that a person has cleared.
    earlier_nodes: tuple[str, ...] = ()  # Those whose records came with the card.

    @property
    def is_plausible(self) -> bool:
        """Whether its count can be added up, its times are dates, and its names can be kept."""
        times = [repair.at for repair in self.repairs] + [one.since for one in self.condemnations]
        times += [time for one in self.incidents for time in (one.since, one.ended or 0)]
        names = [*self.cleared, *(repair.reason for repair in self.repairs)]
        names += [name for one in self.condemnations for name in (one.id, one.node, one.reason)]
        return (
            0 <= self.failures < 10**6
            and all(0 <= time < _YEAR_3000 for time in times)
            and all(len(name) <= _LONGEST_NAME for name in names)
        )

    def is_of(self, uuid: str, serial: str) -> bool:
        """Two cards can give one UUID, and then their serial numbers tell them apart."""
        return self.uuid == uuid and (self.serial == serial or not (self.serial and serial))


class Suspicion(Struct, frozen=True):
    """Different cards keep failing in this node, so the node itself may be to blame."""

    cards: tuple[str, ...]  # Their UUIDs, or the addresses of those with none.
    incidents: int
    since: float  # When the first of those began.
    pci: str = ""  # The slot, if it was the same one every time.

    @property
    def summary(self) -> str:
        failed = f"{len(self.cards)} different cards have failed here in {SUSPECT_DAYS} days"
        if self.pci:
            return f"{failed}, all at {self.pci}. Check that slot, its riser, power and cooling."
        return f"{failed}. Check the node's board, power and cooling before replacing another."


def incidents_in(records: Iterable[SharedRecord]) -> tuple[CardIncident, ...]:
    """Oldest first, and each once: a node that is renamed tells of an open one a second time."""
    found = {incident.id: incident for record in records for incident in record.incidents}
    return tuple(sorted(found.values(), key=lambda incident: incident.since))


def failures_in(records: Sequence[SharedRecord]) -> int:
    unlisted = sum(max(record.failures - len(record.incidents), 0) for record in records)
    return len(incidents_in(records)) + unlisted


def condemnations_in(records: Sequence[SharedRecord]) -> tuple[Condemnation, ...]:
    """Those that stand, oldest first."""
    cleared = {name for record in records for name in record.cleared}
    found: dict[str, Condemnation] = {}
    for record in records:
        for one in record.condemnations:
            if record.writer:
                one = replace(one, told_by="" if record.writer == one.node else record.writer)
            if one.id not in found or not one.told_by:
                found[one.id] = one
    standing = (one for one in found.values() if one.id not in cleared)
    return tuple(sorted(standing, key=lambda one: one.since))


def suspicion_of(incidents: Iterable[tuple[str, CardIncident]], now: float) -> Suspicion | None:
    """`incidents` are one node's, each with its card."""
    recent = [
        (card, incident)
        for card, incident in incidents
        if now - incident.since < SUSPECT_DAYS * 86400 and incident.reason != _MISSING
    ]
    cards = sorted({card for card, _ in recent})
    if len(cards) < SUSPECT_CARDS:
        return None
    slots = {incident.pci for _, incident in recent}
    since = min(incident.since for _, incident in recent)
    return Suspicion(tuple(cards), len(recent), since, slots.pop() if len(slots) == 1 else "")
