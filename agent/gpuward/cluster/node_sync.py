"""Decides when to reconcile the Node, and tells the health loop what came of it."""

import asyncio
import logging
import random
import time
from collections.abc import Callable, Iterator, Mapping

from msgspec.structs import replace

from gpuward.cluster import names, node_view, sync_status, taint_keys, taints
from gpuward.cluster.api_types import NOT_FOUND, ApiError, Json, api_backoff
from gpuward.cluster.budget import herd_delay
from gpuward.cluster.budget_limits import BudgetLimits
from gpuward.cluster.mirror import Mirror
from gpuward.cluster.node_events import NodeEvents
from gpuward.cluster.node_view import Desired
from gpuward.cluster.pod_events import PodEvents
from gpuward.cluster.reconciler import ReconcileOptions, Reconciler, WatchedState
from gpuward.cluster.taint_first import TaintFirst
from gpuward.cluster.watch_set import Topic
from gpuward.cluster.writer import WriterClaim
from gpuward.config.schema import InForce
from gpuward.health.observations import NodeAnnotations, QuarantineChange, Report
from gpuward.model.events import CloudEvent, EventType
from gpuward.model.faults import Health, Severity
from gpuward.model.metrics import Measurement
from gpuward.model.problems import Problem
from gpuward.model.quarantine import Mode, Quarantine
from gpuward.util.service import ProblemLog, Service
from gpuward.util.tasks import wait_for_event

log = logging.getLogger(__name__)

RESYNC_SECONDS = 60.0  # The longest time between two reconciles.
SHORTEST_ELECTION_PAUSE = 1.0
# How long the first reconcile waits for DRA's objects. Without them it taints the whole node.
DRA_GRACE = 3.0


def options_of(in_force: InForce, claim: WriterClaim | None) -> ReconcileOptions:
    settings = in_force.settings
    namespace, quarantine = settings.kubernetes.namespace, settings.quarantine
    return ReconcileOptions(
        settings.node,
        namespace,
        Mode(quarantine.mode),
        quarantine.effect,
        BudgetLimits.of(in_force),
        quarantine.keys.by_role,
        replace(claim, mode=quarantine.mode) if claim else None,
        settings.repair.karpenter,
    )


class NodeSync(Service):
    """The loop that reconciles the Node whenever the cluster or health's result changes."""

    def __init__(
        self,
        mirror: Mirror,
        in_force: InForce,
        claim: WriterClaim | None,
        desired: Callable[[], Desired],
        report: Report,
        report_labels: Callable[[Mapping[str, str]], None],
    ) -> None:
        """Call `wake` whenever `desired` would give something new."""
        self._mirror, self._claim = mirror, claim
        self._desired, self._report, self._report_labels = desired, report, report_labels
        self._wake = asyncio.Event()
        self.reconfigure(in_force)
        self.taint_first = TaintFirst()
        self._events = NodeEvents(self.taint_first)
        self.pod_events = PodEvents(self.options.node, mirror.pods, self.taint_first)
        self._problems = ProblemLog(log)
        self.reconciler: Reconciler | None = None
        self._quarantine: Quarantine | None = None  # As the health loop was last told.
        self._has_reported_annotations = False
        self._may_write = False
        self.on_becoming_writer: Callable[[], None] = lambda: None
        self.on_reconciled: Callable[[], None] = lambda: None
        self._waits_for_dra = True
        self._error: ApiError | None = None  # Of the last reconcile.
        self._failures = 0
        self.reconciles = 0
        mirror.subscribe(self._mirror_changed)

    @property
    def is_switched_off(self) -> bool:
        return self.reconciler is not None and self.reconciler.mode is Mode.OFF

    def reconfigure(self, in_force: InForce) -> None:
        self.options = options_of(in_force, self._claim)
        self.repair_cap = in_force.fleet.repair.max_nodes
        self._is_settled = in_force.is_settled
        self.wake()

    def role_and_slot(self, node: Json) -> object:
        """A value that changes when the agent's role, its quarantine or its slot does."""
        reconciler = self.reconciler
        held = reconciler.budget.kinds_held(node) if reconciler else None
        return self._may_write, self._quarantine, held

    def may_write(self) -> bool:
        """False while the fleet is off, or another agent is the Node's writer."""
        return self._may_write

    @property
    def is_kept_from_writing(self) -> bool:
        """Unlike `may_write`, it does not hold against an agent that it has only just started."""
        return bool(self._rival or self.is_switched_off or self._error)

    @property
    def has_unsent_events(self) -> bool:
        return self._may_write and self._events.is_behind

    def wake(self) -> None:
        self._wake.set()

    def add_event(self, event: CloudEvent) -> None:
        """An event comes at once, and the state that it belongs to only when that is saved."""
        reconciler, node = self.reconciler, self._writable_node()
        is_failure = event.kind == EventType.RAISED and event.data["severity"] == Severity.FAILED
        if is_failure and reconciler and node:
            reconciler.read_ahead(node)
        if reconciler:  # Before that there may be no event loop, and nothing is written.
            self.taint_first.close()
        self._events.add(event)
        if event.kind == EventType.NOTICE:  # No change of state follows, to start that reconcile.
            self.wake()

    def problems(self) -> tuple[Problem, ...]:
        return self._problems.current

    def measurements(self) -> Iterator[Measurement]:
        mirror, reconciler = self._mirror, self.reconciler
        is_up = mirror.follows_node_and_switch and not (self._error or self._rival)
        failures = self._failures + mirror.failures
        yield from sync_status.sink_series(failures, self._events.dropped, is_up=is_up)
        if reconciler and mirror.has_read_node:
            quarantine, caps = self._quarantine or self._as_found(), reconciler.budget.caps
            yield from sync_status.quarantine_series(quarantine, reconciler.mode, caps)

    def _as_found(self) -> Quarantine:
        """Before the first decision, the Node may still have the taint of an earlier run."""
        node = self._mirror.node
        present = taints.present(node, self.options.keys) if node else None
        return present.report() if present and present.quarantines else Quarantine()

    async def run(self) -> None:
        """The mirror must be running too."""
        api = await self._mirror.connected()
        reconciler = self.reconciler = Reconciler(api, self.options)
        asyncio.get_running_loop().call_later(DRA_GRACE, self._stop_waiting_for_dra)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._events.run(api, self._writable_node))
            tasks.create_task(self.pod_events.run(api, self._may_tell_pods))
            await self._reconcile_forever(reconciler)

    @property
    def _rival(self) -> WriterClaim | None:
        return self.reconciler.role.rival if self.reconciler else None

    def _writable_node(self) -> Json | None:
        return self._mirror.node if self._may_write else None

    def _may_tell_pods(self) -> bool | None:
        """None until a reconcile has shown whether this agent is the one that writes."""
        if self._rival or self.is_switched_off:
            return False
        return self._may_write or None

    def _stop_waiting_for_dra(self) -> None:
        self._waits_for_dra = False
        self.wake()

    def _mirror_changed(self, topic: Topic) -> None:
        if topic is Topic.SLOTS:
            asyncio.get_running_loop().call_later(herd_delay(), self.wake)
        elif topic is Topic.PODS:  # They change no taint, but their watch may have failed.
            self._update_problems()
        else:
            self.wake()

    async def _reconcile_forever(self, reconciler: Reconciler) -> None:
        backoff = api_backoff()
        while True:
            self._wake.clear()
            try:
                await self._reconcile(reconciler)
            except ApiError as error:
                self._note_failure(error)
                await asyncio.sleep(error.retry_after)  # No change may cut this part short.
                pause = backoff.next_pause()
            else:
                self._error = None
                self._update_problems()
                backoff.reset()
                pause = RESYNC_SECONDS * random.uniform(0.5, 1)
            self.reconciles += 1
            if due := reconciler.role.next_check:
                pause = min(pause, max(due - time.monotonic(), SHORTEST_ELECTION_PAUSE))
            await wait_for_event(self._wake, pause)

    def _note_failure(self, error: ApiError) -> None:
        self._error = error
        self._failures += 1
        self._update_problems()
        if error.status == NOT_FOUND and self._mirror.node:
            self._mirror.rediscover_dra()  # An upgrade may have dropped a version of its API.

    async def _reconcile(self, reconciler: Reconciler) -> None:
        mirror = self._mirror
        if not mirror.has_tried_node_and_switch:
            return
        node = await mirror.read_node()
        self._report_labels(names.labels_of(node))  # The watch has not, if it is failing.
        if not self._is_settled:
            return
        if not self._has_reported_annotations:
            self._has_reported_annotations = True
            self._report_annotations(node, is_takeover=False)
        if self._waits_for_dra and not mirror.has_synced:
            return
        desired, view = self._desired(), mirror.view(node)
        reconciler.reconfigure(self.options)
        if not self._has_something_to_write(view, desired):
            return
        try:
            await asyncio.to_thread(reconciler.reconcile, view, desired)
        finally:
            self._follow_up(reconciler)

    def _has_something_to_write(self, view: WatchedState, desired: Desired) -> bool:
        verdict = desired.verdict
        if verdict.node is Health.FAILED and not view.offers:
            return True  # The whole node is tainted, whatever else discovery finds.
        if verdict.maintenance and not taints.in_maintenance(view.node):
            return True
        if not desired.ready:
            return False  # Otherwise every restart would briefly write "unknown".
        has_accelerators = bool(verdict.faults) or not verdict.has_nothing_to_watch
        if has_accelerators or names.HEALTH_LABEL in names.labels_of(view.node):
            return True
        if taints.in_maintenance(view.node):
            return True
        # A node without accelerators is left alone, except to lift `unvalidated` on request.
        is_new = taint_keys.is_unvalidated(view.node, self.options.keys)
        return is_new and desired.validation.may_be_empty

    def _follow_up(self, reconciler: Reconciler) -> None:
        """Acts on what a reconcile has found, even if it ended in an error."""
        is_off = reconciler.mode is Mode.OFF
        could_write, self._may_write = self._may_write, reconciler.role.is_writer and not is_off
        if self._may_write and not could_write:
            self.on_becoming_writer()
        self._report_quarantine(reconciler)
        self.on_reconciled()
        if self._may_write:
            self._events.wake()
        elif self._rival or is_off:
            self._events.discard_all()
        self.taint_first.open()
        self._mirror.watch_slots(reconciler.quarantine.waits_for_a_slot)
        if inherited := reconciler.role.take_inherited_node():
            self._report_annotations(inherited, is_takeover=True)
            self.wake()

    def _report_annotations(self, node: Json, *, is_takeover: bool) -> None:
        """The health loop publishes its result at once, so the next `desired` includes them."""
        faults, record = node_view.recorded_faults(node), node_view.record_on(node)
        self._report(NodeAnnotations(faults, record, is_takeover))

    def _report_quarantine(self, reconciler: Reconciler) -> None:
        reported, after = self._quarantine, reconciler.quarantine
        before = reported or reconciler.initial_quarantine
        # Until its own first decision, an agent has only another writer's taint to report.
        if before is None and (reconciler.role.is_writer or after == Quarantine()):
            return
        if after == reported:
            return
        self._quarantine = after
        # A change is announced as an event only by the writer, which has made it.
        is_announced = reconciler.role.is_writer and before != after
        self._report(QuarantineChange(before if is_announced else None, after))

    def _update_problems(self) -> None:
        mirror, name = self._mirror, self.options.node
        if not mirror.has_tried_node_and_switch:
            return
        problems = sync_status.api_problems(name, mirror.node, self._error, mirror.errors)
        if rival := self._rival:
            problems.append(sync_status.rival_problem(name, rival))
        if problems:
            self._problems.report(*problems)
        else:
            self._problems.resolve(f"Node {name} is up to date again")
