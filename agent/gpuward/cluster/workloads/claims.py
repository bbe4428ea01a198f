"""Reads the ResourceClaims of this node's pods, each once: an allocation never changes."""

import asyncio
import logging
import time
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, NamedTuple

from msgspec import Struct, field

from gpuward.cluster import dra
from gpuward.cluster.api_types import FORBIDDEN, NO_ANSWER, NOT_FOUND, ApiError, Json
from gpuward.model.problems import Problem, ProblemCode
from gpuward.util.backoff import Backoff
from gpuward.util.service import ProblemLog

if TYPE_CHECKING:
    from gpuward.cluster.api import Api

log = logging.getLogger(__name__)

# The longest that a slow API server delays the caller. The reading then goes on in the background.
UPDATE_TIMEOUT = 0.5
FIRST_RETRY, SLOWEST_RETRY = 1.0, 60.0


class ClaimName(NamedTuple):
    """The full name of a ResourceClaim."""

    namespace: str
    name: str


class Result(NamedTuple):
    """One device that was allocated to a claim, and the request that it answers."""

    device: dra.DeviceId
    request: str
    is_admin: bool


def results_in(claim: Json) -> list[Result]:
    """The devices that are allocated to a claim, which are none until it is scheduled."""
    requests = claim["spec"].get("devices", {}).get("requests") or []
    # Kubernetes 1.31 marks only the request. Later releases copy the mark to each result.
    marked = {request["name"] for request in requests if request.get("adminAccess")}
    allocation = claim.get("status", {}).get("allocation") or {}
    return [
        Result(
            (result["driver"], result["pool"], result["device"]),
            result["request"].partition("/")[0],  # What follows names one of its alternatives.
            bool(result.get("adminAccess")) or result["request"] in marked,
        )
        for result in allocation.get("devices", {}).get("results") or []
    ]


class _CachedClaim(Struct):
    """What is known of one claim."""

    users: object
    results: list[Result] | None = None  # None until a read has been tried.
    due: float | None = 0  # When to read it, or None once it has been read.
    backoff: Backoff = field(default_factory=lambda: Backoff(FIRST_RETRY, SLOWEST_RETRY))


class Claims:
    """A cache of the ResourceClaims that were last asked for."""

    def __init__(self, api: Callable[[], "Api | None"], consequence: str) -> None:
        """`api` gives None until it has connected. `consequence` is what an unread claim costs."""
        self._api, self._consequence = api, consequence
        self._entries: dict[ClaimName, _CachedClaim] = {}
        self._group_path: str | None = None
        self._reading: asyncio.Task[None] | None = None
        self._problems = ProblemLog(log)

    def problems(self) -> tuple[Problem, ...]:
        return self._problems.current

    @property
    def results(self) -> dict[ClaimName, list[Result]]:
        """A claim that was tried and could not be read has none. One yet to be tried is absent."""
        entries = self._entries.items()
        return {name: entry.results for name, entry in entries if entry.results is not None}

    async def update(self, wanted: Mapping[ClaimName, object]) -> None:
        """Reads these claims, and forgets all others.

        Each comes with something that stands for its users. A change in that has the claim read
        again, as it may have been allocated anew, or replaced by another of the same name.
        """
        self._entries = {
            name: self._entries.get(name) or _CachedClaim(wanted[name]) for name in wanted
        }
        for name, entry in self._entries.items():
            if entry.users != wanted[name]:
                self._entries[name] = _CachedClaim(wanted[name], entry.results)
        if all(entry.due is None for entry in self._entries.values()):
            self._problems.resolve()
        if self._reading and self._reading.done():
            finished, self._reading = self._reading, None
            finished.result()
        if self._reading is None and self._due() and (api := self._api()):
            self._reading = asyncio.create_task(self._read_due(api))
            await asyncio.wait([self._reading], timeout=UPDATE_TIMEOUT)

    def _due(self) -> dict[ClaimName, _CachedClaim]:
        now = time.monotonic()
        return {
            name: entry
            for name, entry in self._entries.items()
            if entry.due is not None and entry.due <= now
        }

    async def _read_due(self, api: "Api") -> None:
        for name, entry in self._due().items():
            results: list[Result] = []
            retry_after = 0.0
            try:
                results = await asyncio.to_thread(self._read, api, name)
            except ApiError as error:
                retry_after = error.retry_after
                self._note_failure(error)
            if results:
                entry.results = results
                entry.due = None
            else:
                entry.results = entry.results or []
                entry.due = time.monotonic() + retry_after + entry.backoff.next_pause()

    def _read(self, api: "Api", claim: ClaimName) -> list[Result]:
        self._group_path = self._group_path or dra.claims_group_path(api)
        if self._group_path is None:
            return []
        path = f"{self._group_path}/namespaces/{claim.namespace}/resourceclaims/{claim.name}"
        try:
            return results_in(api.get(path))
        except (LookupError, TypeError, AttributeError):
            raise ApiError(NO_ANSWER, "the answer is not a ResourceClaim") from None

    def _note_failure(self, error: ApiError) -> None:
        if error.status == NOT_FOUND:
            # The claim has just been deleted, or an upgrade has dropped this version of the API.
            self._group_path = None
        elif error.status == FORBIDDEN:
            self._report(
                f"The agent may not get resourceclaims, so {self._consequence}; "
                "docs/security.md lists what it needs"
            )
        elif not self.problems():  # The error names the claim, so each would be logged anew.
            self._report(f"Cannot read a ResourceClaim, so {self._consequence}: {error}")

    def _report(self, text: str) -> None:
        self._problems.report(Problem("kubernetes", ProblemCode.CLAIMS_UNREADABLE, text))
