"""`RepairCluster` on a real API server."""

import asyncio
import threading
import time
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, TypeVar

from gpuward.cluster.api_types import FORBIDDEN, ApiError, Json
from gpuward.cluster.mirror import Mirror
from gpuward.cluster.node_sync import NodeSync
from gpuward.cluster.reconciler import Reconciler
from gpuward.cluster.repair import operands, pool
from gpuward.cluster.repair import record as annotation
from gpuward.cluster.repair.eviction import Evictor
from gpuward.cluster.repair.follower import Follower
from gpuward.cluster.repair.interface import ClusterError, Eviction, Look, Pod, PoolCount, Record
from gpuward.cluster.repair.leases import RepairLeases
from gpuward.cluster.repair.look import Looker
from gpuward.cluster.repair.node_writes import SWITCHED_OFF, NodeWrites

if TYPE_CHECKING:
    from gpuward.cluster.api import Api

T = TypeVar("T")

# While most of a pool has failed, all its agents keep counting. So such a count is reused: for this
# long for each Node that it had to read, up to a minute.
COUNT_SECONDS_PER_NODE, LONGEST_COUNT_SECONDS = 0.1, 60.0
_UNCONFIRMED = "?"  # In place of the record's text, after a write that may or may not have arrived.


class _Parts:
    """The objects that send requests. They can be made only once the mirror has connected."""

    def __init__(self, api: "Api", namespace: str, reconciler: Reconciler) -> None:
        self.api, self.reconciler = api, reconciler
        self.leases = RepairLeases(api, namespace)
        self.looker = Looker(api, namespace, reconciler, self.leases)
        self.writes = NodeWrites(api, namespace, reconciler)
        self.evictor = Evictor(api)


class Repairs:
    """See `RepairCluster`. Its requests run on threads, one call at a time."""

    def __init__(self, mirror: Mirror, sync: NodeSync) -> None:
        self._mirror, self._sync = mirror, sync
        self._follower = Follower(mirror, sync)
        self._made: _Parts | None = None
        # A thread outlives a call that is cancelled, and the next call must not overtake it.
        self._one_at_a_time = threading.Lock()
        self._saved: str | None = None  # The record as this process last wrote it.
        self._has_saved = False
        self._may_have_paused = False
        self._count: tuple[float, PoolCount] | None = None  # With the time until which it is kept.

    def follow(self, wake: Callable[[], None] | None) -> None:
        self._follower.follow(wake)

    def is_standby(self) -> bool:
        node, reconciler = self._mirror.node, self._sync.reconciler
        return bool(node and (reconciler is None or reconciler.role.is_anothers(node)))

    async def record(self) -> Record | None:
        return annotation.record_on(await self._mirror.watched_node())

    async def save(self, record: Record | None) -> None:
        text, node = annotation.text_of(record), self._watched_node()
        if record is None:
            await self.release_lease()
        # The watch trails our own writes, so both must agree.
        if annotation.text_on(node) == text and (not self._has_saved or self._saved == text):
            return
        if text is not None and annotation.text_on(node) is None and self._sync.is_switched_off:
            raise ClusterError(SWITCHED_OFF)  # With no request: this may go on for days.
        self._has_saved, self._saved = True, _UNCONFIRMED
        await self._call("save the repair on the Node", lambda parts: parts.writes.save(text))
        self._saved = text
        self._sync.wake()  # Its watch may be failing.

    async def look(self) -> Look:
        options, view = self._sync.options, self._mirror.view(self._watched_node())
        cap = self._sync.repair_cap
        look = await self._call(
            "read the cluster", lambda parts: parts.looker.look(options, view, cap)
        )
        if look.has_slot and not (look.has_lease or look.is_lease_free):
            self._follower.queue(self._parts().looker.tainted_nodes)
        if (look.is_node_tainted or look.tainted_cards) and not look.has_slot:
            self._sync.wake()  # Someone has deleted the slot, and the reconciler takes a new one.
        return look

    async def count_failed(self) -> PoolCount:
        if self._count and time.monotonic() < self._count[0]:
            return self._count[1]
        limits, node = self._sync.options.limits, self._watched_node()
        count = await self._call(
            "count the failed nodes", lambda parts: pool.count_failed(parts.api, limits, node)
        )
        if 2 * count.failed > count.nodes > 2:
            seconds = min(count.nodes * COUNT_SECONDS_PER_NODE, LONGEST_COUNT_SECONDS)
            self._count = time.monotonic() + seconds, count
        return count

    async def take_lease(self) -> bool:
        if self._follower.shows_no_room():
            return False
        cap = self._sync.repair_cap
        self._expect_a_record()
        is_taken = await self._call(
            "take a repair Lease", lambda parts: parts.leases.take(parts.writes.mark(), cap)
        )
        if is_taken:
            self._follower.leave_queue()
        else:
            self._follower.queue(self._parts().looker.tainted_nodes)
        return is_taken

    async def release_lease(self) -> None:
        self._follower.leave_queue()
        await self.restore_operands()
        if self._made and self._made.leases.is_held is False:
            return
        if (
            self._has_saved
            or annotation.text_on(self._watched_node()) is not None
            or self._has_lease()
        ):
            await self._call(
                "give back the repair Lease",
                lambda parts: parts.leases.give_back(parts.writes.own_node()),
            )

    async def evict(self, pods: Collection[Pod]) -> list[Eviction]:
        return await self._call("evict pods", lambda parts: parts.evictor.evict(pods))

    async def pause_operands(self, operands: Collection[str]) -> None:
        self._may_have_paused = True
        self._expect_a_record()
        await self._call(
            "pause the GPU Operator's pods", lambda parts: parts.writes.pause(operands)
        )

    async def restore_operands(self) -> None:
        if self._may_have_paused or operands.paused(self._watched_node()):
            await self._call(
                "restore the GPU Operator's pods", lambda parts: parts.writes.restore()
            )
            self._may_have_paused = False

    def _expect_a_record(self) -> None:
        """The next call adds an empty record if there is none, which `save` must later remove."""
        if self._saved is None:
            self._has_saved, self._saved = True, _UNCONFIRMED

    def _has_lease(self) -> bool:
        return bool(self._made and self._made.leases.is_held)

    def _watched_node(self) -> Json:
        if node := self._mirror.node:
            return node
        raise ClusterError(f"Node {self._sync.options.node} has not been read from the API server")

    def _parts(self) -> _Parts:
        if self._made is None:
            api, reconciler = self._mirror.api, self._sync.reconciler
            if api is None or reconciler is None:
                raise ClusterError("the agent has not connected to the API server yet")
            self._made = _Parts(api, self._sync.options.namespace, reconciler)
        return self._made

    async def _call(self, purpose: str, blocking: Callable[[_Parts], T]) -> T:
        parts = self._parts()

        def in_turn() -> T:
            with self._one_at_a_time:
                return blocking(parts)

        try:
            return await asyncio.to_thread(in_turn)
        except ApiError as error:
            text = f"cannot {purpose}: {error}"
            if error.status == FORBIDDEN:
                text += "; upgrade the chart or the manifest, whose rights docs/security.md lists"
            raise ClusterError(text) from None
