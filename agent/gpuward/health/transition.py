"""The next state while it is being worked out."""

from collections.abc import Collection, Iterable
from typing import NamedTuple, TypeVar

from msgspec import Struct
from msgspec.structs import astuple

from gpuward.health.state import HealthState, Policy, suspects_in
from gpuward.model.cards import KnownCard
from gpuward.model.events import HealthEvent
from gpuward.model.faults import NODE
from gpuward.model.moments import Moment

S = TypeVar("S", bound=Struct)


class Step(NamedTuple):
    state: HealthState
    events: list[HealthEvent]


def _copied(original: S) -> S:
    fields = astuple(original)
    return type(original)(*[one.copy() if type(one) is dict else one for one in fields])


class Draft:
    """A copy of the state that may be changed, with the events that its changes call for."""

    def __init__(self, state: HealthState, policy: Policy, now: Moment) -> None:
        self.policy, self.now = policy, now
        self.state = _copied(state)
        self.state.calm = None
        self.memory = self.state.memory = _copied(state.memory)
        self.boot_id, self.faults = self.memory.boot_id, self.memory.faults
        self.events: list[HealthEvent] = []
        self.observed: set[str] = set()  # The keys that a check has spoken of in this step.

    def card_at(self, subject: str) -> KnownCard | None:
        """One from an earlier boot counts only once no other card can turn up in its slot."""
        card = self.memory.inventory.get(subject)
        is_presumed = self.memory.identified and self.state.settled
        return card if card and (card.boot_id == self.boot_id or is_presumed) else None

    def is_real(self, subject: str) -> bool:
        """A kernel line can name any address, whether or not a device of ours is there."""
        return subject in self.state.vendors or subject in self.memory.inventory or subject == NODE

    def has_room(self, table: Collection[str], key: str, subject: str, most: int) -> bool:
        """Addresses that are no device get an eighth of a table, so they crowd out no device."""
        return key in table or len(table) < (most if self.is_real(subject) else most // 8)

    def have_passed(self, subjects: Iterable[str]) -> bool:
        """Has each answered in two cycles running, with no check in doubt?"""
        suspects, watches = suspects_in(self.state.tracks), self.state.watches
        return all(
            subject in watches and watches[subject].cycles > 1 and subject not in suspects
            for subject in subjects
        )

    def has_passed(self, subject: str) -> bool:
        """What no listed device can speak for needs all of them present and well."""
        devices = self.state.answering
        if subject in devices:
            return self.have_passed([subject])
        is_whole = self.state.counted and subject not in self.state.absent
        return is_whole and bool(devices) and self.have_passed(devices)
