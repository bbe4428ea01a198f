"""The watches that an agent has open, as its event loop sees them."""

import asyncio
import contextlib
from collections.abc import Callable
from enum import Enum, auto
from typing import TYPE_CHECKING

from gpuward.cluster.api_types import ApiError, Json
from gpuward.cluster.watch import WatchedList, keep_whole

if TYPE_CHECKING:
    from gpuward.cluster.api import Api


class Topic(Enum):
    """A kind of object that the agent watches."""

    NODE = auto()
    FLEET_SWITCH = auto()
    SLICES = auto()  # The node's ResourceSlices.
    RULES = auto()  # Our DeviceTaintRules for the node.
    SLOTS = auto()  # The Leases of the budget, or of repairs.
    PODS = auto()
    REQUESTS = auto()  # Those from `--node`.

    @property
    def bears_on_validation(self) -> bool:
        return self not in (Topic.PODS, Topic.SLOTS)


class WatchSet:
    """At most one watch for each topic. Use it only on the event loop."""

    def __init__(self, on_change: Callable[[Topic], None]) -> None:
        """`on_change` is called on the event loop, though each watch has a thread of its own."""
        self._on_change = on_change
        self._watches: dict[Topic, WatchedList] = {}
        self._failures_of_stopped = 0

    def start(
        self,
        api: "Api",
        topic: Topic,
        path: str,
        query: dict[str, str],
        slim: Callable[[Json], Json] = keep_whole,
    ) -> None:
        """Does nothing if the topic is watched already."""
        if topic in self._watches:
            return
        loop = asyncio.get_running_loop()

        def changed() -> None:
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(self._on_change, topic)

        self._watches[topic] = WatchedList(api, path, query, changed, slim)

    def stop(self, topic: Topic) -> None:
        if watch := self._watches.pop(topic, None):
            self._failures_of_stopped += watch.failures
            watch.stop()

    def stop_all(self) -> None:
        for watch in self._watches.values():
            watch.stop()

    def get(self, topic: Topic) -> WatchedList | None:
        return self._watches.get(topic)

    def values(self, topic: Topic) -> list[Json]:
        watch = self.get(topic)
        return watch.values if watch else []

    def is_current(self, topic: Topic) -> bool:
        watch = self.get(topic)
        return watch is not None and watch.is_current

    def have_tried(self, *topics: Topic) -> bool:
        """Whether each of these that is watched has had its first answer, or its first error."""
        return all(watch.has_tried for topic in topics if (watch := self.get(topic)))

    @property
    def failures(self) -> int:
        return self._failures_of_stopped + sum(watch.failures for watch in self._watches.values())

    @property
    def errors(self) -> dict[str, ApiError]:
        """The error of each watch that is failing now, by its path."""
        return {watch.path: error for watch in self._watches.values() if (error := watch.error)}
