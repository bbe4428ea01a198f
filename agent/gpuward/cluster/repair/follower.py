"""Tells a repair when to look again. It watches nothing while no repair is wanted."""

import asyncio
from collections.abc import Callable

from gpuward.cluster import names
from gpuward.cluster.api_types import Json
from gpuward.cluster.budget import herd_delay
from gpuward.cluster.mirror import Mirror
from gpuward.cluster.node_sync import NodeSync
from gpuward.cluster.repair import pods
from gpuward.cluster.watch_set import Topic, WatchSet

# While the Leases cannot be watched, a waiting node asks again this often.
UNWATCHED_SECONDS = 20.0


class Follower:
    """Wakes the repair on a relevant change of the Node, its pods or the repair Leases."""

    def __init__(self, mirror: Mirror, sync: NodeSync) -> None:
        self._mirror, self._sync = mirror, sync
        self._watches = WatchSet(self._watch_changed)
        self._wake: Callable[[], None] | None = None
        self._seen: object = None
        self._timer: asyncio.TimerHandle | None = None
        self._rivals = 1  # How many nodes may be waiting for a Lease.
        mirror.subscribe(lambda _topic: self._check())
        sync.on_reconciled = self._check

    def follow(self, wake: Callable[[], None] | None) -> None:
        was_following, self._wake = self._wake is not None, wake
        if wake is None:
            self._watches.stop(Topic.PODS)
            self.leave_queue()
        elif not was_following:
            self._seen = self._fingerprint()
            self._watch_pods()

    def queue(self, rivals: int) -> None:
        """Watches the Leases, once none has been found free."""
        self._rivals = rivals
        if self._wake and (api := self._mirror.api):
            path = names.leases_path(self._sync.options.namespace)
            self._watches.start(api, Topic.SLOTS, path, names.REPAIR_LEASES_QUERY)
            self._wake_in(UNWATCHED_SECONDS)

    def leave_queue(self) -> None:
        self._watches.stop(Topic.SLOTS)
        if self._timer:
            self._timer.cancel()

    def shows_no_room(self) -> bool:
        """Whether the watch shows that other nodes have all the Leases."""
        leases, options = self._watches.values(Topic.SLOTS), self._sync.options
        holders = [names.holder_of(lease) for lease in leases]
        is_full = len(leases) >= self._sync.repair_cap and options.node not in holders
        return is_full and self._watches.is_current(Topic.SLOTS)

    def _watch_pods(self) -> None:
        options = self._sync.options

        def slim(pod: Json) -> Json:
            """Only a change in what is kept wakes the repair."""
            named = {key: pod["metadata"][key] for key in ("namespace", "name")}
            about = None if pods.has_finished(pod) else pods.describe(pod, options.namespace)
            return {"metadata": named, "about": about}

        if api := self._mirror.api:
            self._watches.start(api, Topic.PODS, names.PODS_PATH, names.on_node(options.node), slim)

    def _watch_changed(self, topic: Topic) -> None:
        if topic is Topic.PODS:
            self._tell()
        elif self._watches.get(Topic.SLOTS) and not self.shows_no_room():
            self._wake_in(herd_delay(self._rivals))

    def _wake_in(self, seconds: float) -> None:
        loop = asyncio.get_running_loop()
        if timer := self._timer:
            if not timer.cancelled() and timer.when() <= loop.time() + seconds:
                return
            timer.cancel()
        self._timer = loop.call_later(seconds, self._wake_if_room)

    def _wake_if_room(self) -> None:
        self._timer = None
        if not self.shows_no_room():
            self._tell()

    def _check(self) -> None:
        if self._wake is None:
            return
        self._watch_pods()  # It may not have been connected before.
        before, self._seen = self._seen, self._fingerprint()
        if before != self._seen:
            self._tell()

    def _tell(self) -> None:
        if self._wake:
            self._wake()

    def _fingerprint(self) -> object:
        """What a `Look` depends on. Heartbeats and the record's text are not in it."""
        mirror, node = self._mirror, self._mirror.node
        if node is None:
            return None
        annotations = names.annotations_of(node)
        return (
            node["metadata"]["uid"],
            names.labels_of(node),
            names.taints_of(node),
            annotations.get(names.OVERRIDE_ANNOTATION),
            names.REPAIR_ANNOTATION in annotations,
            mirror.view(node).fleet_mode,
            mirror.follows_node_and_switch,
            self._sync.role_and_slot(node),
            self._sync.repair_cap,
        )
