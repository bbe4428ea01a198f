"""Loads and starts the repair ladder once it is needed, so that it costs nothing while off."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import TYPE_CHECKING, NamedTuple

from gpuward.cluster.service import Cluster
from gpuward.config import Settings
from gpuward.daemon.health_loop import HealthLoop
from gpuward.health.node_state import NodeState
from gpuward.model.events import CloudEvent
from gpuward.model.metrics import Measurement
from gpuward.model.repair import Rung
from gpuward.sources.device_source import DeviceSource
from gpuward.util.service import Service

if TYPE_CHECKING:
    from gpuward.cluster.repair.interface import RepairCluster
    from gpuward.daemon.repair.executor import Executor


class NodeParts(NamedTuple):
    """The parts of the agent that a repair works with."""

    settings: Callable[[], Settings]  # Those in force.
    loop: HealthLoop
    source: DeviceSource
    cluster: Cluster
    tests_ended: Callable[[], Awaitable[None]]  # Waits for our own called-off tests to end.


class RepairGate(Service):
    """Stands in for the executor until repair is turned on, asked for, or found unfinished."""

    def __init__(self, parts: NodeParts, *, acts_unasked: bool) -> None:
        self._parts, self._acts_unasked = parts, acts_unasked
        self._executor: Executor | None = None
        self._opened = asyncio.Event()

    def open(self, cluster: "RepairCluster | None" = None) -> "Executor":
        """`cluster` stands in for the agent's own, and counts only at the first call."""
        if self._executor is None:
            from gpuward.daemon.repair.executor import Executor

            self._executor = Executor(self._parts, cluster or self._parts.cluster.repairs())
            self._opened.set()
        return self._executor

    def wake(self) -> None:
        """The state or the settings have changed."""
        parts = self._parts
        if self._executor:
            self._executor.wake()
        elif self._acts_unasked and (
            parts.settings().repair.up_to != Rung.NONE
            or parts.loop.ladder
            or parts.cluster.has_repair_record
        ):
            self.open()

    def state_changed(self, state: NodeState) -> None:
        self.wake()

    def event_happened(self, event: CloudEvent) -> None:
        """The state says all that matters here."""

    def measurements(self) -> Iterable[Measurement]:
        return self._executor.measurements() if self._executor else ()

    async def run(self) -> None:
        await self._opened.wait()
        await self.open().run()

    async def finish(self) -> None:
        """Before the agent stops, while the devices and the cluster are still there."""
        if self._executor:
            await self._executor.finish()
