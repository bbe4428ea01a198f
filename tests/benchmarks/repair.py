"""What repairs and load tests cost: time from a fault to the return, CPU, memory and freshness."""

import contextlib
import statistics
import subprocess
import time

from gpuward.sim.node import SimulatedNode
from tests.benchmarks.exporters import running
from tests.benchmarks.measuring import Exporter, costs_while_scraped
from tests.support.agent import GPUWARD, clean_environment
from tests.support.commands import settings_of
from tests.support.repairing import Machine, cluster_with_the_chart
from tests.support.tools import eventually

TRIALS = 5
DEFAULTS = ("sampling.interval=1s",)  # In place of the tests' quicker one.
LOAD_SECONDS = 20


def _is_tainted(machine):
    return len(machine.cluster.taints(machine.name)) > 1


def _one_repair(machine, *, by_reboot):
    """Seconds from the kernel's line to the lifted taint, less those of the pod and the machine."""
    machine.run_pod(pod := f"{machine.name}-trainer", gpu=3)
    machine.agent.until(lambda page: page.allocations())
    began = time.monotonic()
    machine.node.xid(3, 79 if by_reboot else 48)
    eventually(lambda: machine.is_evicted(pod), "the eviction", pause=0.02)
    evicted = time.monotonic()
    machine.end_pod(pod)
    not_ours = time.monotonic() - evicted
    if by_reboot:
        eventually(lambda: machine.calls("reboot"), "the reboot command", pause=0.02)
        down = time.monotonic()
        machine.agent.kill()
        machine.node.power_cycle()
        not_ours += time.monotonic() - down
        machine.switch_on()
    eventually(lambda: not _is_tainted(machine), "the return", pause=0.02)
    took = time.monotonic() - began - not_ours
    assert len(machine.calls("reboot" if by_reboot else "reset")) == 1
    return took


def fault_to_return(folder):
    """No setting asks for a wait. The simulated commands' own start, and the agent's, count."""
    cases = {
        "eviction and reset": (),
        "eviction, reset and a load test of 0.1 s": ("validation.load_test=required",),
        "eviction and reboot": (),
    }
    with cluster_with_the_chart() as cluster:
        for number, (name, settings) in enumerate(cases.items()):
            took = []
            for trial in range(TRIALS):
                node = f"gpu-{number}-{trial}"
                with Machine(cluster, node, folder, *DEFAULTS, *settings, gpus=8) as machine:
                    machine.add_kubelet()
                    machine.switch_on().until_in_service()
                    took.append(_one_repair(machine, by_reboot="reboot" in name))
                    machine.until_repaired().assert_nothing_is_left()
            figures = f"median {statistics.median(took):.2f} s, worst of {TRIALS} {max(took):.2f} s"
            yield f"Fault to return, by {name}", figures


def while_idle(folder):
    """The three run side by side, so that a busy moment strikes all alike."""
    off = ("repair.up_to=none", "validation.load_test=none")
    cases = {
        "both off": off,
        "both off, a second time": off,
        "both on, and idle": ("validation.load_test=required",),
    }
    with contextlib.ExitStack() as stack:
        cluster, machines = stack.enter_context(cluster_with_the_chart()), []
        for number, settings in enumerate(cases.values()):
            machine = Machine(cluster, f"gpu-{number}", folder, *DEFAULTS, *settings, gpus=8)
            machines.append(stack.enter_context(machine).switch_on().until_in_service())
            machine.node.set_in_motion()
        exporters = [Exporter.of(machine.agent) for machine in machines]
        for name, one, cost in zip(cases, exporters, costs_while_scraped(exporters), strict=True):
            yield f"8 H100, Kubernetes, repairs and load tests {name}", one.footprint(cost)


def _oldest_reading(agent, goes_on):
    oldest = 0
    while goes_on():
        ages = agent.scrape().select("sample_age_seconds")
        others = [age for labels, age in ages if labels["gpu"] != "3"]
        assert len(others) == 7
        oldest = max(oldest, *others)
    return f"{oldest:.2f} s"


def beside_a_load_test(folder):
    """The simulated GPU's kernels run on this machine's cores, which a real one's would not."""
    node = SimulatedNode(folder / "node")
    node.add("h100", 8).devices[3].process_count = 0
    with running(node) as agent:
        agent.until(lambda page: page.health() == ["healthy"] * 8)
        until = time.monotonic() + LOAD_SECONDS
        oldest = _oldest_reading(agent, lambda: time.monotonic() < until)
        yield "No load test: oldest reading of 7 GPUs", oldest
        words = ("loadtest", "--device=3", f"--duration={LOAD_SECONDS}s", *settings_of(node))
        with subprocess.Popen(
            [*GPUWARD, *words],
            env=clean_environment(),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        ) as test:
            oldest = _oldest_reading(agent, lambda: test.poll() is None)
        assert test.returncode == 0, "the load test has not passed"
        yield "1 of 8 GPUs under a load test: oldest reading of the others", oldest
