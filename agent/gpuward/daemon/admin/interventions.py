"""Carries out the commands for silences and maintenance."""

import time
from collections.abc import Callable
from functools import partial

from gpuward.config import values
from gpuward.daemon.admin import protocol
from gpuward.daemon.admin.device_names import subject_named, title_of
from gpuward.daemon.admin.protocol import Reply
from gpuward.daemon.health_loop import HealthLoop
from gpuward.health import machine
from gpuward.health.catalogue import reason_named
from gpuward.model.devices import Device
from gpuward.model.events import EventType
from gpuward.model.interventions import Intervention, Silence
from gpuward.util.errors import InputError

LONGEST_WHY, LONGEST_NAME = 500, 253
_NO_TAINT = "Warning: this agent writes to no Node, so nothing keeps work off this one."


def _checked(text: str, what: str, longest: int) -> str:
    words = " ".join(text.split())
    if len(words) > longest:
        raise InputError(f"{what} may have at most {longest} characters")
    return words


def who_and_why(by: str, why: str | None) -> Intervention:
    """`why` is None where no reason is needed."""
    if why is not None and not why.strip():
        raise InputError("--why is empty: say why, for whoever is on call next")
    return Intervention(
        why=_checked(why or "", "--why", LONGEST_WHY),
        by=_checked(by, "a user's name", LONGEST_NAME),
        since=time.time(),
    )


class Interventions:
    """What `gpuward silence` and `gpuward maintenance` do in the running agent."""

    def __init__(
        self, loop: HealthLoop, devices: Callable[[], list[Device]], can_taint: Callable[[], bool]
    ) -> None:
        self._loop, self._devices, self._can_taint = loop, devices, can_taint

    def start_silence(self, command: protocol.StartSilence) -> Reply:
        seconds = values.duration("1s", protocol.LONGEST_SILENCE)(f"{command.seconds:f}")
        asked, memory, devices = (
            who_and_why(command.by, command.why),
            self._loop.memory(),
            self._devices(),
        )
        subject = subject_named(command.device, devices, memory) if command.device else ""
        card = memory.inventory.get(subject)
        silence = Silence(
            why=asked.why,
            by=asked.by,
            since=asked.since,
            until=asked.since + seconds,
            reason=self._reason(command.reason),
            subject=subject,
            uuid=card.uuid if card else "",
            name=title_of(subject, devices, memory),
        )
        self._loop.intervene(partial(machine.silence, new=silence))
        return Reply(silences=[silence])

    def list_silences(self, command: protocol.ListSilences) -> Reply:
        found = self._loop.memory().silences
        reason = self._reason(command.reason)
        of_reason = [silence for silence in found if reason in ("", silence.reason)]
        return Reply(silences=self._of_device(of_reason, command.device))

    def end_silences(self, command: protocol.EndSilences) -> Reply:
        reply = self.list_silences(command)
        self._loop.intervene(partial(machine.end_silences, ended=reply.silences))
        return reply

    def start_maintenance(self, command: protocol.StartMaintenance) -> Reply:
        maintenance = who_and_why(command.by, command.why)
        self._loop.intervene(partial(machine.set_maintenance, maintenance=maintenance))
        return Reply(maintenance=maintenance, warning="" if self._can_taint() else _NO_TAINT)

    def end_maintenance(self) -> Reply:
        ended = self._loop.memory().maintenance
        events = self._loop.intervene(partial(machine.set_maintenance, maintenance=None))
        raised = [event.fault for event in events if event.type is EventType.RAISED]
        return Reply(maintenance=ended, faults=raised)

    def _reason(self, text: str | None) -> str:
        """A silence may outlast its rule, and a later release may have left a fault."""
        memory = self._loop.memory()
        known = [silence.reason for silence in memory.silences]
        known += [fault.reason for fault in memory.faults.values()]
        return reason_named(text, [*known, *self._loop.policy.catalogue.rules]) if text else ""

    def _of_device(self, silences: list[Silence], device: str | None) -> list[Silence]:
        if device is None:
            return silences
        # Its card may have left since.
        if named := [one for one in silences if device in (one.uuid, one.name) and device]:
            return named
        memory = self._loop.memory()
        subject = subject_named(device, self._devices(), memory)
        uuid = memory.inventory[subject].uuid if subject in memory.inventory else ""
        return [one for one in silences if one.subject and one.covers(one.reason, subject, uuid)]
