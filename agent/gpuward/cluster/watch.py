"""Lists some objects, and then watches them, on a thread that no error ends.

The client's own informer is not used, as it is built for typed lists, whose models cost memory.
"""

import contextlib
import json
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from gpuward.cluster import names
from gpuward.cluster.api_types import (
    FORBIDDEN,
    GONE,
    NO_ANSWER,
    NOT_FOUND,
    TIMEOUT,
    TOO_MANY_REQUESTS,
    ApiError,
    Json,
    api_backoff,
)

if TYPE_CHECKING:
    from gpuward.cluster.api import Api

REFUSED_PAUSE = 30.0  # Added after a 403 or a 404, which an immediate retry would only repeat.
SHORTEST_ROUND = 0.5  # A round is one watch request, from its start until the server ends it.
# After so many failures in a row the list is read in the watch's place, since that may still work.
FAILURES_BEFORE_POLLING = 4
# After etcd is restored our version can be ahead of the server's, which then just stays silent.
SILENT_ROUNDS_BEFORE_LISTING = 8


def keep_whole(thing: Json) -> Json:
    return thing


class WatchedList:
    """A live copy of the objects at one path that match a query."""

    def __init__(
        self,
        api: "Api",
        path: str,
        query: dict[str, str],
        changed: Callable[[], None],
        slim: Callable[[Json], Json] = keep_whole,
    ) -> None:
        """`changed` is called from the thread. `slim` drops what is not worth keeping."""
        self._api, self.path, self._query = api, path, query
        self._changed, self._slim = changed, slim
        self._stopping = threading.Event()
        self._version: str | None = None  # Where to resume. With None, the list is read anew.
        self._unreadable_at: str | None = None  # The version after which an event made no sense.
        self._has_ended_at_once = False  # If so, a server's accepting a watch proves nothing.
        self._failures_in_a_row = 0
        self._silent_rounds = 0
        # None until the first list. It is replaced and never changed, so any thread may read it.
        self.items: dict[str, Json] | None = None
        self.error: ApiError | None = None  # While there is one, the items may be out of date,
        self.is_polled = False  # unless they are being listed again and again instead.
        self.failures = 0
        threading.Thread(target=self._follow, daemon=True).start()

    @property
    def values(self) -> list[Json]:
        return list((self.items or {}).values())

    @property
    def has_tried(self) -> bool:
        return self.items is not None or self.error is not None

    @property
    def is_current(self) -> bool:
        return self.items is not None and self.error is None

    def stop(self) -> None:
        """The thread ends when its watch next wakes."""
        self._stopping.set()

    def _follow(self) -> None:
        backoff = api_backoff()
        while not self._stopping.is_set():
            try:
                self._watch(self._version or self._list())
            except Exception as error:
                pause = self._note_failure(error) + backoff.next_pause()
                is_throttled = isinstance(error, ApiError) and error.status == TOO_MANY_REQUESTS
                is_lasting = self._failures_in_a_row >= FAILURES_BEFORE_POLLING
                if self._version and is_lasting and not is_throttled:
                    self._poll()
            else:
                backoff.reset()
                pause = SHORTEST_ROUND
            self._stopping.wait(pause)

    def _note_failure(self, error: Exception) -> float:
        """Returns how long this error asks us to wait, on top of the back-off."""
        if not isinstance(error, ApiError):
            if self._version == self._unreadable_at:  # Resuming has brought the same event again.
                self._version = None
            self._unreadable_at = self._version
            error = ApiError(
                NO_ANSWER, f"the API server sent something unexpected ({error!r:.200})"
            )
        if error.status == GONE:
            self._version = None
        else:
            self.failures += 1
            self._failures_in_a_row += 1
            self._publish(self.items, error)
        is_refused = error.status in (FORBIDDEN, NOT_FOUND)
        return error.retry_after + (REFUSED_PAUSE if is_refused else 0)

    def _poll(self) -> None:
        was_polled, self.is_polled = self.is_polled, False
        with contextlib.suppress(Exception):  # The watch's own error is the one to report.
            self._list()
            self.is_polled = True
        if self.is_polled != was_polled:
            self._changed()

    def _list(self) -> str:
        # Pods are many, and none of our decisions needs the very newest list of them.
        cached = names.FROM_CACHE if self.path == names.PODS_PATH else {}
        answer = self._api.get(self.path, self._query | cached)
        items = {_key(thing): self._trim(thing) for thing in answer["items"] or []}
        self._version = names.version_of(answer)
        self._publish(items, self.error)
        return self._version

    def _watch(self, version: str) -> None:
        began = time.monotonic()
        is_silent = True
        for line in self._api.watch(self.path, self._query, version):
            if self._stopping.is_set():
                return
            if line.strip():
                self._apply_event(json.loads(line))
                is_silent = False
                self._note_success()
            elif not self._has_ended_at_once:  # The server has accepted.
                self._publish(self.items, None)
        if is_silent and time.monotonic() - began < SHORTEST_ROUND:
            self._has_ended_at_once = True
            raise ApiError(NO_ANSWER, "each watch ends at once, with no event")
        self._note_success()
        self._silent_rounds = self._silent_rounds + 1 if is_silent else 0
        if self._silent_rounds >= SILENT_ROUNDS_BEFORE_LISTING:
            self._version = None
            self._silent_rounds = 0

    def _note_success(self) -> None:
        self._failures_in_a_row = 0
        self._has_ended_at_once = False
        self.is_polled = False
        self._publish(self.items, None)

    def _apply_event(self, event: Json) -> None:
        kind, thing = event["type"], event["object"]
        if kind == "ERROR":
            if thing["code"] == TIMEOUT:  # Our version is ahead of the server's, after a restore.
                self._version = None
            raise ApiError(thing["code"], thing.get("message", ""))
        version = names.version_of(thing)
        items = dict(self.items or {})
        if kind == "DELETED":
            items.pop(_key(thing), None)
        elif kind in ("ADDED", "MODIFIED"):
            items[_key(thing)] = self._trim(thing)
        elif kind != "BOOKMARK":
            raise ValueError(f"an event of type {kind}")
        self._version = version
        self._publish(items, None)

    def _trim(self, thing: Json) -> Json:
        thing["metadata"].pop("managedFields", None)
        return self._slim(thing)

    def _publish(self, items: dict[str, Json] | None, error: ApiError | None) -> None:
        has_changed = items != self.items or (error is None) != (self.error is None)
        self.items, self.error = items, error
        if has_changed and not self._stopping.is_set():
            self._changed()


def _key(thing: Json) -> str:
    return f"{thing['metadata'].get('namespace', '')}/{thing['metadata']['name']}"
