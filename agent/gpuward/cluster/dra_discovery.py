"""Keeps track of which versions of DRA's API the cluster serves, as an upgrade can change that."""

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING

from gpuward.cluster import dra
from gpuward.cluster.api_types import ApiError, api_backoff
from gpuward.util.tasks import wait_for_event

if TYPE_CHECKING:
    from gpuward.cluster.api import Api

REDISCOVER_SECONDS = 600.0


class DraDiscovery:
    """The newest answer to where DRA's objects are, and the loop that keeps asking."""

    def __init__(self) -> None:
        self._wake = asyncio.Event()
        self.paths: dra.Paths | None = None  # None until the server has answered once.
        self.error: ApiError | None = None  # Of the last attempt.
        self.failures = 0

    @property
    def has_tried(self) -> bool:
        return self.paths is not None or self.error is not None

    def repeat_now(self) -> None:
        self._wake.set()

    async def run(self, api: "Api", after_each_attempt: Callable[[], None]) -> None:
        backoff = api_backoff()
        while True:
            try:
                self.paths = await asyncio.to_thread(dra.discover, api)
            except ApiError as error:
                self.error = error
                self.failures += 1
                pause = error.retry_after + backoff.next_pause()
            else:
                self.error = None
                backoff.reset()
                pause = REDISCOVER_SECONDS
            after_each_attempt()
            await wait_for_event(self._wake, pause)
