"""What can happen in the cluster around a node. Each takes the world and a number, and no time."""

from gpuward.model.quarantine import DEFAULT_KEYS, Mode, Role
from tests.histories.happenings import is_in_order, pick, sound_card

CLUSTER_HAPPENINGS = {}


def happening(weight):
    def register(function):
        CLUSTER_HAPPENINGS[function.__name__] = function, weight
        return function

    return register


@happening(3)
def drill(world, which):
    if card := sound_card(world, which):
        world.oracle.has_drilled = True
        if world.oracle.silences:
            world.oracle.drills_until = world.elapsed + 20
        world.agent.inject("xid-48", card.slot, 20)


@happening(4)
def plugin_restarts(world, _):
    world.cluster.restart_plugin(world.machine)


@happening(1)
def operator_is_uninstalled(world, _):
    world.cluster.operator = "none"
    world.taint_oracle.forgive()


@happening(1)
def plugin_is_uninstalled(world, _):
    cluster = world.cluster
    # Nothing shows that a host's service has gone, or that a new node will never get a plugin.
    world.taint_oracle.needs_clear |= cluster.offering == "host service"
    world.taint_oracle.needs_clear |= cluster.taints.is_unvalidated
    cluster.offering = "none"
    world.taint_oracle.forgive()


@happening(1)
def devices_are_offered_in_another_way(world, how):
    cluster = world.cluster
    if cluster.offering in ("plugin", "dra"):
        cluster.offering = pick(["plugin", "dra"], how)
        cluster.resource = f"nvidia.com/mig-{how}g"
        world.taint_oracle.forgive()


@happening(3)
def switch_is_turned(world, is_heard):
    """The watch may be dead, and hear of it only with the next turn."""
    cluster = world.cluster
    cluster.switch = Mode.OBSERVE if cluster.switch is Mode.ENFORCE else Mode.ENFORCE
    if is_heard % 2:
        cluster.watched_switch = cluster.switch


@happening(1)
def budget_stops_or_starts_answering(world, _):
    world.cluster.answers = not world.cluster.answers


@happening(4)
def other_nodes_fail_or_recover(world, number):
    cluster = world.cluster
    room = cluster.cap - (Mode.ENFORCE in cluster.slots)
    cluster.others = pick([0, room, room], number)


@happening(1)
def keys_are_changed(world, number):
    others = [{role: f"example.com/{role}-{one}" for role in Role} for one in (1, 2)]
    world.agent.reconcile()  # Keys that no agent has run with cannot be on the Node.
    if world.cluster.node["metadata"]["labels"]:
        world.cluster.keys = pick([DEFAULT_KEYS, *others], number)


@happening(1)
def node_registers_again(world, _):
    if is_in_order(world) and not world.disk.is_full:
        world.register()
