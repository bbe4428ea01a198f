"""Acts on a census: faults, baselines and incidents go where their card has gone."""

from msgspec.structs import replace

from gpuward.health import baselines, identity, incidents, lifecycle
from gpuward.health.catalogue import MISSING
from gpuward.health.identity import Census, Fate
from gpuward.health.state import CardRecord, Scene
from gpuward.health.transition import Transition
from gpuward.model.cards import KnownCard
from gpuward.model.devices import address_of
from gpuward.model.faults import Fault, Origin, Severity
from gpuward.model.host import HostRecord

_WHY_GONE = {
    Fate.REPLACED: "the card was replaced",
    Fate.FOREIGN: "this is another machine, with none of the same cards",
}
# A node that is given new cards again and again keeps this many records of those that left.
MOST_RECORDS = 256


def update(transition: Transition, scene: Scene) -> None:
    state, memory = transition.state, transition.memory
    census, before = identity.take_census(memory, scene), memory.inventory
    state.settled, memory.shared_uuids = census.settled, census.shared_uuids
    state.absent = frozenset(
        census.subjects[subject]
        for subject, fate in census.fates.items()
        if fate in (Fate.MISSING, Fate.UNDECIDED)
    )
    state.missing = frozenset(
        census.subjects[subject] for subject, fate in census.fates.items() if fate is Fate.MISSING
    )
    if census.identified is not None:
        memory.identified = census.identified
    if census.inventory != before:
        memory.inventory = census.inventory
        _follow_cards(transition, census, before)
        _keep_records(transition)
    for key, function in (scene.bus or {}).items():
        if function.is_handed_over:
            _add_unanswered_card(transition, scene, key)
    if transition.faults:
        _name_cards(transition, scene)


def _follow_cards(transition: Transition, census: Census, before: dict[str, KnownCard]) -> None:
    memory, watches = transition.memory, transition.state.watches
    gone = {before[key].uuid for key, fate in census.fates.items() if fate in _WHY_GONE}
    transition.state.departed |= gone - {""}
    for subject in census.fates:
        if census.subjects.get(subject) != subject:
            watches.pop(subject, None)
            memory.baselines.pop(subject, None)  # Its links and lanes were those of its old slot.
            if census.fates[subject] is Fate.MOVED:
                baselines.forget_links_to(transition, subject)
                watches.pop(census.subjects[subject], None)
    is_another_machine = Fate.FOREIGN in census.fates.values() and not (
        {Fate.SAME, Fate.MOVED} & {census.fates[key] for key in before if not before[key].is_new}
    )
    has_records = any(card.id in memory.cards for card in census.inventory.values())
    if is_another_machine or (census.identified and memory.cards and not has_records):
        memory.most_devices.clear()
    moves: list[tuple[Fault, str]] = []
    for fault in list(transition.faults.values()):
        fate = census.fates.get(fault.subject)
        if fate is None:
            if is_another_machine and fault.boot_id != transition.boot_id:
                lifecycle.clear(transition, fault, _WHY_GONE[Fate.FOREIGN])
        elif fault.drill or _is_of_its_slot(transition, fault, before[fault.subject]):
            if census.subjects.get(fault.subject) != fault.subject:
                _update(transition, fault, replace(fault, uuid="", serial=""))
        elif fate in _WHY_GONE:
            lifecycle.clear(transition, fault, _WHY_GONE[fate])
        elif census.subjects[fault.subject] != fault.subject:
            moves.append((fault, census.subjects[fault.subject]))
    _move(transition, moves)
    _follow_cases(transition, census)
    if is_another_machine:
        incidents.drop_earlier_cases(transition)
        _forget_best_links(transition)


def _forget_best_links(transition: Transition) -> None:
    """Another machine's links may be slower or narrower by design."""
    memory = transition.memory
    memory.host = replace(memory.host, widest={}, accepted_widths={})
    for key, known in memory.ports.items():
        memory.ports[key] = replace(known, best_rate=0, was_up_last_boot=False)


def _is_of_its_slot(transition: Transition, fault: Fault, card: KnownCard) -> bool:
    """It was raised in this boot, on a slot whose card from an earlier one has not answered."""
    return fault.boot_id == transition.boot_id != card.boot_id and fault.reason != MISSING


def _move(transition: Transition, moves: list[tuple[Fault, str]]) -> None:
    """All at once, since two cards may have changed places."""
    for fault, _ in moves:
        lifecycle.remove(transition, fault)
    for fault, subject in moves:
        moved = replace(fault, subject=subject)
        twin = transition.faults.get(moved.key)
        if twin is None or moved.gravity > twin.gravity:
            _update(transition, fault, moved)


def _update(transition: Transition, old: Fault, new: Fault) -> None:
    case = transition.memory.cases.get(new.incident)
    if case and case.cause.key == old.key and case.cause.since == old.since:
        transition.memory.cases[new.incident] = replace(case, cause=new)
    lifecycle.put(transition, new)


def _follow_cases(transition: Transition, census: Census) -> None:
    """Those whose cause has cleared, and that only wait for their card to pass."""
    cases = transition.memory.cases
    for name, case in list(cases.items()):
        members = transition.faults_in(name)
        subject = case.cause.subject
        if subject not in census.fates or any(fault.key == case.cause.key for fault in members):
            continue
        if subject in census.subjects:
            cases[name] = replace(case, cause=replace(case.cause, subject=census.subjects[subject]))
        elif members:
            cases[name] = replace(case, mended=True)  # Its card has gone, and was not repaired.
        else:
            del cases[name]


def _name_cards(transition: Transition, scene: Scene) -> None:
    """A fault can be raised before its card has said who it is, or even where."""
    by_index = {
        f"{sample.device.vendor}-{sample.device.index}": key
        for key, sample in scene.samples.items()
        if sample.status not in identity.UNLISTED
    }
    moves = [
        (fault, by_index[fault.subject])
        for fault in transition.faults.values()
        if fault.boot_id == transition.boot_id
        and not fault.uuid
        and by_index.get(fault.subject, fault.subject) != fault.subject
    ]
    _move(transition, moves)
    for fault in list(transition.faults.values()):
        card = transition.card_at(fault.subject)
        if fault.boot_id != transition.boot_id:  # Whoever is in its slot now may be another card.
            if fault.uuid in transition.memory.shared_uuids:
                _update(transition, fault, replace(fault, uuid=""))
        elif card is None:
            is_its_own = fault.own_severity is Severity.FAILED and fault.origin is not Origin.NODE
            if is_its_own and not fault.drill:
                _add_unanswered_card(transition, scene, fault.subject)
        elif (card.uuid, card.serial, card.vendor) != (fault.uuid, fault.serial, fault.vendor):
            named = replace(fault, uuid=card.uuid, serial=card.serial, vendor=card.vendor)
            _update(transition, fault, named)
            lifecycle.put(transition, incidents.reconsider(transition, named))


def _add_unanswered_card(transition: Transition, scene: Scene, subject: str) -> None:
    """A card that has never answered is one of this machine's too, and can go missing."""
    inventory = transition.memory.inventory
    address, vendor = address_of(subject), transition.state.vendors.get(subject)
    if address and vendor and subject not in inventory:
        ours = [card.machine for card in inventory.values() if card.boot_id == transition.boot_id]
        inventory[subject] = KnownCard(
            vendor,
            address,
            shares_slot=subject == address,
            on_bus=scene.bus is not None,
            machine=min(ours, default=transition.boot_id),
            is_new=True,
        )


def _keep_records(transition: Transition) -> None:
    records = transition.memory.cards
    present = set()
    for card in transition.memory.inventory.values():
        if card.id and card.boot_id == transition.boot_id:
            record = records.get(card.id, CardRecord())
            records[card.id] = replace(record, serial=card.serial, model=card.model)
        present.add(card.id)
    for name in [name for name in records if name not in present][:-MOST_RECORDS]:
        del records[name]


def forget(transition: Transition, subject: str) -> None:
    """The card was taken out on purpose."""
    card = transition.memory.inventory.pop(subject, None)
    transition.memory.baselines.pop(subject, None)
    transition.state.absent -= {subject}
    transition.state.missing -= {subject}
    if card:
        baselines.forget_links_to(transition, card.slot)


def forget_unidentified(transition: Transition) -> None:
    """On another node, a card with no UUID is another card, and so is every other part."""
    for subject, card in list(transition.memory.inventory.items()):
        if not card.uuid:
            forget(transition, subject)
            transition.memory.cards.pop(card.id, None)
    transition.memory.ports.clear()
    transition.memory.host = HostRecord()
    transition.memory.silences, transition.memory.maintenance = (), None
    cards = transition.memory.inventory
    for fault in list(transition.faults.values()):
        if fault.subject not in cards:
            lifecycle.clear(
                transition, fault, "this is another node, and it names no card by its UUID"
            )
    incidents.drop_earlier_cases(transition)
