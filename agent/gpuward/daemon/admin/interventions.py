"""Carries out the commands for silences and maintenance."""

import time
from collections.abc import Callable, Sequence
from functools import partial

from msgspec.structs import asdict, replace

from gpuward.config import values
from gpuward.daemon.admin import protocol
from gpuward.daemon.admin.device_names import check_it_can_happen, subject_named, title_of
from gpuward.daemon.admin.protocol import Reply
from gpuward.daemon.health_loop import HealthLoop
from gpuward.health import machine
from gpuward.health.catalogue import reason_named
from gpuward.model.devices import Device
from gpuward.model.events import EventType, HealthEvent
from gpuward.model.faults import NODE, Fault
from gpuward.model.interventions import Intervention, Silence
from gpuward.sources.source import Source
from gpuward.util.errors import InputError

_NO_TAINT = "This agent writes to no Node, so nothing keeps work off this one."
_STILL_PAUSED = "The agent is still paused, and the node cannot pass until `gpuward resume`."
_NOT_SAVED = "The state file cannot be written, so a restart may undo this."


def who_and_why(by: str, why: str | None) -> Intervention:
    """`why` is None where no reason is needed."""
    return Intervention(
        why="" if why is None else protocol.checked_why(why),
        by=" ".join(by.split())[: protocol.LONGEST_NAME],
        since=time.time(),
    )


def _faults_of(events: list[HealthEvent], kind: EventType) -> list[Fault]:
    return [event.fault for event in events if event.type is kind]


class Interventions:
    """What `gpuward silence` and `gpuward maintenance` do in the running agent."""

    def __init__(
        self,
        loop: HealthLoop,
        devices: Callable[[], list[Device]],
        can_taint: Callable[[], bool],
        sources: Sequence[Source],
    ) -> None:
        self._sources = sources
        self._loop, self._devices, self._can_taint = loop, devices, can_taint

    def start_silence(self, command: protocol.StartSilence) -> Reply:
        """The reply's faults are the active ones that it covers."""
        seconds = values.duration("1s", protocol.LONGEST_SILENCE)(f"{command.seconds:f}")
        asked, reason = who_and_why(command.by, command.why), self._reason(command.reason)
        silence = Silence(**asdict(asked), until=asked.since + seconds, reason=reason)
        if command.device is not None:
            silence = self._on_device(silence, command.device)
        self._loop.intervene(partial(machine.silence, new=silence))
        memory = self._loop.memory()
        started = [one for one in memory.silences if one.key == silence.key]
        covered = [
            fault
            for fault in memory.faults.values()
            if fault.silenced_severity and silence.covers(fault.reason, memory.part_of(fault))
        ]
        return Reply(silences=started, faults=covered, warning=self._warning())

    def list_silences(self, command: protocol.ListSilences) -> Reply:
        found = self._loop.memory().silences
        reason = self._reason(command.reason)
        of_reason = [silence for silence in found if reason in ("", silence.reason)]
        return Reply(silences=self._of_device(of_reason, command.device))

    def end_silences(self, command: protocol.EndSilences) -> Reply:
        """The reply's faults are those that are raised again."""
        ended = self.list_silences(command).silences
        events = self._loop.intervene(partial(machine.end_silences, ended=ended))
        raised = _faults_of(events, EventType.RAISED)
        return Reply(silences=ended, faults=raised, warning=self._warning())

    def start_maintenance(self, command: protocol.StartMaintenance) -> Reply:
        """During one, it only gives a new reason."""
        maintenance = who_and_why(command.by, command.why)
        if under_way := self._loop.memory().maintenance:
            maintenance = replace(maintenance, since=under_way.since)
        self._loop.intervene(partial(machine.set_maintenance, maintenance=maintenance))
        warning = self._warning("" if self._can_taint() else _NO_TAINT)
        return Reply(maintenance=maintenance, warning=warning)

    def end_maintenance(self) -> Reply:
        memory = self._loop.memory()
        events = self._loop.intervene(partial(machine.set_maintenance, maintenance=None))
        if memory.maintenance:
            for source in self._sources:
                source.look_again()
        return Reply(
            maintenance=memory.maintenance,
            faults=_faults_of(events, EventType.RAISED),
            warning=self._warning(_STILL_PAUSED if memory.pause else ""),
        )

    def _warning(self, own: str = "") -> str:
        return own if self._loop.state.is_saved else f"{own} {_NOT_SAVED}".lstrip()

    def _reason(self, text: str | None) -> str:
        """A silence may outlast its rule, and a later release may have left a fault."""
        if text is None:
            return ""
        if not text.strip():  # As from a shell variable that is not set.
            raise InputError("REASON is empty: name a fault, or leave it out to mean every one")
        memory = self._loop.memory()
        known = [silence.reason for silence in memory.silences if silence.reason]
        known += [fault.reason for fault in memory.faults.values()]
        return reason_named(text, [*known, *self._loop.policy.catalogue.rules])

    def _on_device(self, silence: Silence, device: str) -> Silence:
        memory, catalogue = self._loop.memory(), self._loop.policy.catalogue
        known = self._devices(), memory, self._loop.state.health.components
        subject = subject_named(device, *known)
        name = title_of(subject, *known)
        if silence.reason:
            entry = catalogue[silence.reason]
            check_it_can_happen(entry, subject, name, memory)
            if subject == NODE and entry.of_component:
                return silence  # Such a fault is the node's, but is filed under its component.
        part = memory.part_at(subject)
        return replace(silence, subject=subject, uuid=part.uuid, serial=part.serial, name=name)

    def _of_device(self, silences: list[Silence], device: str | None) -> list[Silence]:
        if device is None:
            return silences
        # Its card may have left since.
        if device and (named := [one for one in silences if device.lower() == one.uuid.lower()]):
            return named
        memory, components = self._loop.memory(), self._loop.state.health.components
        subject = subject_named(device, self._devices(), memory, components)
        if subject == NODE:
            return [one for one in silences if one.subject in ("", NODE)]
        # A NIC or a card with no UUID has only its place to be named by, even once it is replaced.
        part = memory.part_at(subject)._replace(serial="")
        return [one for one in silences if one.is_on(part)]
