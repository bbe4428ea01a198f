"""Runs the health machine on the clock, and saves what it decides before anyone is told."""

import asyncio
import contextlib
import logging
import time
import uuid
from collections.abc import Callable
from functools import partial

from gpuward.health import machine
from gpuward.health.draft import Step
from gpuward.health.state import BusScan, Moment, Policy
from gpuward.model.devices import Device
from gpuward.model.events import EventType, HealthEvent, cloud_event
from gpuward.model.faults import Fault, Severity
from gpuward.model.readings import Sample
from gpuward.model.signals import LogPosition, Signal
from gpuward.monitor.history import MOST_RECORDINGS, History
from gpuward.monitor.recorder import Recorder
from gpuward.runtime.tasks import off_loop, wait_for_event
from gpuward.store.database import Saved
from gpuward.store.keeper import Keeper

log = logging.getLogger(__name__)

# The longest that a slow disk holds up a verdict.
DISK_PATIENCE = 0.25
# Counters wait this long to be saved, so that a storm does not hammer the disk.
LAZY_SAVE, POSITION_SAVE, RETRY_SAVE = 1.0, 60.0, 5.0
LAST_SAVE_PATIENCE = 0.5


def now() -> Moment:
    return Moment(time.monotonic(), time.time())


class Monitor:
    """`health` is what sinks may show. It trails the newest state only during a save."""

    def __init__(
        self, node: str, boot_id: str, policy: Policy, keeper: Keeper, changed: Callable[[], None]
    ) -> None:
        self._node, self.policy, self._keeper, self._changed = node, policy, keeper, changed
        saved = keeper.load()
        self.history = History(saved.events, saved.recordings) if saved else History({}, {})
        self.position = saved.position if saved else None
        if saved and self.position and saved.memory.boot_id != boot_id:
            self.position = self.position.after_reboot()
        self._recorder = Recorder()
        self._devices: dict[str, Device] = {}
        self._wake = asyncio.Event()
        self._save_by: float | None = None
        self._fault_changes = 0
        self._release: asyncio.TimerHandle | None = None
        self._shown = asyncio.Event()
        self._saving: asyncio.Task[bool] | None = None
        step = machine.start(saved.memory if saved else None, boot_id, policy, now())
        self._state = self.health = step.state
        self._tell(step.events)
        self._save_within(0)

    def on_samples(self, samples: list[Sample], bus: BusScan | None, moment: Moment) -> None:
        self._devices = {sample.device.key: sample.device for sample in samples}
        self._recorder.see_samples(samples)
        self._adopt(machine.on_samples(self._state, samples, bus, self.policy, moment))

    def on_signals(self, signals: list[Signal]) -> None:
        self._adopt(machine.on_signals(self._state, signals, self.policy, now()))

    def on_log(self, signals: list[Signal], lines: list[str], position: LogPosition) -> None:
        """The position is saved together with what its lines caused, so none is judged twice."""
        for number, recording in self._recorder.see_lines(lines, now()).items():
            self.history.attach(number, recording)
            self._save_within(LAZY_SAVE)
        if position != self.position:
            caught_up = position.caught_up and not (self.position and self.position.caught_up)
            self.position = position
            self._save_within(0 if caught_up else POSITION_SAVE)
        if signals:
            self.on_signals(signals)

    def recall(self, faults: list[Fault]) -> None:
        # While saving fails, the Node is the better record of what an earlier run found.
        again = self._keeper.problem is not None
        self._adopt(machine.recall(self._state, faults, self.policy, now(), again=again))
        self._publish()

    def clear(self, reason: str | None, subject: str | None) -> list[Fault]:
        return self._command(machine.clear(self._state, reason, subject, self.policy, now()))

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
            self._save_within(LAZY_SAVE)
        if step.events:
            self._tell(step.events)
        if step.state.memory.faults != before.faults and step.events:
            self._fault_changes += 1
            self._save_within(0)
            if self._release is None:
                self._shown.clear()
                self._release = asyncio.get_running_loop().call_later(DISK_PATIENCE, self._publish)
        elif self._release is None:
            self._publish()

    def _publish(self) -> None:
        if self._release is not None:
            self._release.cancel()
            self._release = None
            self._shown.set()
        before, self.health = self.health, self._state
        if self.health.verdict != before.verdict:
            self._changed()

    def _tell(self, events: list[HealthEvent]) -> None:
        moment = now()
        for position, event in enumerate(events):
            device = self._devices.get(event.fault.subject)
            public = cloud_event(
                event, device, event_id=str(uuid.uuid4()), node=self._node, wall=moment.wall
            )
            number = self.history.add(public)
            if event.type is EventType.RAISED and len(events) - position <= MOST_RECORDINGS:
                self.history.attach(number, self._recorder.record(number, event.fault, moment))
            _log(event, device.name if device else event.fault.subject, public.id)
        self._save_within(LAZY_SAVE)

    def _save_within(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        if self._save_by is None or deadline < self._save_by:
            self._save_by = deadline
            self._wake.set()

    async def run(self) -> None:
        try:
            while True:
                left = None if self._save_by is None else self._save_by - time.monotonic()
                if left is None or left > 0:
                    await wait_for_event(self._wake, left)
                elif not await self._save():
                    self._save_within(RETRY_SAVE)
        finally:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(LAST_SAVE_PATIENCE):
                    if self._saving:
                        await self._saving
                    if self._save_by is not None:
                        await self._save()

    async def _save(self) -> bool:
        self._save_by, covered = None, self._fault_changes
        history = self.history
        state = Saved(
            self._state.memory, self.position, dict(history.events), dict(history.recordings)
        )
        # Shielded, so that the last save can wait for this one and never runs beside it.
        self._saving = asyncio.create_task(off_loop(partial(self._keeper.save, state)))
        worked = await asyncio.shield(self._saving)
        if covered == self._fault_changes:
            self._publish()
        return worked


def _log(event: HealthEvent, where: str, event_id: str) -> None:
    fault = event.fault
    name = f"{fault.reason} (a drill)" if fault.drill else fault.reason
    fields = {
        "event": event.type,
        "event_id": event_id,
        "reason": fault.reason,
        "drill": fault.drill,
    }
    extra = {"fields": {**fields, "subject": fault.subject, "uuid": fault.uuid}}
    if event.type is EventType.CLEARED:
        log.info("Fault %s on %s has cleared: %s", name, where, event.note, extra=extra)
    elif event.type is EventType.NOTICE:
        note = f" ({event.note})" if event.note else ""
        log.info("Notice %s on %s: %s%s", name, where, fault.evidence, note, extra=extra)
    else:
        level = logging.ERROR if fault.severity is Severity.FAILED else logging.WARNING
        details = fault.severity, fault.summary, fault.evidence, fault.way_out
        log.log(level, "Fault %s on %s, %s: %s [%s]. %s", name, where, *details, extra=extra)
