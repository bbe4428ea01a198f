"""What goes wrong around the agent. None of it is a reason for a taint."""

import contextlib
import os
import signal
import socket
from contextlib import contextmanager

from gpuward.sim.state import Fault
from tests.soak.world import DCUS, GPUS, LONGEST_JUMP, NODE
from tests.support.cluster import CONTAINERS
from tests.support.kubelet import devices, message, pod
from tests.support.tools import eventually

PODS = "/api/v1/namespaces/default/pods"
APPLICATIONS_XIDS = (13, 31, 43, 45)


@contextmanager
def pod_churn(world, chance):
    names = [f"job-{chance.getrandbits(48):x}" for _ in range(chance.randint(1, 3 * GPUS))]
    held = []
    for number, name in enumerate(names):
        spec = {"nodeName": NODE, "containers": CONTAINERS}
        world.cluster.create(PODS, {"metadata": {"name": name}, "spec": spec})
        gpu = world.gpus.devices[number % GPUS]
        world.gpus.start_process(number % GPUS, chance.randrange(100_000, 4_000_000), 2**30, 30)
        held.append(pod(name, devices("nvidia.com/gpu", f"{gpu.uuid.decode()}::{number}")))
    world.allocations["List"] = message(*held)
    yield
    world.end_work()
    for name in names:
        world.cluster.request("DELETE", f"{PODS}/{name}?gracePeriodSeconds=0")


@contextmanager
def xid_storm(world, chance):
    for number in range(2000):
        index, code = chance.randrange(GPUS), chance.choice(APPLICATIONS_XIDS)
        world.node.xid(index, code, f"pid={number}, name=job, Ch 8", event=number < 20)
    yield


def _device_in(fault):
    @contextmanager
    def trouble(world, chance):
        driver = chance.choice(list(world.node.drivers.values()))
        index = chance.randrange(GPUS if driver is world.gpus else DCUS)
        driver.set_fault(index, fault)
        yield
        driver.set_fault(index, Fault.NONE)

    return trouble


@contextmanager
def driver_locked(world, _chance):
    def shows_nothing_frozen(page):
        is_up = any(page.values("device_up", vendor="nvidia"))
        return not is_up and not page.values("temperature_celsius", vendor="nvidia")

    with world.gpus.holding_the_lock():
        world.until(shows_nothing_frozen, "the GPUs' readings to go")
        yield
    world.gpus.state.lock.is_used = 0  # In other rounds a GPU is to hang alone.


@contextmanager
def sampler_killed(world, chance):
    with contextlib.suppress(ProcessLookupError):  # Another trouble may have crashed it.
        os.kill(chance.choice(eventually(world.samplers, "a sampler")), signal.SIGKILL)
    yield


@contextmanager
def host_noise(world, chance):
    """What is counted, and is at most a notice."""
    for nic in world.node.nics:
        nic.count("port_xmit_data", chance.randrange(10**9))
    chance.choice(world.node.switches).root_port.count_errors(corrected=5, nonfatal=1)
    world.memory.count_errors(corrected=3)
    yield


@contextmanager
def full_disk(world, _chance):
    world.disk.fill()
    yield
    world.disk.free()


@contextmanager
def clock_jump(world, chance):
    world.clock.shift(chance.choice((-1, 1)) * chance.choice((90, 3600, LONGEST_JUMP)))
    yield


@contextmanager
def broker_away(world, _chance):
    world.broker.stop()
    yield
    world.broker.start()


@contextmanager
def collector_away(world, _chance):
    world.collector.stop()
    yield
    world.collector.start()


@contextmanager
def kubelet_away(world, _chance):
    world.kubelet.close()
    yield
    world.start_kubelet()


@contextmanager
def api_server_away(world, chance):
    world.api.cause(chance.choice(("down", "down", 429, 410)))
    yield
    world.api.cause(None)


@contextmanager
def idle_clients(world, _chance):
    with contextlib.ExitStack() as stack:
        for _ in range(100):
            link = stack.enter_context(socket.create_connection(("127.0.0.1", world.agent.port)))
            link.sendall(b"GET /met")
        yield


TROUBLES = {
    "hang": _device_in(Fault.HANG),
    "crash": _device_in(Fault.CRASH),
    **{
        trouble.__name__: trouble
        for trouble in (
            *(pod_churn, xid_storm, sampler_killed, full_disk, clock_jump, idle_clients),
            *(broker_away, collector_away, kubelet_away, api_server_away),
            *(driver_locked, host_noise),
        )
    },
}
