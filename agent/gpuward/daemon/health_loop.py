"""Runs the pure health machine on the real clock.

Observations come in through `observe`. Each moves the machine one step, and then validation. The
new state and its events go out to the subscribers, which are the outputs and the cluster.

A change of faults is saved before it is published, so that a crash cannot leave a taint whose fault
the next run does not know. A slow disk holds that up for `SAVE_TIMEOUT` at most.
"""

import asyncio
import time
from collections.abc import Callable
from functools import partial
from math import inf
from typing import TYPE_CHECKING, Any, Protocol, assert_never

from msgspec.structs import replace

from gpuward.daemon.event_log import EventLog
from gpuward.daemon.history import History
from gpuward.daemon.store.database import Saved
from gpuward.daemon.store.schedule import SaveSchedule
from gpuward.daemon.store.state_store import StateStore
from gpuward.health import machine, node_step, validation
from gpuward.health import observations as seen
from gpuward.health.machine import Step
from gpuward.health.node_state import NodeState
from gpuward.health.provisions import Surroundings, UnmetCheck
from gpuward.health.state import Calm, HealthState, Memory, Policy
from gpuward.health.validation import ValidationPolicy
from gpuward.model.devices import Device
from gpuward.model.events import CloudEvent, EventType, HealthEvent
from gpuward.model.faults import Fault, Health, Severity, Verdict, fault_key
from gpuward.model.host import HostScan
from gpuward.model.load_test import Result
from gpuward.model.moments import Moment
from gpuward.model.quarantine import Quarantine
from gpuward.model.rdma import RdmaScan
from gpuward.model.readings import Sample
from gpuward.model.repair import RepairStatus
from gpuward.model.validation import Stage
from gpuward.model.workloads import Tenancy
from gpuward.outputs.outbox import DurableOutbox
from gpuward.util.clock import now

if TYPE_CHECKING:
    from gpuward.health.load_tests.access import LoadScene
    from gpuward.health.load_tests.judging import Judged

SAVE_TIMEOUT = 0.25
# Lesser changes wait this long to be saved, so that a storm of them does not hammer the disk.
COUNTER_SAVE_DELAY, POSITION_SAVE_DELAY = 1.0, 60.0
# Until then another vendor's devices may be yet to show, so validation must not pass.
_DISCOVERING = Surroundings(unread=UnmetCheck("devices", "discovery", "discovery has not ended"))


class Subscriber(Protocol):
    """Whatever acts on health's results. Neither call may block."""

    def state_changed(self, state: NodeState) -> None: ...

    def event_happened(self, event: CloudEvent) -> None: ...


class Change(Protocol):
    """One of `machine`'s functions, with all else that it takes filled in."""

    def __call__(self, state: HealthState, *, policy: Policy, now: Moment) -> Step: ...


class HealthLoop:
    """The one owner of the node's health. `state` is what it has last published."""

    def __init__(
        self,
        boot_id: str,
        policy: Policy,
        validation_policy: ValidationPolicy,
        store: StateStore,
        saved: Saved | None,
        outbox: DurableOutbox | None,
        *,
        has_a_node: bool = False,
    ) -> None:
        """`saved` is what `store` has loaded, and `outbox` is saved with the state.

        With no outbox, what an earlier run left in it is kept.
        """
        self.policy, self._validation_policy, self._store = policy, validation_policy, store
        self._subscribers: list[Subscriber] = []
        self._saves = SaveSchedule(self._save)
        history = History(saved.events, saved.recordings) if saved else History({}, {})
        self.events = EventLog(policy.node, history, self._deliver)
        self.log_position = saved.position if saved else None
        if saved and self.log_position and saved.memory.boot_id != boot_id:
            self.log_position = self.log_position.after_reboot()
        self._outbox, self._undelivered = outbox, saved.outbox if saved else {}
        if outbox:
            outbox.restore(self._undelivered, partial(self._saves.within, COUNTER_SAVE_DELAY))
            self._undelivered = outbox.waiting

        self._samples: list[Sample] = []
        self._devices: tuple[Device, ...] = ()
        self._surroundings: Callable[[tuple[Device, ...]], Surroundings] = lambda _: Surroundings()
        self._quarantine: Quarantine | None = None
        self.ladder = saved.repair if saved else None  # As it is stored.
        self._repair: RepairStatus | None = None
        self._is_ready = False
        self.rest_until = -inf  # See `node_step.rest_until`.
        self.on_rest_ended: Callable[[], None] = lambda: None
        self._unseen_since: float | None = None
        self._fault_changes = 0
        self._save_deadline: asyncio.TimerHandle | None = None  # Set while publishing is held back.
        self._published = asyncio.Event()

        memory, record = (saved.memory, saved.validation) if saved else (None, None)
        self._progress = validation.start(record, boot_id, now().uptime)
        self._health, self._first_events = machine.start(
            memory, boot_id, policy, now(), store.unsaved_clearings(), has_a_node=has_a_node
        )
        self._as_saved = Verdict()
        if memory:
            self._as_saved = Verdict(silences=memory.silences, maintenance=memory.maintenance)
        self.state = self._newest_state()

    def start(self, subscribers: list[Subscriber]) -> None:
        """Call it before the first observation."""
        self._subscribers = subscribers
        self._tell_subscribers()
        self.events.add_interventions(self._as_saved, self._health.verdict)
        self.events.add_faults(self._first_events, ())
        self._saves.within(0)

    async def run(self) -> None:
        """Keeps the state saved. All else happens in the calls that are made to it."""
        await self._saves.run()

    def memory(self) -> Memory:
        """The newest, which may not be published yet."""
        return self._health.memory

    @property
    def calm(self) -> Calm | None:
        return self._health.calm

    @property
    def unknown_is_overdue(self) -> bool:
        since = self._unseen_since
        return since is not None and time.monotonic() - since > self.policy.startup_grace

    def observe(self, observation: seen.Observation) -> None:
        health, policy = self._health, self.policy
        match observation:
            case seen.DeviceScan(samples, scene, at):
                self._samples, self._devices = samples, tuple(one.device for one in samples)
                self.events.recorder.see_samples(samples)
                self._advance(machine.on_samples(health, scene, policy, at))
            case seen.DriverSignals(signals):
                self._advance(machine.on_signals(health, signals, policy, now()))
            case seen.LogBatch():
                self._read_log(observation)
            case seen.Findings():
                self._advance_if_changed(machine.on_findings(health, observation, policy, now()))
            case RdmaScan():
                self._advance_if_changed(machine.on_rdma(health, observation, policy, now()))
            case HostScan():
                self._advance(machine.on_host(health, observation, policy, now()))
            case seen.DiscoveryEnded():
                self._is_ready = True
                self._revalidate()
            case Tenancy():
                self._health = replace(health, tenancy=observation)
                if self._progress.runs.current:  # A device under test may have been allocated.
                    self._revalidate()
            case seen.ClusterScan(surroundings):
                self._surroundings = surroundings
                if self._is_ready:
                    self._revalidate()
            case seen.NodeAnnotations(faults, record, is_takeover):
                # While saving fails, the Node is the better record of what an earlier run found.
                again = is_takeover or not self._store.is_saving
                self._advance(machine.recall(health, faults, record, policy, now(), again=again))
                self._publish()  # The cluster is about to decide on it.
            case seen.CardLookup() | seen.CardWritten():
                self._advance(machine.on_card_records(health, observation, policy, now()))
            case seen.QuarantineChange(before, after):
                self._quarantine = after
                self.state = replace(self.state, quarantine=after)
                self._tell_subscribers()
                if before and after:
                    self.events.add_quarantine(before, after, self.state.health.verdict)
            case seen.CommandResult():
                self._end_command_run(observation)
            case _:
                assert_never(observation)

    def reconfigure(self, policy: Policy, validation_policy: ValidationPolicy) -> None:
        self.policy, self._validation_policy = policy, validation_policy
        self._advance(machine.on_policy(self._health, policy, now()))
        self._publish()  # The cluster must not act on a verdict of the old policy.

    def intervene(self, change: Change) -> list[HealthEvent]:
        """For an operator's order that must survive a crash once `published` has returned."""
        step = change(self._health, policy=self.policy, now=now())
        self._publish_once_saved()
        self._advance(step)
        return step.events

    def clear(self, reason: str | None, subject: str | None) -> list[Fault]:
        before = self._health
        step = machine.clear(before, reason, subject, self.policy, now())
        self._progress = validation.note_clear(self._progress, before, step.state)
        self._advance(step)
        gone = (
            fault
            for key, fault in before.memory.faults.items()
            if key not in step.state.memory.faults
        )
        return [fault for fault in gone if fault.own_severity is not Severity.NOTICE]

    def inject(self, reason: str, subject: str, seconds: float) -> list[Fault]:
        step = machine.inject(self._health, reason, subject, seconds, self.policy, now())
        self._advance(step)
        return [step.state.memory.faults[fault_key(subject, reason, drill=True)]]

    def retry_validation(self, *, from_scratch: bool) -> None:
        """Retry a failed command or test at once. `from_scratch`: every device must pass anew."""
        self._progress = validation.retry_commands(self._progress)
        self._progress = validation.retry_load_tests(self._progress, *Result)
        if from_scratch:
            self._progress = validation.restart(self._progress, None, now().uptime)
        self._revalidate()

    def keep_ladder(self, ladder: dict[str, Any]) -> None:
        self.ladder = ladder
        self._saves.within(0)

    def show_repair(self, status: RepairStatus | None) -> None:
        if status != self._repair:
            self._repair, self.state = status, replace(self.state, repair=status)
            self._tell_subscribers()

    async def confirm_saved(self) -> bool:
        """Whether all that is known now, the recordings included, has reached the disk."""
        self.events.pack_grown()
        await self._saves.now()
        return self._store.is_saving

    def retry_load_tests(self) -> None:
        """Something has changed that may let them run."""
        self._progress = validation.retry_load_tests(self._progress, Result.COULD_NOT_TEST)
        self._revalidate()

    def load_scene(self) -> "LoadScene":
        """The newest of all that decides whether a device may be under load."""
        from gpuward.health.load_tests.access import LoadScene

        return LoadScene(self._health, self._samples, self._surroundings(self._devices))

    def set_load(self, subjects: frozenset[str]) -> None:
        if subjects != self._health.under_load:
            self._advance(machine.set_load(self._health, subjects))

    def end_load_tests(self, judged: "list[Judged]", run: int | None) -> None:
        """`run` is the number of validation's run, or None for an operator's test."""
        from gpuward.health.load_tests.access import units_of
        from gpuward.health.validation import load_tests

        moment = now()
        if run is not None:
            self._progress = load_tests.ended(
                self._progress, run, judged, self._validation_policy, moment.uptime
            )
        elif any(one.outcome.result is Result.PASSED for one in judged):
            self._progress = validation.retry_load_tests(self._progress, Result.COULD_NOT_TEST)
        for one in judged:
            self.events.add_load_test(one.outcome, self._devices, is_asked=run is None)
        present = frozenset(unit.uuid for unit in units_of(self._devices))
        self._publish_once_saved()
        self._advance(machine.on_load_tests(self._health, judged, present, self.policy, moment))

    async def published(self) -> None:
        """Returns once `state` is the newest."""
        if self._save_deadline is not None:
            await self._published.wait()

    def _read_log(self, batch: seen.LogBatch) -> None:
        """The position is saved together with what its lines caused, so none is judged twice."""
        if self.events.add_kernel_lines(batch.lines):
            self._saves.within(COUNTER_SAVE_DELAY)
        before, self.log_position = self.log_position, batch.position
        if self._health.is_reading_backlog == batch.position.caught_up:
            self._health = replace(self._health, is_reading_backlog=not batch.position.caught_up)
        if batch.position != before:
            has_just_caught_up = batch.position.caught_up and not (before and before.caught_up)
            self._saves.within(0 if has_just_caught_up else POSITION_SAVE_DELAY)
        if batch.signals:
            self._advance(machine.on_signals(self._health, batch.signals, self.policy, now()))

    def _end_command_run(self, result: seen.CommandResult) -> None:
        if result.run != self._progress.runs.current:  # It was called off, and counts for nothing.
            return
        moment = now()
        self._progress = validation.commands_ended(
            self._progress, result.run, result.error, moment.uptime
        )
        if result.error:
            self._advance(
                machine.on_command_result(self._health, result.error, self.policy, moment)
            )
        else:
            self._revalidate()

    def _revalidate(self) -> None:
        """Health is as it was, but something else that validation depends on has changed."""
        self._advance(Step(self._health, []))

    def _advance_if_changed(self, step: Step) -> None:
        if step.state is not self._health:
            self._advance(step)

    def _advance(self, step: Step) -> None:
        memory_before, stage_before = self._health.memory, self._progress.record.stage
        if step.state.verdict is not self._health.verdict:
            self.events.add_interventions(self._health.verdict, step.state.verdict)
        surroundings = self._surroundings(self._devices) if self._is_ready else _DISCOVERING
        self._health, self._progress, events = node_step.complete(
            step,
            self._progress,
            self._samples,
            surroundings,
            self.policy,
            self._validation_policy,
            now(),
        )
        memory, record = self._health.memory, self._progress.record
        self._note_what_is_unseen()
        self._plan_rest()
        if events:
            self.events.add_faults(events, self._devices)
        if record.stage not in (stage_before, Stage.PENDING):
            self.events.add_validation(record)
        # A restart judges by the saved pool until it has read the Node.
        if record != self.state.validation or memory.pool != memory_before.pool:
            self._saves.within(0)
        elif memory != memory_before:
            self._saves.within(COUNTER_SAVE_DELAY)
        if events and memory.faults != memory_before.faults:
            self._publish_once_saved()
        elif self._save_deadline is None:
            self._publish()

    def _plan_rest(self) -> None:
        before = self.rest_until
        self.rest_until = node_step.rest_until(self._health, self._progress, now())
        if self.rest_until < before:
            self.on_rest_ended()

    def _note_what_is_unseen(self) -> None:
        verdict = self._health.verdict
        may_lack_a_device = not (verdict.counted or verdict.faults)
        is_unseen = Health.UNKNOWN in verdict.devices.values() or may_lack_a_device
        if is_unseen and not verdict.maintenance:
            self._unseen_since = self._unseen_since or time.monotonic()
        else:
            self._unseen_since = None

    def _deliver(self, event: CloudEvent) -> None:
        for subscriber in self._subscribers:
            subscriber.event_happened(event)
        # The outbox holds an event back until it is saved.
        is_awaited = self._outbox is not None and event.kind != EventType.NOTICE
        self._saves.within(0 if is_awaited else COUNTER_SAVE_DELAY)

    def _newest_state(self) -> NodeState:
        return NodeState(
            self._health,
            self._progress.record,
            self._devices,
            self._progress.runs.current,
            self._quarantine,
            self._is_ready,
            self._store.is_saving,
            repair=self._repair,
            load_run=self._progress.load_run,
        )

    def _publish_once_saved(self) -> None:
        self._fault_changes += 1
        self._saves.within(0)
        if self._save_deadline is None:
            self._published.clear()
            self._save_deadline = asyncio.get_running_loop().call_later(SAVE_TIMEOUT, self._publish)

    def _publish(self) -> None:
        if self._save_deadline is not None:
            self._save_deadline.cancel()
            self._save_deadline = None
            self._published.set()
        before, self.state = self.state, self._newest_state()
        if self.state.is_news_after(before):
            self._tell_subscribers()

    def _tell_subscribers(self) -> None:
        for subscriber in self._subscribers:
            subscriber.state_changed(self.state)

    async def _save(self) -> bool:
        covered, events = self._fault_changes, self.events
        # While a fault waits to be published, earlier faults' recordings get their new lines later.
        history = events.packed_history if self._save_deadline else events.history
        if events.grown:
            self._saves.within(COUNTER_SAVE_DELAY)
        state = Saved(
            self._health.memory,
            self.log_position,
            dict(history.events),
            dict(history.recordings),
            self._progress.record,
            dict(self._undelivered),
            self.ladder,
        )
        is_done = await asyncio.to_thread(self._store.save, state)
        if self._outbox:
            self._outbox.release(state.outbox)
        if covered == self._fault_changes:
            self._publish()
        return is_done
