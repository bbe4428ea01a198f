"""Polls the files in which the GPU Operator marks its components on this node as ready."""

import asyncio
from collections.abc import Callable
from pathlib import Path

from gpuward.cluster import gpu_operator
from gpuward.util.tasks import wait_for_change


class ReadinessFiles:
    """The Operator's `*-ready` files, as they were last seen."""

    def __init__(self, folder: Path, period: float, on_change: Callable[[], None]) -> None:
        """`on_change` is called when a file has come or gone."""
        self._folder, self._period, self._on_change = folder, period, on_change
        self.ready_since: dict[str, float] = {}  # Unix time, by component.

    async def read(self) -> None:
        self._adopt(await asyncio.to_thread(self._read))

    async def run(self) -> None:
        while True:
            self._adopt(await wait_for_change(self._read, self.ready_since, self._period))

    def _read(self) -> dict[str, float]:
        return gpu_operator.ready_since(self._folder)

    def _adopt(self, ready_since: dict[str, float]) -> None:
        before, self.ready_since = self.ready_since, ready_since
        if ready_since.keys() != before.keys():
            self._on_change()
