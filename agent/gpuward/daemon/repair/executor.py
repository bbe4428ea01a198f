"""The loop that drives the repair ladder on the real clock: gather, advance, save, act."""

import asyncio
import contextlib
import logging
from collections.abc import Iterable

from msgspec.structs import replace

from gpuward.cluster.repair.interface import ClusterError, RepairCluster
from gpuward.daemon.repair.acting import Actor
from gpuward.daemon.repair.gate import NodeParts
from gpuward.daemon.repair.gathering import NO_CLUSTER, Gatherer, policy_of
from gpuward.daemon.repair.placing import Placer
from gpuward.daemon.repair.saving import Saver, decoded
from gpuward.daemon.repair.series import series_of
from gpuward.health import repair
from gpuward.health.repair import Facts, Ladder, Plan, RepairPolicy, Step, acts
from gpuward.health.repair.acts import Act, Outcome
from gpuward.model.metrics import Measurement
from gpuward.model.repair import RepairStatus, Rung
from gpuward.util import clock
from gpuward.util.errors import UserError
from gpuward.util.tasks import wait_for_event

log = logging.getLogger(__name__)

# Between steps, when nothing wakes the loop sooner.
BUSY_SECONDS, HALTED_SECONDS, IDLE_SECONDS = 0.5, 5.0, 3600.0
START_TIMEOUT, ANSWER_TIMEOUT = 5.0, 2.0  # How long a person's command waits for the loop.
# When the agent stops. All together they fit into the 30 s that a pod has by default.
SECONDS_TO_END_RESET, SECONDS_TO_END_STEP, SECONDS_TO_RESTORE = 8.0, 1.0, 6.0

# Before any other act, the ladder is written to the Node. A save does that itself, nothing may come
# between the last look and a reset or a reboot, and kured's file must go even if the API is slow.
_ACTS_WITH_NO_WRITE_FIRST = acts.Save | acts.Reset | acts.Reboot | acts.RemoveRebootFile


class Executor:
    """The one owner of the node's `Ladder`."""

    def __init__(self, parts: NodeParts, cluster: RepairCluster | None) -> None:
        self._parts, self._loop, self._cluster = parts, parts.loop, cluster
        self._placer, self._saver = Placer(), Saver(parts.loop, cluster)
        self._gatherer = Gatherer(parts, cluster, self._placer)
        self._actor = Actor(parts, cluster, self._gatherer, self._saver)
        self._stored = decoded(parts.loop.ladder)
        self._ladder = self._stored or Ladder()  # Only to be shown, until the Node has been read.
        self._woken, self._started, self._rested = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._task: asyncio.Task[None] | None = None
        self._act: Act | None = None  # The one that is being performed.
        self._is_following = self._is_stopping = False
        self._quarantine = parts.loop.state.quarantine
        self._shown_revision: int | None = None

    @property
    def _policy(self) -> RepairPolicy:
        return policy_of(self._parts.settings().repair)

    def wake(self) -> None:
        self._woken.set()

    def measurements(self) -> Iterable[Measurement]:
        ladder = self._ladder
        has_run = ladder.repair or ladder.acts or ladder.outcomes
        is_on = self._parts.settings().repair.up_to != Rung.NONE
        return series_of(ladder, self._loop.state.repair) if is_on or has_run else ()

    # A person's commands.

    async def plan(self, up_to: Rung | None) -> Plan:
        facts = await self._facts_for_a_person()
        return repair.plan(self._ladder, facts, self._policy, clock.now(), up_to)

    async def ask(self, up_to: Rung | None) -> RepairStatus | None:
        """How the repair stands once it has begun. Raises UserError."""
        if self._cluster is None:
            raise UserError(f"{NO_CLUSTER}. --dry-run says what a repair would do")
        facts = await self._facts_for_a_person()
        if self._cluster.is_standby():
            raise UserError("another agent writes to this Node, and only that one repairs it")
        if not self._started.is_set() or self._is_stopping:
            raise UserError("the agent has not read its Node, or is stopping: try again")
        try:
            self._adopt(repair.ask(self._ladder, facts, self._policy, clock.now(), up_to))
        except repair.RefusedError as error:
            raise UserError(str(error)) from None
        self._rested.clear()
        self._cluster_changed()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._rested.wait(), ANSWER_TIMEOUT)
        return self._loop.state.repair

    async def _facts_for_a_person(self) -> Facts:
        """With a gatherer of its own, since the loop's may be in the middle of a look."""
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._started.wait(), START_TIMEOUT)
        gatherer = Gatherer(self._parts, self._cluster, self._placer)
        await gatherer.refresh(may_act=True)
        return gatherer.facts(repair.health_facts(self._loop.state))

    # The loop.

    async def run(self) -> None:
        if self._is_stopping:
            return
        self._task = asyncio.create_task(self._drive())
        try:
            await asyncio.wait([self._task])  # `finish` may cancel it, which is no error here.
        finally:
            self._task.cancel()
        if self._task.done() and not self._task.cancelled():
            self._task.result()

    async def finish(self) -> None:
        """Lets a reset end if it does so soon, and restores whatever the repair has paused."""
        self._is_stopping = True
        self.wake()
        if self._task is None:
            return
        if self._started.is_set():
            is_resetting = isinstance(self._act, acts.Reset)
            seconds = SECONDS_TO_END_RESET if is_resetting else SECONDS_TO_END_STEP
            await asyncio.wait([self._task], timeout=seconds)
        self._task.cancel()
        await asyncio.wait([self._task], timeout=SECONDS_TO_RESTORE)
        if self._cluster and self._started.is_set():
            with contextlib.suppress(ClusterError, TimeoutError):  # The next run tries again.
                await asyncio.wait_for(self._cluster.restore_operands(), SECONDS_TO_RESTORE / 2)

    async def _drive(self) -> None:
        await self._start()
        outcome = None
        while outcome or not self._is_stopping:
            if not outcome and self._cluster and self._cluster.is_standby():
                await self._stand_by()
            self._woken.clear()
            facts = await self._facts(outcome)
            step = repair.advance(self._ladder, facts, self._policy, clock.now())
            self._adopt(step)
            if not isinstance(step.act, _ACTS_WITH_NO_WRITE_FIRST):
                await self._saver.to_node(step.ladder)
            if step.act:
                self._act = step.act
                outcome, self._act = await self._actor.perform(step.act, step.ladder), None
                await asyncio.sleep(0)  # Some acts never wait, and must not starve the agent.
            elif not self._is_stopping:
                outcome = None
                self._rested.set()
                await wait_for_event(self._woken, self._seconds_to_rest())
            else:
                break

    async def _start(self) -> None:
        """Persistence mode needs no API server, so it is restored without waiting for one."""
        stored, state = self._stored, self._loop.state
        self._show()
        if stored and stored.clock.boot_id == state.health.memory.boot_id:
            await self._actor.resetter.restore_persistence(stored.persistence_off)
        await self._take_up(stored)

    async def _stand_by(self) -> None:
        """Another agent has taken the Node over, and the repair with it."""
        self._started.clear()
        self._follow(False)
        self._shown_revision = None
        self._loop.show_repair(None)
        await self._take_up(self._ladder)

    async def _take_up(self, stored: Ladder | None) -> None:
        """Merges the Node's copy, once no other agent can add acts to it."""
        record = None
        while self._cluster:
            with contextlib.suppress(ClusterError):
                record = await self._cluster.record()
                if not self._cluster.is_standby():
                    break
            await asyncio.sleep(BUSY_SECONDS)
        on_node = decoded(record.ladder) if record else None
        merged = repair.merge(stored, on_node, self._parts.settings().node)
        self._adopt(Step(merged, None, []))
        self._follow(record is not None)
        self._started.set()

    async def _facts(self, outcome: Outcome | None) -> Facts:
        health, status = repair.health_facts(self._loop.state), self._loop.state.repair
        has_failed = bool(health.troubles or (status and health.failed_command))
        is_wanted = has_failed and (self._policy.up_to != Rung.NONE or status is not None)
        is_untidy = self._is_following and self._gatherer.may_have_leftovers
        self._follow(is_wanted or is_untidy or not self._ladder.is_idle)
        if self._is_stopping:  # With no cluster, the ladder takes the outcome and begins nothing.
            return Facts(health=health, why_unknown="the agent is stopping", outcome=outcome)
        if self._quarantine != health.quarantine:
            self._quarantine = health.quarantine
            self._gatherer.cluster_changed()
        if not self._is_following:
            return Facts(health=health, outcome=outcome)
        await self._gatherer.refresh(may_act=is_wanted)
        look, cards = self._gatherer.look, [card for one in health.troubles for card in one.cards]
        may_reset = bool(look and look.has_lease and status and status.rung is Rung.RESET)
        persistent = await self._actor.resetter.persistent(
            cards, self._gatherer.use, is_due=may_reset
        )
        newest = repair.health_facts(self._loop.state)  # Looking has taken time.
        facts = replace(self._gatherer.facts(newest), persistent=persistent, outcome=outcome)
        return facts if is_wanted else replace(facts, holders=None)

    def _follow(self, is_wanted: bool) -> None:
        if is_wanted != self._is_following:
            self._is_following = is_wanted
            self._gatherer.forget()
            if self._cluster:
                self._cluster.follow(self._cluster_changed if is_wanted else None)

    def _cluster_changed(self) -> None:
        self._gatherer.cluster_changed()
        self._saver.node_may_have_lost_it()
        self.wake()

    def _seconds_to_rest(self) -> float:
        status = self._loop.state.repair
        if status and (status.is_halted or status.dry_run) and not self._saver.why_behind:
            return HALTED_SECONDS
        return BUSY_SECONDS if self._is_following or self._saver.why_behind else IDLE_SECONDS

    def _adopt(self, step: Step) -> None:
        self._ladder = step.ladder
        self._saver.to_file(step.ladder)
        self._show(is_logged=not step.events)
        for event in step.events:
            self._loop.events.add_repair(event.type, event.data)

    def _show(self, *, is_logged: bool = False) -> None:
        if self._ladder.revision == self._shown_revision:  # Rounding would jitter the deadline.
            return
        self._shown_revision = self._ladder.revision
        before, status = self._loop.state.repair, repair.status(self._ladder, clock.now())
        if is_logged and status and not (before and before.summary == status.summary):
            log.info("Repair: %s", status.summary)
        self._loop.show_repair(status)
