"""Cards that the driver should list and does not: missing, or unable to start."""

from typing import NamedTuple

from gpuward.health import identity, presence
from gpuward.health.catalogue import INIT_FAILED, MISSING
from gpuward.health.debounce import Evidence, Timing, observe
from gpuward.health.state import HealthState, Scene
from gpuward.health.transition import Transition
from gpuward.model.cards import KnownCard
from gpuward.model.drivers import DriverState
from gpuward.model.faults import NODE, Fault, fault_key
from gpuward.model.readings import SampleStatus
from gpuward.model.vendors import Vendor


class Absence(NamedTuple):
    """The fault that one absent card calls for, and how long to wait first."""

    reason: str
    evidence: Evidence
    grace_from: float = 0
    raise_after: float = 0


class _Count(NamedTuple):
    """The result of comparing the drivers' lists with what should be there."""

    absences: dict[str, Absence]  # By subject.
    is_certain: bool  # Each card that there is, or should be, is accounted for.


def check(transition: Transition, scene: Scene) -> None:
    count, state = _count_cards(transition, scene), transition.state
    for subject, absence in count.absences.items():
        timing = Timing(scene.scanned_at, absence.grace_from, absence.raise_after)
        observe(transition, subject, absence.reason, absence.evidence, timing)
    for fault in list(transition.faults.values()):
        if _has_returned(state, fault, count):
            observe(transition, fault.subject, fault.reason, False, Timing(scene.scanned_at))
    keys = (fault_key(subject, absence.reason) for subject, absence in count.absences.items())
    state.counted = count.is_certain and not any(key in state.tracks for key in keys)


def _count_cards(transition: Transition, scene: Scene) -> _Count:
    """Each driver's list against the bus, the cards that the machine has had, and the settings."""
    state, most_devices = transition.state, transition.memory.most_devices
    absences: dict[str, Absence] = {}
    shortfalls = []
    total = 0
    is_certain = True
    can_count = scene.bus is not None
    for vendor in scene.drivers:
        roll = _RollCall(transition, scene, vendor)
        absent = roll.absent()
        absences |= absent
        is_certain = is_certain and roll.is_certain(absent)
        can_count = can_count or roll.sees
        accounted = len(roll.listed | roll.handed_over | absent.keys())
        total += accounted
        if accounted >= (most := most_devices.get(vendor, 0)):
            most_devices.pop(vendor, None)
        elif roll.sees:
            shortfalls.append(f"{accounted} {vendor} devices, where there have been {most}")
        else:
            is_certain = False
    expected = transition.policy.expected_devices
    if expected and total < expected and can_count:
        shortfalls.append(f"{total} devices, where health.expected_devices is {expected}")
    if is_certain and shortfalls:
        since = max([state.started, *(spell.since for spell in state.visibility.values())])
        absences[NODE] = Absence(MISSING, Evidence("; ".join(shortfalls), coming_up=True), since)
    return _Count(absences, is_certain)


def _has_returned(state: HealthState, fault: Fault, count: _Count) -> bool:
    """Is it an absence whose card answers again, or is no longer expected?"""
    if fault.reason not in (MISSING, INIT_FAILED) or fault.drill or fault.component:
        return False
    if fault.subject in count.absences:
        return False
    if fault.subject in state.answering:
        return state.answering[fault.subject]
    if fault.subject == NODE and count.absences:
        return False
    return count.is_certain and fault.subject not in state.absent


class _RollCall:
    """The search for one vendor's absent cards. `sees` is true while any of its devices answers."""

    def __init__(self, transition: Transition, scene: Scene, vendor: Vendor) -> None:
        self._transition, self._scene, self._vendor = transition, scene, vendor
        self._report = scene.drivers[vendor]
        self._visibility = transition.state.visibility.get(vendor)
        self._samples = {
            key: sample for key, sample in scene.samples.items() if sample.device.vendor is vendor
        }
        self._on_bus = {
            key: function
            for key, function in (scene.bus or {}).items()
            if function.vendor is vendor
        }
        self._known = {
            key: card for key, card in transition.memory.inventory.items() if card.vendor is vendor
        }
        self.listed = {
            key for key, sample in self._samples.items() if sample.status not in identity.UNLISTED
        }
        self.handed_over = {
            key for key, function in self._on_bus.items() if function.is_handed_over
        }
        self._up = {key for key, sample in self._samples.items() if sample.up}
        self.sees = bool(self._up) and not any(
            sample.status is SampleStatus.UNWATCHED for sample in self._samples.values()
        )

    def is_certain(self, absent: dict[str, Absence]) -> bool:
        """Is each card that there is, or should be, accounted for?"""
        expected = (self._known.keys() | self._on_bus.keys()) - self.handed_over - absent.keys()
        if self.sees:
            unplaced = [key for key in self.listed if not self._samples[key].device.pci]
            is_starting = self._vendor in self._transition.state.starting
            return not is_starting and len(expected - self.listed) <= len(unplaced)
        transition = self._transition
        if transition.now.uptime >= transition.state.started + transition.policy.startup_grace:
            # Cards that have never worked here, and have no driver, are not waited for any more.
            expected = {key for key in expected if key in self._known or self._on_bus[key].driver}
        return not (expected or self._samples.keys() - absent.keys())

    def absent(self) -> dict[str, Absence]:
        candidates = (self._known.keys() | self._on_bus.keys()) - self._up - self.handed_over
        found = {key: self._why_absent(key) for key in sorted(candidates)}
        return {key: absence for key, absence in found.items() if absence}

    def _why_absent(self, key: str) -> Absence | None:
        card, function = self._known.get(key), self._on_bus.get(key)
        if card and function is None:
            return self._not_on_the_bus(key, card) or self._will_not_start(key)
        return self._will_not_start(key) or self._unlisted(key, card)

    def _not_on_the_bus(self, key: str, card: KnownCard) -> Absence | None:
        transition, name = self._transition, _name(card)
        if self._report.state is DriverState.PAUSED:
            return None  # Taking it off the bus and back is one way to reset it.
        has_left = self._scene.bus is not None and card.on_bus
        was_here = card.boot_id == transition.boot_id or key in self.listed
        if has_left and was_here and key == card.slot:
            return Absence(MISSING, Evidence(f"{name} has left the PCI bus"))
        if has_left and self._on_bus.keys() == self.handed_over and not self.listed:
            # No driver is left to say so. On a Node that never had cards, this is a cloned disk.
            is_ours = transition.memory.identified or not transition.state.node_is_new
            evidence = Evidence(f"{name} is no longer on the PCI bus", coming_up=True)
            return Absence(MISSING, evidence, transition.state.started) if is_ours else None
        if self.sees and self._visibility and key in transition.state.missing:
            where = "is no longer on the PCI bus" if has_left else "is no longer listed"
            evidence = Evidence(f"{name} {where}", coming_up=key not in self._visibility.answered)
            return Absence(MISSING, evidence, self._visibility.since)
        return None

    def _will_not_start(self, key: str) -> Absence | None:
        transition, sample = self._transition, self._samples.get(key)
        is_bound = key in self._on_bus and self._on_bus[key].is_bound
        stuck_since = transition.state.stuck_since.get(self._vendor)
        has_been_tried = self._report.state is not DriverState.OPENING and (
            (self.sees and self._vendor not in transition.state.starting) or stuck_since is not None
        )
        is_listed = key in self.listed and sample and sample.status is not SampleStatus.ERRORING
        if is_listed or not has_been_tried or not (is_bound or self._scene.bus is None):
            return None
        # Older drivers' line does not say which card.
        lines = transition.memory.unconfirmed
        line = lines.get(fault_key(key, INIT_FAILED)) or lines.get(fault_key(NODE, INIT_FAILED))
        if line is None and self._report.state is DriverState.REFUSING and stuck_since is not None:
            line = next((signal for signal in lines.values() if signal.subject == key), None)
        if line or fault_key(key, INIT_FAILED) in transition.faults:
            return Absence(INIT_FAILED, Evidence(line.text if line else "it is still not listed"))
        if is_bound and stuck_since and presence.will_not_start_cards(self._report, self._vendor):
            text = "it is bound to its driver, which lists no device"
            return Absence(INIT_FAILED, Evidence(text, coming_up=True), stuck_since)
        return None

    def _unlisted(self, key: str, card: KnownCard | None) -> Absence | None:
        """It is on the bus, and its siblings answer."""
        # A device that has not said where it is could be this one.
        all_placed = all(self._samples[other].device.pci for other in self.listed - self._up)
        is_starting = self._vendor in self._transition.state.starting
        if is_starting or not (self.sees and self._visibility and all_placed):
            return None
        name = _name(card) if card and self._transition.card_at(key) else f"the card at {key}"
        if not self._on_bus[key].is_bound:
            # A driver that unloads lets its cards go one by one. One that was never here may be
            # a display adapter, or a card that the driver is told to leave alone.
            text = f"{name} is on the PCI bus, with no driver bound to it"
            evidence = Evidence(text, guess=card is None)
            return Absence(MISSING, evidence, raise_after=self._transition.policy.startup_grace)
        if key in self.listed:
            return None
        text = f"{name} is on the PCI bus, but the driver does not list it"
        evidence = Evidence(text, coming_up=key not in self._visibility.answered)
        return Absence(MISSING, evidence, self._visibility.since)


def _name(card: KnownCard) -> str:
    identities = [card.uuid] if card.uuid else []
    if card.serial:
        identities.append(f"serial {card.serial}")
    known_as = f" ({', '.join(identities)})" if identities else ""
    return f"the card at {card.slot}{known_as}" if card.pci else f"a card that it had{known_as}"
