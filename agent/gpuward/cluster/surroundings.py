"""Tells the health loop what validation needs besides the devices, whenever any of it changes."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import TYPE_CHECKING

from msgspec.structs import replace

from gpuward.cluster import survey
from gpuward.cluster.readiness_files import ReadinessFiles
from gpuward.cluster.stack_lister import StackLister
from gpuward.cluster.stack_status import StackStatus
from gpuward.config import Settings
from gpuward.health.node_state import NodeState
from gpuward.health.observations import ClusterScan, Report
from gpuward.health.provisions import Surroundings, UnmetCheck
from gpuward.model.devices import Device
from gpuward.model.metrics import Measurement
from gpuward.model.problems import Problem
from gpuward.util import clock
from gpuward.util.service import ProblemLog, Service
from gpuward.util.tasks import wait_for_event

if TYPE_CHECKING:
    from gpuward.cluster.mirror import Mirror

log = logging.getLogger(__name__)

POLL_SECONDS = 1.0
# Outside a cluster the Operator's files only feed metrics.
POLL_SECONDS_OUTSIDE_CLUSTER = 5.0
# A new node's validation waits for the first list of DaemonSets.
POLL_SECONDS_UNTIL_LISTED = 0.1
_NODE_UNREAD = UnmetCheck(
    "node",
    "the API server",
    "the Node has not been read from the API server",
    "`gpuward doctor` says why.",
)


class SurroundingsWatch(Service):
    """The source of `ClusterScan`s, made of the Node, its DaemonSets and the Operator's files."""

    def __init__(
        self,
        settings: Settings,
        mirror: "Mirror | None",
        state: Callable[[], NodeState | None],
        report: Report,
    ) -> None:
        """With no `mirror` it reports nothing, and the Operator's files only show as metrics."""
        self._mirror, self._state, self._report = mirror, state, report
        self._keys = settings.quarantine.keys.by_role
        period = POLL_SECONDS if mirror else POLL_SECONDS_OUTSIDE_CLUSTER
        self._files = ReadinessFiles(settings.host.validations, period, self.report_scan)
        self._lister = StackLister(self._keys, self.report_scan)
        self._problems = ProblemLog(log)
        self._wake = asyncio.Event()
        self.reconfigure(settings)

    def reconfigure(self, settings: Settings) -> None:
        self._status = StackStatus(self._keys, settings.quarantine.effect)
        self.wake()

    def wake(self) -> None:
        """Call it when the node's devices or its validation have changed."""
        self._wake.set()

    def problems(self) -> tuple[Problem, ...]:
        return self._problems.current

    def measurements(self) -> Iterator[Measurement]:
        node = self._mirror.node if self._mirror else None
        stack, ready_since = self._lister.stack, self._files.ready_since
        return self._status.measurements(node, stack, ready_since, self._state())

    async def start(self) -> None:
        """Until its first scan, the health loop would validate as if there were no cluster."""
        await self._files.read()
        self.report_scan()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._files.run())
            if self._mirror:
                tasks.create_task(self._follow_daemon_sets(self._mirror))

    def report_scan(self) -> None:
        mirror = self._mirror
        if mirror is None:
            return
        self.wake()
        node = mirror.node
        if node is None:
            self._report(ClusterScan(lambda _: Surroundings(unread=_NODE_UNREAD)))
            return
        # The scan is a snapshot, so everything that it needs is read now.
        keys, offers, rules = self._keys, mirror.offers, mirror.rules
        stack, files = self._lister.stack, tuple(self._files.ready_since)
        is_read = mirror.has_synced and mirror.is_node_fresh
        has_listed = self._lister.has_tried

        @lru_cache(maxsize=1)  # Validation asks in every cycle, and the devices seldom change.
        def surroundings(devices: tuple[Device, ...]) -> Surroundings:
            found = survey.surroundings_of(node, keys, offers, stack, files, list(devices), rules)
            is_complete = is_read and (has_listed or not found.is_new)
            return found if is_complete else replace(found, unread=_NODE_UNREAD)

        self._report(ClusterScan(surroundings))

    async def _follow_daemon_sets(self, mirror: "Mirror") -> None:
        lister = self._lister
        while True:
            node, state = mirror.node, self._state()
            if node and state:
                await lister.list_if_due(mirror, node, state)
                self._problems.report(*self._status.problems(node, lister.stack, lister.error))
            await wait_for_event(self._wake, lister.seconds_of_rest)
            period = POLL_SECONDS if lister.has_tried else POLL_SECONDS_UNTIL_LISTED
            await asyncio.sleep(clock.next_multiple(period) - time.monotonic())
