"""The agent's side of the cluster: its watches, and reconciling whenever anything changes."""

import asyncio
import contextlib
import logging
import math
import random
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from gpuward.cluster import dra, fleet, names, node_view, sync_status, taint_keys
from gpuward.cluster.api_types import FORBIDDEN, NOT_FOUND, ApiError, Backoff, Json
from gpuward.cluster.budget import Limits
from gpuward.cluster.node_events import NodeEvents
from gpuward.cluster.node_view import Desired
from gpuward.cluster.reconciler import Options, Reconciler, View
from gpuward.cluster.watch import Watched
from gpuward.cluster.workloads.pods import slim_pod
from gpuward.cluster.writer import Claim, claim_for
from gpuward.config import Settings
from gpuward.health.observations import NodeAnnotations, QuarantineChange, Report
from gpuward.model import metrics
from gpuward.model.faults import Health
from gpuward.model.metrics import Measurement
from gpuward.model.problems import Problem
from gpuward.model.quarantine import Cause, Mode, Quarantine, QuarantineState, Role
from gpuward.util.service import ProblemLog, Service
from gpuward.util.tasks import IMPORTING, wait_for_event

if TYPE_CHECKING:
    from gpuward.cluster.api import Api

log = logging.getLogger(__name__)

RESYNC_SECONDS, SHORTEST_PAUSE = 60.0, 1.0
REDISCOVER_SECONDS = 600.0
LARGEST_HERD, HERD_SECONDS = 5000, 3.0
# How long the first taint waits to learn of DRA, without which the whole node is tainted.
DRA_PATIENCE = 3.0
NEEDED_WATCHES, DRA_WATCHES = ("node", "fleet"), ("slices", "rules")


def options_of(settings: Settings, boot_id: str) -> Options:
    namespace, rules = settings.kubernetes.namespace, settings.quarantine
    return Options(
        settings.node,
        namespace,
        Mode(rules.mode),
        rules.effect,
        Limits(rules.max_nodes, rules.max_percent, rules.pool_label),
        rules.keys.by_role,
        claim_for(settings.state_dir, boot_id, namespace),
    )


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


class NodeSync(Service):
    """Watches the Node and what bears on it, and reconciles it whenever anything changes."""

    def __init__(
        self,
        kubeconfig: Path | None,
        options: Options,
        desired: Callable[[], Desired],
        report: Report,
        on_change: Callable[[], None],
    ) -> None:
        """`on_change` is called whenever a watch has brought something."""
        self._kubeconfig, self._options, self._desired = kubeconfig, options, desired
        self._report, self._on_change = report, on_change
        self._changed, self._rediscover = asyncio.Event(), asyncio.Event()
        self._problems = ProblemLog(log)
        self._watches: dict[str, Watched] = {}
        self._paths: dra.Paths | None = None
        self._reconciler: Reconciler | None = None
        self._recalled = self._may_write = False
        self._waits_for_dra = True
        self._error: ApiError | None = None
        self._discovery_error: ApiError | None = None
        self._errors = self.reconciles = 0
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
        """The Node has been read, and DRA's objects have been read or have failed to be."""
        has_discovered = self._paths is not None or self._discovery_error is not None
        return self.node is not None and has_discovered and self._have_tried(DRA_WATCHES)

    @property
    def is_node_fresh(self) -> bool:
        return self._is_current("node") or self._watches["node"].is_polled

    @property
    def expects_kubelet(self) -> bool:
        """False only for a Node that no kubelet has ever reported on."""
        node = self.node
        return node is None or bool(
            node.get("status", {}).get("nodeInfo", {}).get("kubeletVersion")
        )

    def problems(self) -> tuple[Problem, ...]:
        return self._problems.current

    def pods(self) -> list[Json]:
        """They are watched only once somebody asks."""
        if self.api and self._recalled and "pods" not in self._watches:
            self._watch("pods", names.PODS_PATH, names.on_node(self._options.node), slim_pod)
        return self._values("pods")

    def wake(self) -> None:
        self._changed.set()

    def measurements(self) -> Iterator[Measurement]:
        sink, now = {"sink": "kubernetes"}, self.quarantine or Quarantine()
        is_connected = self._recalled and all(map(self._is_current, NEEDED_WATCHES))
        errors = self._errors + sum(watch.failures for watch in self._watches.values())
        yield metrics.SINK_UP, sink, is_connected and not (self._error or self._rival)
        yield metrics.SINK_ERRORS, sink, errors
        yield metrics.SINK_DROPPED, sink, self.events.dropped
        if self._reconciler is None or not self._recalled:
            return
        yield metrics.QUARANTINE_MODE, {"mode": self._reconciler.mode}, 1
        dry_run = {"dry_run": str(now.dry_run).lower()}
        yield metrics.QUARANTINE_APPLIED, dry_run, now.standing is QuarantineState.APPLIED
        for cause in Cause:
            yield metrics.QUARANTINE_WITHHELD, {**dry_run, "cause": cause}, now.cause is cause
        if (
            cap := self._reconciler.budget.cap
        ) is not None and now.standing is not QuarantineState.NONE:
            yield metrics.QUARANTINE_CAP, {}, cap

    @property
    def _rival(self) -> Claim | None:
        reconciler = self._reconciler
        if reconciler and reconciler.election and not reconciler.is_writer:
            return reconciler.election.rival
        return None

    async def run(self) -> None:
        api = self.api = await asyncio.to_thread(_connect, self._kubeconfig)
        reconciler = self._reconciler = Reconciler(api, self._options)
        for watch_name, path, name in (
            ("node", names.NODES_PATH, self._options.node),
            ("fleet", names.config_maps_path(self._options.namespace), names.FLEET_CONFIG_MAP),
        ):
            self._watch(watch_name, path, {"fieldSelector": f"metadata.name={name}"})
        asyncio.get_running_loop().call_later(DRA_PATIENCE, self._stop_waiting_for_dra)
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(
                    self.events.run(api, lambda: self.node if self._may_write else None)
                )
                tasks.create_task(self._discover_for_ever(api))
                await self._reconcile_for_ever(api, reconciler)
        finally:
            for watch in self._watches.values():
                watch.stop()

    def _stop_waiting_for_dra(self) -> None:
        self._waits_for_dra = False
        self.wake()

    async def _discover_for_ever(self, api: "Api") -> None:
        backoff = Backoff()
        while True:
            try:
                self._follow_dra(await asyncio.to_thread(dra.discover, api))
            except ApiError as error:
                self._errors += 1
                self._discovery_error, pause = error, backoff.after(error)
            else:
                backoff.reset()
                self._discovery_error, pause = None, REDISCOVER_SECONDS
            self._on_watch("discovery")
            await wait_for_event(self._rediscover, pause)

    async def _reconcile_for_ever(self, api: "Api", reconciler: Reconciler) -> None:
        backoff = Backoff()
        while True:
            self._changed.clear()
            try:
                await self._reconcile(api, reconciler)
            except ApiError as error:
                self._errors += 1
                self._error = error
                self._tell_problems()
                if error.status == NOT_FOUND and self.node:  # An upgrade may drop an API version.
                    self._rediscover.set()
                await asyncio.sleep(error.retry_after)
                pause = backoff.after(error) - error.retry_after
            else:
                self._error = None
                self._tell_problems()
                backoff.reset()
                pause = RESYNC_SECONDS * random.uniform(0.5, 1)
            self.reconciles += 1
            if reconciler.election and (due := reconciler.election.next_look):
                pause = min(pause, max(due - time.monotonic(), SHORTEST_PAUSE))
            await wait_for_event(self._changed, pause)

    async def _reconcile(self, api: "Api", reconciler: Reconciler) -> None:
        if not self._have_tried(NEEDED_WATCHES):
            return
        node = self.node or await asyncio.to_thread(api.get, reconciler.path)
        if not self._recalled:
            self._recalled = True
            self._recall(node, is_takeover=False)
        if self._waits_for_dra and not self.has_synced:
            return
        desired, view = self._desired(), self._view(node)
        verdict = desired.verdict
        # Until discovery has ended, every restart would briefly say "unknown".
        is_urgent = verdict.node is Health.FAILED and not view.offers
        has_accelerators = verdict.faults or not verdict.has_nothing_to_watch
        was_ours = names.HEALTH_LABEL in names.labels_of(node)
        is_ours = has_accelerators or was_ours or self._is_let_in_empty(node, desired)
        if not (is_urgent or (desired.ready and is_ours)):
            return
        try:
            await asyncio.to_thread(reconciler.reconcile, view, desired)
        finally:
            self._tell_outcome(reconciler)
            if inherited := reconciler.take_inheritance():
                self._recall(inherited, is_takeover=True)
                self.wake()

    def _recall(self, node: Json, *, is_takeover: bool) -> None:
        faults, record = node_view.recorded_faults(node), node_view.record_on(node)
        self._report(NodeAnnotations(faults, record, is_takeover))

    def _is_let_in_empty(self, node: Json, desired: Desired) -> bool:
        is_new = taint_keys.find(node, Role.UNVALIDATED, self._options.keys) is not None
        return is_new and desired.validation.may_be_empty

    def _view(self, node: Json) -> View:
        rules = self._watches.get("rules")
        is_unknown = self._paths is None or (rules is not None and not rules.is_current)
        # Where the agent may not list them, it has not made any either.
        is_refused = (
            rules and rules.items is None and rules.error and rules.error.status == FORBIDDEN
        )
        return View(
            node,
            fleet.mode_in(next(iter(self._values("fleet")), None)),
            # Old names could put a rule on the wrong device.
            self.offers if self._is_current("slices") else [],
            rules.path if rules and rules.is_current else None,
            bool(self._values("rules")),
            self._values("slots") if self._is_current("slots") else None,
            switch_is_watched=self._is_current("fleet"),
            rules_are_hidden=is_unknown and not is_refused,
        )

    def _tell_outcome(self, reconciler: Reconciler) -> None:
        self._may_write = reconciler.is_writer and reconciler.mode is not Mode.OFF
        before, after = self.quarantine or reconciler.before, reconciler.quarantine
        known = self.quarantine
        if not reconciler.is_writer:  # The writer tells of changes.
            self.quarantine = None if before is None and after == Quarantine() else after
            before = None
        elif before is not None:
            self.quarantine = after
        if self.quarantine != known:
            self._report(QuarantineChange(None if before == after else before, self.quarantine))
        if self._may_write:
            self.events.wake()
        elif self._rival or reconciler.mode is Mode.OFF:
            self.events.discard_all()
        if after.cause is not Cause.BUDGET:
            self._unwatch("slots")
        elif "slots" not in self._watches:
            self._watch("slots", reconciler.budget.path, names.SLOTS_QUERY)

    def _follow_dra(self, paths: dra.Paths) -> None:
        node, before = self._options.node, self._paths or dra.Paths()
        for name, old, new, query in (
            ("slices", before.slices, paths.slices, names.on_node(node)),
            ("rules", before.rules, paths.rules, dra.own_rules_query(node)),
        ):
            if new != old:
                self._unwatch(name)
                if new:
                    self._watch(name, new, query)
        self._paths = paths

    def _watch(
        self,
        name: str,
        path: str,
        query: dict[str, str],
        slim: Callable[[Json], Json] = lambda thing: thing,
    ) -> None:
        assert self.api is not None
        loop = asyncio.get_running_loop()

        def changed() -> None:
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(self._on_watch, name)

        self._watches[name] = Watched(self.api, path, query, changed, slim)

    def _on_watch(self, name: str) -> None:
        error = self._watches[name].error if name in self._watches else None
        if name in DRA_WATCHES and error and error.status == NOT_FOUND:
            self._rediscover.set()
        if name == "slots":
            asyncio.get_running_loop().call_later(_herd_delay(), self.wake)
        elif name == "pods":
            self._tell_problems()
        else:
            self._on_change()
            self.wake()

    def _unwatch(self, name: str) -> None:
        if watch := self._watches.pop(name, None):
            self._errors += watch.failures
            watch.stop()

    def _values(self, name: str) -> list[Json]:
        return self._watches[name].values if name in self._watches else []

    def _is_current(self, name: str) -> bool:
        return name in self._watches and self._watches[name].is_current

    def _have_tried(self, which: tuple[str, ...]) -> bool:
        return all(self._watches[name].has_tried for name in which if name in self._watches)

    def _tell_problems(self) -> None:
        if not self._have_tried(NEEDED_WATCHES):
            return
        failing = {watch.path: watch.error for watch in self._watches.values() if watch.error}
        if self._discovery_error:
            failing[dra.GROUP] = self._discovery_error
        node = self._options.node
        if found := sync_status.describe(node, self.node, self._error, failing, self._rival):
            self._problems.report(*found)
        else:
            self._problems.resolve(f"Node {node} is up to date again")
