"""Caps how many nodes are tainted, with no controller: each must first create one of N Leases.

Such a Lease is a slot. Creating a name is atomic, so racing agents cannot share one. Agents that
only observe take slots of their own kind, which show what enforcing would do and block no taint.
"""

import random
import time
from typing import TYPE_CHECKING

from msgspec import Struct

from gpuward.cluster import names
from gpuward.cluster.api_types import CONFLICT, ApiError, Json
from gpuward.model.quarantine import Mode

if TYPE_CHECKING:
    from gpuward.cluster.api import Api

NAME_PREFIXES = {Mode.ENFORCE: "gpuward-slot", Mode.OBSERVE: "gpuward-observed"}
MOST_CANDIDATES = 1000
# After finding the budget full, a node assumes that it still is, and sends no request. It does so
# for this long while it has no working watch of the slots.
UNWATCHED_SECONDS = 20.0
# While a watch shows no room, it still asks again after a random time in this range: the cap grows
# with the DaemonSet, which is not watched.
WATCHED_SECONDS = (300.0, 600.0)


class BudgetLimits(Struct, frozen=True):
    """The settings that give the budget its size."""

    max_nodes: int = 10
    max_percent: float = 10
    pool_label: str | None = None

    def cap_for(self, agents: list[Json]) -> int:
        """How many slots a pool has. `agents` are the agents' DaemonSets, if there are any."""
        if not agents:
            return self.max_nodes
        statuses = (daemon_set.get("status", {}) for daemon_set in agents)
        size = sum(status.get("desiredNumberScheduled", 0) for status in statuses)
        return min(self.max_nodes, max(int(size * self.max_percent / 100), 1))

    def pool_of(self, node: Json) -> str:
        label = self.pool_label
        return (
            names.digest(label, names.labels_of(node).get(label, ""))
            if label
            else names.WHOLE_FLEET_POOL
        )


def runs_agents(daemon_set: Json) -> bool:
    label = names.labels_of(daemon_set).get("app.kubernetes.io/name")
    return names.COMPONENT in (daemon_set["metadata"]["name"], label)


def agents_daemon_sets(api: "Api", namespace: str) -> list[Json]:
    return list(filter(runs_agents, api.list(f"/apis/apps/v1/namespaces/{namespace}/daemonsets")))


def kind_of(lease: Json) -> str | None:
    return names.labels_of(lease).get(names.BUDGET_LABEL)


class Budget:
    """One node's side of the budget. The methods that send requests block."""

    def __init__(self, api: "Api", namespace: str, limits: BudgetLimits) -> None:
        self._api, self._namespace, self._limits = api, namespace, limits
        self._path = names.leases_path(namespace)
        self._ours: list[Json] | None = None  # This node's slots, or None while they are unknown.
        self._refused_at: float | None = None
        self._watched_seconds = random.uniform(*WATCHED_SECONDS)
        self.cap: int | None = None  # As it was when a slot was last asked for.

    def holds(self, kind: Mode) -> bool:
        return any(kind_of(lease) == kind for lease in self._ours or ())

    @property
    def kinds_held(self) -> frozenset[Mode] | None:
        """None while that is not known."""
        if self._ours is None:
            return None
        return frozenset(kind for kind in Mode if self.holds(kind))

    @property
    def may_hold_any(self) -> bool:
        return self._ours != []

    def forget(self) -> None:
        """Someone else may have changed this node's slots, so they must be listed again."""
        self._ours = None

    def list_slots(self, node: Json) -> list[Json]:
        """Every node's slots. It also finds out which of them are this node's."""
        self.forget()
        leases = list(self._api.list(self._path, names.SLOTS_QUERY))
        name, uid = node["metadata"]["name"], node["metadata"]["uid"]
        mine = [lease for lease in leases if lease["spec"].get("holderIdentity") == name]
        for lease in mine:
            # From a deleted Node of our name: the garbage collector is about to take it.
            if all(owner["uid"] != uid for owner in lease["metadata"].get("ownerReferences", [])):
                self._api.delete(self._path, lease)
                leases.remove(lease)
        self._ours = [lease for lease in mine if lease in leases]
        return leases

    def take(self, node: Json, kind: Mode, slots: list[Json] | None, *, in_use: bool) -> bool:
        """Tries to get a slot. `slots` is what `list_slots` has just found, if it was called.

        `in_use` says that the node is tainted already, so it keeps its slot even above the cap.
        """
        self._refused_at = None
        cap = self.cap = self._limits.cap_for(agents_daemon_sets(self._api, self._namespace))
        counted = self._counted(node, kind, self.list_slots(node) if slots is None else slots)
        if not self.holds(kind):
            self._compete(node, kind, counted, cap)
        elif len(counted) > cap and not in_use:
            self.give_back(keep=None)  # A crash left it unused, and the cap was lowered since.
        if not self.holds(kind):
            self._refused_at = time.monotonic()
        return self.holds(kind)

    def is_still_full(self, node: Json, kind: Mode, watched: list[Json] | None) -> bool:
        """Whether the last refusal can be assumed to hold.

        It sends no request, since a whole fleet may be waiting. A wrong yes only delays a taint.
        """
        if self._refused_at is None or self.cap is None or self.may_hold_any:
            return False
        age = time.monotonic() - self._refused_at
        if watched is None:
            return age < UNWATCHED_SECONDS
        return age < self._watched_seconds and len(self._counted(node, kind, watched)) >= self.cap

    def give_back(self, keep: Mode | None) -> None:
        """Deletes all of this node's known slots, except one of the kind `keep`."""
        if not self._ours:
            return
        kept = [lease for lease in self._ours if keep and kind_of(lease) == keep][:1]
        spare = [lease for lease in self._ours if lease not in kept]
        self.forget()  # In case a request fails.
        for lease in spare:
            self._api.delete(self._path, lease)
        self._ours = kept

    def _compete(self, node: Json, kind: Mode, counted: set[str], cap: int) -> None:
        """Tries free names at random. After a lost race it lists again: others have gone too."""
        prefix = f"{NAME_PREFIXES[kind]}-{self._limits.pool_of(node)}"
        lost: set[str] = set()
        while not self.holds(kind):
            # Slots above a lowered cap still count, so no more names are offered than fit.
            room = min(max(cap - len(counted), 0), MOST_CANDIDATES)
            numbered = (f"{prefix}-{number}" for number in range(len(counted) + room))
            free = [name for name in numbered if name not in counted][:room]
            untried = [name for name in free if name not in lost]
            if not untried:
                return
            name = random.choice(untried)
            if not self._create(name, node, kind):
                lost.add(name)
                counted = self._counted(node, kind, self.list_slots(node))

    def _counted(self, node: Json, kind: Mode, leases: list[Json]) -> set[str]:
        """The names of the slots that count against the cap, for a node that wants this kind."""
        pool = self._limits.pool_of(node)
        return {
            lease["metadata"]["name"]
            for lease in leases
            if names.labels_of(lease).get(names.POOL_LABEL) == pool
            and kind_of(lease) in (Mode.ENFORCE, kind)
        }

    def _create(self, name: str, node: Json, kind: Mode) -> bool:
        """False if another has taken the name first."""
        labels = {names.BUDGET_LABEL: kind.value, names.POOL_LABEL: self._limits.pool_of(node)}
        lease = {
            "metadata": {"name": name, "labels": labels, "ownerReferences": names.owned_by(node)},
            "spec": {"holderIdentity": node["metadata"]["name"]},
        }
        before = self._ours or []
        self.forget()  # A request that times out may still have created it.
        try:
            self._ours = [*before, self._api.create_in(self._namespace, self._path, lease)]
        except ApiError as error:
            if error.status != CONFLICT:
                raise
            self._ours = before
        return len(self._ours) > len(before)
