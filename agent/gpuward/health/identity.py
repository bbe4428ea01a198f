"""Which card is which. A card is its UUID, and a machine is its set of cards.

`take_census` compares the cards that are remembered with those that the driver names and those on
the PCI bus. Nothing else decides that a card has moved or was replaced.
"""

import re
from collections import Counter
from collections.abc import Iterable
from enum import Enum, auto
from functools import lru_cache

from msgspec import Struct
from msgspec.structs import replace

from gpuward.health import xid_rules
from gpuward.health.catalogue import MISSING, Catalogue
from gpuward.health.state import Memory, Scene
from gpuward.model.cards import KnownCard
from gpuward.model.devices import Device, address_of
from gpuward.model.drivers import DriverState
from gpuward.model.faults import Fault
from gpuward.model.readings import Sample, SampleStatus
from gpuward.model.signals import Signal
from gpuward.model.vendors import Vendor

UNLISTED = (SampleStatus.MISSING, SampleStatus.UNWATCHED)
_CATALOGUE = Catalogue()  # No override changes which faults are a fall off the bus.
_NOUNS = "|".join(vendor.spec.noun for vendor in Vendor)
_NO_IDENTITY = re.compile(rf"(?:(?:{_NOUNS})-)?(?:0x)?(?:[0 -]*|[f-]+|n/?a|none|unknown)", re.I)


class Fate(Enum):
    """What has become of a card that is remembered."""

    SAME = auto()
    MOVED = auto()
    SILENT = auto()  # Something is in its slot, and has not said who it is.
    HANDED_OVER = auto()
    MISSING = auto()
    REPLACED = auto()
    FOREIGN = auto()  # It belongs to another machine.
    UNDECIDED = auto()  # Too little answers to tell.


class Census(Struct, frozen=True):
    """The result of comparing the remembered cards with those that are here."""

    inventory: dict[str, KnownCard]
    fates: dict[str, Fate]  # By the subject that each card had before.
    subjects: dict[str, str]  # From that to its subject now, unless it is replaced or foreign.
    shared_uuids: frozenset[str]
    identified: bool | None  # Is it known which machine this is? None while no card answers.
    settled: bool  # Every listed device has had its chance to say who it is.


def take_census(memory: Memory, scene: Scene) -> Census:
    return _Comparison(memory, scene).census()


@lru_cache(maxsize=256)
def _is_placeholder(uuid: str) -> bool:
    return _NO_IDENTITY.fullmatch(uuid) is not None


def own_uuid(uuid: str, shared: frozenset[str]) -> str:
    """The UUID, or "" if it is a placeholder or several cards give it."""
    return "" if uuid in shared or _is_placeholder(uuid) else uuid


def spare_subject(card: KnownCard) -> str:
    """The subject for a card whose slot another card has taken."""
    return card.uuid or f"was-{card.pci}"


def is_starting(scene: Scene, vendor: Vendor) -> bool:
    """Are devices that the driver lists still to be heard from?"""
    report, listed = scene.drivers.get(vendor), _listed(scene.samples.values(), vendor)
    is_short = (
        report is not None and report.state is DriverState.OPEN and report.listed > len(listed)
    )
    return is_short or any(sample.status is SampleStatus.STARTING for sample in listed)


def _listed(samples: Iterable[Sample], vendor: Vendor) -> list[Sample]:
    return [
        sample
        for sample in samples
        if sample.device.vendor is vendor and sample.status not in UNLISTED
    ]


def _handed_over(scene: Scene) -> set[str]:
    return {key for key, function in (scene.bus or {}).items() if function.is_handed_over}


def locate_silent(memory: Memory, scene: Scene) -> list[tuple[Sample, str]]:
    """Addresses for listed devices that cannot give their own, if just enough are left over."""
    found: list[tuple[Sample, str]] = []
    for vendor in scene.drivers:
        listed = _listed(scene.samples.values(), vendor)
        silent = [sample for sample in listed if not (sample.device.pci or sample.up)]
        if not silent or is_starting(scene, vendor):
            continue
        taken = {sample.device.pci for sample in listed} | set(map(address_of, _handed_over(scene)))
        for addresses in _candidate_addresses(memory, scene, vendor):
            if len(addresses - taken) == len(silent):
                # Drivers number their devices in the order of the bus.
                silent.sort(key=lambda sample: sample.device.index)
                found += zip(silent, sorted(addresses - taken), strict=True)
                break
    return found


def _candidate_addresses(memory: Memory, scene: Scene, vendor: Vendor) -> list[set[str]]:
    """Guesses at where all of a vendor's listed devices are, the likeliest first."""
    functions = [function for function in (scene.bus or {}).values() if function.is_bound]
    on_bus = {function.address for function in functions if function.vendor is vendor}
    cards = [card for card in memory.inventory.values() if card.vendor is vendor and card.pci]
    of_this_boot = on_bus | {card.pci for card in cards if card.boot_id == memory.boot_id}
    reports: list[Signal | Fault] = [*memory.unconfirmed.values(), *memory.faults.values()]
    fallen = {address_of(report.subject) for report in reports if _says_it_fell(report, memory)}
    ever_known = on_bus | {card.pci for card in cards}
    return [of_this_boot, on_bus, of_this_boot | (fallen - {""}), ever_known]


def _says_it_fell(report: Signal | Fault, memory: Memory) -> bool:
    if isinstance(report, Signal):
        return xid_rules.entry_for(report, _CATALOGUE).is_fall_off_the_bus
    # A missing card is one that the driver does not list, so it is none of the silent ones.
    could_be_listed = report.reason != MISSING and report.boot_id == memory.boot_id
    return could_be_listed and _CATALOGUE[report.reason].is_fall_off_the_bus


class _Comparison:
    """The steps of one census.

    First the known cards are looked for among the named ones, which are those that have given
    their identity. Of the rest, a whole set with no card here is another machine's. Any other is
    presumed to be in a silent slot, has been replaced, or is missing.
    """

    def __init__(self, memory: Memory, scene: Scene) -> None:
        self._scene, self._boot_id = scene, memory.boot_id
        listed = {
            key: sample for key, sample in scene.samples.items() if sample.status not in UNLISTED
        }
        self._named = {
            key: sample.device for key, sample in listed.items() if sample.up or sample.device.uuid
        }
        uuids = Counter(device.uuid for device in self._named.values() if device.uuid)
        self._shared = memory.shared_uuids | {uuid for uuid, count in uuids.items() if count > 1}
        self._known = {
            subject: replace(card, uuid="") if card.uuid in self._shared else card
            for subject, card in memory.inventory.items()
        }
        # Slots that hold something that has not said who it is.
        self._silent = (listed.keys() | (scene.bus or {}).keys()) - self._named.keys()
        # A device that has not said where it is either could be any card.
        self._unplaced = any(not listed[key].device.pci for key in self._silent & listed.keys())
        self._is_starting = any(is_starting(scene, vendor) for vendor in scene.drivers)
        self._fates: dict[str, Fate] = {}
        self._subjects: dict[str, str] = {}
        self._inventory: dict[str, KnownCard] = {}

    def census(self) -> Census:
        ours = self._find_known_cards()
        # A set of cards is named after the first that was seen of it.
        machine = min(ours) if ours else f"{self._boot_id}/{min(self._named, default='')}"
        self._enter_named_cards(machine)
        rest = {key: card for key, card in self._known.items() if key not in self._fates}
        others = {card.machine for card in rest.values()} - ours - {""}
        foreign = {other for other in others if self._is_foreign(other, rest)}
        for vendor in {card.vendor for card in rest.values()}:
            self._presume_moves(rest, ours, vendor)
        settled = self._is_settled(rest)
        for subject, card in rest.items():
            if card.machine in foreign:
                self._fates[subject] = Fate.FOREIGN
            elif card.machine in ours:
                rest[subject] = replace(card, machine=machine)
        if settled:
            self._find_replacements(rest, others)
        for subject, card in rest.items():
            if subject not in self._fates:
                self._keep(subject, card, is_ours=card.machine not in others, settled=settled)
        undecided = others & {card.machine for card in self._inventory.values()}
        identified = not undecided if self._named else None
        return Census(
            self._inventory, self._fates, self._subjects, self._shared, identified, settled
        )

    def _find_known_cards(self) -> set[str]:
        """By UUID, or where there is none by slot. Returns the machines that they are of."""
        by_uuid = {card.uuid: subject for subject, card in self._known.items() if card.uuid}
        uuids = {key: own_uuid(device.uuid, self._shared) for key, device in self._named.items()}
        found = {by_uuid[uuid]: key for key, uuid in uuids.items() if uuid in by_uuid}
        machines = {self._known[subject].machine for subject in found}
        for key in self._named.keys() - found.values() - found.keys():
            card, device = self._known.get(key), self._named[key]
            if card and not (card.uuid and device.uuid) and _could_be(card, device):
                found[key] = key
                if card.model or card.boot_id:  # Else it has never answered.
                    machines.add(card.machine)
        for subject, key in found.items():
            self._subjects[subject] = key
            self._fates[subject] = Fate.SAME if subject == key else Fate.MOVED
        return machines - {""}

    def _enter_named_cards(self, machine: str) -> None:
        before = {key: subject for subject, key in self._subjects.items()}
        for key, device in self._named.items():
            old = self._known[before[key]] if key in before else None
            is_unmoved = old is not None and before[key] == key
            uuid = own_uuid(device.uuid, self._shared) or (old.uuid if old else "")
            self._inventory[key] = KnownCard(
                device.vendor,
                device.pci,
                uuid,
                device.serial,
                device.model,
                device.shares_slot,
                on_bus=key in (self._scene.bus or ()) or bool(old and is_unmoved and old.on_bus),
                boot_id=self._boot_id,
                machine=machine,
                is_new=old is None or (is_unmoved and old.is_new),
                is_newcomer=bool(uuid) and (old is None or old.is_newcomer or old.uuid != uuid),
            )

    def _is_foreign(self, machine: str, rest: dict[str, KnownCard]) -> bool:
        """Other cards answer, and nothing that is silent could be one of this machine's."""
        slots = {card.slot for card in rest.values() if card.machine == machine}
        slots -= _handed_over(self._scene)  # Those will never answer.
        could_be_here = self._is_starting or self._unplaced or slots & self._silent
        return bool(self._named) and not could_be_here

    def _presume_moves(self, rest: dict[str, KnownCard], ours: set[str], vendor: Vendor) -> None:
        """As many cards are unaccounted for as there are new silent slots: there they are."""
        cards = {key: card for key, card in rest.items() if card.vendor is vendor}
        claimed = {card.slot for card in cards.values() if card.boot_id or not card.is_new}
        slots = sorted(key for key in self._silent - claimed if self._holds_one_of(key, vendor))
        strays = [key for key, card in cards.items() if card.slot not in self._silent]
        could_move = all(
            cards[key].machine in ours and cards[key].boot_id != self._boot_id for key in strays
        )
        if len(slots) != len(strays) or not could_move or self._is_starting or self._unplaced:
            return
        strays.sort(key=lambda key: cards[key].pci)
        for subject, slot in zip(strays, slots, strict=True):
            self._fates[subject], self._subjects[subject] = Fate.MOVED, slot
            self._inventory[slot] = replace(
                rest.pop(subject), pci=address_of(slot), machine=min(ours), displaced=False
            )
            self._silent.remove(slot)
            if rest.pop(slot, None):  # It stood for whichever card was there.
                self._fates[slot], self._subjects[slot] = Fate.SILENT, slot

    def _holds_one_of(self, key: str, vendor: Vendor) -> bool:
        function = (self._scene.bus or {}).get(key)
        if function is None:
            return self._scene.samples[key].device.vendor is vendor
        return function.vendor is vendor and bool(function.driver)

    def _is_settled(self, rest: dict[str, KnownCard]) -> bool:
        """Is each silent device in the slot of a card that has not been found elsewhere?"""
        bus, claimed = self._scene.bus or {}, {card.slot for card in rest.values()}
        unclaimed = (self._silent - claimed) & {key for key in bus if bus[key].is_bound}
        vendors = {card.vendor for card in rest.values()}
        could_have_moved = any(bus[key].vendor in vendors for key in unclaimed)
        return not (self._is_starting or self._unplaced or could_have_moved)

    def _find_replacements(self, rest: dict[str, KnownCard], others: set[str]) -> None:
        """Replaced means that another card is there: in its slot, or new since it was last seen."""
        for subject, card in rest.items():
            occupant = self._inventory.get(card.slot) if card.slot in self._named else None
            # One that never answered, or is known only from its fault, is known only by its slot.
            is_only_a_slot = not (card.machine and (card.uuid or card.boot_id))
            has_given_way = occupant and (occupant.is_new or card.displaced or is_only_a_slot)
            if subject not in self._fates and has_given_way:
                self._replace(subject, card.slot)
        for subject, card in rest.items():
            is_ours = card.machine and card.machine not in others
            is_gone = card.boot_id != self._boot_id and card.slot not in self._silent
            if subject not in self._fates and is_ours and is_gone:
                for key, other in self._inventory.items():
                    if other.is_new and other.vendor is card.vendor:
                        self._replace(subject, key)
                        break

    def _replace(self, subject: str, key: str) -> None:
        self._fates[subject] = Fate.REPLACED
        self._inventory[key] = replace(self._inventory[key], is_new=False)

    def _keep(self, subject: str, card: KnownCard, *, is_ours: bool, settled: bool) -> None:
        """A card that does not answer stays in the inventory."""
        if card.slot in self._named and self._inventory[card.slot].is_new:
            card = replace(card, displaced=True)
        is_taken = card.slot in self._inventory or (
            card.slot != subject and card.slot in self._known and card.slot not in self._fates
        )
        if is_taken or subject in self._named:
            new_subject = spare_subject(card)
        else:
            new_subject = card.slot or subject
        function = (self._scene.bus or {}).get(new_subject)
        if function and function.is_handed_over:
            fate = Fate.HANDED_OVER
        elif new_subject in self._silent:
            fate = Fate.SILENT
        else:
            fate = Fate.MISSING if self._named and is_ours and settled else Fate.UNDECIDED
        if fate is Fate.MISSING and card.uuid and card.boot_id != self._boot_id:
            card = replace(card, is_newcomer=True)  # It may be in another node meanwhile.
        self._fates[subject] = fate
        self._subjects[subject] = new_subject
        self._inventory[new_subject] = card


def _could_be(card: KnownCard, device: Device) -> bool:
    models_agree = card.model == device.model or not (card.model and device.model)
    return card.vendor is device.vendor and models_agree


def merge(inventory: dict[str, KnownCard], cards: Iterable[KnownCard]) -> dict[str, KnownCard]:
    """Add cards that were remembered elsewhere. The next census says whose they are."""
    merged, cards = dict(inventory), list(cards)
    subjects = {card.uuid: subject for subject, card in inventory.items() if card.uuid}
    machines = {
        card.machine: inventory[subjects[card.uuid]].machine
        for card in cards
        if card.machine and card.uuid in subjects
    }
    for card in cards:
        if card.uuid in subjects:
            if card.machine:
                known = merged[subjects[card.uuid]]
                displaced = known.displaced or (card.displaced and card.slot == known.slot)
                merged[subjects[card.uuid]] = replace(
                    known,
                    is_new=False,
                    displaced=displaced,
                    is_newcomer=known.is_newcomer and card.is_newcomer,
                )
            continue
        holder = merged.get(card.slot)
        is_free = card.pci and not (holder and (holder.uuid or holder.boot_id))
        if card.uuid or is_free:
            subject = card.slot if is_free else spare_subject(card)
            merged[subject] = replace(card, machine=machines.get(card.machine, card.machine))
            if card.uuid:
                subjects[card.uuid] = subject
    return merged
