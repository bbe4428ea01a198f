"""Keeps an eye on what validation needs besides the devices: the Operator's files, and the Node."""

import asyncio
import logging
import random
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from gpuward.cluster import capacity, gpu_operator, gpu_stack, names, survey, taint_keys
from gpuward.cluster.api_types import ApiError, Json
from gpuward.cluster.gpu_stack import Part
from gpuward.health.provisions import Surroundings, UnmetCheck
from gpuward.model import metrics
from gpuward.model.devices import Device, Vendor
from gpuward.model.metrics import Measurement
from gpuward.model.quarantine import Role
from gpuward.model.validation import Stage, Validation
from gpuward.util.logs import Complaint
from gpuward.util.tasks import off_loop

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


class SurroundingsWatch:
    def __init__(
        self, folder: Path, cluster: "NodeSync | None", keys: Mapping[Role, str], effect: str
    ) -> None:
        self._folder, self._cluster, self._keys = folder, cluster, keys
        self._future_taint = {"key": keys[Role.UNHEALTHY], "effect": effect}
        self._ready: dict[str, float] = {}
        self._stack: survey.Stack | None = None
        self._listings = 0
        self._listing_error: ApiError | None = None
        self._cached: tuple[object, Surroundings] = (None, Surroundings())
        self._complaint = Complaint(log)

    @property
    def _node(self) -> Json | None:
        return self._cluster.node if self._cluster else None

    @property
    def problem(self) -> str | None:
        return self._complaint.text

    def now(self, devices: list[Device]) -> Surroundings:
        cluster, node = self._cluster, self._node
        if cluster is None:
            return Surroundings()
        if node is None:
            return Surroundings(unread=_NODE_UNREAD)
        files, cards = tuple(self._ready), [(one.uuid, one.model) for one in devices]
        inputs = cluster.changes, self._listings, files, cards
        if inputs != self._cached[0]:
            found = survey.surroundings_of(
                node, self._keys, cluster.offers, self._stack, files, devices
            )
            is_read = cluster.has_synced and cluster.is_node_fresh
            is_complete = is_read and (self._listings or not found.is_new)
            self._cached = inputs, found if is_complete else replace(found, unread=_NODE_UNREAD)
        return self._cached[1]

    async def read_files(self) -> None:
        self._ready = await off_loop(partial(gpu_operator.ready_since, self._folder))

    async def follow_files(self) -> None:
        while True:
            await asyncio.sleep(EAGER_SECONDS if self._cluster else IDLE_SECONDS)
            await self.read_files()

    async def follow_daemon_sets(self, validation: Callable[[], Validation]) -> None:
        listed_for: object = None
        changed_at = listed_at = -SHORTEST_LISTING_PAUSE
        idle_pause = random.uniform(*IDLE_LISTING_PAUSE)
        while cluster := self._cluster:
            node, now = cluster.node, time.monotonic()
            if node and cluster.api:
                is_waiting = self._waits_on_them(node, validation()) or bool(self._listing_error)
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
        return (
            node["metadata"]["uid"],
            {name: value for name, value in labels.items() if name.startswith(gpu_operator.DEPLOY)},
            survey.blocking_taints(node, self._keys),
            self._cached[1].present.capacity.keys(),
            bool(self._cached[1].present.claimable),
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
            self._stack, self._listing_error = await off_loop(read), None
        except ApiError as error:
            self._listing_error = error
        self._listings += 1

    def _tell_problems(self, node: Json) -> None:
        texts = []
        if absent := survey.kept_out(node, self._keys, self._stack):
            texts.append(
                f"Our own taint keeps {', '.join(one.name for one in absent)} off this node, so "
                "validation does not wait for the GPU Operator or for capacity. Let those pods "
                "tolerate our taints"
            )
        texts += [
            f"The driver's DaemonSet {name} does not tolerate {self._future_taint['key']}. While "
            "any node has that taint, the GPU Operator upgrades the driver on no node, and a "
            "driver pod that is deleted there does not come back. docs/install.md has the "
            "toleration to add"
            for name, tolerates in self._driver_tolerations().items()
            if not tolerates
        ]
        error = self._listing_error
        if error and error.status not in (0, 401):  # The link tells of those.
            texts.append(f"Cannot list DaemonSets, to see what validation can wait for: {error}")
        if texts:
            self._complaint.make("; ".join(texts))
        else:
            self._complaint.withdraw()

    def _driver_tolerations(self) -> dict[str, bool]:
        is_soft = self._future_taint["effect"] == "PreferNoSchedule"
        return {
            str(one): is_soft or one.tolerates(self._future_taint)
            for one in (self._stack.members if self._stack else ())
            if one.part is Part.DRIVER
        }

    def awaited(self, validation: Validation, *, is_quarantined: bool) -> Iterator[Measurement]:
        node = self._node
        is_new = node is not None and taint_keys.find(node, Role.UNVALIDATED, self._keys)
        held = Role.UNHEALTHY if is_quarantined else Role.UNVALIDATED if is_new else ""
        if validation.stage is not Stage.PASSED:
            labels = {"check": validation.check, "what": validation.awaited, "taint": held}
            yield metrics.VALIDATION_AWAITED, labels, 1

    def measurements(self) -> Iterator[Measurement]:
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
