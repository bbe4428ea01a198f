"""What can get in a repair's way, and what a person can ask of it. Each takes two numbers."""

from math import inf

from tests.histories import happenings
from tests.histories.happenings import pick
from tests.histories.repairs.site import SERVICE

REPAIR_HAPPENINGS = {}
# The old happenings that are no reason for a repair to stop short.
HARMLESS = {
    *("double_bit_error", "firmware_times_out", "row_remap_fails", "card_falls_off_the_bus"),
    *("card_hangs", "driver_hangs", "switch_fails", "dcu_memory_fails", "application_crashes"),
    *("drill", "plugin_restarts", "clock_jumps", "agent_restarts", "keys_are_changed"),
    *("state_is_wiped", "mig_is_switched", "partition_is_switched", "bus_is_renumbered"),
}
FAULTS = ("double_bit_error", "firmware_times_out") * 3
FAULTS += ("card_falls_off_the_bus", "card_hangs", "row_remap_fails", "link_fails")
DCU_FAULTS = ("dcu_memory_fails", "card_falls_off_the_bus")


def happening(weight, *, is_harmless=False):
    def register(function):
        REPAIR_HAPPENINGS[function.__name__] = function, weight
        if is_harmless:
            HARMLESS.add(function.__name__)
        return function

    return register


def _card(world, which):
    broken = [cause.card for cause in world.oracle.unmended if cause.card in world.machine.cards]
    return pick(broken, which) or pick(world.machine.cards, which)


def _run_until(world, phase):
    """So that what follows strikes in that phase, if a repair comes to it soon."""
    for seconds in (1, 1, 1, 5, 5, 11, 22, 34, 69):
        status = world.agent.executor.status
        if (status and status.phase == phase) or not world.oracle.recent:
            return
        world.run(seconds)


@happening(0, is_harmless=True)
def card_breaks(world, which, how):
    faults = FAULTS if world.machine.design.vendor == "nvidia" else DCU_FAULTS
    happenings.HAPPENINGS[pick(faults, how)][0](world, which, how // 2)


@happening(6, is_harmless=True)
def repair_gets_under_way(world, phase, _):
    _run_until(world, pick(["evicting", "resetting", "rebooting", "proving"], phase))


@happening(3, is_harmless=True)
def card_breaks_in_mid_repair(world, which, how):
    repair_gets_under_way(world, which, how)
    card_breaks(world, which, how)


@happening(3)
def pod_will_not_go(world, which, how):
    """It tolerates the taint, so it can come at any time before the last look."""
    if not world.site.has_lease or world.site.pods[1:]:
        card = _card(world, which) if which % 3 else None
        ways = [{"has_a_budget": True}, {"opts_out": True}, {"grace": inf}, {"is_daemon": True}]
        world.site.start_pod(card, **pick(ways, how))


@happening(2, is_harmless=True)
def pod_tolerates_the_taint(world, which, _):
    world.site.start_pod(_card(world, which), ends_at=world.elapsed + 100)


@happening(3)
def host_process_opens_a_card(world, which, what):
    world.site.processes.append((pick(["python", SERVICE], what), _card(world, which)))


@happening(2, is_harmless=True)
def obstacles_go(world, *_):
    world.site.clear_the_way()


@happening(1)
def procfs_goes_or_returns(world, *_):
    world.site.can_list_holders = not world.site.can_list_holders


@happening(3)
def others_take_or_free_the_lease(world, *_):
    site = world.site
    site.others_hold_the_lease = not (site.others_hold_the_lease or site.has_lease)


@happening(3)
def pool_fails_or_recovers(world, how, _):
    world.site.pool = pick([(10, 5), (10, 9), (3, 2), (10, 4), (3, 1), (3, 0)], how)


@happening(2)
def upgrade_begins_or_ends(world, *_):
    world.site.is_upgrading = not world.site.is_upgrading


@happening(3)
def api_server_is_away(world, seconds, _):
    world.cluster.answers = False
    world.run(pick([2, 30, 700], seconds))
    world.cluster.answers = True


@happening(2)
def disk_is_full_for_a_while(world, seconds, _):
    was_full, world.disk.is_full = world.disk.is_full, True
    world.run(pick([2, 30, 700], seconds))
    world.disk.is_full = was_full


@happening(1)
def hours_pass(world, hours, _):
    for _ in range(3):
        world.skip(3600 * pick([1, 9], hours))
        world.run(5)


@happening(2, is_harmless=True)
def state_is_lost_in_mid_repair(world, phase, _):
    repair_gets_under_way(world, phase, 0)
    happenings.state_is_wiped(world)


@happening(4)
def person_asks_for_a_repair(world, up_to, _):
    world.survive(world.agent.executor.ask, pick([None, None, "reset", "reboot", "replace"], up_to))


# Load tests.


@happening(4)
def card_gets_a_flaw(world, which, how):
    _card(world, which).flaw = pick(["wrong bits", "slow"], how)


@happening(2)
def load_test_breaks_or_is_mended(world, *_):
    world.site.can_load_test = not world.site.can_load_test


@happening(3)
def person_asks_for_a_load_test(world, which, of_all):
    cards = world.machine.cards if of_all % 2 else [_card(world, which)]
    world.agent.load_tester.begin({card.slot for card in cards})
