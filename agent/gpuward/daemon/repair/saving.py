"""Keeps the ladder in the state file and on the Node."""

import logging
import time

import msgspec

from gpuward.cluster.repair.interface import ClusterError, Hold, Record, RepairCluster
from gpuward.daemon.health_loop import HealthLoop
from gpuward.health import repair
from gpuward.health.repair import Ladder
from gpuward.model.repair import Phase
from gpuward.model.tolerant import salvage
from gpuward.util import clock

log = logging.getLogger(__name__)

RETRY_SECONDS = 2.0


def decoded(stored: object) -> Ladder | None:
    return salvage(stored, Ladder) if isinstance(stored, dict) else None


def _record_of(ladder: Ladder) -> Record | None:
    kept = repair.for_node(ladder)
    if kept is None:
        return None
    status, hold = repair.status(ladder, clock.now()), Hold.NONE
    if ladder.needs_whole_node:
        hold = Hold.WHOLE_NODE
    elif status and status.phase is Phase.RESETTING and not status.dry_run:
        hold = Hold.KEEP
    return Record(msgspec.to_builtins(kept), status, hold, ladder.replacement_needed)


class Saver:
    """Writes each revision of the ladder to both places, and knows whether the Node has it."""

    def __init__(self, loop: HealthLoop, cluster: RepairCluster | None) -> None:
        self._loop, self._cluster = loop, cluster
        self._in_file = 0  # Revisions. The first is that of a ladder which holds nothing.
        self._on_node: int | None = None
        self._record: tuple[int, Record | None] | None = None  # With its revision.
        self._retry_at = 0.0
        self.why_behind = ""  # Why the Node lacks the latest revision, if it does.

    def to_file(self, ladder: Ladder) -> None:
        if ladder.revision != self._in_file:
            self._in_file = ladder.revision
            self._loop.keep_ladder(msgspec.to_builtins(msgspec.structs.replace(ladder, tries={})))

    def node_may_have_lost_it(self) -> None:
        self._on_node = None

    async def to_node(self, ladder: Ladder, *, at_once: bool = False) -> None:
        """After a failure it tries again only now and then, unless it is wanted `at_once`."""
        if self._cluster is None or ladder.revision == self._on_node:
            return
        if self.why_behind and not at_once and time.monotonic() < self._retry_at:
            return
        # Made once, since its times move, and each change of the Node would bring another write.
        if self._record is None or self._record[0] != ladder.revision:
            self._record = ladder.revision, _record_of(ladder)
        try:
            await self._cluster.save(self._record[1])
        except ClusterError as error:
            if str(error) != self.why_behind:
                log.warning("Repair: cannot save its state on the Node: %s", error)
            self.why_behind, self._retry_at = str(error), time.monotonic() + RETRY_SECONDS
        else:
            self._on_node, self.why_behind = ladder.revision, ""

    async def confirm(self, ladder: Ladder) -> str:
        """Why the ladder is not known to be in both places, or else empty."""
        if self._cluster is None:
            return "there is no Node to save the repair on"
        self.to_file(ladder)
        if not await self._loop.confirm_saved():
            return "the state file cannot be written"
        self.node_may_have_lost_it()
        await self.to_node(ladder, at_once=True)
        return self.why_behind
