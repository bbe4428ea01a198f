"""The queues of events that a sink has yet to deliver."""

import asyncio
from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

import msgspec

from gpuward.model.events import CloudEvent, EventType

Item = TypeVar("Item")


class Outbox(Generic[Item]):
    """A bounded queue of events, oldest first.

    When it is full the oldest notice is dropped, or if there is no notice the oldest event.
    """

    def __init__(self, size: int, prepare: Callable[[CloudEvent], Item]) -> None:
        """`prepare` turns an event into the form in which its sink needs it."""
        self.waiting: dict[int, Item] = {}  # By sequence number.
        self.dropped = 0
        self._size = size
        self._prepare = prepare
        self._last_number = 0
        self._notices: dict[int, None] = {}  # The numbers of the notices, as an ordered set.
        self._arrived = asyncio.Event()

    def add(self, event: CloudEvent) -> None:
        self._put(self._last_number + 1, event, self._prepare(event))

    def remove(self, number: int) -> None:
        """The event has been delivered."""
        self.waiting.pop(number, None)
        self._notices.pop(number, None)

    def drop(self, number: int) -> None:
        """The event is given up, and counted as lost."""
        if number in self.waiting:  # One that was being sent may have been pushed out meanwhile.
            self.remove(number)
            self.dropped += 1

    async def first(self) -> tuple[int, Item]:
        """Waits for the oldest event. It stays in the queue until it is removed or dropped."""
        while not self.waiting:
            self._arrived.clear()
            await self._arrived.wait()
        return next(iter(self.waiting.items()))

    def _put(self, number: int, event: CloudEvent, item: Item) -> None:
        self._last_number = number
        self.waiting[number] = item
        if event.kind == EventType.NOTICE:
            self._notices[number] = None
        if len(self.waiting) > self._size:
            self.drop(next(iter(self._notices or self.waiting)))
        self._arrived.set()


class DurableOutbox(Outbox[bytes]):
    """An outbox of events as JSON, which the health loop saves with the node's state.

    It holds each event back until it is saved. Otherwise a crash could lose a fault that had been
    sent, and the same fault would then be sent again under a new id.
    """

    # After this many seconds events are sent unsaved: a hung or full disk must not stop them.
    SAVE_TIMEOUT = 3.0

    def __init__(self, size: int) -> None:
        super().__init__(size, msgspec.json.encode)
        self._on_removal: Callable[[], None] = lambda: None
        self._last_released = 0
        self._released_more = asyncio.Event()

    def restore(self, saved: dict[int, bytes], changed: Callable[[], None]) -> None:
        """Takes up what an earlier run left. `changed` is called whenever an event is removed."""
        self._on_removal = changed
        for number, payload in saved.items():
            self._put(number, msgspec.json.decode(payload, type=CloudEvent), payload)
        self._last_released = self._last_number

    def remove(self, number: int) -> None:
        super().remove(number)
        self._on_removal()

    def release(self, numbers: Iterable[int]) -> None:
        """These events are saved, and may now be sent."""
        self._last_released = max([self._last_released, *numbers])
        self._released_more.set()

    async def first(self) -> tuple[int, bytes]:
        while True:
            number, payload = await super().first()
            if number <= self._last_released:
                return number, payload
            self._released_more.clear()
            try:
                async with asyncio.timeout(self.SAVE_TIMEOUT):
                    await self._released_more.wait()
            except TimeoutError:
                self.release(self.waiting)
