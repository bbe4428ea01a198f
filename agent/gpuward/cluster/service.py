"""The cluster's one entry point, which builds its parts and connects them to the health loop.

A part is imported only where it is used, so that an agent with no cluster or no kubelet is smaller.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Protocol

from gpuward.cluster import gpu_operator, names
from gpuward.cluster.device_control import DeviceControl
from gpuward.cluster.node_view import Desired, inventory_of
from gpuward.cluster.surroundings import SurroundingsWatch
from gpuward.config import Settings
from gpuward.config.schema import InForce
from gpuward.health.node_state import NodeState
from gpuward.health.observations import Report
from gpuward.model.events import CloudEvent
from gpuward.model.interventions import PauseCause
from gpuward.model.metrics import Measurement
from gpuward.model.problems import Problem
from gpuward.model.vendors import Vendor
from gpuward.model.workloads import Holding, Tenancy
from gpuward.util.service import Service

if TYPE_CHECKING:
    from gpuward.cluster.card_sync import CardSync
    from gpuward.cluster.mirror import Mirror
    from gpuward.cluster.node_sync import NodeSync
    from gpuward.cluster.passthrough import Passthrough
    from gpuward.cluster.repair.interface import RepairCluster
    from gpuward.cluster.requests.responder import Handler
    from gpuward.cluster.watch_set import Topic
    from gpuward.cluster.workloads.tracker import PodSource, Tracker

log = logging.getLogger(__name__)

LONGEST_FINISH, FINISH_POLL_SECONDS = 3.0, 0.02


class _Part(Protocol):
    """A service that runs for as long as the cluster does."""

    async def run(self) -> None: ...

    def problems(self) -> Iterable[Problem]: ...

    def measurements(self) -> Iterable[Measurement]: ...


class Cluster(Service):
    """The agent's whole side of Kubernetes, and of the kubelet.

    It reports what the cluster shows of the node, and writes health's results to the Node. Outside
    a cluster it still asks a kubelet, if there is one, and reads the GPU Operator's files.
    """

    def __init__(
        self,
        in_force: InForce,
        boot_id: str,
        devices: DeviceControl,
        report: Report,
        report_labels: Callable[[Mapping[str, str]], None],
        *,
        writes: bool,
        reader: "PodSource | None",
    ) -> None:
        """An agent that `writes` nothing learns of the node's pods from `reader`, if at all."""
        settings = in_force.settings
        self._devices, self._writes, self._report_labels = devices, writes, report_labels
        self._state: NodeState | None = None
        self._pollers: frozenset[str] = frozenset()
        self._maintenance: str | None = None  # Why the GPU Operator needs NVML closed.

        self._mirror: Mirror | None = None
        self._sync: NodeSync | None = None
        self._cards: CardSync | None = None
        self._repairs: RepairCluster | None = None
        if writes and settings.kubernetes.is_in_cluster:
            self._mirror, self._sync = self._join(in_force, boot_id, report)
            self._cards = _card_sync(settings, self._mirror, self._sync, report)
        self._surroundings = SurroundingsWatch(settings, self._mirror, lambda: self._state, report)

        pods = self._mirror or reader
        passthrough = _passthrough(pods, devices) if pods else None
        self._tracker = _tracker(settings, pods, devices, report)

        parts = (self._sync, self._cards, self._tracker, passthrough, self._surroundings)
        self._parts: list[_Part] = [part for part in parts if part]

    def _join(self, in_force: InForce, boot_id: str, report: Report) -> "tuple[Mirror, NodeSync]":
        from gpuward.cluster.mirror import Mirror
        from gpuward.cluster.node_sync import NodeSync
        from gpuward.cluster.writer import claim_for

        settings, kubernetes = in_force.fleet, in_force.fleet.kubernetes
        mirror = Mirror(kubernetes.kubeconfig, settings.node, kubernetes.namespace)
        mirror.subscribe(self._mirror_changed)
        claim = claim_for(settings.state_dir, boot_id, kubernetes.namespace)
        return mirror, NodeSync(mirror, in_force, claim, self._desired, report, self._report_labels)

    def take_requests(self, settings: Settings, boot_id: str, handler: "Handler") -> None:
        """Call it before `run`, and only for an agent that writes to a Node."""
        from gpuward.cluster.requests.responder import Responder

        assert self._mirror is not None
        self._parts.append(Responder(self._mirror, settings, boot_id, handler))

    async def start(self) -> None:
        """Reports what the health loop must know before its first verdict."""
        if not self._writes:
            log.info("Read-only: nothing is written to a cluster")
        elif self._sync is None:
            log.info("Not in a pod, and kubernetes.kubeconfig is unset: no Node will be tainted")
        if self._tracker:
            self._tracker.start()
        await self._surroundings.start()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            if self._mirror:
                tasks.create_task(self._mirror.run())
            for part in self._parts:
                tasks.create_task(part.run())

    async def finish(self) -> None:
        """Before a stop, gives `run` a moment to write what has only just happened.

        A node with a broken card is soon switched off, and the card may never be in it again.
        """
        sync, cards, deadline = self._sync, self._cards, time.monotonic() + LONGEST_FINISH
        if not (sync and cards):
            return
        while (cards.is_behind or sync.has_unsent_events) and not sync.is_kept_from_writing:
            if time.monotonic() > deadline:
                break
            await asyncio.sleep(FINISH_POLL_SECONDS)

    # What the rest of the agent asks of it.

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

    def repairs(self) -> "RepairCluster | None":
        """None for an agent that writes to no Node. Nothing is imported until it is called."""
        if self._repairs is None and self._mirror and self._sync:
            from gpuward.cluster.repair.service import Repairs

            self._repairs = Repairs(self._mirror, self._sync)
        return self._repairs

    @property
    def has_repair_record(self) -> bool:
        node = self._mirror.node if self._mirror else None
        return node is not None and names.REPAIR_ANNOTATION in names.annotations_of(node)

    async def ask_kubelet(self) -> Tenancy:
        """With no cache. Where its socket is not set, no pod is known to hold a device."""
        return await self._tracker.ask_now() if self._tracker else Tenancy()

    def ending_pods(self) -> frozenset[str]:
        """The pods that have finished or are terminating, as NAMESPACE/NAME."""
        pods = self._mirror.pods() if self._mirror else []
        ending = (pod["metadata"] for pod in pods if pod["is_ending"])
        return frozenset(f"{pod['namespace']}/{pod['name']}" for pod in ending)

    def can_taint(self) -> bool:
        return self._sync is not None and not self._sync.is_switched_off

    def reconfigure(self, in_force: InForce) -> None:
        """The policy has changed, or the Node's pool has."""
        self._surroundings.reconfigure(in_force.settings)
        if self._sync:
            self._sync.reconfigure(in_force)

    def poll_kubelet_fast(self, on: bool, who: str = "") -> None:
        """It is polled fast while anyone wants that."""
        self._pollers = self._pollers | {who} if on else self._pollers - {who}
        if self._tracker:
            self._tracker.poll_fast(bool(self._pollers))

    # From the health loop to the Node.

    def state_changed(self, state: NodeState) -> None:
        before, self._state = self._state, state
        if self._cards:
            self._cards.set_errands(state.health.errands)
        if self._sync and (before is None or _shown_on_node(before) != _shown_on_node(state)):
            self._sync.wake()
        if before and (before.validation, before.devices) != (state.validation, state.devices):
            self._surroundings.wake()

    def event_happened(self, event: CloudEvent) -> None:
        if self._sync:
            self._sync.add_event(event)
            self._sync.pod_events.add(event, self.holdings)

    def _desired(self) -> Desired:
        state = self._state
        assert state is not None, "the health loop publishes its first state before anything runs"
        verdict, validation = state.health.verdict, state.validation
        inventory = None
        if state.is_ready:
            inventory = inventory_of(self._devices.samples(time.monotonic()))
        node = self._mirror.node if self._mirror else None
        if node and node["metadata"]["uid"] != validation.node_uid:
            # The Node is new, and the state that starts its validation is yet to arrive.
            return Desired(verdict, validation, inventory, ready=False)
        return Desired(verdict, validation, inventory, state.is_ready, state.record)

    # From the Node to the health loop and the devices.

    def _mirror_changed(self, topic: "Topic") -> None:
        if self._mirror and (node := self._mirror.node):
            self._report_labels(names.labels_of(node))  # First, since its pool decides the rest.
        if topic.bears_on_validation:
            self._pause_for_operator()
            self._surroundings.report_scan()

    def _pause_for_operator(self) -> None:
        node = self._mirror.node if self._mirror else None
        reason = gpu_operator.maintenance(names.labels_of(node)) if node else None
        if reason == self._maintenance:
            return
        self._maintenance = reason
        if reason:
            log.info("Closing NVML: %s", reason)
        else:
            log.info("Opening NVML again")
        self._devices.set_pause(PauseCause.GPU_OPERATOR, {Vendor.NVIDIA} if reason else set())


def _card_sync(
    settings: Settings, mirror: "Mirror", sync: "NodeSync", report: Report
) -> "CardSync":
    from gpuward.cluster.card_sync import CardSync

    namespace = settings.kubernetes.namespace
    cards = CardSync(mirror, namespace, settings.node, sync.may_write, sync.taint_first, report)
    sync.on_becoming_writer = cards.wake
    return cards


def _passthrough(pods: "PodSource", devices: DeviceControl) -> "Passthrough":
    from gpuward.cluster.passthrough import Passthrough

    return Passthrough(pods, devices)


def _tracker(
    settings: Settings, pods: "PodSource | None", devices: DeviceControl, report: Report
) -> "Tracker | None":
    socket = settings.kubernetes.pod_resources_socket
    if socket is None:
        return None
    from gpuward.cluster.workloads.tracker import Tracker, period_for

    period = period_for(settings.sampling.interval)
    return Tracker(socket, settings.host.procfs, period, pods, devices.samples, report)


def _shown_on_node(state: NodeState) -> object:
    """The part of the state whose change calls for a reconcile."""
    return state.health.verdict, state.validation, state.is_ready, state.record
