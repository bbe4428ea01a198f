"""The agent's end of the admin socket."""

import asyncio
import contextlib
import fcntl
import logging
import os
import re
import socket
import time
from pathlib import Path
from typing import Protocol

import msgspec

from gpuward.daemon.admin import protocol
from gpuward.daemon.admin.protocol import Clear, Get, Inject, Pause, Reply, Resume, Validate
from gpuward.daemon.command_tester import CommandTester
from gpuward.daemon.health_loop import HealthLoop
from gpuward.health.catalogue import reason_named
from gpuward.model.devices import NO_INDEX, Vendor, slot_of
from gpuward.model.faults import NODE
from gpuward.outputs.http import Request, Route
from gpuward.sources.devices import Devices
from gpuward.util.errors import InputError, UserError

log = logging.getLogger(__name__)

LONGEST_DRILL = 86400
PAUSE_PATIENCE = protocol.TIMEOUT - 5
COMMANDS = msgspec.json.Decoder(Clear | Get | Inject | Pause | Resume | Validate)


class Agent(Protocol):
    monitor: HealthLoop
    devices: Devices
    tester: CommandTester

    def devices_changed(self) -> None: ...


def claim(folder: Path) -> socket.socket | None:
    """Lock the state folder for this process's life, and listen in it. None if it is unwritable."""
    listener = socket.socket(socket.AF_UNIX)
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Never closed: it holds the lock, and asyncio looks the socket up through it later.
        fd = os.open(folder, os.O_RDONLY)
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        (folder / protocol.SOCKET_NAME).unlink(missing_ok=True)
        listener.bind(protocol.address_through(fd))
        (folder / protocol.SOCKET_NAME).chmod(0o600)
    except OSError as error:
        listener.close()
        if isinstance(error, BlockingIOError):
            raise UserError(f"another agent is using {folder}: stop it, or set state_dir") from None
        log.error(
            "No admin socket in %s (%s): clear, inject and pause will not work",
            folder,
            error.strerror,
        )
        return None
    return listener


class AdminServer:
    def __init__(self, listener: socket.socket, agent: Agent, routes: dict[str, Route]) -> None:
        self._listener, self._agent, self._routes = listener, agent, routes

    async def run(self) -> None:
        with contextlib.closing(await asyncio.start_unix_server(self._serve, sock=self._listener)):
            await asyncio.Event().wait()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(OSError, asyncio.CancelledError):
            try:
                async with asyncio.timeout(protocol.TIMEOUT):
                    command = COMMANDS.decode(await reader.readline())
                if isinstance(command, Get):
                    reply = Reply(self._get(command))
                else:
                    reply = await self._obey(command)
            except UserError as error:
                reply = Reply(error=str(error), exit_status=error.exit_status)
            except ValueError as error:
                reply = Reply(error=str(error), exit_status=InputError.exit_status)
            writer.write(msgspec.json.encode(reply))
            await writer.drain()

    def _get(self, command: Get) -> str:
        route = self._routes.get(command.path) if command.path.startswith("/api/") else None
        response = route and route(Request([], command.query.encode(), ("::1", 0)))
        if response is None or response.status != 200:
            raise UserError(f"the agent has nothing at {command.path}?{command.query}")
        return response.body.decode()

    async def _obey(self, command: protocol.Command) -> Reply:
        monitor, faults = self._agent.monitor, []
        before = monitor.validation
        match command:
            case Clear(reason, device):
                # A later release may have left a fault whose reason this one does not know.
                standing = {fault.reason for fault in monitor.health.verdict.faults}
                reason = reason_named(reason) if reason and reason not in standing else reason
                subject = self._subject_named(device) if device else None
                faults = monitor.clear(reason, subject)
                self._agent.devices_changed()
            case Inject(reason, seconds, device):
                if not 0 < seconds <= LONGEST_DRILL:
                    raise InputError("a drill lasts at most a day")
                reason = reason_named(reason)
                subject = self._subject_named(device) if device else self._first_device(reason)
                faults = monitor.inject(reason, subject, seconds)
            case Validate(retry, again):
                if retry or again:
                    monitor.revalidate(again=again)
            case _:
                await self._set_pause(isinstance(command, Pause))
        await monitor.published()
        after = monitor.validation
        has_given_up = isinstance(command, Clear) and not faults and after.awaited != before.awaited
        return Reply(
            validation=after, faults=faults, given_up=before.awaited if has_given_up else ""
        )

    async def _set_pause(self, pausing: bool) -> None:
        agent = self._agent
        log.info("Pausing: letting go of the drivers" if pausing else "Resuming")
        agent.devices.set_pause("an operator", set(Vendor) if pausing else set())
        agent.devices_changed()  # Which ends any validation command.
        try:
            async with asyncio.timeout(PAUSE_PATIENCE):
                await agent.devices.released("an operator")
                if pausing:
                    await agent.tester.idle()
        except TimeoutError:
            raise UserError(
                "a validation command is stuck in the driver: reboot the node"
            ) from None
        agent.devices_changed()

    def _first_device(self, reason: str) -> str:
        devices = [sample.device for sample in self._agent.devices.samples(time.monotonic())]
        vendor = Vendor.HYGON if reason.startswith("dcu-") else Vendor.NVIDIA
        devices.sort(key=lambda device: device.vendor is not vendor)
        return devices[0].key if devices else NODE

    def _subject_named(self, name: str) -> str:
        """An index, `VENDOR-INDEX`, a UUID, a serial, a PCI address, or a fault's subject."""
        wanted = re.sub(r"^0000(?=\w{4}:)", "", name.strip().lower())
        devices = [sample.device for sample in self._agent.devices.samples(time.monotonic())]
        memory = self._agent.monitor.health.memory
        names = {NODE: {NODE}}
        for subject, card in memory.inventory.items():
            names[subject] = _names_of(subject, card.uuid, card.serial)
        for fault in memory.faults.values():
            names.setdefault(fault.subject, _names_of(fault.subject, fault.uuid, fault.serial))
        for device in devices:
            own = names.setdefault(device.key, set())
            own |= _names_of(device.key, device.uuid, device.serial)
            if device.index != NO_INDEX:
                own |= {str(device.index), f"{device.vendor}-{device.index}"}
        found = [subject for subject in names if wanted in names[subject]] or [
            subject for subject in names if slot_of(wanted) in names[subject]
        ]
        if len(found) > 1:
            indexes = {one.key: f"{one.vendor}-{one.index}" for one in devices if one.index >= 0}
            choices = " or ".join(indexes.get(subject, subject) for subject in found)
            raise InputError(f"device {name!r} is ambiguous: write {choices}")
        if not found:
            there_are = ", ".join(device.name for device in devices) or "none"
            raise InputError(f"no device {name!r} here; there are: {there_are}")
        return found[0]


def _names_of(subject: str, uuid: str, serial: str) -> set[str]:
    names = (subject, subject.removeprefix("0000:"), uuid, serial)
    return {name.lower() for name in names if name}
