"""An agent with every source, output and repair on, and all that it talks to."""

import contextlib
import itertools
import json
import re
import subprocess
import threading
import time
from pathlib import Path
from typing import NamedTuple

import yaml

from gpuward.cluster import card_leases, names
from gpuward.sim.meters import ENERGY_FIELD
from gpuward.sim.node import SimulatedNode
from tests.support import tools
from tests.support.agent import (
    GPUWARD,
    RunningAgent,
    Scrape,
    descriptor_count,
    memory_mib,
    thread_count,
)
from tests.support.broker import Broker
from tests.support.clock import ShiftedClock
from tests.support.cluster import LEASES, THEIRS, start_cluster
from tests.support.collector import Collector
from tests.support.disk import SmallDisk
from tests.support.kubelet import serving
from tests.support.proxy import Proxy
from tests.support.requests import workstation

NODE, NAMESPACE = "test-node", "gpuward"
GPUS, DCUS = 4, 2
LONGEST_JUMP = 40 * 86400  # Of the wall clock.
LONGEST_SOAK = 30 * 86400
HOTTEST = 100  # °C
AT_ONCE = {"raise_after": 0, "clear_after": 0}
# Most of the page, which no check reads. Parsing it would take the CPU from the agent.
UNREAD = re.compile(
    r"^(#|DCGM_|gpuward_(nvlink|hylink|throttle|ecc|pcie|clock|rdma_errors|load_test|incident_)).*\n",
    re.MULTILINE,
)
POOLS = {
    "train": {
        "health": {"overrides": {"rdma-port-down": "failed"}},
        "quarantine": {"max_nodes": 4},
    },
    "self-repairing": {
        "validation": {"load_test": "auto"},
        "repair": {"up_to": "reset", "max_per_day": 100},
    },
}


def policy(scratch):
    rules = [
        {"reason": "lustre-evicted", "log": "^LustreError: .* was evicted"},
        {"reason": "hbm-hot", "reading": "temperature_celsius{sensor=memory}", "above": HOTTEST},
        {"reason": "scratch-gone", "command": ["test", "-d", str(scratch)], "every": "1s"},
    ]
    # A cable is pulled far more often here than three times an hour.
    overrides = {"rdma-port-down": AT_ONCE, "rdma-flapping": "notice"}
    pools = [{"name": name, "match": {"pool": name}, "settings": POOLS[name]} for name in POOLS]
    return {"health": {"rules": rules, "overrides": overrides}, "pools": pools}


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
        self.gpus.set_cost(ENERGY_FIELD, 5e-4)
        self.node.add_rails(self.gpus)
        self.memory = self.node.host.add_memory()
        self.node.host.start_process("/sbin/init")
        self.node.set_in_motion()
        for driver in self.node.drivers.values():  # Or a jump back would make counters negative.
            driver.state.moving_since_us -= LONGEST_JUMP * 10**6
        self.scratch = folder / "scratch"
        self.scratch.mkdir()
        (folder / "policy.yaml").write_text(yaml.safe_dump(policy(self.scratch)))
        self.allocations, self.pool, self._generations = {}, None, itertools.count(1)
        self.orders = []  # The `--why` of each.
        self.end_work()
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
            "host.interval=100ms",
            "validation.settle=0",
            "load_test.duration=100ms",
            self.node.repairs.reset_setting,
            f"kubernetes.kubeconfig={self.api.kubeconfig}",
            f"kubernetes.pod_resources_socket={self._folder / 'kubelet.sock'}",
            f"mqtt.url={self.broker.url}",
            *(f"otlp.endpoint={self.collector.url}", "otlp.interval=1s", "otlp.timeout=1s"),
            "compat.dcgm.enabled=true",
        ]
        log = self._folder / f"agent-{next(self._starts)}.log"
        on_the_clock = map("=".join, self.clock.environment.items())
        command = (*self.disk.enter, "env", *on_the_clock, *GPUWARD, "run")
        command += (f"--config={self._folder}/policy.yaml",)
        self.agent = RunningAgent(log, settings, command=command).wait_until_ready()

    def scrape(self):
        return Scrape(UNREAD.sub("", self.agent.request("/metrics")[2].decode()))

    def until(self, condition, what="a scrape to match"):
        tools.eventually(lambda: condition(self.scrape()), what, pause=0.06)

    def save_pages(self):
        """Beside the logs, for whoever looks into a failure."""
        for path in ("/metrics", "/api/v1/status"):
            with contextlib.suppress(OSError):
                (self._folder / Path(path).name).write_bytes(self.agent.request(path)[2])

    def uuid(self, gpu):
        return self.gpus.devices[gpu].uuid.decode()

    def swap_card(self, gpu):
        self.gpus.replace_card(gpu, next(self._generations))

    def end_work(self):
        self.allocations["List"] = b""
        for driver in self.node.drivers.values():
            for device in driver.devices:
                device.process_count = 0

    def join_pool(self, pool):
        self.pool = pool
        self.cluster.label(NODE, {"pool": pool})
        self.until(
            lambda page: next((one["pool"] for one, _ in page.select("pool_info")), None) == pool,
            f"the pool {pool}",
        )

    def order(self, line):
        """From a workstation, whose way to the API server is never cut."""
        self.orders.append(f"order {len(self.orders)}")
        options = ("--node", NODE, "--why", self.orders[-1], "--request-timeout", "60s")
        outcome = workstation(self.cluster.kubeconfig)(line, *options)
        assert outcome.status == 0, outcome.text

    def told(self, kind):
        """The broker's events whose type starts so."""
        return [one for one in self.broker.events() if one["type"].startswith(f"io.gpuward.{kind}")]

    def slots(self, prefix):
        leases = self.cluster.leases(NAMESPACE)
        named = (one for one in leases if one["metadata"]["name"].startswith(prefix))
        return [one["spec"]["holderIdentity"] for one in named]

    def records(self, uuid):
        leases = self.cluster.items(f"{LEASES(NAMESPACE)}?labelSelector={names.CARD_LABEL}")
        stored = map(card_leases.read, leases)
        return [one.record for one in stored if one.record.uuid == uuid]

    def samplers(self):
        found = []
        for pid in self.agent.children():
            with contextlib.suppress(OSError):
                if "sampler" in Path(f"/proc/{pid}/cmdline").read_text():
                    found.append(pid)
        return found

    def footprint(self):
        """The least of several looks, so that a passing thread or command does not count."""

        def look():
            pids = [self.agent.process.pid, *self.agent.children()]
            anonymous = sum(memory_mib(pid, "Anonymous") for pid in pids)
            counts = (sum(map(count, pids)) for count in (thread_count, descriptor_count))
            return round(anonymous, 1), *counts, len(pids)

        looks = []
        while len(looks) < 20:
            time.sleep(0.05)
            with contextlib.suppress(FileNotFoundError, ProcessLookupError, TypeError):
                looks.append(look())  # Unless a rule's command has ended under it.
        return Footprint(*map(min, zip(*looks, strict=True)))

    def tracebacks(self):
        return [log for log in self._folder.glob("agent-*.log") if "Traceback" in log.read_text()]

    def _watch_taints(self):
        """Sees every version of the Node, where polling would miss a flicker."""
        # With no timeout of its own, the API server would end the watch after 30 to 60 minutes.
        path = f"/api/v1/nodes?watch=true&timeoutSeconds={LONGEST_SOAK}"
        kubectl = [tools.require("kubectl"), f"--kubeconfig={self.cluster.kubeconfig}"]
        flags = f"--cache-dir={self._folder}/cache", f"--raw={path}"
        watch = subprocess.Popen([*kubectl, "get", *flags], stdout=subprocess.PIPE)
        self.callback(tools.stop, watch)
        self.versions = []
        specs = (json.loads(line)["object"]["spec"] for line in watch.stdout)
        keys = ([taint["key"] for taint in spec.get("taints", ())] for spec in specs)
        threading.Thread(target=self.versions.extend, args=(keys,), daemon=True).start()
