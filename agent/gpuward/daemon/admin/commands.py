"""Carries out the commands that arrive on the admin socket."""

import asyncio
import logging
import time
from typing import assert_never

import msgspec

from gpuward.daemon.admin import protocol
from gpuward.daemon.admin.device_names import device_for_drill, subject_named
from gpuward.daemon.admin.protocol import Clear, Get, Inject, Pause, Reply, Resume, Validate
from gpuward.daemon.command_tester import CommandTester
from gpuward.daemon.health_loop import HealthLoop
from gpuward.health.catalogue import reason_named
from gpuward.model.devices import Device
from gpuward.model.faults import Fault
from gpuward.model.vendors import Vendor
from gpuward.outputs.http import api
from gpuward.outputs.view import NodeView
from gpuward.sources.device_source import DeviceSource
from gpuward.util.errors import InputError, UserError

log = logging.getLogger(__name__)

LONGEST_DRILL = 86400
PAUSE_TIMEOUT = protocol.TIMEOUT - 5  # So that the caller still hears why it failed.
OPERATOR = "an operator"


class AdminCommands:
    """What `gpuward clear`, `inject`, `pause`, `resume` and `validate` do in the running agent."""

    def __init__(
        self, loop: HealthLoop, source: DeviceSource, tester: CommandTester, view: NodeView
    ) -> None:
        self._loop, self._source, self._tester, self._view = loop, source, tester, view

    async def obey(self, command: protocol.AnyCommand) -> Reply:
        """The reply comes once the result is published, so that a `status` after it shows it."""
        awaited_before, faults = self._loop.state.validation.awaited, []
        match command:
            case Get():
                return self._get(command)
            case Clear():
                faults = self._clear(command)
            case Inject():
                faults = self._inject(command)
            case Validate(retry, again):
                if retry or again:
                    self._loop.retry_validation(from_scratch=again)
            case Pause():
                await self._pause()
            case Resume():
                log.info("Resuming")
                self._source.devices.set_pause(OPERATOR, set())
                self._source.devices_changed()
            case _:
                assert_never(command)
        await self._loop.published()
        validation = self._loop.state.validation
        has_given_up = isinstance(command, Clear) and not faults
        given_up = awaited_before if has_given_up and validation.awaited != awaited_before else ""
        return Reply(record=validation, faults=faults, given_up=given_up)

    def _get(self, command: Get) -> Reply:
        found = api.answer(self._view, command.path, command.query, is_local=True)
        if found is None:
            raise UserError(f"the agent has nothing at {command.path}?{command.query}")
        return Reply(msgspec.json.encode(found).decode())

    def _clear(self, command: Clear) -> list[Fault]:
        reason = command.reason
        # A later release may have left a fault whose reason this one does not know.
        active = {fault.reason for fault in self._loop.state.health.verdict.faults}
        if reason and reason not in active:
            reason = reason_named(reason)
        faults = self._loop.clear(reason, self._subject(command.device) if command.device else None)
        self._source.devices_changed()
        return faults

    def _inject(self, command: Inject) -> list[Fault]:
        if not 0 < command.seconds <= LONGEST_DRILL:
            raise InputError("a drill lasts at most a day")
        reason = reason_named(command.reason)
        if command.device:
            subject = self._subject(command.device)
        else:
            subject = device_for_drill(reason, self._devices())
        return self._loop.inject(reason, subject, command.seconds)

    async def _pause(self) -> None:
        log.info("Pausing: letting go of the drivers")
        self._source.devices.set_pause(OPERATOR, set(Vendor))
        self._source.devices_changed()
        await self._loop.published()  # That ends any validation command.
        try:
            async with asyncio.timeout(PAUSE_TIMEOUT):
                await self._source.devices.released(OPERATOR)
                await self._tester.idle()
        except TimeoutError:
            raise UserError(
                "a validation command is stuck in the driver: reboot the node"
            ) from None
        self._source.devices_changed()

    def _subject(self, name: str) -> str:
        return subject_named(name, self._devices(), self._loop.state.health.memory)

    def _devices(self) -> list[Device]:
        return [sample.device for sample in self._view.samples(time.monotonic())]
