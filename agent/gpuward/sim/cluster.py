"""A simulated cluster of one Node, whose taints exist only in memory.

The agent's own decision says which taints those are. This only answers that decision's questions,
as a cluster would whose switch is at `enforce` and whose budget has room.
"""

import asyncio
from collections.abc import Callable

from gpuward.config import Settings
from gpuward.health import quarantine
from gpuward.health.node_state import NodeState
from gpuward.health.observations import QuarantineChange, Report
from gpuward.health.quarantine import Answer, Decision, Fleet, TaintOptions, Taints
from gpuward.model.quarantine import Mode, Quarantine

POLL_SECONDS = 0.1


class SimulatedCluster:
    """It stands where the agent's reconciler and the API server would."""

    def __init__(self, settings: Settings, state: Callable[[], NodeState], report: Report) -> None:
        self._mode = Mode(settings.quarantine.mode)
        self._options = TaintOptions(settings.quarantine.effect, settings.quarantine.keys.by_role)
        self._state, self._report = state, report
        self._decision = Decision(Taints(), Quarantine(), None)

    @property
    def quarantine(self) -> Quarantine:
        return self._decision.report

    async def run(self) -> None:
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
