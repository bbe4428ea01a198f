"""A live copy of a list of objects, kept by a thread of its own."""

import logging
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

from gpuward.cluster.errors import FORBIDDEN, GONE, NOT_FOUND, ApiError, Backoff, Json
from gpuward.runtime.logs import Complaint

if TYPE_CHECKING:
    from gpuward.cluster.api import Api

log = logging.getLogger(__name__)

REFUSED_PAUSE = 30.0
SHORTEST_ROUND = 0.5


class Watched:
    """`items` is None until the first list, and is replaced, never changed, from then on."""

    def __init__(
        self,
        api: "Api",
        path: str,
        query: dict[str, str],
        changed: Callable[[], None],
        slim: Callable[[Json], Json] = lambda thing: thing,
    ) -> None:
        """`changed` is called from the thread. `slim` drops what is not worth keeping."""
        self._api, self._path, self._query = api, path, query
        self._changed, self._slim = changed, slim
        self._stopping = threading.Event()
        self._complaint = Complaint(log)
        self.items: dict[str, Json] | None = None
        self.has_tried = False  # It has been listed, or refused for good.
        self.is_broken = False
        threading.Thread(target=self._follow, daemon=True).start()

    @property
    def values(self) -> list[Json]:
        return list((self.items or {}).values())

    def stop(self) -> None:
        """The thread ends when its watch next wakes."""
        self._stopping.set()

    def _follow(self) -> None:
        backoff, version = Backoff(), None
        while not self._stopping.is_set():
            try:
                version = self._watch(version or self._list())
            except ApiError as error:
                pause, version = backoff.after(error), None
                if error.status in (FORBIDDEN, NOT_FOUND):
                    self._complaint.make(f"Cannot watch {self._path}: {error}")
                    pause += REFUSED_PAUSE
                    self._set(self.items)
                self.is_broken = error.status != GONE
            else:
                backoff.reset()
                pause = SHORTEST_ROUND
            self._stopping.wait(pause)

    def _list(self) -> str:
        answer = self._api.get(self._path, self._query)
        self._complaint.withdraw()
        self.is_broken = False
        self._set({_key(thing): self._trim(thing) for thing in answer["items"] or []})
        return str(answer["metadata"]["resourceVersion"])

    def _watch(self, version: str) -> str:
        for event in self._api.watch(self._path, self._query, version):
            thing = event["object"]
            if self._stopping.is_set():
                break
            version = thing["metadata"]["resourceVersion"]
            if event["type"] == "BOOKMARK":
                continue
            items = dict(self.items or {})
            if event["type"] == "DELETED":
                items.pop(_key(thing), None)
            else:
                items[_key(thing)] = self._trim(thing)
            self._set(items)
        return version

    def _trim(self, thing: Json) -> Json:
        thing["metadata"].pop("managedFields", None)
        return self._slim(thing)

    def _set(self, items: dict[str, Json] | None) -> None:
        is_news = items != self.items or not self.has_tried
        self.items, self.has_tried = items, True
        if is_news and not self._stopping.is_set():
            self._changed()


def _key(thing: Json) -> str:
    return f"{thing['metadata'].get('namespace', '')}/{thing['metadata']['name']}"
