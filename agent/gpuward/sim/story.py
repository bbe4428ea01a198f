"""The demo's node, and what happens to it."""

import asyncio
import itertools
from collections.abc import Callable
from pathlib import Path

from gpuward.model.vendors import Vendor
from gpuward.sim.cluster import POLL_SECONDS, SimulatedCluster
from gpuward.sim.kubelet import NAMESPACE, SimulatedKubelet
from gpuward.sim.node import SimulatedNode
from gpuward.sim.state import Fault

GPUS, DCUS = 4, 2
CRASHING_JOB, VICTIM = 0, 2
ROUNDS_PER_CARD = 3
# A real node must stay healthy for longer before it returns.
DEFAULTS = ("node=demo", "validation.settle=5s")
BANNER = "This is a demo: its devices, its jobs and its taint are all simulated."


def build_node(folder: Path) -> SimulatedNode:
    node = SimulatedNode(folder)
    node.add("h100", GPUS)
    node.add("k100-vdcu", DCUS)
    node.set_in_motion()
    return node


def introduction(url: str) -> str:
    return f"""\
gpuward demo: the devices ({GPUS} NVIDIA H100, {DCUS} Hygon K100), the jobs and the taint here
are SIMULATED. The agent is the real one. No hardware and no cluster is touched,
and the state is thrown away. Ctrl-C stops it.

  Page:     {url}/
  Metrics:  {url}/metrics
  Try:      gpuward status --watch --url {url}

In 10 s GPU {VICTIM} is lost under a job, and the node is tainted. 15 s later the GPU
comes back, and the node returns to service. That repeats about every minute.
"""


class Story:
    """Plays the hardware and the jobs' part, and tells what the agent does about them."""

    def __init__(
        self,
        node: SimulatedNode,
        kubelet: SimulatedKubelet,
        cluster: SimulatedCluster,
        show: Callable[[str], None],
    ) -> None:
        self._node, self._gpus = node, node.drivers[Vendor.NVIDIA]
        self._pods, self._cluster, self._show = kubelet.pods, cluster, show

    async def play(self) -> None:
        self._start("experiment", CRASHING_JOB)
        self._start("trainer-1", VICTIM, VICTIM + 1)
        for round_number in itertools.count(1):
            job = f"trainer-{round_number}"
            await asyncio.sleep(5)
            self._say(f"the experiment crashes on GPU {CRASHING_JOB} (Xid 31). That is no fault.")
            self._node.xid(CRASHING_JOB, 31)
            await asyncio.sleep(5)
            await self._fail(job)
            await self._repair(job, round_number)
            self._start(f"trainer-{round_number + 1}", VICTIM, VICTIM + 1)
            await asyncio.sleep(25)

    async def _fail(self, job: str) -> None:
        self._say(f"GPU {VICTIM} is lost, under the job {NAMESPACE}/{job}.")
        self._gpus.set_fault(VICTIM, Fault.LOST)
        repair_is_due = asyncio.create_task(asyncio.sleep(15))
        await _until(lambda: bool(self._cluster.quarantine.what) or repair_is_due.done())
        quarantine = self._cluster.quarantine
        if quarantine.dry_run:
            self._say(f"the mode is observe. Otherwise the node would get {quarantine.what}.")
        elif quarantine.what:
            self._say(f"the node is tainted, and gets no new job: {quarantine.what}")
        await repair_is_due

    async def _repair(self, job: str, round_number: int) -> None:
        del self._pods[job]
        if round_number % ROUNDS_PER_CARD == 0:
            self._say(f"GPU {VICTIM} has been lost three times, and stays out. It is replaced.")
            self._gpus.replace_card(VICTIM, generation=round_number)
        else:
            self._say(f"the job has ended, and GPU {VICTIM} answers again. Validation begins.")
        self._gpus.set_fault(VICTIM, Fault.NONE)
        was = self._cluster.quarantine
        await _until(lambda: not self._cluster.quarantine.what)
        if was.what and not was.dry_run:
            self._say("validation has passed and the taint is lifted. The node is back in service.")

    def _start(self, pod: str, *indexes: int) -> None:
        self._pods[pod] = [self._gpus.devices[index].uuid.decode() for index in indexes]
        where = " and ".join(f"GPU {index}" for index in indexes)
        self._say(f"the job {NAMESPACE}/{pod} starts on {where}.")

    def _say(self, text: str) -> None:
        self._show(f"demo (simulated): {text}")


async def _until(condition: Callable[[], bool]) -> None:
    while not condition():  # noqa: ASYNC110
        await asyncio.sleep(POLL_SECONDS)
