"""The cluster's records of cards, with those that other nodes have written."""

from itertools import count

from gpuward.cluster import card_leases
from gpuward.health.observations import CardLookup, CardWritten
from gpuward.model.card_records import CardIncident, Condemnation, SharedRecord
from gpuward.model.faults import Action, Severity

OTHER, LIAR = "other", "liar"


class Records:
    """The Leases, by name. They outlive the Node."""

    def __init__(self):
        self._leases, self._numbers = {}, count()
        self.is_slow = self.refuses = False

    def put(self, record):
        lease = card_leases.lease_for(record)
        lease["metadata"] |= {"uid": "1", "creationTimestamp": "2024-01-01T00:00:00Z"}
        self._leases[lease["metadata"]["name"]] = lease

    @property
    def all(self):
        return [card_leases.read(lease).record for lease in self._leases.values()]

    def fail_elsewhere(self, uuid, at, *, condemned, writer=OTHER):
        name = f"elsewhere-{next(self._numbers)}"
        incident = CardIncident(name, writer, "xid-48", Action.REPLACE, at, ended=at)
        found = Condemnation(name, writer, "xid-48", Severity.FAILED, "It is worn out", at)
        parts = {"incidents": (incident,), "condemnations": (found,) * condemned}
        self.put(SharedRecord(uuid, writer, failures=1, **parts))

    def clear_elsewhere(self, uuid):
        """A person clears, on yet another node, all that the card arrives there with."""
        its = [record for record in self.all if record.uuid == uuid]
        names = tuple(one.id for record in its for one in record.condemnations)
        self.put(SharedRecord(uuid, f"bench-{next(self._numbers)}", cleared=names))

    def drop_lies(self):
        leases = self._leases.items()
        self._leases = {name: one for name, one in leases if one["spec"]["holderIdentity"] != LIAR}

    def drop_lie_about(self, uuid):
        self._leases.pop(card_leases.name_of(uuid, LIAR), None)

    def run(self, errands, node):
        """The result of the next errand, or None if there is none for now."""
        if self.is_slow:
            return None
        if self.refuses:
            return CardLookup(errands.lookups, None) if errands.held and errands.lookups else None
        if errands.lookups:
            uuids = {lookup.uuid for lookup in errands.lookups}
            found = [one for one in self.all if one.uuid in uuids or one.writer == node]
            return CardLookup(errands.lookups, found)
        for uuid, record in errands.writes.items():
            if record:
                self.put(record)
            else:
                self._leases.pop(card_leases.name_of(uuid, node), None)
            return CardWritten(uuid, record)
        return None
