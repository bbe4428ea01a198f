"""Queues the rounds that validation and operators want, and hands their results to health."""

import asyncio
import contextlib
import secrets
from collections.abc import Callable

from msgspec.structs import replace

from gpuward.config import Settings
from gpuward.daemon.admin.device_names import subject_named
from gpuward.daemon.health_loop import HealthLoop
from gpuward.daemon.load_tests.rounds import Round
from gpuward.health.load_tests import judging
from gpuward.health.load_tests.access import Unit, units_of
from gpuward.model.load_test import Outcome, Request
from gpuward.sources.load_test import runner
from gpuward.util import clock
from gpuward.util.errors import InputError, UserError
from gpuward.util.tasks import wait_for_event

MOST_REQUESTS = 8  # Those that have ended are kept, for a caller that is slow to ask.
POLL_SECONDS, LONGEST_FINISH = 0.02, 3.0


class LoadTester:
    """One round runs at a time, so that no two share a device or a link."""

    def __init__(
        self,
        loop: HealthLoop,
        settings: Callable[[], Settings],
        poll_kubelet_fast: Callable[[bool], None],
    ) -> None:
        self._loop, self._settings, self._poll_kubelet_fast = loop, settings, poll_kubelet_fast
        self._woken = asyncio.Event()
        self._requests: dict[str, Request] = {}
        self._asked: tuple[str, Round] | None = None  # The request that has not ended.
        self._running: Round | None = None
        self._last_run = 0  # The number of validation's last run.
        self._is_finishing = False

    def wake(self) -> None:
        self._woken.set()

    def start(self, device: str | None, seconds: float | None) -> Request:
        if self._asked:
            raise UserError(
                "a load test is already under way: wait for it, or run `gpuward loadtest --stop`"
            )
        if self._is_finishing or not self._loop.state.is_ready:
            raise UserError("the agent is starting or stopping: try again in a moment")
        settings = self._settings().load_test
        seconds = seconds or settings.duration
        request = Request(id=secrets.token_hex(8), seconds=seconds, libraries=settings.libraries)
        self._asked = request.id, self._round(self._units_named(device), seconds, lambda _: True)
        self._requests = dict([*self._requests.items(), (request.id, request)][-MOST_REQUESTS:])
        self.wake()
        return self.progress(request.id)

    def progress(self, name: str) -> Request:
        if name not in self._requests:
            return Request(id=name, seconds=0, is_forgotten=True)
        request = self._requests[name]
        if self._asked and self._asked[0] == name and self._running in (None, self._asked[1]):
            return replace(request, step=self._asked[1].step)
        return request

    def stop(self, name: str | None) -> Request:
        """With no `name`, whichever request has not ended."""
        if self._asked and name in (None, self._asked[0]):
            name, asked = self._asked
            asked.stop()
            if self._running not in (None, asked):  # It was waiting for its turn.
                loop, wall = self._loop, clock.now().wall
                judged = judging.judge(asked.trials, loop.load_scene(), loop.policy, wall)
                self._end_request([one.outcome for one in judged])
        if name is None:
            raise UserError("no load test that `gpuward loadtest` has started is under way")
        return self.progress(name)

    async def idle(self) -> None:
        while runner.live_pids() or (self._running and self._running.is_measuring):  # noqa: ASYNC110
            await asyncio.sleep(POLL_SECONDS)

    async def finish(self) -> None:
        self._is_finishing = True
        if self._running:
            self._running.stop()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(LONGEST_FINISH):
                while self._running:  # noqa: ASYNC110
                    await asyncio.sleep(POLL_SECONDS)

    async def run(self) -> None:
        while not self._is_finishing:
            wanted = self._loop.state.load_run
            if self._asked:
                outcomes = await self._run_round(self._asked[1], None)
                await self._loop.published()  # So that a `status` after the command shows it.
                self._end_request(outcomes)
            elif wanted.subjects and wanted.number != self._last_run:
                self._last_run = wanted.number
                await self._run_round(self._round_for_validation(), wanted.number)
            else:
                await wait_for_event(self._woken, None)

    def _end_request(self, outcomes: list[Outcome]) -> None:
        if self._asked:
            name, self._asked = self._asked[0], None
            self._requests[name] = replace(self._requests[name], step="", devices=outcomes)

    def _round_for_validation(self) -> Round:
        """New settings call it off, and validation then asks for another."""
        wanted, settings = self._loop.state.load_run, self._settings().load_test

        def is_wanted(unit: Unit) -> bool:
            now = self._loop.state.load_run
            is_current = now.number == wanted.number and self._settings().load_test == settings
            return is_current and unit.subject in now.subjects

        units = list(filter(is_wanted, units_of(self._loop.state.devices)))
        return self._round(units, settings.duration, is_wanted)

    def _round(self, units: list[Unit], seconds: float, is_wanted: Callable[[Unit], bool]) -> Round:
        return Round(self._loop, self._settings(), units, seconds, is_wanted)

    async def _run_round(self, round_: Round, number: int | None) -> list[Outcome]:
        self._running = round_
        self._poll_kubelet_fast(True)
        try:
            trials = await round_.run()
        finally:
            self._poll_kubelet_fast(False)
            self._running = None
        loop = self._loop
        judged = judging.judge(trials, loop.load_scene(), loop.policy, clock.now().wall)
        loop.end_load_tests(judged, number)
        return [one.outcome for one in judged]

    def _units_named(self, name: str | None) -> list[Unit]:
        state = self._loop.state
        units = units_of(state.devices)
        if name is None and units:
            return units
        if name is None:
            paused = "it is paused" if state.health.is_paused else "`gpuward doctor` says why"
            raise UserError(f"the agent sees no device to test: {paused}")
        if instance := [one for one in units if one.uuid.lower() == name.strip().lower()]:
            return instance
        health = state.health
        subject = subject_named(name, list(state.devices), health.memory, health.components)
        if found := [unit for unit in units if unit.subject == subject]:
            return found
        if subject in health.memory.inventory:
            raise UserError(f"device {name!r} cannot be tested, as the driver does not list it")
        raise InputError(f"{name!r} is not a GPU, a MIG instance or a DCU")
