"""Events that a sink has yet to deliver, oldest first."""

import asyncio
from collections.abc import Callable, Iterable

import msgspec
from msgspec import Struct

from gpuward.model.events import TYPE_PREFIX, CloudEvent, EventType


class _Typed(Struct):
    type: str


def _is_notice(payload: bytes) -> bool:
    return msgspec.json.decode(payload, type=_Typed).type == TYPE_PREFIX + EventType.NOTICE


class Outbox:
    """Past `size` events the oldest notice goes, or if there is none the oldest event.

    `waiting` holds each event's JSON under its number.
    """

    def __init__(self, size: int) -> None:
        self.waiting: dict[int, bytes] = {}
        self.dropped = 0
        self._size, self._last = size, 0
        self._notices: dict[int, None] = {}
        self._arrived = asyncio.Event()

    def add(self, event: CloudEvent) -> None:
        self.put(self._last + 1, msgspec.json.encode(event))

    def put(self, number: int, payload: bytes) -> None:
        self._last, self.waiting[number] = number, payload
        if _is_notice(payload):
            self._notices[number] = None
        if len(self.waiting) > self._size:
            self.drop(next(iter(self._notices or self.waiting)))
        self._arrived.set()

    def remove(self, number: int) -> None:
        self.waiting.pop(number, None)
        self._notices.pop(number, None)

    def drop(self, number: int) -> None:
        if number in self.waiting:  # One that was being sent may have been pushed out meanwhile.
            self.remove(number)
            self.dropped += 1

    async def first(self) -> tuple[int, bytes]:
        while not self.waiting:
            self._arrived.clear()
            await self._arrived.wait()
        return next(iter(self.waiting.items()))


class DurableOutbox(Outbox):
    """Holds an event back until it is saved: raised again after a crash, it would get a new id."""

    # A disk that hangs or is full must not silence the node.
    DISK_PATIENCE = 3.0

    def __init__(self, size: int) -> None:
        super().__init__(size)
        self._changed: Callable[[], None] = lambda: None
        self._progress, self._released = asyncio.Event(), 0

    def restore(self, saved: dict[int, bytes], changed: Callable[[], None]) -> None:
        self._changed = changed
        for number, payload in saved.items():
            self.put(number, payload)
        self._released = self._last

    def remove(self, number: int) -> None:
        super().remove(number)
        self._changed()

    def release(self, numbers: Iterable[int]) -> None:
        self._released = max([self._released, *numbers])
        self._progress.set()

    async def first(self) -> tuple[int, bytes]:
        while (found := await super().first())[0] > self._released:
            self._progress.clear()
            try:
                async with asyncio.timeout(self.DISK_PATIENCE):
                    await self._progress.wait()
            except TimeoutError:
                self.release(self.waiting)
        return found
