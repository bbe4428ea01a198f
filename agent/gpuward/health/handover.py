"""Takes up what an earlier run left behind: in the state file, and on the Node."""

from collections.abc import Iterable

from msgspec.structs import replace

from gpuward.health import clearing, identity, incidents, inventory, lifecycle, silences, tally
from gpuward.health.catalogue import MISSING
from gpuward.health.state import Baseline, Memory
from gpuward.health.transition import Transition
from gpuward.model.cards import KnownCard, NodeRecord
from gpuward.model.devices import address_of
from gpuward.model.faults import (
    NODE,
    Action,
    Clears,
    Fault,
    Origin,
    Scope,
    Severity,
    fault_key,
    rank,
)
from gpuward.model.validation import Stage, Validation
from gpuward.model.vendors import Vendor

# On the Node a set of cards has no name, so the one that is read from there is given this.
ON_THE_NODE = "node"
MOST_SILENCED = 32


def record_for_node(memory: Memory, validation: Validation, *, unsaved: bool) -> NodeRecord | None:
    """None while it is not known which machine this is. On a well node it seldom changes."""
    if memory.inventory and not memory.identified:
        return None
    cards = tuple(
        replace(card, boot_id="", machine="", is_new=False)
        for _, card in sorted(memory.inventory.items())
    )
    return NodeRecord(
        cards,
        {
            key: baseline.links
            for key, baseline in sorted(memory.baselines.items())
            if baseline.links
        },
        tuple(sorted(memory.unlinked)),
        unsaved,
        tuple(memory.clearings.values()) if unsaved else (),
        None if validation.stage is Stage.PASSED else validation.had,
        memory.silences,
        memory.maintenance,
        silenced_among(memory.faults.values()),
        incident_totals=memory.totals if unsaved else {},
        uncounted=tally.uncounted(memory) if unsaved else (),
        shared_uuids=tuple(sorted(memory.shared_uuids)),
    )


def silenced_among(faults: Iterable[Fault]) -> tuple[Fault, ...]:
    """As the Node's record holds them."""
    silenced = (fault for fault in faults if fault.silenced_severity)
    return tuple(replace(fault, workloads=(), way_out="") for fault in silenced)[:MOST_SILENCED]


def recall(transition: Transition, faults: list[Fault], record: NodeRecord, *, again: bool) -> None:
    """Take up what is on the Node, unless the state file is known to have it all."""
    memory = transition.memory
    earlier, transition.state.on_the_node = transition.state.on_the_node, record
    ours = {card.uuid for card in memory.inventory.values()}
    theirs = {card.uuid for card in record.cards} | {fault.uuid for fault in faults}
    is_a_clone = bool(theirs - {""}) and not (ours & theirs) - {""}
    if memory.recalled and not (again or record.unsaved or is_a_clone):
        return
    memory.recalled = True
    memory.shared_uuids |= frozenset(record.shared_uuids)
    if record.unsaved:
        _drop_cards_that_have_left(transition, record)
        tally.catch_up(transition, record.incident_totals)
    asked_for = memory.silences, memory.maintenance
    _recall_interventions(memory, record, earlier, is_newer=record.unsaved or is_a_clone)
    if asked_for != (memory.silences, memory.maintenance):
        silences.cover_early_faults(transition, faults)
    # The Node is behind while this agent waits to become its writer. A card that was replaced
    # meanwhile would come back as missing, since its successor has taken its place already.
    cleared, departed = memory.clearings, transition.state.departed - ours
    cards = [
        replace(card, machine=ON_THE_NODE)
        for card in record.cards
        if fault_key(card.uuid or card.slot, MISSING) not in cleared and card.uuid not in departed
    ]
    memory.inventory = identity.merge(memory.inventory, cards)
    _recall_links(transition, record)
    if is_a_clone:
        memory.identified = False
    not_cleared = [
        fault
        for fault in (*faults, *record.silenced)
        if (known := cleared.get(fault.key_by_card)) is None or fault.since > known.since
    ]
    take_up(transition, (one for one in not_cleared if one.uuid not in departed), counted=False)
    clearing.take_up(transition, record.clearings)
    tally.count_later(transition, record.uncounted)


def _recall_interventions(
    memory: Memory, record: NodeRecord, earlier: NodeRecord, *, is_newer: bool
) -> None:
    """What `earlier` had has been taken up already, and an operator may have ended it since."""
    if is_newer and earlier == NodeRecord():
        memory.silences, memory.maintenance = record.silences, record.maintenance
        return
    new = [silence for silence in record.silences if silence not in earlier.silences]
    memory.silences = tuple({one.key: one for one in (*new, *memory.silences)}.values())
    if record.maintenance != earlier.maintenance:
        memory.maintenance = memory.maintenance or record.maintenance


def _recall_links(transition: Transition, record: NodeRecord) -> None:
    """Without them a link that is down would look as if it had never been up."""
    memory = transition.memory
    for card in record.cards:
        known = memory.inventory.get(card.slot)
        baseline = memory.baselines.get(card.slot, Baseline())
        if known and known.id == card.id and (record.unsaved or card.slot in record.links):
            links = record.links.get(card.slot, 0)
            memory.baselines[card.slot] = replace(baseline, links=links)
    memory.unlinked = frozenset(record.unlinked) if record.cards else memory.unlinked


def _drop_cards_that_have_left(transition: Transition, record: NodeRecord) -> None:
    """The state file is older than the Node's record, and its cards may have left their slots."""
    kept = {(card.id, card.slot) for card in record.cards}
    for subject, card in list(transition.memory.inventory.items()):
        if (card.id, card.slot) not in kept and not transition.state.answering.get(subject):
            inventory.forget(transition, subject)
            for fault in list(transition.faults.values()):
                if fault.subject == subject and fault.key not in transition.state.raised:
                    lifecycle.remove(transition, fault)


def take_up(transition: Transition, faults: Iterable[Fault], *, counted: bool) -> None:
    """Make faults active that have no open incident, each with the card that it names."""
    adopted = []
    for fault in faults:
        fault = _with_its_card(
            transition, fault if fault.incident else _upgraded(transition, fault)
        )
        active = transition.faults.get(fault.key)
        if fault.severity is Severity.NOTICE:
            _take_up_notice(transition, fault, counted=counted)
        elif active is None or rank(active.severity) < rank(fault.severity):
            adopted.append(fault)
        elif _is_read_again(transition, active, fault):
            incidents.withdraw(transition, transition.faults.pop(fault.key))
            adopted.append(fault)
        elif _is_outdated(transition, active, fault):
            lifecycle.remove(transition, active)
            adopted.append(fault)
        elif not counted:
            if fault.was_reset and (fault.since, fault.boot_id) == (active.since, active.boot_id):
                # The reset showed while the disk was full, and will not show again.
                transition.faults[active.key] = active = replace(active, was_reset=True)
            incidents.rejoin(transition, active, fault.incident)
    for fault in incidents.adopt(transition, adopted, counted=counted):
        lifecycle.put(transition, fault)


def _take_up_notice(transition: Transition, fault: Fault, *, counted: bool) -> None:
    """A silenced fault keeps its incident, or that would be counted again as the silence ends."""
    active = transition.faults.get(fault.key)
    if active is None or rank(active.own_severity) < rank(fault.own_severity):
        if active:
            incidents.withdraw(transition, transition.faults.pop(active.key))
        lifecycle.put(transition, active := replace(fault, incident=""))
    if not (fault.incident and fault.silenced_severity):
        return
    if active.incident:
        incidents.rejoin(transition, active, fault.incident)
    elif active.silenced_severity:
        audible = replace(
            active, severity=active.own_severity, silenced_severity=None, incident=fault.incident
        )
        incidents.adopt(transition, [audible], counted=counted)
        lifecycle.put(transition, replace(active, incident=fault.incident))


def _is_outdated(transition: Transition, stored: Fault, on_the_node: Fault) -> bool:
    """While the disk was full it cleared, and came again as another incident."""
    state = transition.state
    is_unknown = on_the_node.incident not in transition.memory.tallied
    return state.on_the_node.unsaved and is_unknown and stored.key not in state.raised


def _is_read_again(transition: Transition, active: Fault, earlier: Fault) -> bool:
    """This run found it before it knew that the last one had."""
    is_the_same = earlier.boot_id == active.boot_id and earlier.gravity >= active.gravity
    return is_the_same and active.key in transition.state.raised


def _upgraded(transition: Transition, fault: Fault) -> Fault:
    """A release without incidents could ask for a card's replacement for a sibling's failure."""
    entry = transition.policy.catalogue[fault.reason]
    asked_for_a_reboot = fault.reason == "xid-154" and fault.scope is Scope.NODE
    origin = Origin.NODE if asked_for_a_reboot or fault.subject == NODE else entry.origin
    if origin is Origin.NODE and fault.action is Action.REPLACE is not entry.action:
        fault = replace(fault, action=Action.REBOOT, clears=(Clears.REBOOT,), summary=entry.meaning)
    return replace(fault, origin=origin)


def _vendor_by_uuid(uuid: str) -> Vendor:
    """For a fault from a release that did not record the vendor."""
    fitting = (vendor for vendor in Vendor if uuid.startswith(vendor.spec.noun))
    return next(fitting, Vendor.NVIDIA)


def _with_its_card(transition: Transition, fault: Fault) -> Fault:
    """A fault may be all that is known of its card."""
    memory = transition.memory
    if not identity.own_uuid(fault.uuid, memory.shared_uuids):
        return replace(fault, uuid="")
    vendor = fault.vendor or _vendor_by_uuid(fault.uuid)
    card = KnownCard(vendor, address_of(fault.subject), fault.uuid, fault.serial)
    memory.inventory = cards = identity.merge(memory.inventory, [card])
    subject = next(key for key, known in cards.items() if known.uuid == fault.uuid)
    is_latest = not cards[subject].boot_id or fault.boot_id == transition.boot_id
    if is_latest and fault.reason != MISSING:
        cards[subject] = replace(cards[subject], boot_id=fault.boot_id)
    return replace(fault, subject=subject, vendor=vendor)
