"""The agent's handle on load tests. It loads the rest only when one is first wanted."""

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING

from gpuward.config import Settings
from gpuward.daemon.health_loop import HealthLoop
from gpuward.health.node_state import NodeState
from gpuward.model.events import CloudEvent

if TYPE_CHECKING:
    from gpuward.daemon.load_tests.tester import LoadTester


class LoadTests:
    """Stands in for the `LoadTester`, and makes it when a test is first wanted."""

    def __init__(
        self, loop: HealthLoop, settings: Settings, poll_kubelet_fast: Callable[[bool], None]
    ) -> None:
        self._loop, self._settings, self._poll_kubelet_fast = loop, settings, poll_kubelet_fast
        self._tester: LoadTester | None = None
        self._is_needed = asyncio.Event()

    @property
    def tester(self) -> "LoadTester":
        if self._tester is None:
            from gpuward.daemon.load_tests.tester import LoadTester

            self._tester = LoadTester(self._loop, lambda: self._settings, self._poll_kubelet_fast)
            self._is_needed.set()
        return self._tester

    def reconfigure(self, settings: Settings) -> None:
        before, self._settings = self._settings, settings
        if before.load_test != settings.load_test:
            self._loop.retry_load_tests()

    def state_changed(self, state: NodeState) -> None:
        if state.load_run.subjects:
            self.tester.wake()

    def event_happened(self, event: CloudEvent) -> None:
        """The state says all that matters here."""

    async def run(self) -> None:
        await self._is_needed.wait()
        await self.tester.run()

    async def idle(self) -> None:
        """Returns once no process of a load test has a device open. A pause ends them all."""
        if self._tester:
            await self._tester.idle()

    async def finish(self) -> None:
        """Before a stop, calls off the test and records what it has found."""
        if self._tester:
            await self._tester.finish()
