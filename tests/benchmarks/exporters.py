"""Starts the exporters that are compared: this tree, an earlier commit, and nvitop-exporter."""

import contextlib
import os
import subprocess
import sys
from typing import NamedTuple

from gpuward.sim.driver import Driver
from gpuward.sim.node import SimulatedNode
from tests.benchmarks.measuring import Exporter
from tests.support import tools
from tests.support.agent import RunningAgent

OURS, EARLIER, PEER = "gpuward", "31b361d", "nvitop-exporter"
EARLIER_PACKAGE, PEER_PACKAGES = tools.ROOT / ".tools" / EARLIER, tools.ROOT / ".tools/nvitop"
# Left alone, it opens a socket towards another host to learn its own address.
START_PEER = "import nvitop_exporter.cli as c; c.get_ip_address = lambda: '127.0.0.1'; c.main()"


class Contender(NamedTuple):
    """An exporter, and the driver that it has to itself."""

    exporter: Exporter
    driver: Driver


def moving_node(folder, profile="h100", count=8):
    """A node whose gauges wander and whose counters grow, and its driver."""
    node = SimulatedNode(folder)
    driver = node.add(profile, count)
    node.set_in_motion()
    return node, driver


@contextlib.contextmanager
def _agent(node, assignments, env=None):
    agent = RunningAgent(node.folder / "log", ["validation.settle=0", *assignments], env=env)
    try:
        yield agent.wait_until_ready()
    finally:
        agent.stop()


def running(node, *assignments):
    """This tree's agent."""
    return _agent(node, [*node.assignments(), *assignments])


@contextlib.contextmanager
def _ours(node, _driver):
    with running(node) as agent:
        yield Exporter.of(agent)


@contextlib.contextmanager
def _earlier(node, _driver):
    known = [one for one in node.assignments() if not one.startswith("load_test.")]
    with _agent(node, known, {"PYTHONPATH": str(EARLIER_PACKAGE)}) as agent:
        yield Exporter.of(agent)


@contextlib.contextmanager
def _peer(_node, driver):
    (port,) = tools.free_ports(1)
    flags = f"-H bench -B 127.0.0.1 -p {port} --interval 1".split()
    paths = {"PYTHONPATH": str(PEER_PACKAGES), "LD_LIBRARY_PATH": str(driver.library.parent)}
    process = subprocess.Popen(
        [sys.executable, "-c", START_PEER, *flags],
        env=os.environ | paths,
        stderr=subprocess.DEVNULL,
    )
    try:
        tools.eventually(lambda: tools.is_listening(port), PEER)
        yield Exporter([process.pid], port)
    finally:
        tools.stop(process)


@contextlib.contextmanager
def contenders(folder, names, *, profile="h100", count=8, prepare=lambda driver: None):
    """Runs each on a node of its own, after `prepare` has had its driver. Yields them by name."""
    starters = {OURS: _ours, EARLIER: _earlier, PEER: _peer}
    with contextlib.ExitStack() as stack:
        started = {}
        for name in names:
            if name == EARLIER and not EARLIER_PACKAGE.exists():
                print(f"{EARLIER} is left out: `make bench` builds it from a full clone's history")
                continue
            node, driver = moving_node(folder / name, profile, count)
            for device in driver.devices:  # nvitop shows only processes that exist.
                device.processes[0].pid = os.getpid()
            prepare(driver)
            started[name] = Contender(stack.enter_context(starters[name](node, driver)), driver)
        yield started


def exporters_of(started):
    return [contender.exporter for contender in started.values()]
