"""Closes NVML while NVIDIA's DRA driver hands a GPU to a virtual machine.

To prepare a claim on a vfio device, that driver waits until no process has the GPU open, and then
binds it to vfio-pci. It announces this nowhere, so we go by the claims of the node's pods. Binding
the GPU back waits for nothing, and the next scan of the bus notices it.
"""

import asyncio
import logging
import time
from collections.abc import Iterator
from typing import NamedTuple

from gpuward.cluster.device_control import DeviceControl
from gpuward.cluster.dra import DeviceId
from gpuward.cluster.workloads.claims import ClaimName, Claims
from gpuward.cluster.workloads.tracker import PodSource
from gpuward.model.interventions import PauseCause
from gpuward.model.problems import Problem, ProblemCode
from gpuward.model.vendors import Vendor
from gpuward.util import clock
from gpuward.util.service import ProblemLog, Service

log = logging.getLogger(__name__)

# How often to check, on a node that offers passthrough and on one that does not.
POLL_SECONDS, IDLE_POLL_SECONDS = 1.0, 2.0
# The DRA driver waits a minute at each try, and the kubelet pauses between tries.
LONGEST_PAUSE = 180.0
# After a pause NVML stays open this many times as long, however many claims wait or are stuck.
REST_FACTOR = 3


class Handover(NamedTuple):
    """One GPU that is allocated to a pod as a vfio device."""

    address: str  # On the PCI bus.
    pod: str
    pod_uid: str


class Passthrough(Service):
    """The loop that pauses the reading of NVIDIA's GPUs while a handover waits for that."""

    def __init__(self, cluster: PodSource, devices: DeviceControl) -> None:
        self._cluster, self._devices = cluster, devices
        self._claims = Claims(lambda: cluster.api, "a GPU passthrough may wait on NVML for ever")
        self._problems = ProblemLog(log)
        # A GPU is bound back a little before its pod is seen to end, and is not awaited again.
        self._finished: set[Handover] = set()
        self._paused_at: float | None = None
        self._rest_until = 0.0

    def problems(self) -> tuple[Problem, ...]:
        return self._problems.current or self._claims.problems()

    async def run(self) -> None:
        while True:
            is_offered = await self.check(time.monotonic())
            due = clock.next_multiple(POLL_SECONDS if is_offered else IDLE_POLL_SECONDS)
            await asyncio.sleep(due - time.monotonic())

    async def check(self, now: float) -> bool:
        """Pauses or resumes as needed. Returns False if the node offers no passthrough."""
        addresses = {
            offer.device_id: offer.passthrough
            for offer in self._cluster.offers
            if offer.passthrough
        }
        handovers = await self._handovers(addresses)
        self._finished &= handovers.keys()
        if handovers.keys() - self._finished:
            await self._devices.scan_bus()
        self._pause_for(sorted(self._awaited(handovers)), now)
        return bool(addresses)

    async def _handovers(self, addresses: dict[DeviceId, str]) -> dict[Handover, bool]:
        """Each handover on this node, with whether its pod has yet to start."""
        pods = self._cluster.pods() if addresses else []  # Asking for them starts a watch.
        uses = [
            (ClaimName(pod["metadata"]["namespace"], claim), pod)
            for pod in pods
            if not pod["is_ending"]
            for claim in pod["claims"]
        ]
        users: dict[ClaimName, set[str]] = {}
        for claim, pod in uses:
            users.setdefault(claim, set()).add(pod["metadata"]["uid"])
        await self._claims.update(users)
        results = self._claims.results
        found = {}
        for claim, pod in uses:
            name, uid = f"{claim.namespace}/{pod['metadata']['name']}", pod["metadata"]["uid"]
            for result in results.get(claim, []):
                if address := addresses.get(result.device):
                    found[Handover(address, name, uid)] = pod["is_pending"]
        return found

    def _awaited(self, handovers: dict[Handover, bool]) -> Iterator[Handover]:
        """The handovers for which NVML must be closed."""
        bus = self._devices.bus
        functions = {function.address: function for function in bus.functions} if bus else {}
        for handover in handovers.keys() - self._finished:
            function = functions.get(handover.address)
            if function is None:  # Where the bus cannot be read, only the pod tells.
                if handovers[handover]:
                    yield handover
            elif function.is_handed_over:
                self._finished.add(handover)
            # Between the two drivers it has none, which must not be taken for a lost card.
            elif function.driver or self._paused_at is not None:
                yield handover

    def _pause_for(self, awaited: list[Handover], now: float) -> None:
        shown = ", ".join(f"{handover.address} to pod {handover.pod}" for handover in awaited)
        if not awaited:
            self._problems.resolve()
        if self._paused_at is None:
            if awaited and now >= self._rest_until:
                log.info("Closing NVML: the DRA driver is about to pass through GPU %s", shown)
                self._paused_at = now
                self._devices.set_pause(PauseCause.PASSTHROUGH, {Vendor.NVIDIA})
        elif not awaited or now - self._paused_at >= LONGEST_PAUSE:
            if awaited:
                text = (
                    f"The DRA driver did not pass through GPU {shown} while NVML was closed, so "
                    "the agent will close it again later; see the pod's Events"
                )
                self._problems.report(Problem("kubernetes", ProblemCode.PASSTHROUGH_STUCK, text))
            log.info("The pause for a GPU passthrough has ended")
            self._rest_until = now + REST_FACTOR * (now - self._paused_at)
            self._paused_at = None
            self._devices.set_pause(PauseCause.PASSTHROUGH, set())
