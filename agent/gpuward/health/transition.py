"""One step of the health machine, while it is being worked out."""

from collections.abc import Collection, Iterable
from typing import NamedTuple, TypeVar

from msgspec import Struct
from msgspec.structs import astuple

from gpuward.health.state import HealthState, Policy, suspects_in
from gpuward.model.cards import KnownCard
from gpuward.model.components import Component
from gpuward.model.events import HealthEvent
from gpuward.model.faults import NODE, Fault
from gpuward.model.moments import Moment

S = TypeVar("S", bound=Struct)


class Step(NamedTuple):
    """The result of one step: the next state, and the events to publish."""

    state: HealthState
    events: list[HealthEvent]


def _copied(original: S) -> S:
    """One level deep, which is enough: what the dicts hold is replaced, and never changed."""
    values = astuple(original)
    return type(original)(*[value.copy() if type(value) is dict else value for value in values])


class Transition:
    """The change from one `HealthState` to the next, while it is being made.

    Each function in `machine` makes one, hands it to the modules that have a say, and returns its
    state and events as a `Step`. Those modules change `state` freely, because it is a copy: the
    caller's state stays as it was, which is what keeps the machine pure.
    """

    def __init__(self, state: HealthState, policy: Policy, now: Moment) -> None:
        self.policy = policy
        self.now = now
        self.state = _copied(state)
        self.state.memory = _copied(state.memory)
        self.state.calm = None  # Any change may make the next full pass come out differently.
        self.events: list[HealthEvent] = []
        # Short names for parts of `state`.
        self.memory = self.state.memory
        self.boot_id = self.memory.boot_id
        self.faults = self.memory.faults
        # The debounce tracks that this step may change: the accelerators', or one source's.
        self.tracks = self.state.tracks
        self.observed: set[str] = set()  # The fault keys that a check has reported on in this step.

    def card_at(self, subject: str) -> KnownCard | None:
        """A card from an earlier boot counts only once no other card can turn up in its slot."""
        card = self.memory.inventory.get(subject)
        is_presumed = self.memory.identified and self.state.settled
        return card if card and (card.boot_id == self.boot_id or is_presumed) else None

    def cards_here(self) -> dict[str, str]:
        """By UUID, the subjects of the cards that have answered in this boot and not left."""
        return {
            card.uuid: subject
            for subject, card in self.memory.inventory.items()
            if card.uuid and card.boot_id == self.boot_id and subject not in self.state.absent
        }

    def is_on_a_presumed_card(self, fault: Fault) -> bool:
        """It was raised in this boot, on a slot whose card has answered only in an earlier one."""
        card = self.memory.inventory.get(fault.subject)
        return card is not None and fault.boot_id == self.boot_id != card.boot_id

    def faults_in(self, incident: str) -> list[Fault]:
        return [fault for fault in self.faults.values() if fault.incident == incident]

    def component_at(self, subject: str) -> Component | None:
        for source in self.state.sources.values():
            if subject in source.components:
                return source.components[subject]
        return None

    def is_real(self, subject: str) -> bool:
        """A kernel line can name any address, whether or not anything that we watch is there."""
        is_a_card = subject in self.state.vendors or subject in self.memory.inventory
        return is_a_card or subject == NODE or self.component_at(subject) is not None

    def has_room(self, table: Collection[str], key: str, subject: str, most: int) -> bool:
        """Addresses that are no device get an eighth of a table, so they crowd out no device."""
        return key in table or len(table) < (most if self.is_real(subject) else most // 8)

    def have_passed(self, subjects: Iterable[str]) -> bool:
        """Has each device answered in two cycles running, with no check that looks bad?"""
        suspects, watches = suspects_in(self.state.tracks), self.state.watches
        return all(
            subject in watches and watches[subject].cycles > 1 and subject not in suspects
            for subject in subjects
        )

    def has_passed(self, subject: str) -> bool:
        """A subject with no readings, such as an NVSwitch, passes when every device has."""
        devices = self.state.answering
        if subject in devices:
            return self.have_passed([subject])
        is_whole = self.state.counted and subject not in self.state.absent
        return is_whole and bool(devices) and self.have_passed(devices)
