"""Starts and ends the validation commands, as the validation state machine calls for them."""

import asyncio
import contextlib
import time
from collections.abc import Callable

from gpuward.daemon.command_runner import SECONDS_TO_END, CommandRunner
from gpuward.health.command_runs import Run
from gpuward.model.devices import Device
from gpuward.model.workloads import Tenancy
from gpuward.util.tasks import wait_for_event


class CommandTester:
    """`hurry` has the kubelet asked often, so that an allocation is seen at once."""

    def __init__(
        self,
        runner: CommandRunner,
        hurry: Callable[[bool], None],
        report: Callable[[Run, str | None], None],
    ) -> None:
        self._runner, self._hurry, self._report = runner, hurry, report
        self._wanted: Run | None = None
        self._devices: list[Device] = []
        self._tenancy = Tenancy()
        self._changed, self._told = asyncio.Event(), asyncio.Event()
        self._attempt: asyncio.Task[None] | None = None

    def follow(self, wanted: Run | None, devices: list[Device], tenancy: Tenancy) -> None:
        self._devices, self._tenancy = devices, tenancy
        self._told.set()
        if wanted != self._wanted:
            self._wanted = wanted
            if self._attempt:
                self._attempt.cancel()
            self._changed.set()

    async def idle(self) -> None:
        """Returns once the commands that are no longer wanted have ended."""
        if self._attempt and self._attempt.cancelling():
            await asyncio.wait([self._attempt])
        await self._runner.ended()

    async def run(self) -> None:
        try:
            while True:
                await wait_for_event(self._changed, None)
                if self._wanted:
                    self._attempt = attempt = asyncio.create_task(self._test(self._wanted))
                    await asyncio.wait([attempt])
                    self._hurry(False)
                    if not attempt.cancelled():
                        attempt.result()
        finally:
            self.follow(None, [], self._tenancy)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self.idle(), SECONDS_TO_END + 1)

    async def _test(self, run: Run) -> None:
        await self._runner.ended()
        # What the kubelet said before may be seconds old. A new answer can still cancel the run.
        began = time.monotonic()
        self._hurry(True)
        while not self._tenancy.known or (self._tenancy.asked_at or began) < began:
            await wait_for_event(self._told, None)
        error = await self._runner.run([one for one in self._devices if one.key in run.subjects])
        self._attempt = None
        self._report(run, error)
