"""Cards that move between nodes with their records. Each takes the world and two numbers."""

from tests.histories.happenings import is_in_order, pick, sound_card
from tests.histories.hardware import Cause
from tests.histories.oracle import WrongVerdictError
from tests.histories.records import LIAR

CARD_HAPPENINGS = {}
DAY = 86400


def happening(weight):
    def register(function):
        CARD_HAPPENINGS[function.__name__] = function, weight
        return function

    return register


def _is_ready(world):
    has_uuids = world.machine.design.identity == "unique"
    return has_uuids and world.machine.driver == "loaded" and not world.records.refuses


def _exchange(world, old, new):
    machine = world.machine
    new.bus = old.bus
    world.reboot(while_off=lambda: machine.cards.__setitem__(machine.cards.index(old), new))


def _arrive_condemned(world, old, card):
    """However long its lookup takes, the node does not pass meanwhile."""
    world.records.is_slow = True
    _exchange(world, old, card)
    world.run(130)
    if world.agent.progress.record.stage == "passed":
        raise WrongVerdictError("a card passed before its lookup", card)
    world.records.is_slow = False
    world.oracle.add(Cause("condemned", card, 5, ("swap",)))
    world.run(5)


def _condemned(world, which):
    causes = world.oracle.unmended
    is_alone = len(world.oracle.recent) == 1 and _is_ready(world)
    return pick([one for one in causes if one.kind == "condemned" and is_alone], which)


def _spare_from_elsewhere(world, old, *, condemned):
    spare, machine = world.machine.new_card(old.bus), world.machine
    world.records.fail_elsewhere(machine.uuid_of(spare), machine.wall - DAY, condemned=condemned)
    return spare


@happening(5)
def condemned_card_arrives(world, which, _):
    if _is_ready(world) and is_in_order(world) and (old := sound_card(world, which)):
        _arrive_condemned(world, old, _spare_from_elsewhere(world, old, condemned=True))


@happening(2)
def mended_card_arrives(world, which, was_condemned):
    if _is_ready(world) and is_in_order(world) and (old := sound_card(world, which)):
        card = _spare_from_elsewhere(world, old, condemned=was_condemned % 2)
        world.records.clear_elsewhere(world.machine.uuid_of(card))
        world.oracle.causes.append(Cause("past", card, 0, (), is_mended=True, is_over=True))
        _exchange(world, old, card)


@happening(3)
def condemned_card_is_cleared(world, which, _):
    world.run(5)
    if cause := _condemned(world, which):
        known = world.agent.state.memory.inventory.get(cause.card.slot)
        if known and known.boot_id != world.machine.boot_id:
            return  # Until it has answered in this boot, a `clear` may be meant for an empty slot.
        cause.is_mended = True
        world.agent.clear(cause.card.slot)


@happening(3)
def condemned_card_is_cleared_elsewhere_while_the_node_is_off(world, which, _):
    if cause := _condemned(world, which):
        cause.is_mended = True
        world.records.clear_elsewhere(world.machine.uuid_of(cause.card))
        world.reboot()
        world.run(5)


@happening(4)
def condemned_card_leaves_and_returns(world, which, is_cleared_meanwhile):
    if not (cause := _condemned(world, which)):
        return
    card, stand_in = cause.card, world.machine.new_card(0)
    cause.is_mended = True
    _exchange(world, card, stand_in)
    world.run(260)
    if is_cleared_meanwhile % 2:
        world.records.clear_elsewhere(world.machine.uuid_of(card))
        _exchange(world, stand_in, card)
    else:
        world.oracle.causes.remove(cause)  # It is the same damage, in an incident of its own.
        _arrive_condemned(world, stand_in, card)


@happening(4)
def neighbour_lies(world, *_):
    """About every card that this node has at work."""
    world.run(30)
    if _is_ready(world) and is_in_order(world):
        for card in world.machine.cards:
            if card.is_listed:
                uuid, now = world.machine.uuid_of(card), world.machine.wall
                world.records.fail_elsewhere(uuid, now, condemned=True, writer=LIAR)


@happening(1)
def lookups_are_refused_from_now_on(world, *_):
    if not any(cause.kind in ("condemned", "past") for cause in world.oracle.causes):
        world.records.refuses = True
