"""When to save: as soon as the most urgent change asks, and one save at a time."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Coroutine

from gpuward.util.tasks import wait_for_event

RETRY_SECONDS = 5.0
LAST_SAVE_TIMEOUT = 0.5


class SaveSchedule:
    """Calls `save` by the earliest deadline that has been asked for, and again if it fails."""

    def __init__(self, save: Callable[[], Coroutine[None, None, bool]]) -> None:
        """`save` tells whether it worked."""
        self._save = save
        self._deadline: float | None = None
        self._wake = asyncio.Event()
        self._saving: asyncio.Task[bool] | None = None
        self._next_began = asyncio.Event()

    def within(self, seconds: float) -> None:
        """Ask for a save to begin no later than this."""
        deadline = time.monotonic() + seconds
        if self._deadline is None or deadline < self._deadline:
            self._deadline = deadline
            self._wake.set()

    async def now(self) -> None:
        """Returns once a save that began after this call has ended, well or not."""
        self.within(0)
        await self._next_began.wait()
        assert self._saving
        await asyncio.shield(self._saving)

    async def run(self) -> None:
        """When it is cancelled, it first saves whatever is still unsaved."""
        try:
            while True:
                left = None if self._deadline is None else self._deadline - time.monotonic()
                if left is None or left > 0:
                    await wait_for_event(self._wake, left)
                elif not await self._save_now():
                    self.within(RETRY_SECONDS)
        finally:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(LAST_SAVE_TIMEOUT):
                    if self._saving:
                        await self._saving
                    if self._deadline is not None:
                        await self._save_now()

    async def _save_now(self) -> bool:
        self._deadline = None
        # Shielded, so that the last save can wait for this one and never runs beside it.
        self._saving = asyncio.create_task(self._save())
        self._next_began.set()
        self._next_began = asyncio.Event()
        return await asyncio.shield(self._saving)
