"""The agent's side of the cluster: its watches, and reconciling whenever anything changes."""

import asyncio
import contextlib
import logging
import math
import random
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from gpuward.cluster import dra, fleet, names, node_view
from gpuward.cluster.containment import Desired
from gpuward.cluster.errors import FORBIDDEN, NOT_FOUND, ApiError, Backoff, Json
from gpuward.cluster.node_events import NodeEvents
from gpuward.cluster.reconciler import Options, Reconciler, View
from gpuward.cluster.watch import Watched
from gpuward.cluster.workloads.pods import slim_pod
from gpuward.model import metrics
from gpuward.model.cards import NodeRecord
from gpuward.model.faults import Fault, Health
from gpuward.model.metrics import Measurement
from gpuward.model.quarantine import Cause, Mode, Quarantine, Standing
from gpuward.runtime.logs import Complaint
from gpuward.runtime.tasks import IMPORTING, off_loop, wait_for_event

if TYPE_CHECKING:
    from gpuward.cluster.api import Api

log = logging.getLogger(__name__)

RESYNC_SECONDS = 60.0
REDISCOVER_SECONDS = 600.0
LARGEST_HERD, HERD_SECONDS = 5000, 3.0


class Judge(Protocol):
    def desired(self) -> Desired: ...

    def recall(self, faults: list[Fault], record: NodeRecord | None) -> None:
        """Take up what an earlier run left on the Node."""

    def cluster_changed(self) -> None: ...

    def quarantine_changed(self, before: Quarantine, after: Quarantine) -> None: ...


def _connect(kubeconfig: Path | None) -> "Api":
    with IMPORTING:
        from gpuward.cluster.api import Api  # Half a second of imports, so not on the loop.

    return Api(kubeconfig)


def _herd_delay() -> float:
    """Every waiting agent hears at once that a slot is free.

    Most wait for long and few for less, so that, however many there are, the rest see the first
    take it and need not ask.
    """
    return HERD_SECONDS * math.log(random.uniform(1, LARGEST_HERD), LARGEST_HERD)


class ClusterLink:
    def __init__(self, kubeconfig: Path | None, options: Options, judge: Judge) -> None:
        self._kubeconfig, self._options, self._judge = kubeconfig, options, judge
        self._changed = asyncio.Event()
        self._complaint = Complaint(log)
        self._watches: dict[str, Watched] = {}
        self._paths = dra.Paths()
        self._reconciler: Reconciler | None = None
        self._recalled = self._may_write = False
        self._errors = 0
        self.api: Api | None = None
        self.events = NodeEvents()
        self.quarantine: Quarantine | None = None

    @property
    def node(self) -> Json | None:
        return next(iter(self._values("node")), None)

    @property
    def offers(self) -> list[dra.Offer]:
        return dra.offers_in(self._values("slices"))

    @property
    def has_synced(self) -> bool:
        return self.node is not None and all(watch.has_tried for watch in self._watches.values())

    @property
    def problem(self) -> str | None:
        return self._complaint.text

    def pods(self) -> list[Json]:
        """They are watched only once somebody asks."""
        if self.api and self._recalled and "pods" not in self._watches:
            query = names.on_node(self._options.node)
            self._watches["pods"] = Watched(self.api, "/api/v1/pods", query, lambda: None, slim_pod)
        return self._values("pods")

    def nudge(self) -> None:
        self._changed.set()

    def measurements(self) -> Iterator[Measurement]:
        sink, now = {"sink": "kubernetes"}, self.quarantine or Quarantine()
        reached = self._recalled and self.problem is None and not self._watches["node"].is_broken
        yield metrics.SINK_UP, sink, reached
        yield metrics.SINK_ERRORS, sink, self._errors
        yield metrics.SINK_DROPPED, sink, self.events.dropped
        if self._reconciler is None or not self._recalled:
            return
        yield metrics.QUARANTINE_MODE, {"mode": self._reconciler.mode}, 1
        dry_run = {"dry_run": str(now.dry_run).lower()}
        yield metrics.QUARANTINE_APPLIED, dry_run, now.standing is Standing.APPLIED
        for cause in Cause:
            yield metrics.QUARANTINE_WITHHELD, {**dry_run, "cause": cause}, now.cause is cause
        if (cap := self._reconciler.budget.cap) is not None and now.standing is not Standing.NONE:
            yield metrics.QUARANTINE_CAP, {}, cap

    async def run(self) -> None:
        api = self.api = await off_loop(partial(_connect, self._kubeconfig))
        reconciler = self._reconciler = Reconciler(api, self._options)
        for watch_name, path, name in (
            ("node", names.NODES_PATH, self._options.node),
            ("fleet", names.config_maps_path(self._options.namespace), names.FLEET_CONFIG_MAP),
        ):
            self._watch(watch_name, path, {"fieldSelector": f"metadata.name={name}"})
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(
                    self.events.run(api, lambda: self.node if self._may_write else None)
                )
                await self._reconcile_for_ever(api, reconciler)
        finally:
            for watch in self._watches.values():
                watch.stop()

    async def _reconcile_for_ever(self, api: "Api", reconciler: Reconciler) -> None:
        loop, backoff, discover_at = asyncio.get_running_loop(), Backoff(), 0.0
        while True:
            self._changed.clear()
            try:
                if loop.time() >= discover_at:
                    self._follow_dra(await off_loop(partial(dra.discover, api)))
                    discover_at = loop.time() + REDISCOVER_SECONDS
                await self._reconcile(api, reconciler)
            except ApiError as error:
                self._errors += 1
                self._complain(error)
                if error.status == NOT_FOUND and self.node:  # An upgrade may drop an API version.
                    discover_at = 0
                await asyncio.sleep(error.retry_after)
                pause = backoff.after(error) - error.retry_after
            else:
                self._complaint.withdraw(f"Node {self._options.node} is up to date again")
                backoff.reset()
                pause = RESYNC_SECONDS * random.uniform(0.5, 1)
            await wait_for_event(self._changed, pause)

    async def _reconcile(self, api: "Api", reconciler: Reconciler) -> None:
        if not all(
            self._watches[name].has_tried for name in self._watches.keys() - {"pods", "slots"}
        ):
            return
        node = self.node or await off_loop(partial(api.get, reconciler.path))
        if not self._recalled:
            self._recalled = True
            self._judge.recall(node_view.recorded_faults(node), node_view.record_on(node))
        desired, view = self._judge.desired(), self._view(node)
        verdict = desired.verdict
        # Until discovery has ended, every restart would briefly say "unknown".
        is_urgent = verdict.node is Health.FAILED and not view.offers
        has_accelerators = verdict.devices or verdict.faults or not verdict.counted
        was_ours = names.HEALTH_LABEL in names.labels_of(node)
        if not (is_urgent or (desired.ready and (has_accelerators or was_ours))):
            return
        try:
            await off_loop(partial(reconciler.reconcile, view, desired))
        finally:
            self._report(reconciler)

    def _view(self, node: Json) -> View:
        can_taint_devices = "rules" in self._watches and self._watches["rules"].items is not None
        slots = self._watches.get("slots")
        return View(
            node,
            fleet.mode_in(next(iter(self._values("fleet")), None)),
            self.offers,
            self._paths.rules if can_taint_devices else None,
            bool(self._values("rules")),
            slots.values if slots and slots.has_tried and not slots.is_broken else None,
        )

    def _report(self, reconciler: Reconciler) -> None:
        self._may_write = reconciler.mode is not Mode.OFF
        before, after = self.quarantine or reconciler.before, reconciler.quarantine
        if before is not None:
            self.quarantine = after
            if after != before:
                self._judge.quarantine_changed(before, after)
        if self._may_write:
            self.events.nudge()
        else:
            self.events.discard_all()
        if after.cause is not Cause.BUDGET:
            self._unwatch("slots")
        elif "slots" not in self._watches:
            self._watch("slots", reconciler.budget.path, names.SLOTS_QUERY)

    def _follow_dra(self, paths: dra.Paths) -> None:
        node = self._options.node
        for name, old, new, query in (
            ("slices", self._paths.slices, paths.slices, names.on_node(node)),
            ("rules", self._paths.rules, paths.rules, dra.own_rules_query(node)),
        ):
            if new != old:
                self._unwatch(name)
                if new:
                    self._watch(name, new, query)
        self._paths = paths

    def _watch(self, name: str, path: str, query: dict[str, str]) -> None:
        assert self.api is not None
        loop = asyncio.get_running_loop()

        def changed() -> None:
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(self._on_watch, name)

        self._watches[name] = Watched(self.api, path, query, changed)

    def _on_watch(self, name: str) -> None:
        if name == "slots":
            asyncio.get_running_loop().call_later(_herd_delay(), self.nudge)
        else:
            self._judge.cluster_changed()
            self.nudge()

    def _unwatch(self, name: str) -> None:
        if name in self._watches:
            self._watches.pop(name).stop()

    def _values(self, name: str) -> list[Json]:
        return self._watches[name].values if name in self._watches else []

    def _complain(self, error: ApiError) -> None:
        fixes = {
            FORBIDDEN: "; docs/security.md lists what the agent may do",
            NOT_FOUND: "" if self.node else "; set `node` or $NODE_NAME to this Node's name",
        }
        fix = fixes.get(error.status, "")
        self._complaint.make(f"Cannot update Node {self._options.node}, still trying: {error}{fix}")
