"""Runs health's errands to the cards' records. With none, it sends no request."""

import asyncio
import logging
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from gpuward.cluster.api_types import CONFLICT, GONE, NOT_FOUND, ApiError, api_backoff
from gpuward.cluster.card_store import CardStore
from gpuward.cluster.taint_first import TaintFirst
from gpuward.health.observations import CardLookup, CardWritten, Report
from gpuward.health.state import Errands
from gpuward.model.problems import Problem, ProblemCode
from gpuward.util.service import ProblemLog, Service
from gpuward.util.tasks import wait_for_event

if TYPE_CHECKING:
    from gpuward.cluster.mirror import Mirror

log = logging.getLogger(__name__)

# A lookup that keeps failing holds the node's validation for this long. A refusal does not at all.
LONGEST_HOLD = 120.0
REFUSED_PAUSE = 300.0


class CardSync(Service):
    """The loop that looks cards up in the cluster, and writes this node's records of them."""

    def __init__(
        self,
        mirror: "Mirror",
        namespace: str,
        node: str,
        may_write: Callable[[], bool],
        taint_first: TaintFirst,
        report: Report,
    ) -> None:
        """Call `wake` when `may_write` turns true."""
        self._mirror, self._namespace, self._node = mirror, namespace, node
        self._may_write, self._taint_first, self._report = may_write, taint_first, report
        self._errands = Errands()
        self._wake = asyncio.Event()
        self._failing_since: float | None = None
        self._is_refused = False
        self._problems = ProblemLog(log)

    def problems(self) -> tuple[Problem, ...]:
        return self._problems.current

    @property
    def is_behind(self) -> bool:
        """A record is yet to be written, and nothing is known to keep it from that."""
        return self._errands.has_news and not self._is_refused

    def wake(self) -> None:
        self._wake.set()

    def set_errands(self, errands: Errands) -> None:
        if errands != self._errands:
            self._errands = errands
            self.wake()

    async def run(self) -> None:
        store = CardStore(await self._mirror.connected(), self._namespace, self._node)
        backoff = api_backoff()
        while True:
            self._wake.clear()
            try:
                await self._look_up(store)
                await self._write(store)
            except ApiError as error:
                self._note_failure(error)
                self._is_refused = not _may_pass(error)
                await asyncio.sleep(error.retry_after)
                pause: float | None = REFUSED_PAUSE if self._is_refused else backoff.next_pause()
            else:
                backoff.reset()
                self._problems.resolve("The cards' records are up to date again")
                pause, self._is_refused = None, False
            await wait_for_event(self._wake, pause)

    async def _look_up(self, store: CardStore) -> None:
        asked = self._errands.lookups
        if not asked:
            return
        try:
            found = await asyncio.to_thread(store.look_up, {lookup.uuid for lookup in asked})
        except ApiError as error:
            since = self._failing_since = self._failing_since or time.monotonic()
            is_hopeless = not _may_pass(error) or time.monotonic() - since > LONGEST_HOLD
            if is_hopeless and self._errands.held:
                self._report(CardLookup(asked, None))
            raise
        self._failing_since = None
        self._report(CardLookup(asked, found))

    async def _write(self, store: CardStore) -> None:
        """Each report changes the errands, and so may a fault while a request is under way."""
        for uuid in list(self._errands.writes):
            await self._taint_first.wait()
            if uuid in self._errands.writes and self._may_write():
                record = self._errands.writes[uuid]
                await asyncio.to_thread(store.write, uuid, record)
                self._report(CardWritten(uuid, record))

    def _note_failure(self, error: ApiError) -> None:
        if error.affects_every_request:
            return  # The Node's own problem says so.
        if self._errands.lookups:
            loss = "read, so a condemned card from another node would go unnoticed"
        else:
            loss = "written, so they will not follow a card that is moved"
        advice = "" if _may_pass(error) else "; upgrade the chart's roles and admission policy"
        text = f"Cards' records cannot be {loss}: {error}{advice}"
        self._problems.report(Problem("kubernetes", ProblemCode.CARD_RECORDS_FAILING, text))


def _may_pass(error: ApiError) -> bool:
    """A Lease may also have come or gone between two requests."""
    return error.is_temporary or error.status in (CONFLICT, NOT_FOUND, GONE)
