"""Starts and ends the validation commands, as the validation state machine calls for them."""

import asyncio
import contextlib
import time
from collections.abc import Callable

from gpuward.daemon.validation_commands.runner import SECONDS_TO_END, CommandRunner
from gpuward.health.command_runs import Run
from gpuward.health.node_state import NodeState
from gpuward.health.observations import CommandResult, Report
from gpuward.model.devices import Device
from gpuward.model.events import CloudEvent
from gpuward.model.workloads import Tenancy
from gpuward.util.tasks import wait_for_event


class CommandTester:
    """Keeps the run that validation wants under way, and no other."""

    def __init__(
        self,
        runner: CommandRunner,
        poll_kubelet_fast: Callable[[bool], None],
        report: Report,
    ) -> None:
        """`poll_kubelet_fast` is turned on during a run, so that an allocation is seen at once."""
        self._runner, self._poll_kubelet_fast, self._report = runner, poll_kubelet_fast, report
        self._wanted: Run | None = None
        self._devices: tuple[Device, ...] = ()
        self._tenancy = Tenancy()
        self._wanted_changed, self._state_arrived = asyncio.Event(), asyncio.Event()
        self._attempt: asyncio.Task[None] | None = None

    def state_changed(self, state: NodeState) -> None:
        self._devices, self._tenancy = state.devices, state.health.tenancy
        self._state_arrived.set()
        self._want(state.test_run)

    def event_happened(self, event: CloudEvent) -> None:
        """The state says all that matters here."""

    def _want(self, wanted: Run | None) -> None:
        if wanted != self._wanted:
            self._wanted = wanted
            if self._attempt:
                self._attempt.cancel()
            self._wanted_changed.set()

    async def idle(self) -> None:
        """Returns once the commands that are no longer wanted have ended."""
        if self._attempt and self._attempt.cancelling():
            await asyncio.wait([self._attempt])
        await self._runner.ended()

    async def run(self) -> None:
        try:
            while True:
                await wait_for_event(self._wanted_changed, None)
                if self._wanted:
                    self._attempt = attempt = asyncio.create_task(self._test(self._wanted))
                    await asyncio.wait([attempt])
                    self._poll_kubelet_fast(False)
                    if not attempt.cancelled():
                        attempt.result()
        finally:
            self._want(None)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self.idle(), SECONDS_TO_END + 1)

    async def _test(self, run: Run) -> None:
        await self._runner.ended()
        # What the kubelet said before may be seconds old. A new answer can still cancel the run.
        began = time.monotonic()
        self._poll_kubelet_fast(True)
        while not self._knows_allocations_since(began):
            await wait_for_event(self._state_arrived, None)
        error = await self._runner.run([one for one in self._devices if one.key in run.subjects])
        self._attempt = None
        self._report(CommandResult(run, error))

    def _knows_allocations_since(self, uptime: float) -> bool:
        asked_at = self._tenancy.asked_at  # None where there is no kubelet to ask.
        return self._tenancy.known and (asked_at is None or asked_at >= uptime)
