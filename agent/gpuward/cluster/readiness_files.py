"""Polls the files in which the GPU Operator marks its components on this node as ready."""

import asyncio
from collections.abc import Callable
from pathlib import Path

from gpuward.cluster import gpu_operator


class ReadinessFiles:
    """The Operator's `*-ready` files, as they were last seen."""

    def __init__(self, folder: Path, period: float, on_change: Callable[[], None]) -> None:
        """`on_change` is called when a file has come or gone."""
        self._folder, self._period, self._on_change = folder, period, on_change
        self.ready_since: dict[str, float] = {}  # Unix time, by component.

    async def read(self) -> None:
        before = self.ready_since
        self.ready_since = await asyncio.to_thread(gpu_operator.ready_since, self._folder)
        if self.ready_since.keys() != before.keys():
            self._on_change()

    async def run(self) -> None:
        while True:
            await asyncio.sleep(self._period)
            await self.read()
