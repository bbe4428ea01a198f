"""A simulated cluster of one node: the real decisions, with the taint and the Lease in memory."""

import asyncio
from collections.abc import Callable, Collection

from gpuward.cluster.repair.interface import Eviction, EvictionResult, Look, Pod, PoolCount, Record
from gpuward.config import Settings
from gpuward.health import quarantine
from gpuward.health.node_state import NodeState
from gpuward.health.observations import ClusterScan, QuarantineChange, Report
from gpuward.health.provisions import Surroundings
from gpuward.health.quarantine import Answer, Decision, Fleet, TaintOptions, Taints
from gpuward.model.quarantine import Mode, Quarantine
from gpuward.sim.kubelet import NAMESPACE, SimulatedKubelet

POLL_SECONDS = 0.1
GRACE_SECONDS = 3.0  # How long an evicted pod takes to end.


class SimulatedCluster:
    """It stands where the agent's reconciler and the API server would."""

    def __init__(
        self,
        settings: Settings,
        kubelet: SimulatedKubelet,
        state: Callable[[], NodeState],
        report: Report,
    ) -> None:
        self._pods = kubelet.pods
        self._terminating: set[str] = set()
        self._record: Record | None = None
        self._has_lease = False
        self._is_cordoned = True  # Until the story begins, so that the new node can be tested.
        self._wake: Callable[[], None] | None = None
        self._mode = Mode(settings.quarantine.mode)
        self._options = TaintOptions(settings.quarantine.effect, settings.quarantine.keys.by_role)
        self._state, self._report = state, report
        self._decision = Decision(Taints(), Quarantine(), None)

    @property
    def quarantine(self) -> Quarantine:
        return self._decision.report

    def uncordon(self) -> None:
        self._is_cordoned = False
        self._report_node()

    async def run(self) -> None:
        self._report_node()
        self._report(QuarantineChange(None, self.quarantine))
        while True:
            await asyncio.sleep(POLL_SECONDS)
            self._reconcile()

    def _reconcile(self) -> None:
        state, (taints, before, slot) = self._state(), self._decision
        fleet = Fleet(self._mode, Answer.YES, Answer.YES, frozenset([slot] if slot else []))
        decision = quarantine.decide(
            taints, state.health.verdict, state.validation, self._options, fleet, before
        )
        assert isinstance(decision, Decision), "both of its questions are answered"
        self._decision = decision
        if decision.report != before:
            self._report(QuarantineChange(before, decision.report))
            self._report_node()

    def _report_node(self) -> None:
        """A load test runs only where a taint keeps new pods off."""
        is_tainted = self._decision.taints.quarantines
        is_closed = is_tainted or self._is_cordoned
        node = Surroundings("simulated", is_tainted=is_tainted, is_closed=is_closed)
        self._report(ClusterScan(lambda _: node))

    # What a repair asks of a cluster: see `RepairCluster`.

    def follow(self, wake: Callable[[], None] | None) -> None:
        self._wake = wake

    def is_standby(self) -> bool:
        return False

    async def record(self) -> Record | None:
        return self._record

    async def save(self, record: Record | None) -> None:
        self._record = record

    async def look(self) -> Look:
        return Look(
            mode=self._mode,
            is_node_tainted=self._decision.taints.quarantines,
            has_slot=self._decision.slot is Mode.ENFORCE,
            has_lease=self._has_lease,
            pods=tuple(
                Pod(NAMESPACE, name, name, is_terminating=name in self._terminating)
                for name in self._pods
            ),
        )

    async def count_failed(self) -> PoolCount:
        return PoolCount(int(bool(self._state().health.verdict.failed)), 1)

    async def take_lease(self) -> bool:
        self._has_lease = True
        return True

    async def release_lease(self) -> None:
        self._has_lease = False

    async def evict(self, pods: Collection[Pod]) -> list[Eviction]:
        for pod in pods:
            self._terminating.add(pod.name)
            asyncio.get_running_loop().call_later(GRACE_SECONDS, self._end, pod.name)
        return [Eviction(pod, EvictionResult.EVICTED) for pod in pods]

    async def pause_operands(self, operands: Collection[str]) -> None:
        """It has no GPU Operator."""

    async def restore_operands(self) -> None:
        """It has no GPU Operator."""

    def _end(self, pod: str) -> None:
        self._pods.pop(pod, None)
        self._terminating.discard(pod)
        if self._wake:
            self._wake()
