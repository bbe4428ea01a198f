"""A small fleet of real agents on simulated nodes, which fails and is repaired as a test says.

Each step waits for what a person on call would see, so a day takes seconds. What was done is noted
as the truth, with the times between which it must have happened.
"""

import contextlib
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from gpuward.sim.node import SimulatedNode
from gpuward.sim.state import Fault
from tests.support import kubelet
from tests.support.agent import RunningAgent
from tests.support.tools import eventually

GPUS, NAMESPACE = 4, "gpuward"
SETTINGS = ("sampling.interval=500ms", "validation.settle=0", "quarantine.max_nodes=9")


@dataclass
class Failure:
    """One failure, as it really was."""

    node: str
    reason: str
    gpu: int
    uuid: str
    serial: str
    began_after: float
    tainted_by: float = None  # Prometheus has seen the taint.
    ended_after: float = None
    returned_by: float = None  # Prometheus has seen it lifted.


class Machine:
    """One node, with its kubelet and its agent."""

    def __init__(self, name, number, port, folder, week):
        self.name, self.port, self._week = name, port, week
        self.node = SimulatedNode(folder / name)
        self.driver = self.node.add("h100", GPUS)
        for gpu in range(GPUS):
            self.driver.replace_card(gpu, generation=number)
        self._answers, self.agent, self._failure, self._boots = {}, None, None, 0
        week.cluster.create_node(name)
        short = week.stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp"))
        self._socket = Path(short, "kubelet.sock")
        week.stack.enter_context(kubelet.serving(self._socket, self._answers))
        week.stack.callback(self.switch_off)

    def card(self, gpu):
        device = self.driver.devices[gpu]
        return device.uuid.decode(), device.serial.decode()

    def run_pod(self, name):
        """It holds every GPU, in place of the last pod. With None, no pod runs."""
        held = kubelet.devices("nvidia.com/gpu", *(self.card(gpu)[0] for gpu in range(GPUS)))
        self._answers["List"] = kubelet.message(kubelet.pod(name, held)) if name else b""

    def switch_on(self):
        self._boots += 1
        settings = [
            *self.node.assignments(),
            *SETTINGS,
            f"node={self.name}",
            f"http.listen=127.0.0.1:{self.port}",
            f"kubernetes.kubeconfig={self._week.cluster.kubeconfig}",
            f"kubernetes.namespace={NAMESPACE}",
            f"kubernetes.pod_resources_socket={self._socket}",
        ]
        self.agent = RunningAgent(self.node.folder / f"boot-{self._boots}.log", settings)

    def switch_off(self):
        if agent := self.agent:
            self.agent = None
            agent.stop()
            print(agent.log[-3000:])
            assert "Traceback" not in agent.log

    def until(self, selector, value=1):
        """Until Prometheus has scraped this value from the node."""
        name, _, matchers = selector.rstrip("}").partition("{")
        query = f'gpuward_{name}{{node="{self.name}", {matchers}}} == {value}'
        eventually(lambda: self._week.prometheus(query), query, timeout=120, pause=0.2)

    def until_in_service(self):
        self.until('validation_state{state="passed"}')
        self.until("quarantine_applied", 0)
        assert self._week.cluster.taints(self.name) == []

    @contextlib.contextmanager
    def failing(self, reason, gpu):
        """What is done in this block makes it fail. It ends once the failure has paged."""
        began = time.time()
        yield
        self._failure = failure = Failure(self.name, reason, gpu, *self.card(gpu), began)
        self._week.failures.append(failure)
        self.until("quarantine_applied")
        failure.tainted_by = time.time()
        count = sum(one.node == self.name for one in self._week.failures)
        eventually(lambda: len(self._week.pages("firing", node=self.name)) >= count, "its page")

    def xid(self, gpu, code):
        with self.failing(f"xid-{code}", gpu):
            self.node.xid(gpu, code)
            if code == 79:
                self.driver.set_fault(gpu, Fault.LOST)

    def reboot(self, meanwhile=lambda: None):
        self.switch_off()
        for gpu in range(GPUS):
            self.driver.set_fault(gpu, Fault.NONE)
        meanwhile()
        self.node.reboot()
        self.switch_on()

    def repair(self, meanwhile=lambda: None):
        """By a reboot. It ends once the node is back, and its page has been resolved."""
        self._failure.ended_after = time.time()
        self.reboot(meanwhile)
        self.until_in_service()
        self._failure.returned_by = time.time()
        pages, node = self._week.pages, self.name
        eventually(lambda: pages("resolved", node=node) == pages("firing", node=node), "its end")


class Week:
    """The servers, and the truth so far."""

    def __init__(self, stack, cluster, prometheus, alertmanager):
        self.stack, self.cluster = stack, cluster
        self.prometheus, self.alertmanager = prometheus, alertmanager
        self.failures = []

    def pages(self, status, **labels):
        """The groups that have been sent to the pager with this status."""
        sent = self.alertmanager.sent("platform-page", **labels)
        return {page["groupKey"] for page in sent if page["status"] == status}
