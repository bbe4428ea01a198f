"""A live copy of the objects in the cluster that bear on this node. It only ever reads."""

import asyncio
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from gpuward.cluster import dra, fleet, names
from gpuward.cluster.api_types import FORBIDDEN, NOT_FOUND, ApiError, Json
from gpuward.cluster.dra_discovery import DraDiscovery
from gpuward.cluster.reconciler import WatchedState
from gpuward.cluster.watch_set import Topic, WatchSet
from gpuward.cluster.workloads.pods import slim_pod
from gpuward.util.tasks import IMPORTING

if TYPE_CHECKING:
    from gpuward.cluster.api import Api


def _connect(kubeconfig: Path | None) -> "Api":
    with IMPORTING:
        from gpuward.cluster.api import Api  # Half a second of imports, so not on the event loop.

    return Api(kubeconfig)


class Mirror:
    """The Node, the fleet's switch and DRA's objects, and on request the pods and the slots."""

    def __init__(self, kubeconfig: Path | None, node_name: str, namespace: str) -> None:
        self._kubeconfig = kubeconfig
        self._node_name, self._namespace = node_name, namespace
        self._listeners: list[Callable[[Topic], None]] = []
        self._watches = WatchSet(self._watch_changed)
        self._discovery = DraDiscovery()
        self._slices: list[Json] = []  # Those that `_offers` were read from.
        self._offers: list[dra.Offer] = []
        self._connected = asyncio.Event()
        self._has_node = asyncio.Event()
        self.api: Api | None = None  # None until it has connected.
        self.has_read_node = False  # True once `read_node` has succeeded.

    def subscribe(self, listener: Callable[[Topic], None]) -> None:
        """`listener` is called when a topic's objects change, or its watch fails or recovers."""
        self._listeners.append(listener)

    async def run(self) -> None:
        api = self.api = await asyncio.to_thread(_connect, self._kubeconfig)
        self._watches.start(api, Topic.NODE, names.NODES_PATH, names.named(self._node_name))
        config_maps = names.config_maps_path(self._namespace)
        switch = names.named(names.FLEET_CONFIG_MAP)
        self._watches.start(api, Topic.FLEET_SWITCH, config_maps, switch)
        self._connected.set()
        try:
            await self._discovery.run(api, lambda: self._follow_dra(api))
        finally:
            self._watches.stop_all()

    async def connected(self) -> "Api":
        await self._connected.wait()
        assert self.api is not None
        return self.api

    # The objects.

    @property
    def node(self) -> Json | None:
        return next(iter(self._watches.values(Topic.NODE)), None)

    async def watched_node(self) -> Json:
        """Waits until the watch has the Node."""
        while (node := self.node) is None:
            self._has_node.clear()
            await self._has_node.wait()
        return node

    async def read_node(self) -> Json:
        """The watched Node. Without one, a plain request either gets it or raises the reason."""
        node = self.node
        if node is None:
            api = await self.connected()
            node = await asyncio.to_thread(api.get, names.node_path(self._node_name))
        self.has_read_node = True
        return node

    @property
    def expects_kubelet(self) -> bool:
        """False only for a Node that no kubelet has ever reported on."""
        node = self.node
        if node is None:
            return True
        return bool(node.get("status", {}).get("nodeInfo", {}).get("kubeletVersion"))

    @property
    def offers(self) -> list[dra.Offer]:
        if (slices := self._watches.values(Topic.SLICES)) != self._slices:
            self._slices, self._offers = slices, dra.offers_in(slices)
        return self._offers

    @property
    def rules(self) -> list[Json]:
        """Our DeviceTaintRules for the node, or none while they cannot be followed."""
        return self._watches.values(Topic.RULES) if self._watches.is_current(Topic.RULES) else []

    def pods(self) -> list[Json]:
        """The node's pods, as `slim_pod` keeps them. They are watched only once somebody asks."""
        if self.api and self.has_read_node:
            here = names.on_node(self._node_name)
            self._watches.start(self.api, Topic.PODS, names.PODS_PATH, here, slim_pod)
        return self._watches.values(Topic.PODS)

    def watch_slots(self, on: bool) -> None:
        if on and self.api:
            leases = names.leases_path(self._namespace)
            self._watches.start(self.api, Topic.SLOTS, leases, names.SLOTS_QUERY)
        else:
            self._watches.stop(Topic.SLOTS)

    def view(self, node: Json) -> WatchedState:
        """A snapshot for one reconcile, which runs on another thread."""
        watches, rules = self._watches, self._watches.get(Topic.RULES)
        return WatchedState(
            node,
            fleet_mode=fleet.mode_in(next(iter(watches.values(Topic.FLEET_SWITCH)), None)),
            # Outdated device names could put a rule on the wrong device.
            offers=self.offers if watches.is_current(Topic.SLICES) else [],
            rules_path=rules.path if rules and rules.is_current else None,
            has_rules=bool(watches.values(Topic.RULES)),
            slots=watches.values(Topic.SLOTS) if watches.is_current(Topic.SLOTS) else None,
            switch_is_watched=watches.is_current(Topic.FLEET_SWITCH),
            rules_are_hidden=self._may_have_unseen_rules(),
        )

    def _may_have_unseen_rules(self) -> bool:
        rules = self._watches.get(Topic.RULES)
        if rules is None:
            return self._discovery.paths is None
        error = rules.error
        if rules.items is None and error and error.status == FORBIDDEN:
            return False  # An agent that may not list rules has not made any either.
        return not rules.is_current

    # How far they can be trusted.

    @property
    def has_tried_node_and_switch(self) -> bool:
        return self._watches.have_tried(Topic.NODE, Topic.FLEET_SWITCH)

    @property
    def follows_node_and_switch(self) -> bool:
        topics = (Topic.NODE, Topic.FLEET_SWITCH)
        return self.has_read_node and all(self._watches.is_current(topic) for topic in topics)

    @property
    def has_synced(self) -> bool:
        """The Node has been read, and reading DRA's objects has either succeeded or failed."""
        has_tried_dra = self._watches.have_tried(Topic.SLICES, Topic.RULES)
        return self.node is not None and self._discovery.has_tried and has_tried_dra

    @property
    def is_node_fresh(self) -> bool:
        watch = self._watches.get(Topic.NODE)
        return watch is not None and (watch.is_current or watch.is_polled)

    @property
    def failures(self) -> int:
        return self._watches.failures + self._discovery.failures

    @property
    def errors(self) -> dict[str, ApiError]:
        """The error of each path that cannot be followed now."""
        errors = self._watches.errors
        if self._discovery.error:
            errors[dra.GROUP] = self._discovery.error
        return errors

    # Following changes.

    def rediscover_dra(self) -> None:
        self._discovery.repeat_now()

    def _follow_dra(self, api: "Api") -> None:
        """Moves DRA's watches to the paths that discovery has last found."""
        paths = self._discovery.paths or dra.Paths()
        for topic, path, query in (
            (Topic.SLICES, paths.slices, names.on_node(self._node_name)),
            (Topic.RULES, paths.rules, dra.own_rules_query(self._node_name)),
        ):
            watch = self._watches.get(topic)
            if watch and watch.path != path:
                self._watches.stop(topic)
            if path:
                self._watches.start(api, topic, path, query)
        self._tell_listeners(Topic.SLICES)

    def _watch_changed(self, topic: Topic) -> None:
        if topic is Topic.NODE:
            self._has_node.set()
        watch = self._watches.get(topic)
        error = watch.error if watch else None
        if topic in (Topic.SLICES, Topic.RULES) and error and error.status == NOT_FOUND:
            self.rediscover_dra()  # An upgrade may have dropped this version of the API.
        self._tell_listeners(topic)

    def _tell_listeners(self, topic: Topic) -> None:
        for listener in self._listeners:
            listener(topic)
