"""Runs the health machine on the clock, and saves what it decides before anyone is told."""

import asyncio
import logging
import time
import uuid
from collections.abc import Container
from functools import partial
from typing import Any, Protocol

from msgspec.structs import replace

from gpuward.daemon.history import MOST_RECORDINGS, History
from gpuward.daemon.recorder import Recorder
from gpuward.daemon.store.database import Saved
from gpuward.daemon.store.schedule import SaveSchedule
from gpuward.daemon.store.state_store import StateStore
from gpuward.health import handover, machine, validation
from gpuward.health.command_runs import Run
from gpuward.health.provisions import Surroundings
from gpuward.health.state import HealthState, Moment, Policy, Scene
from gpuward.health.transition import Step
from gpuward.health.validation import ValidationPolicy
from gpuward.model.cards import NodeRecord
from gpuward.model.devices import Device
from gpuward.model.events import CloudEvent, EventType, HealthEvent, cloud_event, fault_data
from gpuward.model.faults import Fault, Health, Severity
from gpuward.model.readings import Sample
from gpuward.model.signals import LogPosition, Signal
from gpuward.model.validation import Stage, Validation
from gpuward.model.workloads import Tenancy
from gpuward.outputs.outbox import DurableOutbox
from gpuward.util.tasks import off_loop

log = logging.getLogger(__name__)

# The longest that a slow disk holds up a verdict.
DISK_PATIENCE = 0.25
# Counters wait this long to be saved, so that a storm does not hammer the disk.
LAZY_SAVE, POSITION_SAVE = 1.0, 60.0
LOG_LEVELS = {Severity.DEGRADED: logging.WARNING, Severity.FAILED: logging.ERROR}


def now() -> Moment:
    return Moment(time.monotonic(), time.time())


class Audience(Protocol):
    def verdict_changed(self) -> None: ...

    def event_happened(self, event: CloudEvent) -> None: ...

    def surroundings(self, devices: list[Device]) -> Surroundings: ...

    def commands_wanted(self, run: Run | None, devices: list[Device], tenancy: Tenancy) -> None: ...


class HealthLoop:
    """`health` and `validation` are for sinks. They trail the newest state only during a save."""

    def __init__(
        self,
        node: str,
        boot_id: str,
        policy: Policy,
        terms: ValidationPolicy,
        keeper: StateStore,
        audience: Audience,
        outbox: DurableOutbox | None,
    ) -> None:
        """With no `outbox`, what an earlier run left undelivered is only kept."""
        self._node, self.policy, self._terms = node, policy, terms
        self._keeper, self._audience = keeper, audience
        saved = keeper.load()
        self.history = History(saved.events, saved.recordings) if saved else History({}, {})
        self.position = saved.position if saved else None
        if saved and self.position and saved.memory.boot_id != boot_id:
            self.position = self.position.after_reboot()
        self.recorder = Recorder()
        self._samples: list[Sample] = []
        self._progress = validation.start(
            saved.validation if saved else None, boot_id, now().uptime
        )
        self.validation = self._progress.record
        self._unseen_since: float | None = None
        self.saves = SaveSchedule(self._save)
        self._fault_changes = 0
        self._release: asyncio.TimerHandle | None = None
        self._shown = asyncio.Event()
        self._undelivered, self._outbox = saved.outbox if saved else {}, outbox
        if outbox:
            outbox.restore(self._undelivered, partial(self.saves.within, LAZY_SAVE))
            self._undelivered = outbox.waiting
        memory = saved.memory if saved else None
        step = machine.start(memory, boot_id, policy, now(), keeper.unsaved_clearings())
        self._state = self.health = step.state
        self._tell(step.events)
        self.saves.within(0)

    def on_samples(self, samples: list[Sample], scene: Scene, moment: Moment) -> None:
        self._samples = samples
        self.recorder.see_samples(samples)
        self._adopt(machine.on_samples(self._state, scene, self.policy, moment))

    def on_signals(self, signals: list[Signal]) -> None:
        self._adopt(machine.on_signals(self._state, signals, self.policy, now()))

    def on_log(self, signals: list[Signal], lines: list[str], position: LogPosition) -> None:
        """The position is saved together with what its lines caused, so none is judged twice."""
        for number, recording in self.recorder.see_lines(lines, now()).items():
            self.history.attach(number, recording)
            self.saves.within(LAZY_SAVE)
        if position != self.position:
            caught_up = position.caught_up and not (self.position and self.position.caught_up)
            self.position = position
            self.saves.within(0 if caught_up else POSITION_SAVE)
        if signals:
            self.on_signals(signals)

    def on_tenancy(self, tenancy: Tenancy) -> None:
        self._state = replace(self._state, tenancy=tenancy)
        if self.is_testing:
            self.look_again()

    def look_again(self) -> None:
        """Something that validation depends on has changed."""
        self._adopt(Step(self._state, []))

    @property
    def known_cards(self) -> Container[str]:
        return self._state.memory.inventory

    @property
    def node_record(self) -> NodeRecord | None:
        return self._record_of(self.health, self.validation)

    def _record_of(self, state: HealthState, checked: Validation) -> NodeRecord | None:
        return handover.record_for_node(state.memory, checked, unsaved=bool(self._keeper.problem))

    @property
    def is_testing(self) -> bool:
        return self._progress.runs.current is not None

    @property
    def unknown_is_overdue(self) -> bool:
        since = self._unseen_since
        return since is not None and time.monotonic() - since > self.policy.startup_grace

    def revalidate(self, *, again: bool) -> None:
        """Retry a failed command at once or, with `again`, doubt every device."""
        progress = validation.retry_commands(self._progress)
        self._progress = validation.restart(progress, None, now().uptime) if again else progress
        self.look_again()

    def on_commands_ended(self, run: Run, error: str | None) -> None:
        self._progress = validation.commands_ended(self._progress, run, error, now().uptime)
        if error:
            self._adopt(machine.on_command_result(self._state, error, self.policy, now()))
        else:
            self.look_again()

    def announce(self, kind: EventType, subject: str, data: dict[str, Any], level: int) -> int:
        """Returns the event's number in the history."""
        event = cloud_event(
            kind, subject, data, event_id=str(uuid.uuid4()), node=self._node, wall=time.time()
        )
        shown: dict[str, Any] = {
            name: data[name] for name in ("reason", "drill", "dry_run") if name in data
        }
        fields: dict[str, Any] = {"event": kind, "event_id": event.id, "subject": subject, **shown}
        log.log(level, "%s", data["message"], extra={"fields": fields})
        self._audience.event_happened(event)
        if self._outbox:
            self._outbox.add(event)
        self.saves.within(0 if self._outbox and kind is not EventType.NOTICE else LAZY_SAVE)
        return self.history.add(event)

    def recall(self, faults: list[Fault], record: NodeRecord | None, *, again: bool) -> None:
        # While saving fails, the Node is the better record of what an earlier run found.
        again = again or self._keeper.problem is not None
        self._adopt(machine.recall(self._state, faults, record, self.policy, now(), again=again))
        self._publish()

    def clear(self, reason: str | None, subject: str | None) -> list[Fault]:
        step = machine.clear(self._state, reason, subject, self.policy, now())
        self._progress = validation.note_clear(self._progress, self._state, step.state)
        return self._command(step)

    def inject(self, reason: str, subject: str, seconds: float) -> list[Fault]:
        return self._command(
            machine.inject(self._state, reason, subject, seconds, self.policy, now())
        )

    async def published(self) -> None:
        """Returns once the newest state shows in `health`."""
        if self._release is not None:
            await self._shown.wait()

    def _command(self, step: Step) -> list[Fault]:
        self._adopt(step)
        return [event.fault for event in step.events]

    def _adopt(self, step: Step) -> None:
        before, self._state = self._state.memory, step.state
        if step.state.memory != before:
            self.saves.within(LAZY_SAVE)
        if step.events:
            self._tell(step.events)
        self._validate(step.events)
        if step.state.memory.faults != before.faults and step.events:
            self._fault_changes += 1
            self.saves.within(0)
            if self._release is None:
                self._shown.clear()
                self._release = asyncio.get_running_loop().call_later(DISK_PATIENCE, self._publish)
        elif self._release is None:
            self._publish()
        if validation.is_command_fault_over(self._progress.record, self._state):
            self._adopt(machine.on_command_result(self._state, None, self.policy, now()))

    def _validate(self, events: list[HealthEvent]) -> None:
        before, verdict, uptime = self._progress, self._state.verdict, now().uptime
        is_unseen = Health.UNKNOWN in verdict.devices.values() or not (
            verdict.counted or verdict.faults
        )
        self._unseen_since = (self._unseen_since or uptime) if is_unseen else None
        devices = [sample.device for sample in self._samples]
        around = self._audience.surroundings(devices)
        self._progress = validation.advance(
            before, self._state, events, self._samples, around, self._terms, uptime
        )
        record = self._progress.record
        self._audience.commands_wanted(self._progress.runs.current, devices, self._state.tenancy)
        if record != self.validation:
            self.saves.within(0)
        if record.stage is not before.record.stage and record.stage is not Stage.PENDING:
            passed = record.stage is Stage.PASSED
            message = (
                "Validation passed"
                if passed
                else f"Validation failed: {record.check}: {record.detail}"
            )
            kind, level = (
                (EventType.PASSED, logging.INFO) if passed else (EventType.FAILED, logging.WARNING)
            )
            self.announce(kind, self._node, {**record.public, "message": message}, level)

    def _publish(self) -> None:
        if self._release is not None:
            self._release.cancel()
            self._release = None
            self._shown.set()
        before, has_learnt = (self.health.verdict, self.validation), False
        if self._state.memory is not self.health.memory:
            has_learnt = self._record_of(self._state, self.validation) != self.node_record
        self.health, self.validation = self._state, self._progress.record
        if has_learnt or (self.health.verdict, self.validation) != before:
            self._audience.verdict_changed()

    def _tell(self, events: list[HealthEvent]) -> None:
        devices = {sample.device.key: sample.device for sample in self._samples}
        for position, event in enumerate(events):
            fault, raised = event.fault, event.type is EventType.RAISED
            device = devices.get(fault.subject)
            is_its_card = device and fault.uuid in ("", device.uuid or fault.uuid)
            data = fault_data(event, device if is_its_card else None)
            level = LOG_LEVELS[fault.severity] if raised else logging.INFO
            number = self.announce(event.type, fault.uuid or fault.subject, data, level)
            if raised and len(events) - position <= MOST_RECORDINGS:
                self.history.attach(number, self.recorder.record(number, fault, now()))

    async def _save(self) -> bool:
        covered, history = self._fault_changes, self.history
        state = Saved(
            self._state.memory,
            self.position,
            dict(history.events),
            dict(history.recordings),
            self._progress.record,
            dict(self._undelivered),
        )
        was_saving = self._keeper.problem is None
        worked = await off_loop(partial(self._keeper.save, state))
        if was_saving != (self._keeper.problem is None):
            self._audience.verdict_changed()  # The Node keeps more while the disk does not.
        if self._outbox:
            self._outbox.release(state.outbox)
        if covered == self._fault_changes:
            self._publish()
        return worked
