"""Keeps an eye on what validation needs besides the devices: the Operator's files, and the Node."""

import asyncio
import logging
import random
import time
from collections.abc import Iterator
from functools import lru_cache
from typing import TYPE_CHECKING

from msgspec.structs import replace

from gpuward.cluster import capacity, gpu_operator, gpu_stack, names, survey, taint_keys
from gpuward.cluster.api_types import ApiError, Json
from gpuward.cluster.gpu_stack import Part
from gpuward.config import Settings
from gpuward.health.node_state import NodeState
from gpuward.health.observations import ClusterScan, Report
from gpuward.health.provisions import Surroundings, UnmetCheck
from gpuward.model import metrics
from gpuward.model.devices import Device
from gpuward.model.metrics import Measurement
from gpuward.model.problems import Problem, ProblemCode
from gpuward.model.quarantine import QuarantineState, Role
from gpuward.model.validation import Stage, Validation
from gpuward.model.vendors import Vendor
from gpuward.util.service import ProblemLog, Service

if TYPE_CHECKING:
    from gpuward.cluster.api import Api
    from gpuward.cluster.node_sync import NodeSync

log = logging.getLogger(__name__)

# How often the Operator's files are looked at, in a cluster and outside one.
EAGER_SECONDS, IDLE_SECONDS = 1.0, 5.0
# Every agent lists every DaemonSet, so that is done seldom: when the Node has changed in a way that
# matters, ever less often while validation waits on them, and otherwise about twice an hour.
SHORTEST_LISTING_PAUSE, LONGEST_WAITING_PAUSE, IDLE_LISTING_PAUSE = 3.0, 60.0, (1200.0, 2400.0)
_NODE_UNREAD = UnmetCheck(
    "node",
    "the API server",
    "the Node has not been read from the API server",
    "`gpuward doctor` says why.",
)


class SurroundingsWatch(Service):
    """Reports a `ClusterScan` whenever the Node, its DaemonSets or the Operator's files change."""

    def __init__(self, settings: Settings, cluster: "NodeSync | None", report: Report) -> None:
        self._folder, self._cluster, self._report = settings.host.validations, cluster, report
        self._keys = settings.quarantine.keys.by_role
        effect = settings.quarantine.effect
        self._future_taint = {"key": self._keys[Role.UNHEALTHY], "effect": effect}
        self.state: NodeState | None = None
        self._ready: dict[str, float] = {}
        self._stack: survey.Stack | None = None
        self._listings = 0
        self._listing_error: ApiError | None = None
        self._problems = ProblemLog(log)

    @property
    def _node(self) -> Json | None:
        return self._cluster.node if self._cluster else None

    def problems(self) -> tuple[Problem, ...]:
        return self._problems.current

    def report(self) -> None:
        cluster, node = self._cluster, self._node
        if cluster is None:
            return
        if node is None:
            self._report(ClusterScan(lambda _: Surroundings(unread=_NODE_UNREAD)))
            return
        keys, offers, stack, files = self._keys, cluster.offers, self._stack, tuple(self._ready)
        is_read, has_listed = cluster.has_synced and cluster.is_node_fresh, self._listings > 0

        @lru_cache(maxsize=1)  # Validation asks in every cycle, and the devices seldom change.
        def surroundings(devices: tuple[Device, ...]) -> Surroundings:
            found = survey.surroundings_of(node, keys, offers, stack, files, list(devices))
            is_complete = is_read and (has_listed or not found.is_new)
            return found if is_complete else replace(found, unread=_NODE_UNREAD)

        self._report(ClusterScan(surroundings))

    async def read_files(self) -> None:
        before = self._ready
        self._ready = await asyncio.to_thread(gpu_operator.ready_since, self._folder)
        if self._ready.keys() != before.keys():
            self.report()

    async def run(self) -> None:
        self.report()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._follow_daemon_sets())
            while True:
                await asyncio.sleep(EAGER_SECONDS if self._cluster else IDLE_SECONDS)
                await self.read_files()

    async def _follow_daemon_sets(self) -> None:
        listed_for: object = None
        changed_at = listed_at = -SHORTEST_LISTING_PAUSE
        idle_pause = random.uniform(*IDLE_LISTING_PAUSE)
        while cluster := self._cluster:
            node, now = cluster.node, time.monotonic()
            if node and cluster.api and self.state:
                is_waiting = self._waits_on_them(node, self.state.validation) or bool(
                    self._listing_error
                )
                occasion = self._outline(node), is_waiting
                changed_at = changed_at if occasion == listed_for else now
                pause = min((now - changed_at) / 4, LONGEST_WAITING_PAUSE)
                if occasion == listed_for and not is_waiting:
                    pause = idle_pause
                if now - listed_at >= max(pause, SHORTEST_LISTING_PAUSE):
                    listed_for, listed_at = occasion, now
                    await self._list(cluster.api, node)
                self._tell_problems(node)
            await asyncio.sleep(EAGER_SECONDS if self._listings else 0.1)

    def _outline(self, node: Json) -> object:
        """While this is the same, the same DaemonSets probably run here."""
        labels = names.labels_of(node)
        models = [device.model for device in self.state.devices] if self.state else []
        return (
            node["metadata"]["uid"],
            {name: value for name, value in labels.items() if name.startswith(gpu_operator.DEPLOY)},
            survey.blocking_taints(node, self._keys),
            capacity.accelerators_of(node, models).keys(),
            bool(self._cluster and self._cluster.offers),
        )

    def _waits_on_them(self, node: Json, validation: Validation) -> bool:
        is_held = bool(survey.blocking_taints(node, self._keys))
        return validation.check in ("operator", "capacity") or (
            is_held and validation.check in ("devices", "faults")
        )

    async def _list(self, api: "Api", node: Json) -> None:
        def read() -> survey.Stack:
            members = gpu_stack.for_node(api.list(gpu_stack.PATH, names.FROM_CACHE), node)
            if not any(
                gpu_stack.unable_to_start(members, survey.blocking_taints(node, self._keys))
            ):
                return survey.Stack(members)
            here = names.on_node(node["metadata"]["name"]) | names.FROM_CACHE
            pods = [{"metadata": pod["metadata"]} for pod in api.list(names.PODS_PATH, here)]
            return survey.Stack(members, pods)

        try:
            self._stack, self._listing_error = await asyncio.to_thread(read), None
        except ApiError as error:
            self._listing_error = error
        self._listings += 1
        self.report()

    def _tell_problems(self, node: Json) -> None:
        problems = [Problem("kubernetes", *found) for found in self._problems_on(node)]
        self._problems.report(*problems)

    def _problems_on(self, node: Json) -> Iterator[tuple[ProblemCode, str]]:
        if absent := survey.kept_out(node, self._keys, self._stack):
            text = (
                f"Our own taint keeps {', '.join(one.name for one in absent)} off this node, so "
                "validation does not wait for the GPU Operator or for capacity. Let those pods "
                "tolerate our taints"
            )
            yield ProblemCode.DAEMON_SET_KEPT_OUT, text
        for name, tolerates in self._driver_tolerations().items():
            if not tolerates:
                text = (
                    f"The driver's DaemonSet {name} does not tolerate {self._future_taint['key']}. "
                    "While any node has that taint, the GPU Operator upgrades the driver on no "
                    "node, and a driver pod that is deleted there does not come back. "
                    "docs/install.md has the toleration to add"
                )
                yield ProblemCode.DRIVER_UPGRADE_AT_RISK, text
        error = self._listing_error
        if error and error.status not in (0, 401):  # `NodeSync` tells of those.
            text = f"Cannot list DaemonSets, to see what validation can wait for: {error}"
            yield ProblemCode.API_FAILING, text

    def _driver_tolerations(self) -> dict[str, bool]:
        is_soft = self._future_taint["effect"] == "PreferNoSchedule"
        return {
            str(one): is_soft or one.tolerates(self._future_taint)
            for one in (self._stack.members if self._stack else ())
            if one.part is Part.DRIVER
        }

    def _awaited(self, state: NodeState) -> Iterator[Measurement]:
        node, validation, quarantine = self._node, state.validation, state.quarantine
        is_applied = quarantine is not None and quarantine.standing is QuarantineState.APPLIED
        is_quarantined = is_applied and quarantine is not None and not quarantine.dry_run
        is_new = node is not None and taint_keys.find(node, Role.UNVALIDATED, self._keys)
        held = Role.UNHEALTHY if is_quarantined else Role.UNVALIDATED if is_new else ""
        if validation.stage is not Stage.PASSED:
            labels = {"check": validation.check, "what": validation.awaited, "taint": held}
            yield metrics.VALIDATION_AWAITED, labels, 1

    def measurements(self) -> Iterator[Measurement]:
        if self.state:
            yield from self._awaited(self.state)
        node = self._node
        labels = names.labels_of(node) if node else {}
        enabled = gpu_operator.enabled_components(labels)
        for component in gpu_operator.OPERANDS if enabled or self._ready else ():
            which = {"component": component}
            yield metrics.OPERATOR_READY, which, component in self._ready
            if labels:
                yield metrics.OPERATOR_ENABLED, which, component in enabled
            if component in self._ready:
                yield metrics.OPERATOR_READY_TIME, which, self._ready[component]
        for name, tolerates in self._driver_tolerations().items():
            yield metrics.DRIVER_TOLERATES, {"daemon_set": name}, tolerates
        if node:
            for vendor in Vendor:
                for resource, count in capacity.resources_of(node, vendor).items():
                    yield metrics.NODE_CAPACITY, {"resource": resource}, count
