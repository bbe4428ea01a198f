"""Carries out the commands that arrive on the admin socket."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, assert_never

import msgspec
from msgspec.structs import replace

from gpuward.daemon.admin import protocol
from gpuward.daemon.admin.device_names import check_it_can_happen, subject_for_drill, subject_named
from gpuward.daemon.admin.interventions import Interventions, who_and_why
from gpuward.daemon.admin.protocol import Clear, Get, Inject, Pause, Reply, Resume, Validate
from gpuward.daemon.health_loop import HealthLoop
from gpuward.daemon.load_tests.service import LoadTests
from gpuward.daemon.repair.gate import RepairGate
from gpuward.daemon.validation_commands.tester import CommandTester
from gpuward.health import machine
from gpuward.health.catalogue import reason_named
from gpuward.model.devices import Device
from gpuward.model.faults import Fault
from gpuward.model.interventions import PauseCause
from gpuward.model.secrets import program_of
from gpuward.model.vendors import Vendor
from gpuward.outputs.http import api
from gpuward.outputs.view import NodeView
from gpuward.sources.device_source import DeviceSource
from gpuward.sources.source import Source
from gpuward.util.errors import InputError, UserError

if TYPE_CHECKING:
    from gpuward.daemon.admin.tools import Tools

log = logging.getLogger(__name__)

LONGEST_DRILL = 86400
PAUSE_TIMEOUT = protocol.TIMEOUT - 5  # So that the caller still hears why it failed.


class AdminCommands:
    """What the tool's commands do in the running agent."""

    def __init__(
        self,
        loop: HealthLoop,
        source: DeviceSource,
        other_sources: Sequence[Source],
        tester: CommandTester,
        load_tests: LoadTests,
        repairs: RepairGate,
        view: NodeView,
        can_taint: Callable[[], bool],
        settings_words: Sequence[str],
    ) -> None:
        """`settings_words` are the `--config` and `--set` options that the agent was run with."""
        self._settings_words, self._load_tests = settings_words, load_tests
        self._tools: Tools | None = None
        self._repairs = repairs
        self._loop, self._source, self._tester, self._view = loop, source, tester, view
        self._interventions = Interventions(loop, self._devices, can_taint, other_sources)
        if loop.memory().pause:
            log.info("Still paused: the devices stay closed until `gpuward resume`")
            source.devices.set_pause(PauseCause.ADMIN, set(Vendor))

    async def obey(self, command: protocol.AnyCommand) -> Reply:
        """The reply comes once the result is published, so that a `status` after it shows it."""
        awaited_before, reply = self._loop.state.validation.awaited, Reply()
        match command:
            case Get():
                return self._get(command)
            case protocol.GetCatalogue():
                return self._catalogue()
            case protocol.Signed():
                return await self._obey_signed(command)
            case protocol.RunTool():
                return await self._run_tool(command)
            case protocol.Repair():
                return await self._repair(command)
            case protocol.StartLoadTest(device, duration):
                reply = _json_reply(self._load_tests.tester.start(device, duration))
            case protocol.GetLoadTest(name):
                reply = _json_reply(self._load_tests.tester.progress(name))
            case protocol.StopLoadTest(name):
                reply = _json_reply(self._load_tests.tester.stop(name))
            case Clear():
                reply = Reply(faults=self._clear(command))
            case Inject():
                reply = Reply(faults=self._inject(command))
            case Validate(retry, again):
                if retry or again:
                    self._loop.retry_validation(from_scratch=again)
                reply = Reply(silences=list(self._loop.memory().silences))
            case Pause(by, why):
                await self._pause(by, why)
            case Resume():
                log.info("Resuming")
                self._loop.intervene(partial(machine.set_pause, pause=None))
                self._source.devices.set_pause(PauseCause.ADMIN, set())
                self._source.devices_changed()
            case protocol.StartSilence():
                reply = self._interventions.start_silence(command)
            case protocol.EndSilences():
                reply = self._interventions.end_silences(command)
            case protocol.ListSilences():
                reply = self._interventions.list_silences(command)
            case protocol.StartMaintenance():
                reply = self._interventions.start_maintenance(command)
            case protocol.EndMaintenance():
                reply = self._interventions.end_maintenance()
            case _:
                assert_never(command)
        await self._loop.published()
        validation = self._loop.state.validation
        has_given_up = isinstance(command, Clear) and not reply.faults
        given_up = awaited_before if has_given_up and validation.awaited != awaited_before else ""
        return replace(reply, record=validation, given_up=given_up)

    async def _obey_signed(self, command: protocol.Signed) -> Reply:
        """The event comes first, as the cause of those that follow."""
        order, asked = command.order, who_and_why(command.by, command.why or None)
        self._loop.events.add_request(order.as_typed, asked)
        # The signature may have been verified, whereas the order's own fields have not.
        own = {name: getattr(asked, name) for name in ("by", "why") if hasattr(order, name)}
        try:
            return await self.obey(replace(order, **own))
        except (UserError, ValueError) as error:
            log.info("Refused `%s`: %s", order.as_typed, error)
            raise

    async def _run_tool(self, command: protocol.RunTool) -> Reply:
        from gpuward.daemon.admin.tools import Tools

        self._tools = self._tools or Tools(self._settings_words)
        return await self._tools.run(command)

    async def _repair(self, command: protocol.Repair) -> Reply:
        executor, up_to = self._repairs.open(), command.up_to
        found = await executor.plan(up_to) if command.dry_run else await executor.ask(up_to)
        return _json_reply(found)

    def _get(self, command: Get) -> Reply:
        found = api.answer(self._view, command.path, command.query, is_local=True)
        if found is None:
            raise UserError(f"the agent has nothing at {command.path}?{command.query}")
        return _json_reply(found)

    def _catalogue(self) -> Reply:
        catalogue = self._loop.policy.catalogue
        rules = [
            replace(rule, command=(program_of(rule.command),)) if rule.command else rule
            for rule in catalogue.rules.values()
        ]
        overrides = {reason: dict(fields) for reason, fields in catalogue.overrides.items()}
        return _json_reply(protocol.SiteCatalogue(overrides, rules))

    def _clear(self, command: Clear) -> list[Fault]:
        # A later release may have left a fault whose reason this one does not know.
        known = [fault.reason for fault in self._loop.memory().faults.values()]
        known += self._loop.policy.catalogue.rules
        reason = reason_named(command.reason, known) if command.reason else None
        faults = self._loop.clear(reason, self._subject(command.device) if command.device else None)
        self._source.devices_changed()
        return faults

    def _inject(self, command: Inject) -> list[Fault]:
        if not 0 < command.seconds <= LONGEST_DRILL:
            raise InputError("a drill lasts at most a day")
        catalogue = self._loop.policy.catalogue
        reason = reason_named(command.reason, catalogue.rules)
        entry, memory = catalogue[reason], self._loop.memory()
        if command.device:
            subject = self._subject(command.device)
            check_it_can_happen(entry, subject, f"device {command.device}", memory)
        else:
            subject = subject_for_drill(entry, self._devices(), memory)
        return self._loop.inject(reason, subject, command.seconds)

    async def _pause(self, by: str, why: str) -> None:
        log.info("Pausing: letting go of the drivers")
        self._loop.intervene(partial(machine.set_pause, pause=who_and_why(by, why or None)))
        self._source.devices.set_pause(PauseCause.ADMIN, set(Vendor))
        self._source.devices_changed()
        await self._loop.published()  # That ends any validation command or load test.
        try:
            async with asyncio.timeout(PAUSE_TIMEOUT):
                await self._source.devices.released(PauseCause.ADMIN)
                await self._tester.idle()
                await self._load_tests.idle()
        except TimeoutError:
            raise UserError(
                "a validation command or a load test is stuck in the driver: reboot the node"
            ) from None
        self._source.devices_changed()

    def _subject(self, name: str) -> str:
        health = self._loop.state.health
        return subject_named(name, self._devices(), health.memory, health.components)

    def _devices(self) -> list[Device]:
        return [sample.device for sample in self._view.samples(time.monotonic())]


def _json_reply(answer: object) -> Reply:
    return Reply(msgspec.json.encode(answer).decode())
