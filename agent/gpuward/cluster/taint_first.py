"""Holds Events and cards' records back, so that they do not delay the taint of the same fault."""

import asyncio

# Not every event changes the state, and so not every one is followed by a reconcile.
LONGEST_HOLD = 2.0


class TaintFirst:
    """A gate for the less urgent writes. An event closes it, and the next reconcile opens it."""

    def __init__(self) -> None:
        self._is_open = asyncio.Event()
        self._is_open.set()
        self._deadline: asyncio.TimerHandle | None = None

    def close(self) -> None:
        if self._deadline is None:
            self._is_open.clear()
            self._deadline = asyncio.get_running_loop().call_later(LONGEST_HOLD, self.open)

    def open(self) -> None:
        if self._deadline:
            self._deadline.cancel()
            self._deadline = None
        self._is_open.set()

    async def wait(self) -> None:
        await self._is_open.wait()
