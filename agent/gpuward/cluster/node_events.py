"""Health events as Kubernetes Events, which `kubectl describe node` shows."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING

from gpuward.cluster import names
from gpuward.cluster.api_types import CONFLICT, ApiError, Backoff, Json
from gpuward.model.events import CloudEvent, Level
from gpuward.model.problems import Problem, ProblemCode
from gpuward.util.logs import printable
from gpuward.util.service import ProblemLog
from gpuward.util.tasks import wait_for_event

if TYPE_CHECKING:
    from gpuward.cluster.api import Api

log = logging.getLogger(__name__)

MOST_WAITING = 100
LONGEST_MESSAGE = 1024


def _as_kubernetes(event: CloudEvent, node: Json) -> Json:
    kind, name = event.kind, node["metadata"]["name"]
    return {
        # Named by its id, so that a retry cannot tell it twice.
        "metadata": {"name": f"gpuward-{event.id}"},
        "involvedObject": names.owned_by(node)[0],
        "type": "Normal" if event.level is Level.INFO else "Warning",
        "reason": "GPU" + kind.title().replace(".", ""),
        "message": printable(event.message)[:LONGEST_MESSAGE],
        "source": {"component": names.COMPONENT, "host": name},
        "firstTimestamp": event.time,
        "lastTimestamp": event.time,
        "count": 1,
    }


class NodeEvents:
    def __init__(self) -> None:
        self._waiting: deque[CloudEvent] = deque(maxlen=MOST_WAITING)
        self._wake = asyncio.Event()
        self._problems = ProblemLog(log)
        self.dropped = 0

    def add(self, event: CloudEvent) -> None:
        """It waits for the next nudge, so that it does not compete with its own taint."""
        self.dropped += len(self._waiting) == MOST_WAITING
        self._waiting.append(event)

    def discard_all(self) -> None:
        self._waiting.clear()

    def wake(self) -> None:
        self._wake.set()

    async def run(self, api: "Api", writable_node: Callable[[], Json | None]) -> None:
        backoff = Backoff()
        while True:
            node = writable_node()
            if node is None or not self._waiting:
                await wait_for_event(self._wake, None)
                continue
            event = self._waiting[0]
            try:
                await asyncio.to_thread(api.create, names.EVENTS_PATH, _as_kubernetes(event, node))
            except ApiError as error:
                if error.status in (0, 401, 429) or error.status >= 500:
                    await asyncio.sleep(backoff.after(error))
                    continue
                if error.status != CONFLICT:
                    self.dropped += 1
                    text = f"Events are refused (HTTP {error.status}): allow `create` on events"
                    self._problems.report(Problem("kubernetes", ProblemCode.EVENTS_REFUSED, text))
            backoff.reset()
            if self._waiting and self._waiting[0] is event:
                self._waiting.popleft()
