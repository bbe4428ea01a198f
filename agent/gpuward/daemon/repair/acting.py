"""Performs one act of the ladder's, and says how it went."""

import asyncio
import logging
from functools import partial
from typing import assert_never

from gpuward.cluster.repair.interface import ClusterError, EvictionResult, RepairCluster
from gpuward.daemon.repair import reboot
from gpuward.daemon.repair.gate import NodeParts
from gpuward.daemon.repair.gathering import NO_CLUSTER, Gatherer
from gpuward.daemon.repair.reset import Resetter
from gpuward.daemon.repair.saving import Saver
from gpuward.health import machine
from gpuward.health.repair import Ladder, acts, health_facts
from gpuward.health.repair.acts import Act, Outcome, Result

log = logging.getLogger(__name__)

SAVE_TIMEOUT = 30.0
_DONE = Result.DONE, ""
_ClusterAct = (
    acts.TakeLease | acts.GiveBackLease | acts.Evict | acts.PauseOperands | acts.RestoreOperands
)


class Actor:
    """Performs the ladder's acts on the node and in the cluster, one at a time."""

    def __init__(
        self, parts: NodeParts, cluster: RepairCluster | None, gatherer: Gatherer, saver: Saver
    ) -> None:
        self._parts, self._cluster, self._gatherer, self._saver = parts, cluster, gatherer, saver
        self.resetter = Resetter(parts)
        self._evicted: set[str] = set()  # The UIDs of the pods that the present act has evicted.
        self._last_failure: tuple[type, str] | None = None

    async def perform(self, act: Act, ladder: Ladder) -> Outcome:
        self._evicted.clear()
        try:
            result, detail = await self._perform(act, ladder)
        except ClusterError as error:
            result, detail = Result.FAILED, str(error)
        if detail and self._last_failure != (type(act), detail):  # Once, not at each retry.
            log.warning("Repair: %s", detail)
            self._last_failure = type(act), detail
        return Outcome(act, result, detail, frozenset(self._evicted))

    async def _perform(self, act: Act, ladder: Ladder) -> tuple[Result, str]:
        match act:
            case acts.Save():
                try:
                    failure = await asyncio.wait_for(self._saver.confirm(ladder), SAVE_TIMEOUT)
                except TimeoutError:
                    failure = f"the repair was not saved in {SAVE_TIMEOUT:g} s"
                return _done_unless(failure)
            case acts.Look():
                self._gatherer.forget()
                return _DONE
            case acts.NoteReset(reset):
                self._parts.loop.intervene(partial(machine.note_reset, reset=reset))
                await self._parts.loop.published()
                return _DONE
            case acts.Reset(cards):
                why_not = partial(self._why_not_reset, cards)
                try:
                    return await self.resetter.reset(cards, ladder.persistence_off, why_not)
                finally:
                    self._gatherer.cluster_changed()
            case acts.RestorePersistence(cards):
                return _done_unless(await self.resetter.restore_persistence(cards))
            case acts.Reboot(file) if file:
                return await reboot.set_file(file, exists=True)
            case acts.Reboot():
                return await reboot.run_command(self._parts.settings().repair)
            case acts.RemoveRebootFile(file):
                return await reboot.set_file(file, exists=False)
            case _:
                return await self._in_cluster(act)

    def _why_not_reset(self, cards: tuple[acts.Card, ...]) -> str:
        """Closing the library takes seconds, in which a person may have stepped in."""
        health = health_facts(self._parts.loop.state)
        if health.in_maintenance or health.is_paused:
            return "an operator has taken the node over"
        failed = {card.subject for trouble in health.troubles for card in trouble.cards}
        return "" if all(card.subject in failed for card in cards) else "the fault has gone"

    async def _in_cluster(self, act: _ClusterAct) -> tuple[Result, str]:
        cluster = self._cluster
        if cluster is None:
            return Result.FAILED, NO_CLUSTER
        # A crash must never leave something in the cluster that no record points to.
        if self._saver.why_behind and not isinstance(
            act, acts.GiveBackLease | acts.RestoreOperands
        ):
            return Result.FAILED, self._saver.why_behind
        match act:
            case acts.TakeLease():
                if not await cluster.take_lease():
                    return Result.NOT_DONE, ""
                log.info("Repair: the node has a repair Lease")
            case acts.GiveBackLease():
                await cluster.release_lease()
                log.info("Repair: the repair Lease is given back")
            case acts.Evict(pods):
                return await self._evict(cluster, {pod.uid for pod in pods})
            case acts.PauseOperands(operands):
                log.info("Repair: pausing the GPU Operator's %s", ", ".join(operands))
                await cluster.pause_operands(operands)
            case acts.RestoreOperands():
                await cluster.restore_operands()
                log.info("Repair: the GPU Operator's operands are restored")
            case _:
                assert_never(act)
        self._gatherer.cluster_changed()
        return _DONE

    async def _evict(self, cluster: RepairCluster, uids: set[str]) -> tuple[Result, str]:
        pods = self._gatherer.look.pods if self._gatherer.look else ()
        answers = await cluster.evict([pod for pod in pods if pod.uid in uids])
        for answer in answers:
            if answer.result is EvictionResult.EVICTED:
                log.info("Repair: evicted %s", answer.pod)
                self._evicted.add(answer.pod.uid)
            if not answer.detail:
                self._gatherer.cluster_changed()
        return _done_unless(" ".join(answer.detail for answer in answers if answer.detail))


def _done_unless(failure: str) -> tuple[Result, str]:
    return (Result.FAILED, failure) if failure else _DONE
