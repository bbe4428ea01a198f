"""Sends health events as Kubernetes Events, which `kubectl describe node` shows."""

import asyncio
import logging
import re
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING

from gpuward.cluster import names
from gpuward.cluster.api_types import CONFLICT, ApiError, Json, api_backoff
from gpuward.cluster.taint_first import TaintFirst
from gpuward.model.events import CloudEvent, EventType, Level
from gpuward.model.problems import Problem, ProblemCode
from gpuward.util.logs import printable
from gpuward.util.service import ProblemLog
from gpuward.util.tasks import wait_for_event

if TYPE_CHECKING:
    from gpuward.cluster.api import Api

log = logging.getLogger(__name__)

MOST_WAITING = 100
LONGEST_MESSAGE = 1024


def reason_for(kind: str) -> str:
    """`fault.raised` becomes `GPUFaultRaised`."""
    return "GPU" + kind.title().replace(".", "")


def kind_for(reason: str) -> str:
    """The reverse of `reason_for`, also for a type that only a later release knows."""
    return ".".join(re.findall("[A-Z][^A-Z]*", reason.removeprefix("GPU"))).lower() or reason


def _as_kubernetes(event: CloudEvent, node: Json) -> Json:
    return {
        # Named by its id, so that a retry cannot create it twice.
        "metadata": {"name": f"gpuward-{event.id}"},
        "involvedObject": names.owned_by(node)[0],
        "type": "Normal" if event.level is Level.INFO else "Warning",
        "reason": reason_for(event.kind),
        "message": printable(event.message)[:LONGEST_MESSAGE],
        "source": {"component": names.COMPONENT, "host": node["metadata"]["name"]},
        "firstTimestamp": event.time,
        "lastTimestamp": event.time,
        "count": 1,
    }


class NodeEvents:
    """A bounded queue of events for the API server, which are sent in order."""

    def __init__(self, taint_first: TaintFirst) -> None:
        self._taint_first = taint_first
        self._waiting: deque[CloudEvent] = deque(maxlen=MOST_WAITING)
        self._has_work = asyncio.Event()
        self._backoff = api_backoff()
        self._problems = ProblemLog(log)
        self.dropped = 0

    def add(self, event: CloudEvent) -> None:
        if len(self._waiting) == MOST_WAITING:
            self.dropped += 1
            # While the server is away, applications' crashes must not push a fault out.
            notices = (one for one in (*self._waiting, event) if one.kind == EventType.NOTICE)
            spare = next(notices, self._waiting[0])
            if spare is event:
                return
            self._waiting.remove(spare)
        self._waiting.append(event)
        self._has_work.set()

    @property
    def is_behind(self) -> bool:
        return bool(self._waiting)

    def wake(self) -> None:
        """For when this agent may have become the Node's writer."""
        if self._waiting:
            self._has_work.set()

    def discard_all(self) -> None:
        self._waiting.clear()

    async def run(self, api: "Api", writable_node: Callable[[], Json | None]) -> None:
        """`writable_node` gives None while this agent must not write."""
        while True:
            await wait_for_event(self._has_work, None)
            await self._taint_first.wait()
            while self._waiting and (node := writable_node()):
                await self._send_oldest(api, node)
                await self._taint_first.wait()

    async def _send_oldest(self, api: "Api", node: Json) -> None:
        event = self._waiting[0]
        try:
            await asyncio.to_thread(api.create, names.EVENTS_PATH, _as_kubernetes(event, node))
        except ApiError as error:
            if error.is_temporary:
                await asyncio.sleep(error.retry_after + self._backoff.next_pause())
                return
            if error.status != CONFLICT:  # A conflict means that an earlier try did arrive.
                self.dropped += 1
                text = f"Events are refused (HTTP {error.status}): allow `create` on events"
                self._problems.report(Problem("kubernetes", ProblemCode.EVENTS_REFUSED, text))
        self._backoff.reset()
        if self._waiting and self._waiting[0] is event:  # It may have been dropped meanwhile.
            self._waiting.popleft()
