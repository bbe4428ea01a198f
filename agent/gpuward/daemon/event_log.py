"""Turns what has happened into public events: logs each, keeps it, and hands it on."""

import logging
import time
import uuid
from collections.abc import Callable
from typing import Any

from msgspec.structs import asdict, replace

from gpuward.daemon.history import MOST_RECORDINGS, History
from gpuward.daemon.recorder import Recorder, pack
from gpuward.model.devices import Device
from gpuward.model.events import (
    CloudEvent,
    EventType,
    HealthEvent,
    cloud_event,
    fault_data,
    identity,
    timestamp,
)
from gpuward.model.faults import Action, Severity, Verdict
from gpuward.model.interventions import Intervention, Silence
from gpuward.model.load_test import Outcome
from gpuward.model.quarantine import Quarantine, describe_change
from gpuward.model.status import Recording
from gpuward.model.validation import Stage, Validation
from gpuward.model.workstation import event_data_for_node
from gpuward.util import clock

log = logging.getLogger(__name__)

LOGGED_FIELDS = ("reason", "drill", "dry_run")
SET_TO_REPAIR = "The agent is set to repair it. See `gpuward status` before you act by hand."


class EventLog:
    """The node's events, with the flight recording of each raised fault."""

    def __init__(self, node: str, history: History, deliver: Callable[[CloudEvent], None]) -> None:
        self._node, self._deliver = node, deliver
        self.recorder = Recorder()
        self.packed_history = history  # Its recordings lack the lines that `grown` has.
        self.grown: dict[int, Recording] = {}  # Packing takes time, which must not delay a taint.
        self.takes_requests = False  # If so, the commands that events name get `--node`.
        self.repaired_actions: frozenset[Action] = frozenset()  # Those the agent takes unasked.

    @property
    def history(self) -> History:
        self.pack_grown()
        return self.packed_history

    def pack_grown(self) -> None:
        while self.grown:
            number, recording = self.grown.popitem()
            self.packed_history.attach(number, pack(recording))

    def add_faults(self, events: list[HealthEvent], devices: tuple[Device, ...]) -> None:
        by_key = {device.key: device for device in devices}
        for position, event in enumerate(events):
            fault = event.fault
            device = by_key.get(fault.subject)
            is_its_card = device and fault.uuid in ("", device.uuid or fault.uuid)
            data = fault_data(self._with_repair_advice(event), device if is_its_card else None)
            number = self._add(event.type, fault.uuid or fault.subject, data)
            would_be_kept = len(events) - position <= MOST_RECORDINGS
            if event.type is EventType.RAISED and would_be_kept:
                self.packed_history.attach(number, self.recorder.record(number, fault, clock.now()))

    def _with_repair_advice(self, event: HealthEvent) -> HealthEvent:
        """The event comes before the repair begins, and must not send a person to the same card."""
        fault, incident = event.fault, event.incident
        whole = incident or fault
        is_real_failure = whole.severity is Severity.FAILED and not (
            fault.drill or fault.from_outside
        )
        is_ours = is_real_failure and whole.action in self.repaired_actions
        if event.type is not EventType.RAISED or not is_ours:
            return event
        return replace(
            event,
            fault=replace(fault, way_out=SET_TO_REPAIR),
            incident=incident and replace(incident, way_out=SET_TO_REPAIR),
        )

    def add_validation(self, result: Validation) -> None:
        """For one that has just passed or failed."""
        if result.stage is Stage.PASSED:
            kind, message = EventType.PASSED, "Validation passed"
            if result.load_tests and result.detail:
                message += f", but {result.detail}"
        else:
            kind, message = EventType.FAILED, f"Validation failed: {result.check}: {result.detail}"
        self._add(kind, self._node, {**result.status.as_dict(), "message": message})

    def add_load_test(self, outcome: Outcome, here: tuple[Device, ...], *, is_asked: bool) -> None:
        its_card = (one for one in here if (one.key, one.uuid) == (outcome.subject, outcome.card))
        data = {
            **asdict(outcome),
            "message": f"Load test of {outcome.name}: {outcome.summary}",
            "device": next(map(identity, its_card), None),
            "for": "operator" if is_asked else "validation",
        }
        self._add(EventType.LOAD_TEST_FINISHED, outcome.card or outcome.subject, data)

    def add_quarantine(self, before: Quarantine, after: Quarantine, verdict: Verdict) -> None:
        if change := describe_change(before, after, verdict):
            kind, data = change
            self._add(kind, self._node, data)

    def add_interventions(self, before: Verdict, after: Verdict) -> None:
        """For each silence or maintenance that has started or ended between the two."""
        for silence in before.silences:
            if all(silence.key != other.key for other in after.silences):
                message = f"The silence of {silence.what} has ended"
                self._add_silence(EventType.SILENCE_ENDED, silence, message)
        # Not by `since`, which a jump of the clock moves.
        known = {(one.key, one.boot_id, one.uptime) for one in before.silences}
        for silence in after.silences:
            if (silence.key, silence.boot_id, silence.uptime) not in known:
                message = f"Silenced {silence.what} until {timestamp(silence.until)}"
                self._add_silence(EventType.SILENCE_STARTED, silence, message + silence.signature)
        if after.maintenance and after.maintenance != before.maintenance:
            message = f"Maintenance has started{after.maintenance.signature}"
            data = {**asdict(after.maintenance), "message": message}
            self._add(EventType.MAINTENANCE_STARTED, self._node, data)
        elif before.maintenance and not after.maintenance:
            data = {**asdict(before.maintenance), "message": "Maintenance has ended"}
            self._add(EventType.MAINTENANCE_ENDED, self._node, data)

    def add_repair(self, kind: EventType, data: dict[str, Any]) -> None:
        self._add(kind, self._node, data)

    def add_request(self, command: str, asked: Intervention) -> None:
        message = f"Asked for `{command}`{asked.signature}"
        data = {"command": command, "by": asked.by, "why": asked.why, "message": message}
        self._add(EventType.REQUEST_RECEIVED, self._node, data)

    def _add_silence(self, kind: EventType, silence: Silence, message: str) -> None:
        subject = silence.uuid or silence.subject or self._node
        self._add(kind, subject, {**asdict(silence), "message": message})

    def add_kernel_lines(self, lines: list[str]) -> bool:
        """True if a recent fault's recording has grown by them."""
        grown = self.recorder.see_lines(lines, clock.now())
        self.grown |= grown
        return bool(grown)

    def _add(self, kind: EventType, subject: str, data: dict[str, Any]) -> int:
        """Returns the event's number in the history."""
        if self.takes_requests:
            data = event_data_for_node(data, self._node)
        event = cloud_event(
            kind, subject, data, event_id=str(uuid.uuid4()), node=self._node, wall=time.time()
        )
        fields: dict[str, Any] = {"event": kind, "event_id": event.id, "subject": subject}
        fields |= {name: data[name] for name in LOGGED_FIELDS if name in data}
        level = logging.getLevelNamesMapping()[event.level.name]
        log.log(level, "%s", event.message, extra={"fields": fields})
        self._deliver(event)
        return self.packed_history.add(event)
