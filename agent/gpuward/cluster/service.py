"""The cluster's one entry point: the agent's whole side of Kubernetes, and of the kubelet."""

import asyncio
import logging
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from gpuward.cluster import gpu_operator, names
from gpuward.cluster.device_control import DeviceControl
from gpuward.cluster.passthrough import Passthrough
from gpuward.cluster.surroundings import SurroundingsWatch
from gpuward.cluster.workloads.tracker import PodSource, Tracker
from gpuward.config import Settings
from gpuward.health.node_state import NodeState
from gpuward.health.observations import Report
from gpuward.model.events import CloudEvent, EventType
from gpuward.model.metrics import Measurement
from gpuward.model.problems import Problem
from gpuward.model.vendors import Vendor
from gpuward.model.workloads import Holding
from gpuward.util.service import Service

if TYPE_CHECKING:
    from gpuward.cluster.node_sync import NodeSync
    from gpuward.cluster.node_view import Desired

log = logging.getLogger(__name__)

KUBELET_PERIOD_CYCLES, SHORTEST_KUBELET_PERIOD, LONGEST_KUBELET_PERIOD = 5, 0.5, 5.0


class Cluster(Service):
    """Reports what the cluster shows of the node, and writes health's results to the Node.

    Outside a cluster it still asks a kubelet, if there is one, and reads the GPU Operator's files.
    """

    def __init__(
        self,
        settings: Settings,
        boot_id: str,
        devices: DeviceControl,
        report: Report,
        *,
        writes: bool,
        reader: PodSource | None,
    ) -> None:
        """`reader` tells about pods where the agent `writes` nothing."""
        self._devices, self._writes = devices, writes
        self._state: NodeState | None = None
        self._maintenance: str | None = None
        self._sync: NodeSync | None = None
        if writes and settings.kubernetes.is_in_cluster:
            from gpuward.cluster import node_sync

            options = node_sync.options_of(settings, boot_id)
            kubeconfig = settings.kubernetes.kubeconfig
            self._sync = node_sync.NodeSync(
                kubeconfig, options, self._desired, report, self._cluster_changed
            )
        pods = self._sync or reader
        self._surroundings = SurroundingsWatch(settings, self._sync, report)
        self._passthrough = Passthrough(pods, devices) if pods else None
        self._tracker: Tracker | None = None
        if socket := settings.kubernetes.pod_resources_socket:
            period = KUBELET_PERIOD_CYCLES * settings.sampling.interval
            period = min(max(period, SHORTEST_KUBELET_PERIOD), LONGEST_KUBELET_PERIOD)
            procfs = settings.host.procfs
            self._tracker = Tracker(socket, procfs, period, pods, devices.samples, report)
        parts = (self._sync, self._tracker, self._passthrough, self._surroundings)
        self._parts = [part for part in parts if part]

    @property
    def workload_series(self) -> list[Measurement]:
        return self._tracker.series if self._tracker else []

    @property
    def holdings(self) -> list[Holding]:
        return self._tracker.holdings if self._tracker else []

    @property
    def reconciles(self) -> int:
        return self._sync.reconciles if self._sync else 0

    def problems(self) -> Iterator[Problem]:
        for part in self._parts:
            yield from part.problems()

    def measurements(self) -> Iterator[Measurement]:
        for part in self._parts:
            yield from part.measurements()

    def poll_kubelet_fast(self, on: bool) -> None:
        if self._tracker:
            self._tracker.hurry(on)

    def state_changed(self, state: NodeState) -> None:
        before, self._state = self._state, state
        self._surroundings.state = state
        if self._sync and (before is None or _for_the_node(before) != _for_the_node(state)):
            self._sync.wake()

    def event_happened(self, event: CloudEvent) -> None:
        if self._sync:
            self._sync.events.add(event)
            if event.kind == EventType.NOTICE:  # Every other kind comes with a change of state.
                self._sync.wake()

    async def start(self) -> None:
        """What must be known before the first verdict."""
        if self._sync is None:
            is_outside = "Not in a pod, and kubernetes.kubeconfig is unset"
            log.info("%s: no Node will be tainted", is_outside if self._writes else "Read-only")
        await self._surroundings.read_files()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for part in self._parts:
                tasks.create_task(part.run())

    def _desired(self) -> "Desired":
        from gpuward.cluster.node_view import Desired, inventory_of

        state, node = self._state, self._sync.node if self._sync else None
        assert state is not None
        verdict, validation = state.health.verdict, state.validation
        inventory = None
        if state.is_ready:
            inventory = inventory_of(self._devices.samples(time.monotonic()))
        if node and node["metadata"]["uid"] != validation.node_uid:
            # The Node is new, and validation is about to start again for it.
            return Desired(verdict, validation, inventory, ready=False)
        return Desired(verdict, validation, inventory, state.is_ready, state.record)

    def _cluster_changed(self) -> None:
        node = self._sync.node if self._sync else None
        reason = gpu_operator.maintenance(names.labels_of(node)) if node else None
        if reason != self._maintenance:
            self._maintenance = reason
            log.info("%s", f"Letting go of NVML: {reason}" if reason else "Opening NVML again")
            self._devices.set_pause("the GPU Operator", {Vendor.NVIDIA} if reason else set())
        self._surroundings.report()


def _for_the_node(state: NodeState) -> object:
    """The part of the state that the Node shows."""
    return state.health.verdict, state.validation, state.is_ready, state.record
