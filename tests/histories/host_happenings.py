"""What can happen to the host, and what an operator can ask for. Each takes two numbers."""

from gpuward.model.rdma import LinkState
from tests.histories import happenings
from tests.histories.happenings import pick
from tests.histories.host import SCRATCH, Trouble
from tests.histories.world import LONG_ENOUGH

HOST_HAPPENINGS = {}
LOSSES = ("card_falls_off_the_bus", "card_is_dead_after_a_reboot")
SEEN = 30  # A port must have been seen well, or it looks as if it never had a cable.


def happening(weight):
    def register(function):
        HOST_HAPPENINGS[function.__name__] = function, weight
        return function

    return register


def sound_rail(world, number):
    """One that has had no trouble, so that each reason has one cause."""
    troubled = {trouble.nic for trouble in world.host_oracle.troubles}
    world.run(SEEN)
    return pick([nic for nic in world.machine.host.rails if nic not in troubled], number)


def set_cable(world, nic, *, is_in):
    host = world.machine.host
    host.unplugged = host.unplugged - {nic} if is_in else host.unplugged | {nic}
    host.follow()


# Real faults.


@happening(4)
def cable_is_pulled(world, which, _):
    if nic := sound_rail(world, which):
        set_cable(world, nic, is_in=False)
        world.host_oracle.add(Trouble("rdma-port-down", nic, 60))


@happening(2)
def port_flaps(world, which, seconds_down):
    if nic := sound_rail(world, which):
        world.host_oracle.add(trouble := Trouble("rdma-flapping", nic, is_mended=True))
        for _ in range(3):
            set_cable(world, nic, is_in=False)
            world.run(pick([0, 2, 20], seconds_down))
            set_cable(world, nic, is_in=True)
            world.run(SEEN)
        world.host_oracle.check_flapping(trouble)


@happening(2)
def nic_leaves_the_bus(world, which, _):
    if nic := sound_rail(world, which):
        nic.is_on_the_bus = False
        world.host_oracle.add(Trouble("rdma-nic-lost", nic, 30))


@happening(2)
def link_trains_badly(world, which, how):
    if (nic := sound_rail(world, which)) and how % 2:
        nic.rate /= 2
        world.host_oracle.add(Trouble("rdma-rate", nic, 60))
    elif nic:
        world.machine.host.narrow.add(nic)
        world.host_oracle.add(Trouble("pcie-path-width", nic, 0))


@happening(1)
def host_memory_fails(world, *_):
    world.run(SEEN)
    world.machine.host.uncorrected += 1
    world.host_oracle.add(Trouble("host-memory-uncorrected", None, 0))


@happening(1)
def nic_has_a_fatal_pcie_error(world, which, _):
    if nic := sound_rail(world, which):
        world.machine.host.fatal[nic] += 1
        world.host_oracle.add(Trouble("pcie-fatal", nic, 0))


@happening(1)
def fabric_manager_dies(world, *_):
    if world.machine.design.vendor == "nvidia":
        world.machine.host.fabric_manager_runs = False
        world.host_oracle.add(Trouble("fabric-manager-down", None, 300))


@happening(3)
def scratch_disk_goes(world, *_):
    world.machine.host.has_scratch = False
    world.host_oracle.add(Trouble(SCRATCH.reason, None, 0))


@happening(3)
def host_is_mended(world, *_):
    world.machine.host.mend()
    world.host_oracle.mended_without_a_reboot()


# What happens to healthy nodes too.


@happening(3)
def switch_reboots(world, seconds, _):
    host = world.machine.host
    world.run(SEEN)
    world.host_oracle.add(Trouble("rdma-fabric-down", None, is_mended=True))
    for host.switch, pause in [(LinkState.DOWN, pick([2, 130], seconds)), (LinkState.INIT, 5)]:
        host.follow()
        world.run(pause)
    host.switch = LinkState.ACTIVE
    host.follow()


@happening(2)
def management_nic_flaps(world, *_):
    for is_in in (False, True) * 3:
        set_cable(world, world.machine.host.management, is_in=is_in)
        world.run(20 if is_in else 130)


@happening(2)
def device_is_renamed(world, which, number):
    pick(world.machine.host.rails, which).become(device=f"ibp{which}s{number}")


@happening(2)
def reads_of_a_nic_block(world, which, _):
    host = world.machine.host
    host.unreadable = {pick(host.rails, which)}
    world.run(400)
    host.unreadable = set()


@happening(1)
def pod_takes_a_nic(world, which, _):
    nic = pick(world.machine.host.rails, which)
    nic.is_listed = False
    world.run(400)
    nic.is_listed = True


@happening(2)
def sites_check_hangs(world, *_):
    world.machine.host.check_answers = False
    world.run(400)
    world.machine.host.check_answers = True


# What an operator asks for.


@happening(2)
def rules_are_edited(world, *_):
    world.has_rules = not world.has_rules
    world.agent.reconfigure()


@happening(2)
def node_changes_pool(world, *_):
    world.is_in_training_pool = not world.is_in_training_pool
    world.agent.reconfigure()


@happening(4)
def card_is_silenced(world, which, seconds):
    broken = [cause.card for cause in world.oracle.unmended if cause.card]
    card = pick(broken, which) or pick(world.machine.cards, which)
    world.run(5)
    if card.slot in world.agent.verdict.devices:
        world.silence(card, pick([20, 200, 700], seconds))


@happening(4)
def node_goes_on_without_a_card(world, which, how):
    """The card breaks, and is silenced until a spare arrives."""
    if not happenings.is_in_order(world) or sum(one.is_listed for one in world.machine.cards) < 2:
        return
    world.run(LONG_ENOUGH)
    if world.agent.progress.record.stage != "passed":
        return
    happenings.HAPPENINGS[pick(LOSSES, how)][0](world, which, how // 2)
    world.run(LONG_ENOUGH)
    for cause in world.oracle.unmended:
        world.silence(cause.card, 3 * LONG_ENOUGH)
        if how % 3 == 0:
            world.cluster.restart_plugin(world.machine)
        world.run(LONG_ENOUGH)
        world.oracle.check_back_at_work()
        world.skip(2 * LONG_ENOUGH)


WORK = ("swap", "reboot", "card_falls_off_the_bus", "state_is_wiped", "agent_restarts")


@happening(4)
def node_is_maintained(world, which, work):
    world.run(5)
    world.set_maintenance(True)
    for name in (pick(WORK, work), pick(WORK, which)):
        happenings.HAPPENINGS[name][0](world, which, work)
        world.run(pick([5, 130, 700], work))
    world.set_maintenance(False)
