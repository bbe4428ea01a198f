"""The demo's node, and what happens to it."""

import asyncio
import contextlib
import itertools
from collections.abc import Callable
from pathlib import Path

from gpuward.health.node_state import NodeState
from gpuward.model.repair import Phase
from gpuward.model.validation import Stage
from gpuward.model.vendors import Vendor
from gpuward.sim.cluster import POLL_SECONDS, SimulatedCluster
from gpuward.sim.kubelet import NAMESPACE, SimulatedKubelet
from gpuward.sim.node import SimulatedNode
from gpuward.sim.repairs import Behaviour
from gpuward.sim.state import Fault

GPUS, DCUS = 4, 2
CRASHING_JOB, VICTIM = 0, 2
GSP_TIMEOUT = 119  # An Xid that calls for a reset.
RESET_SECONDS, LONGEST_ROUND = 2.0, 45.0
# A real node is given longer for each step, and far fewer resets in a day.
DEFAULTS = (
    *("node=demo", "validation.settle=3s", "validation.load_test=auto", "load_test.duration=3s"),
    *("repair.up_to=replace", "repair.evict_after=8s", "repair.max_per_day=10000"),
)
BANNER = "This is a demo: its devices, its jobs, its taint and its repairs are all simulated."


def harmless_repairs(node: SimulatedNode) -> tuple[str, ...]:
    """These go over the user's own settings, whose commands would reach the real machine."""
    return node.repairs.reset_setting, "repair.reboot_command=", "repair.reboot_file="


def build_node(folder: Path) -> SimulatedNode:
    node = SimulatedNode(folder)
    node.add("h100", GPUS)
    node.add("k100-vdcu", DCUS)
    node.repairs.mend_all()  # No job runs yet.
    node.set_in_motion()
    return node


def introduction(url: str) -> str:
    return f"""\
gpuward demo: the devices ({GPUS} NVIDIA H100, {DCUS} Hygon K100), the jobs, the taint and the
reset here are SIMULATED. The agent is the real one. No hardware and no cluster is
touched, and the state is thrown away. Ctrl-C stops it.

  Page:     {url}/
  Metrics:  {url}/metrics
  Try:      gpuward status --watch --url {url}

Soon GPU {VICTIM} fails under a job, and the node is tainted. The agent evicts the job,
resets the GPU and proves it under load, and the node returns to service. That repeats
about every minute. A card that keeps failing is handed over for replacement.
"""


class Story:
    """Plays the hardware and the jobs' part, and tells what the agent does about them."""

    def __init__(
        self,
        node: SimulatedNode,
        kubelet: SimulatedKubelet,
        cluster: SimulatedCluster,
        state: Callable[[], NodeState],
        show: Callable[[str], None],
    ) -> None:
        self._node, self._gpus = node, node.drivers[Vendor.NVIDIA]
        self._pods, self._cluster, self._show = kubelet.pods, cluster, show
        self._state = state

    async def play(self) -> None:
        self._say("the node is new, so each device is first proved under load.")
        with contextlib.suppress(TimeoutError):
            passed = _until(lambda: self._state().validation.stage is Stage.PASSED)
            await asyncio.wait_for(passed, LONGEST_ROUND)
        self._cluster.uncordon()
        self._start("experiment", CRASHING_JOB)
        self._start("trainer-1", VICTIM, VICTIM + 1)
        for round_number in itertools.count(1):
            job = f"trainer-{round_number}"
            await asyncio.sleep(3)
            self._say(f"the experiment crashes on GPU {CRASHING_JOB} (Xid 31). That is no fault.")
            self._node.xid(CRASHING_JOB, 31)
            await asyncio.sleep(3)
            await self._fail(job)
            await self._repair(job, round_number)
            self._start(f"trainer-{round_number + 1}", VICTIM, VICTIM + 1)
            await asyncio.sleep(25)

    async def _fail(self, job: str) -> None:
        self._say(f"GPU {VICTIM} hangs (Xid {GSP_TIMEOUT}), under the job {NAMESPACE}/{job}.")
        self._node.repairs.set_behaviour("reset", Behaviour.HANGS)  # So that it can be watched.
        self._node.xid(VICTIM, GSP_TIMEOUT, "Timeout waiting for RPC from GSP!")
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(_until(lambda: bool(self._cluster.quarantine.what)), 5)
        quarantine = self._cluster.quarantine
        if quarantine.dry_run:
            self._say(f"the mode is observe. Otherwise the node would get {quarantine.what}.")
        elif quarantine.what:
            self._say(f"the node is tainted, and gets no new job: {quarantine.what}")

    async def _repair(self, job: str, round_number: int) -> None:
        was = self._cluster.quarantine
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._follow_repair(job), LONGEST_ROUND)
        if self._state().health.verdict.failed:
            await asyncio.sleep(10)
            self._say(f"a technician ends the job, and puts a new card in GPU {VICTIM}'s slot.")
            self._end(job)
            self._gpus.set_fault(VICTIM, Fault.LOST)  # While its slot is empty.
            await asyncio.sleep(3)
            self._gpus.replace_card(VICTIM, generation=round_number)
            self._gpus.set_fault(VICTIM, Fault.NONE)
        self._end(job)
        await _until(lambda: not self._cluster.quarantine.what)
        if was.what and not was.dry_run:
            self._say("validation has passed and the taint is lifted. The node is back in service.")

    async def _follow_repair(self, job: str) -> None:
        """Until the agent has finished, or does no more."""
        news = {
            Phase.EVICTING: f"the agent evicts {NAMESPACE}/{job}. The experiment keeps its GPU.",
            Phase.RESETTING: f"nothing holds GPU {VICTIM} now, and the agent resets it.",
            Phase.PROVING: f"the reset is over. GPU {VICTIM} must pass validation and a load test.",
            Phase.HANDED_OVER: "the card keeps failing, so the agent hands the node over.",
        }
        await asyncio.sleep(1)
        while (repair := self._state().repair) and not repair.dry_run:
            if text := news.pop(repair.phase, ""):
                self._say(text)
            if repair.is_halted:
                return
            if repair.phase is Phase.RESETTING and text:
                await asyncio.sleep(RESET_SECONDS)
                self._node.repairs.set_behaviour("reset", Behaviour.WORKS)
            await asyncio.sleep(POLL_SECONDS)

    def _start(self, pod: str, *indexes: int) -> None:
        self._pods[pod] = [self._gpus.devices[index].uuid.decode() for index in indexes]
        for index in indexes:
            self._gpus.devices[index].process_count = 0
            self._gpus.start_process(index, 40_000 + index, 2**31, 70)
        where = " and ".join(f"GPU {index}" for index in indexes)
        self._say(f"the job {NAMESPACE}/{pod} starts on {where}.")

    def _end(self, job: str) -> None:
        self._pods.pop(job, None)
        for index in (VICTIM, VICTIM + 1):
            self._gpus.devices[index].process_count = 0

    def _say(self, text: str) -> None:
        self._show(f"demo (simulated): {text}")


async def _until(condition: Callable[[], bool]) -> None:
    while not condition():  # noqa: ASYNC110
        await asyncio.sleep(POLL_SECONDS)
