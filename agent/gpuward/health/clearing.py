"""`gpuward clear`, and keeping a cleared fault cleared when the state file has missed it."""

from collections.abc import Iterable

from msgspec.structs import replace

from gpuward.health import components, incidents, inventory, lifecycle, tally
from gpuward.health.baselines import ECC_REASONS
from gpuward.health.catalogue import INIT_FAILED, LOAD_TEST_SLOW, MISSING
from gpuward.health.host import pcie_paths, ports
from gpuward.health.state import Baseline
from gpuward.health.transition import Transition
from gpuward.model.cards import Clearing
from gpuward.model.faults import NODE, Fault, fault_key

LINK_REASONS = ("nvlink-down", "hylink-down")
WIDTH_REASONS = ("pcie-width", "pcie-width-limited")
# These compare a card with its past, so clearing one makes the present the new normal.
ACCEPTED = (*ECC_REASONS.values(), *LINK_REASONS, *WIDTH_REASONS, MISSING)


def clear(transition: Transition, reason: str | None, subject: str | None) -> None:
    """What is still wrong is found again before its device counts as healthy."""
    for fault in list(transition.faults.values()):
        if reason in (None, fault.reason) and subject in (None, fault.subject):
            _clear_fault(transition, fault)
    for key, signal in list(transition.memory.unconfirmed.items()):
        is_meant = reason in (None, signal.name) and subject in (None, signal.subject)
        if is_meant and signal.name != INIT_FAILED:
            del transition.memory.unconfirmed[key]
    if reason in (None, MISSING) and subject in (None, NODE):
        transition.memory.most_devices.clear()
    if reason in (None, MISSING):
        for absent in transition.state.absent:
            if subject in (None, absent):
                _forget_if_taken_out(transition, absent)


def _clear_fault(transition: Transition, fault: Fault) -> None:
    state = transition.state
    if not (fault.drill or fault.component):
        _accept_present(transition, fault.subject, fault.reason)
        incidents.note_clear(transition, fault)
    if fault.reason == pcie_paths.WIDTH and not fault.drill:
        pcie_paths.accept_present(transition, fault)
    elif fault.component and not fault.drill:
        ports.accept_present(transition, fault)
    lifecycle.clear(transition, fault, "cleared by an operator", by_operator=True)
    if fault.component:
        components.suspect_until_next_report(transition, fault)
    else:
        state.checked -= {fault.subject}
        state.counted &= fault.subject in state.answering and fault.reason != MISSING


def _forget_if_taken_out(transition: Transition, subject: str) -> None:
    """A card that was taken out need not have been called missing yet."""
    state = transition.state
    is_gone = subject in state.missing or fault_key(subject, MISSING) in state.tracks
    if is_gone and not any(fault.subject == subject for fault in transition.faults.values()):
        uuid, now = transition.memory.inventory[subject].uuid, transition.now.wall
        clearing = Clearing(subject, MISSING, now, transition.boot_id, uuid, by_operator=True)
        lifecycle.remember_clearing(transition, clearing)
        inventory.forget(transition, subject)


def _accept_present(transition: Transition, subject: str, reason: str) -> None:
    baseline = transition.memory.baselines.get(subject, Baseline())
    watch = transition.state.watches.get(subject)
    if reason == MISSING:
        if not transition.state.answering.get(subject):
            inventory.forget(transition, subject)
        return
    if reason == LOAD_TEST_SLOW:
        _forget_speeds(transition, subject)
        return
    if reason in LINK_REASONS:
        baseline = replace(baseline, links=0, links_this_boot=0)
    elif reason in WIDTH_REASONS:
        # An idle link may be narrower than it is at work, so the width is learnt again.
        accepted = baseline.widest if reason == "pcie-width-limited" else 0
        baseline = replace(baseline, widest=0, accepted_width=accepted)
    elif reason in ECC_REASONS.values() and watch and watch.uncorrected >= 0:
        baseline = replace(baseline, uncorrected=watch.uncorrected)
    else:
        return
    transition.memory.baselines[subject] = baseline


def _forget_speeds(transition: Transition, subject: str) -> None:
    cards, card = transition.memory.cards, transition.memory.inventory.get(subject)
    if card and (record := cards.get(card.id)) and record.load:
        cards[card.id] = replace(record, load=replace(record.load, speeds={}, slow=frozenset()))


def take_up(transition: Transition, clearings: Iterable[Clearing]) -> None:
    """Clear again, with no event, what an earlier run cleared but could not save."""
    memory = transition.memory
    for clearing in clearings:
        key = fault_key(clearing.subject, clearing.reason)
        fault = next(
            (fault for fault in transition.faults.values() if _is_of(clearing, fault)), None
        )
        is_known = memory.clearings.get(clearing.key) == clearing
        if is_known or (fault and _is_newer(transition, fault, clearing)):
            continue
        is_of_this_boot = clearing.boot_id == transition.boot_id
        if clearing.by_operator:
            _accept_present(transition, clearing.subject, clearing.reason)
        if is_of_this_boot and clearing.uncorrected is not None:
            baseline = memory.baselines.get(clearing.subject, Baseline())
            memory.baselines[clearing.subject] = replace(baseline, uncorrected=clearing.uncorrected)
        if fault and fault.key in transition.state.raised:
            lifecycle.clear(transition, fault, "it had been cleared before the agent restarted")
            tally.take_back(transition, fault.incident)
        elif fault:
            lifecycle.remove(transition, fault)
        if is_of_this_boot and clearing.place:
            transition.state.dismissed[key] = clearing.place
            if (line := memory.unconfirmed.get(key)) and is_dismissed(transition, key, line.place):
                del memory.unconfirmed[key]
        lifecycle.remember_clearing(transition, clearing)


def _is_of(clearing: Clearing, fault: Fault) -> bool:
    """The card may have been in another slot when the state was last saved."""
    if fault.drill or fault.reason != clearing.reason:
        return False
    if fault.uuid and clearing.uuid:
        return fault.uuid == clearing.uuid
    return fault.subject == clearing.subject


def _is_newer(transition: Transition, fault: Fault, clearing: Clearing) -> bool:
    """Is it a new occurrence, and not the cleared one found again?"""
    # The end of a silence raises a stored fault too, which keeps its time.
    if fault.key not in transition.state.raised or fault.since == clearing.since:
        return fault.since > clearing.since
    if clearing.boot_id != transition.boot_id:
        return True
    place = transition.state.raised[fault.key]
    if place is None:
        return not (clearing.by_operator and fault.reason in ACCEPTED)
    return not _is_up_to(place, clearing.place)


def is_dismissed(transition: Transition, key: str, place: tuple[int, int] | None) -> bool:
    return _is_up_to(place, transition.state.dismissed.get(key))


def _is_up_to(place: tuple[int, int] | None, last: tuple[int, int] | None) -> bool:
    return place is not None and last is not None and place[0] == last[0] and place <= last
