"""An agent with every output on, and all that it talks to."""

import contextlib
import itertools
import subprocess
import threading
from typing import NamedTuple

from gpuward.sim.node import SimulatedNode
from tests.support import tools
from tests.support.agent import GPUWARD, RunningAgent, descriptor_count, memory_mib, thread_count
from tests.support.broker import Broker
from tests.support.clock import ShiftedClock
from tests.support.cluster import THEIRS, start_cluster
from tests.support.collector import Collector
from tests.support.disk import SmallDisk
from tests.support.kubelet import serving
from tests.support.proxy import Proxy

NODE, NAMESPACE = "test-node", "gpuward"
GPUS, DCUS = 4, 2


class Footprint(NamedTuple):
    anonymous_mib: float
    threads: int
    descriptors: int
    processes: int


class World(contextlib.ExitStack):
    def __init__(self, folder, interval):
        super().__init__()
        self._folder, self._interval, self._starts = folder, interval, itertools.count()
        self.node = SimulatedNode(folder / "node")
        self.gpus, dcus = self.node.add("h100", GPUS), self.node.add("k100-vdcu", DCUS)
        dcus.state.blocking_us = 10_000
        self.node.set_in_motion()
        self.allocations = {"List": b""}
        self.kubelet = self.enter_context(contextlib.ExitStack())
        self.agent = None

    def open(self):
        self.cluster = self.enter_context(start_cluster())
        self.cluster.create("/api/v1/namespaces", {"metadata": {"name": NAMESPACE}})
        self.cluster.create_node(NODE, [THEIRS])
        self.api = Proxy(self.cluster, self._folder)
        self.callback(self.api.close)
        self.broker = self.enter_context(Broker(self._folder / "broker"))
        self.collector = self.enter_context(Collector())
        self.start_kubelet()
        self.disk = self.enter_context(SmallDisk(self._folder / "disk"))
        self.clock = ShiftedClock(self._folder)
        self._watch_taints()
        self.callback(lambda: self.agent and self.agent.stop())
        self.start_agent()

    def start_kubelet(self):
        self.kubelet.enter_context(serving(self._folder / "kubelet.sock", self.allocations))

    def start_agent(self):
        settings = [
            *self.node.assignments(),
            f"state_dir={self._folder}/disk/state",
            f"sampling.interval={self._interval}",
            "validation.settle=0",
            f"kubernetes.kubeconfig={self.api.kubeconfig}",
            f"kubernetes.pod_resources_socket={self._folder / 'kubelet.sock'}",
            f"mqtt.url={self.broker.url}",
            *(f"otlp.endpoint={self.collector.url}", "otlp.interval=1s", "otlp.timeout=1s"),
            "compat.dcgm.enabled=true",
        ]
        log = self._folder / f"agent-{next(self._starts)}.log"
        on_the_clock = map("=".join, self.clock.environment.items())
        command = (*self.disk.enter, "env", *on_the_clock, *GPUWARD, "run")
        self.agent = RunningAgent(log, settings, command=command).wait_until_ready()

    def footprint(self):
        """The least of several looks, so that a passing thread or request does not count."""

        def look():
            pids = [self.agent.process.pid, *self.agent.children()]
            anonymous = sum(memory_mib(pid, "Anonymous") for pid in pids)
            counts = (sum(map(count, pids)) for count in (thread_count, descriptor_count))
            return round(anonymous, 1), *counts, len(pids)

        looks = [look() for _ in range(20) if not threading.Event().wait(0.1)]
        return Footprint(*map(min, zip(*looks, strict=True)))

    def tracebacks(self):
        return [log for log in self._folder.glob("agent-*.log") if "Traceback" in log.read_text()]

    def _watch_taints(self):
        """Sees every version of the Node, where polling would miss a flicker."""
        template = '{.metadata.labels.soak}{" "}{.spec.taints[*].key}{"\\n"}'
        kubectl = [tools.require("kubectl"), f"--kubeconfig={self.cluster.kubeconfig}"]
        flags = f"--cache-dir={self._folder}/cache", "--watch", f"--output=jsonpath={template}"
        watch = subprocess.Popen([*kubectl, "get", "node", NODE, *flags], stdout=subprocess.PIPE)
        self.callback(tools.stop, watch)
        self.versions = []
        lines = (line.decode().split() for line in watch.stdout)
        threading.Thread(target=self.versions.extend, args=(lines,), daemon=True).start()
