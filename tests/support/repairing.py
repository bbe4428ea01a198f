"""Nodes that repair themselves: real agents, with the chart's rights, on a real control plane.

The test plays the rest: the kubelet that ends an evicted pod, and the machine that reboots. The
reset and the reboot are the simulator's harmless commands.
"""

import contextlib
import http.client
import json
import ssl
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from gpuward.sim.node import SimulatedNode
from tests.support import helm, kubelet
from tests.support.agent import RunningAgent
from tests.support.cluster import CONTAINERS, LEASES, THEIR_TAINT, THEIRS, start_cluster
from tests.support.fleet import agent_pod, set_status
from tests.support.tools import eventually

NAMESPACE, RECORD = "gpuward", "gpuward.io/repair"
DAEMON_SET = f"/apis/apps/v1/namespaces/{NAMESPACE}/daemonsets/gpuward"
PODS = "/api/v1/namespaces/default/pods"
CHART_VALUES = {"repair": {"reboot": "none"}, "settings": {"repair": {"evict_after": 0}}}
SETTINGS = (
    "sampling.interval=250ms",
    "validation.settle=0",
    "load_test.duration=100ms",
    "repair.up_to=replace",
    "repair.evict_after=0",
)
UNVALIDATED = {"key": "gpuward.io/unvalidated", "effect": "NoSchedule"}
ACTING = ("evicting", "resetting", "rebooting", "proving")


@contextlib.contextmanager
def cluster_with_the_chart():
    with start_cluster() as cluster:
        helm.install(cluster, CHART_VALUES)
        yield cluster


def set_fleet_size(cluster, size):
    """As the DaemonSet's controller would. The budget of taints is a share of it."""
    set_status(cluster, DAEMON_SET, {"desiredNumberScheduled": size})


def repair_leases(cluster):
    """Their holders."""
    leases = cluster.items(LEASES(NAMESPACE))
    ours = (one for one in leases if one["metadata"]["name"].startswith("gpuward-repair-"))
    return sorted(lease["spec"]["holderIdentity"] for lease in ours)


def phase_of(node):
    """That of the repair which a Node records, if any."""
    record = json.loads(node["metadata"].get("annotations", {}).get(RECORD, "{}"))
    return (record.get("status") or {}).get("phase")


@contextlib.contextmanager
def node_history(cluster):
    """Yields a list that grows by every version of every Node, in the API server's order."""
    listed, has_ended = cluster.request("GET", "/api/v1/nodes")[1], threading.Event()
    versions = listed["items"]

    def follow():
        """In short rounds, since the server may end a watch at any time."""
        since, is_last = listed["metadata"]["resourceVersion"], False
        while not is_last:
            is_last = has_ended.is_set()
            for change in _watch_nodes(cluster, since):
                assert change["type"] == "MODIFIED", change
                versions.append(change["object"])
                since = change["object"]["metadata"]["resourceVersion"]

    with ThreadPoolExecutor(1) as background:
        following = background.submit(follow)
        try:
            yield versions
        finally:
            has_ended.set()
        following.result()


def _watch_nodes(cluster, since):
    context = ssl.create_default_context(cafile=cluster.ca_file)
    link = http.client.HTTPSConnection("127.0.0.1", cluster.port, context=context, timeout=60)
    with contextlib.closing(link):
        path = f"/api/v1/nodes?watch=1&timeoutSeconds=1&resourceVersion={since}"
        link.request("GET", path, headers={"Authorization": f"Bearer {cluster.token}"})
        return [json.loads(line) for line in link.getresponse()]


class Machine(contextlib.ExitStack):
    """One new Node, with simulated GPUs that are idle. Leaving it stops the agent."""

    def __init__(self, cluster, name, folder, *settings, gpus=2):
        super().__init__()
        self.cluster, self.name, self.agent, self._logs = cluster, name, None, []
        self.node = SimulatedNode(folder / name)
        self.driver = self.node.add("h100", gpus)
        self.node.host.start_process("/sbin/init")
        for index, device in enumerate(self.driver.devices):
            device.process_count = 0
            # Cards' records are shared, so no two machines may have the same card.
            self.driver.replace_card(index, generation=int.from_bytes(name.encode()) % 10**9)
        cluster.create_node(name, [THEIRS, UNVALIDATED], gpus=gpus)
        agent_pod(cluster, NAMESPACE, cluster.request("GET", DAEMON_SET)[1], name)
        token = cluster.token_for(NAMESPACE, "gpuward", f"agent-{name}")
        self._pods, self._answers = {}, {}
        self.settings = [
            *self.node.assignments(),
            *SETTINGS,
            f"node={name}",
            f"kubernetes.kubeconfig={cluster.kubeconfig_with(token, folder / f'{name}.kube')}",
            self.node.repairs.reset_setting,
            self.node.repairs.reboot_setting,
            *settings,
        ]
        self.callback(self.switch_off)

    def uuid(self, gpu):
        return self.driver.devices[gpu].uuid.decode()

    def add_kubelet(self):
        # A socket's path must be short.
        path = Path(self.enter_context(tempfile.TemporaryDirectory(dir="/tmp")), "kubelet.sock")
        self.enter_context(kubelet.serving(path, self._answers))
        self.settings.append(f"kubernetes.pod_resources_socket={path}")

    def switch_on(self):
        self._logs.append(self.node.folder / f"boot-{len(self._logs)}.log")
        self.agent = RunningAgent(self._logs[-1], self.settings)
        return self

    def switch_off(self):
        if agent := self.agent:
            self.agent = None
            agent.stop()
            assert "Traceback" not in agent.log, agent.log

    def log(self):
        """Its agent's, of every boot."""
        return "".join(path.read_text() for path in self._logs)

    def reboot(self, *, loses_state=False):
        """The agent gets no time to save anything."""
        self.agent.kill()
        self.switch_off()
        self.node.power_cycle()
        if loses_state:
            (self.node.folder / "state").rename(self.node.folder / "lost")
        self.switch_on()

    def calls(self, act):
        """The card of each run of the command `reset` or `reboot`."""
        return [call.card for call in self.node.repairs.calls(act)]

    def run_pod(self, name, gpu=None):
        limits = {} if gpu is None else {"nvidia.com/gpu": "1"}
        container = CONTAINERS[0] | {"resources": {"limits": limits}}
        spec = {"nodeName": self.name, "containers": [container]}
        made = self.cluster.create(PODS, {"metadata": {"name": name}, "spec": spec})
        set_status(self.cluster, f"{PODS}/{name}", {"phase": "Running"})
        if gpu is not None:
            minor = len(self.driver.devices) - 1 - gpu  # The simulator numbers them backwards.
            pid = self.node.host.hold(f"nvidia{minor}", pod_uid=made["metadata"]["uid"])
            self.driver.start_process(gpu, pid, 2**30, 90)
            self._pods[name] = gpu, pid
            self._tell_the_kubelet()

    def is_evicted(self, pod):
        conditions = self.cluster.request("GET", f"{PODS}/{pod}")[1]["status"].get("conditions", ())
        return any(one.get("reason") == "EvictionByEvictionAPI" for one in conditions)

    def end_pod(self, name):
        if name in self._pods:
            gpu, pid = self._pods.pop(name)
            self.driver.devices[gpu].process_count = 0
            self.node.host.end_holders(pid)
            self._tell_the_kubelet()
        assert self.cluster.request("DELETE", f"{PODS}/{name}", {"gracePeriodSeconds": 0})[0] == 200

    def _tell_the_kubelet(self):
        held = (
            kubelet.pod(name, kubelet.devices("nvidia.com/gpu", self.uuid(gpu)))
            for name, (gpu, _) in self._pods.items()
        )
        self._answers["List"] = kubelet.message(*held)

    def leases(self):
        held = self.cluster.leases(NAMESPACE)
        return [
            one["metadata"]["name"] for one in held if one["spec"]["holderIdentity"] == self.name
        ]

    def status(self):
        return self.agent.json("/api/v1/status")

    def phase(self):
        return phase_of(self.cluster.node(self.name))

    def until_in_service(self, timeout=60):
        def is_back():
            node = self.cluster.node(self.name)
            labels = node["metadata"].get("labels", {})
            has_passed = labels.get("gpuward.io/validation") == "passed"
            return has_passed and node["spec"]["taints"] == [THEIRS] and not phase_of(node)

        eventually(is_back, f"{self.name} to be in service", timeout, pause=0.1)
        return self

    def until_repaired(self, timeout=60):
        def has_finished():
            return self.agent.events("repair.finished")

        eventually(has_finished, f"the repair of {self.name}", timeout, pause=0.2)
        return self.until_in_service()

    def assert_nothing_is_left(self):
        """But the record of its acts, which the daily cap needs."""
        eventually(lambda: not self.leases(), "its slot and its repair Lease to be given back")
        assert self.cluster.taints(self.name) == [THEIR_TAINT]
        conditions = self.cluster.conditions(self.name)
        assert [kind for kind, status in conditions.items() if status != "False"] == ["Ready"]
        node = self.cluster.node(self.name)
        assert "paused-for-gpuward" not in node["metadata"]["labels"].values()
        assert not node["spec"].get("unschedulable")
        assert (self.status()["health"], self.status()["repair"]) == ("healthy", None)
