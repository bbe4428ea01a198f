"""What breaks in a round, what the agent must make of it, and how it is mended.

Each case breaks something under `run.troubles()`, and then says with `run.settle` what must be
seen. A case without a fault must leave no trace.
"""

from gpuward.model.card_records import condemnations_in
from tests.soak.world import GPUS, HOTTEST
from tests.support.tools import eventually

UNHEALTHY, DEGRADED = "gpuward.io/unhealthy", "gpuward.io/degraded"
MAINTENANCE = "gpuward.io/maintenance"


def _port_of(nic):
    return f"{nic.function.address}/1"


def nothing_broken(run, _world, _chance):
    with run.troubles():
        pass
    run.settle()


def xid(run, world, chance):
    gpu, (code, kind) = chance.randrange(GPUS), chance.choice(((79, "bus"), (48, "memory")))
    with run.troubles():
        world.node.xid(gpu, code, event=False)
    run.count_incident(kind, against=gpu)
    run.settle(UNHEALTHY, (f"xid-{code}", world.uuid(gpu)))
    world.order("clear")
    run.settle()


def condemned_card(run, world, chance):
    gpu = chance.randrange(GPUS)
    with run.troubles():
        world.gpus.devices[gpu].remap_failed = 1
    run.count_incident("memory", against=gpu)
    run.settle(UNHEALTHY, ("row-remap-failed", world.uuid(gpu)))
    eventually(lambda: condemnations_in(world.records(world.uuid(gpu))), "the card's record")
    world.gpus.devices[gpu].remap_failed = 0
    world.until(lambda page: page.value("row_remap_failed", gpu=gpu) == 0)
    world.order(f"clear --device {world.uuid(gpu)}")
    run.settle()
    eventually(lambda: not condemnations_in(world.records(world.uuid(gpu))), "its pardon")


def repaired_card(run, world, chance):
    """A process holds the card through the troubles, so that the repair has to wait them out."""
    gpu = chance.randrange(GPUS)
    world.join_pool("self-repairing")
    world.node.host.hold(f"nvidia{GPUS - 1 - gpu}")  # The simulator numbers them backwards.
    with run.troubles():
        world.node.xid(gpu, 119, event=False)
    run.count_incident("firmware", against=gpu)
    run.settle(UNHEALTHY, ("xid-119", world.uuid(gpu)))
    world.until(lambda page: page.value("repair_waiting", cause="host-process"))
    run.check_resets()
    with run.load_tests_of(gpu):
        world.node.host.end_holders()
        run.resets.append(world.uuid(gpu))
        run.settle()
    world.until(
        lambda page: page.value("repair_outcomes_total", outcome="repaired") == len(run.resets)
    )
    run.check_resets()


def pulled_cable(run, world, chance):
    """Outside the training pool it would only degrade the node."""
    nic = chance.choice(world.node.nics)
    world.join_pool("train")
    with run.troubles():
        nic.link.set_down()
    run.count_incident("network")
    run.settle(UNHEALTHY, ("rdma-port-down", _port_of(nic)))
    nic.link.set_up()
    run.settle()


def broken_host(run, world, chance):
    """The narrow link is one incident, of the GPU and the NIC that are below it."""
    gpu = chance.randrange(GPUS)
    uplink, below = (
        world.node.switches[gpu].upstream,
        (world.uuid(gpu), _port_of(world.node.nics[gpu])),
    )
    memory = ("host-memory-uncorrected", "host-memory")
    with run.troubles():
        uplink.set_width(8)
        world.memory.count_errors(uncorrected=1)
    run.count_incident("bus")
    run.count_incident("host")
    run.settle(DEGRADED, memory, *(("pcie-path-width", subject) for subject in below))
    uplink.set_width(16)
    run.settle(DEGRADED, memory)
    world.order("clear host-memory-uncorrected")
    run.settle()


def broken_rules(run, world, chance):
    gpu = chance.randrange(GPUS)
    device = world.gpus.devices[gpu]
    usual = device.memory_temperature
    with run.troubles():
        world.node.log("LustreError: 167-0: scratch-OST0001: This client was evicted")
        device.memory_temperature = HOTTEST + 10
        world.scratch.rmdir()
    faults = [(reason, f"rule.{reason}") for reason in ("lustre-evicted", "scratch-gone")]
    faults.append(("hbm-hot", world.uuid(gpu)))
    for _ in faults:
        run.count_incident("site")
    run.settle(DEGRADED, *faults)
    device.memory_temperature = usual
    world.scratch.mkdir()
    world.order("clear lustre-evicted")
    run.settle()


def silenced_card(run, world, chance):
    gpu = chance.randrange(GPUS)
    world.order(f"silence xid-95 --device {world.uuid(gpu)} --for 10m")
    with run.troubles():
        world.node.xid(gpu, 95, event=False)
    world.until(lambda page: page.value("fault_silenced", reason="xid-95", gpu=gpu))
    run.settle()
    world.order("silence --end")
    run.count_incident("memory", against=gpu)
    run.settle(UNHEALTHY, ("xid-95", world.uuid(gpu)))
    world.order("clear")
    run.settle()


def swap_in_maintenance(run, world, chance):
    """The cards that were reset go too, since a third failure would condemn them."""
    gpu = chance.randrange(GPUS)
    world.join_pool("self-repairing")
    world.order("maintenance start")
    run.settle(MAINTENANCE)
    with run.troubles():
        world.node.xid(gpu, 119, event=False)
    world.until(lambda page: page.value("fault_silenced", reason="xid-119", gpu=gpu))
    run.settle(MAINTENANCE)
    world.order("pause")
    for index in range(GPUS):
        if index == gpu or world.uuid(index) in run.resets:
            world.swap_card(index)
    world.order("resume")
    with run.load_tests_of(*range(GPUS)):
        world.order("maintenance end")
        run.settle()


CASES = {
    case.__name__: case
    for case in (
        *(nothing_broken, xid, condemned_card, repaired_card, pulled_cable, broken_host),
        *(broken_rules, silenced_card, swap_in_maintenance),
    )
}
