"""What can happen to a node. Each takes the world and two numbers that make its choices.

One that is not possible just then does nothing.
"""

from tests.histories.agent import GRACE, Disk
from tests.histories.hardware import LINKS, Cause, Machine
from tests.histories.sources import HANG_TIMEOUT

ANY_REPAIR = ("reset", "reboot", "swap")
RECOVERY = "GPU recovery action changed from 0x0 (None) to {:#x} (Required)".format
LONG_WAIT = 700
HAPPENINGS = {}


def happening(weight, vendor=None):
    def register(function):
        HAPPENINGS[function.__name__] = function, weight, vendor
        return function

    return register


def pick(options, number):
    return options[number % len(options)] if options else None


def sound_card(world, number):
    """One that is at work, with nothing wrong now or lately."""
    troubled = {cause.card for cause in world.oracle.recent}
    cards = [card for card in world.machine.cards if card.is_listed and card not in troubled]
    return pick(cards, number) if world.machine.driver == "loaded" else None


def is_in_order(world):
    return not world.oracle.recent and world.machine.driver == "loaded"


def ask_for_reset(machine, card):
    card.wants_reset = True
    if machine.new_driver and not machine.asks_for_reboot:
        machine.xid(card, 154, RECOVERY(1))


# Real faults, with all their symptoms.


@happening(5)
def card_falls_off_the_bus(world, which, how):
    machine, card = world.machine, sound_card(world, which)
    if card is None:
        return
    if machine.design.vendor == "hygon":
        world.run(30)  # It leaves no line, so it must have been seen before.
    is_nvidia = machine.design.vendor == "nvidia"
    card.fell = pick(["lost", "off the bus", "error"], how)
    if not is_nvidia and not any(card.is_listed and not card.fell for card in machine.cards):
        card.fell = "off the bus"  # A lone DCU that refuses calls looks like lost access.
    known = world.agent.state.memory.inventory.get(card.slot)
    if card.fell == "off the bus" and known and known.boot_id != machine.boot_id:
        # Not seen since the boot, it may have been in another node, whose record then counts.
        world.records.drop_lie_about(machine.uuid_of(card))
    if is_nvidia:
        machine.xid(card, 79, "GPU has fallen off the bus.")
        machine.log.append(f"NVRM: GPU {card.slot}.0: GPU has fallen off the bus.")
    if is_nvidia and machine.new_driver and not machine.asks_for_reboot:
        machine.asks_for_reboot = True
        for other in machine.cards:
            if other.is_listed:
                machine.xid(other, 154, RECOVERY(2))
    # With the log's position lost, a sibling's silence is all there is to go by.
    is_alone = sum(cause.kind in ("fell", "dead") for cause in world.oracle.unmended) < 2
    world.oracle.add(Cause("fell", card, GRACE + 10, ("reboot", "swap"), charged=is_alone))


@happening(2)
def card_is_dead_after_a_reboot(world, which, _):
    if (card := sound_card(world, which)) and is_in_order(world):
        world.run(30)
        world.oracle.add(Cause("dead", card, GRACE + 10, ("swap",)))
        world.reboot(while_off=lambda: setattr(card, "dead", True))


@happening(4, "nvidia")
def double_bit_error(world, which, _):
    machine, card = world.machine, sound_card(world, which)
    if card:
        card.uncorrected, card.remap_pending = 2, True
        machine.xid(card, 48, "An uncorrectable double bit error (DBE) has been detected")
        machine.xid(card, 63, "Row Remapper: New row marked for remapping, reset gpu to activate.")
        machine.xid(card, 95, "pid=7, name=job, Uncontained: FBHUB. RST: Yes, D-RST: No")
        ask_for_reset(machine, card)
        world.oracle.add(Cause("ecc", card, 5, ANY_REPAIR))


@happening(2, "nvidia")
def row_remap_fails(world, which, _):
    card = sound_card(world, which)
    if card and not card.mig:
        card.remap_failed = True
        world.machine.xid(card, 64, "Row Remapper: Error recording a remapping entry")
        world.oracle.add(Cause("remap", card, 5, ("swap",)))


@happening(3, "nvidia")
def firmware_times_out(world, which, _):
    if card := sound_card(world, which):
        world.machine.xid(card, 119, "Timeout after 6s of waiting for RPC response from GSP!")
        ask_for_reset(world.machine, card)
        world.oracle.add(Cause("gsp", card, 5, ANY_REPAIR))


@happening(2, "nvidia")
def card_hangs(world, which, _):
    if card := sound_card(world, which):
        card.hung = True
        is_alone = sum(card.is_listed and not card.hung for card in world.machine.cards) == 0
        deadline = GRACE + 2 * HANG_TIMEOUT if is_alone else HANG_TIMEOUT
        for earlier in world.oracle.unmended:
            if earlier.kind == "hang":  # With no sibling left to answer, it may be the driver.
                earlier.deadline = max(earlier.deadline, deadline)
            elif earlier.kind == "init" and is_alone:  # A list that nobody answers proves nothing.
                earlier.deadline += deadline
        world.oracle.add(Cause("hang", card, deadline, ("reboot", "swap"), charged=not is_alone))


@happening(1)
def driver_hangs(world, *_):
    if is_in_order(world) and any(card.is_listed for card in world.machine.cards):
        world.machine.driver = "hung"
        world.oracle.add(Cause("driver", None, GRACE + 2 * HANG_TIMEOUT, ("reboot",), False))


@happening(2, "nvidia")
def card_will_not_start(world, which, has_a_line):
    if (card := sound_card(world, which)) and is_in_order(world):
        deadline = 60 if has_a_line % 2 else GRACE + 10
        world.oracle.add(Cause("init", card, deadline, ("swap",), charged=False))
        card.cannot_start = "line" if has_a_line % 2 else "silent"
        world.reboot()


@happening(3, "nvidia")
def link_fails(world, which, how):
    machine, card, link = world.machine, sound_card(world, which), how // 2 % LINKS
    if not (card and is_in_order(world) and machine.design.topology not in ("none", "partitioned")):
        return
    world.run(130)  # A link that was never seen up is only a guess.
    if machine.link_is_up(card, link):
        setattr(card, "broken_link" if how % 2 else "stalled_link", link)
        mended_by = ("swap",) if how % 2 else ANY_REPAIR
        world.oracle.add(Cause("link", card, GRACE + 10, mended_by, charged=False))


@happening(1, "nvidia")
def switch_fails(world, *_):
    machine = world.machine
    if is_in_order(world) and machine.design.topology in ("switch", "fabric"):
        machine.switch_is_dead = True
        machine.log.append("nvidia-nvswitch0: SXid (PCI:0000:ee:00.0): 20034, Fatal, Link 4 Fault")
        world.oracle.add(Cause("switch", None, 5, ("reboot",), charged=False))
        world.run(1)


@happening(4, "hygon")
def dcu_memory_fails(world, which, _):
    # Errors that were there at the first reading that is remembered only degrade.
    if (card := sound_card(world, which)) and not world.disk.is_full:
        world.run(130)
        if world.site and world.agent.cycles < 5:
            return  # A repair may just have rebooted the node.
        card.uncorrected = 1
        world.oracle.add(Cause("ecc", card, 5, ("reboot", "swap")))
        world.run(130)


# Repairs.


@happening(6)
def reboot(world, driver_takes, _):
    world.reboot(driver_takes=pick([0, 0, 20, 700], driver_takes))


@happening(4, "nvidia")
def reset(world, which, _):
    """As the remedy says: pause, reset, resume, and clear where the driver cannot show it."""
    machine, oracle = world.machine, world.oracle
    wanting = [cause.card for cause in oracle.unmended if "reset" in cause.mended_by]
    card = pick(wanting, which) or sound_card(world, which)
    if card is None or machine.driver != "loaded" or machine.asks_for_reboot:
        return
    world.run(130)
    world.agent.sources.is_paused = True
    world.run(5)
    card.reset(machine.uptime)
    oracle.mended("reset", card)
    world.agent.sources.is_paused = False
    is_mended = not any(cause.card is card for cause in oracle.unmended)
    if wanting and is_mended and not machine.new_driver:
        world.run(5)
        world.agent.clear(card.slot)


@happening(4)
def swap(world, which, _):
    machine = world.machine
    old = pick([cause.card for cause in world.oracle.unmended if cause.card], which)
    old = old or pick([card for card in machine.cards if not card.in_a_vm], which)
    if old is None:
        return

    def change():
        machine.cards[machine.cards.index(old)] = machine.new_card(old.bus)
        world.oracle.mended("swap", old)
        if sum(card.is_on_the_bus and not card.in_a_vm for card in machine.cards) == 1:
            # With none of its cards left it is another machine, which never had the dead ones.
            for card in [other for other in machine.cards if other.dead]:
                machine.cards.remove(card)
                world.oracle.mended("swap", card)
                world.oracle.needs_clear = True  # Unless its cards cannot be told apart.
        # A UUID that only one card has been seen with is believed, and its successor has it too.
        world.oracle.needs_clear |= machine.design.identity == "shared"

    world.reboot(while_off=change)


@happening(2)
def clear_too_soon(world, which, _):
    """What is still wrong must be found again, and is no new incident."""
    visible = ("gsp", "remap")
    cause = pick([cause for cause in world.oracle.unmended if cause.kind in visible], which)
    if cause and cause.was_caught and not world.machine.asks_for_reboot:
        cause.was_caught, cause.visible_since = False, None
        world.agent.clear(cause.card.slot)


# What happens to healthy nodes too.


@happening(3, "nvidia")
def application_crashes(world, which, code):
    if card := sound_card(world, which):
        text = "pid=7, name=RST: Yes, D-RST, Contained: SM. RST: No, D-RST: No"
        world.machine.xid(card, pick([13, 31, 43, 45, 94], code), text)


def reload(world, number, seconds):
    machine = world.machine
    machine.driver = "unloaded"
    world.run(seconds)
    turn = number % len(machine.order)
    machine.order = machine.order[turn:] + machine.order[:turn][::-1]
    machine.load_driver()


@happening(3)
def driver_reloads_in_another_order(world, number, seconds):
    if is_in_order(world):
        reload(world, number, pick([0, 5, 700], seconds))


@happening(1, "hygon")
def driver_unloads_card_by_card(world, number, _):
    if is_in_order(world):
        for card in world.machine.cards:
            card.fell = "lost"
            world.run(2)
            card.fell, card.unbound = "", True
        reload(world, number, 20)


@happening(2)
def driver_upgrade(world, number, _):
    if is_in_order(world):
        world.agent.sources.is_paused = True
        world.machine.new_driver, world.machine.version = True, world.machine.version + 1
        reload(world, number, 200)
        world.agent.sources.is_paused = False


@happening(1)
def access_is_lost(world, *_):
    if world.machine.driver == "loaded":
        world.machine.driver = "denied"
        world.run(LONG_WAIT)
        world.machine.driver = "loaded"


@happening(2, "nvidia")
def mig_is_switched(world, which, _):
    if (card := sound_card(world, which)) and is_in_order(world):
        card.mig = not card.mig
        card.reset(world.machine.uptime)


@happening(1)
def card_goes_to_a_vm_or_back(world, which, _):
    card = pick(world.machine.cards, which)
    if is_in_order(world) and sum(
        not other.in_a_vm for other in world.machine.cards if other is not card
    ):
        card.in_a_vm = not card.in_a_vm
        card.reset(world.machine.uptime)


@happening(2, "nvidia")
def partition_is_switched(world, which, _):
    card = pick(world.machine.cards, which)
    card.in_a_partition = not card.in_a_partition


@happening(2)
def cards_change_slots(world, first, second):
    machine = world.machine
    one, other = pick(machine.cards, first), pick(machine.cards, second)
    answer = all(not (card.dead or card.cannot_start or card.in_a_vm) for card in (one, other))
    has_no_bad_link = all(card.broken_link is None for card in machine.cards)
    if machine.design.identity == "unique" and answer and has_no_bad_link:
        one.bus, other.bus = other.bus, one.bus
        world.reboot()


@happening(1)
def bus_is_renumbered(world, *_):
    if is_in_order(world) and not any(card.in_a_vm for card in world.machine.cards):
        for card in world.machine.cards:
            card.bus = 0x10 + (card.bus + 0x10) % 0x70
        # Cards with no identity are known by their slots, so this looks like another machine.
        if world.machine.design.identity != "unique":
            world.host_oracle.lose_evidence()
        world.reboot()


@happening(1)
def card_is_taken_out(world, which, _):
    machine = world.machine
    if is_in_order(world) and (card := sound_card(world, which)):
        if not any(other.is_listed for other in machine.cards if other is not card):
            return
        world.run(30)
        world.oracle.add(removal := Cause("removal", card, GRACE + 10, (), charged=False))
        world.reboot(while_off=lambda: machine.cards.remove(card))
        world.run(LONG_WAIT)
        removal.is_mended = True
        world.oracle.needs_clear |= bool(world.kills)  # It may not have missed the card yet.
        world.agent.clear()


def become_another_machine(world, size):
    world.machines += 1
    design = world.machine.design._replace(cards=1 + size % 8)
    fresh = Machine(design, name=chr(ord("a") + world.machines))
    fresh.wall = world.machine.wall + 300
    world.machine = fresh
    world.repair_oracle.forget()
    world.host_oracle.machine_replaced()
    for cause in world.oracle.causes:
        cause.is_mended, cause.card = True, None


@happening(2)
def vm_is_resized(world, size, _):
    """The same Node and disk, with other cards."""
    if world.machine.design.identity == "unique":
        name = world.machine.node_name
        become_another_machine(world, size)
        world.machine.node_name = name
        world.start_agent()


@happening(2)
def disk_is_cloned_to_another_node(world, size, driver_takes):
    become_another_machine(world, size)
    world.oracle.causes, world.oracle.needs_clear = [], False
    world.register()
    world.reboot(driver_takes=pick([0, 20, LONG_WAIT], driver_takes))


@happening(2)
def state_is_wiped(world, *_):
    world.run(2)
    # A driver that cannot show a reset leaves only the operator's word, and that is lost.
    world.oracle.needs_clear |= bool(world.oracle.causes) and not world.machine.new_driver
    # Nothing recalls a fault that has cleared, and another cause's readings may bear its line out.
    for cause in world.oracle.causes:
        cause.is_tangled |= cause.is_mended and bool(world.oracle.unmended)
    world.disk, world.oracle.records_are_whole = Disk(), False
    world.count_oracle.note_lost_state()
    world.start_agent()


@happening(2)
def disk_fills_or_is_freed(world, *_):
    world.disk.is_full = not world.disk.is_full


@happening(3)
def agent_restarts(world, away, _):
    world.skip(pick([0, 3, 400], away))
    world.start_agent()


@happening(1)
def clock_jumps(world, days, _):
    seconds = pick([-40, -1, 1, 40], days) * 86400
    world.machine.wall += seconds
    world.oracle.note_clock_jump(seconds)
