"""The fleet-wide cap, with no controller: a node must create one of N Leases before it is tainted.

Creating a name is atomic, so racing agents cannot share a slot. Agents that only observe take
slots of their own kind, which show what enforcing would do and hold up nobody who enforces.
"""

import random
from typing import TYPE_CHECKING, NamedTuple

from msgspec import Struct

from gpuward.cluster import names
from gpuward.cluster.errors import CONFLICT, ApiError, Json

if TYPE_CHECKING:
    from gpuward.cluster.api import Api

ENFORCE, OBSERVE = "enforce", "observe"
MOST_CANDIDATES = 50


class Limits(Struct, frozen=True):
    max_nodes: int = 10
    max_percent: float = 10
    pool_label: str | None = None


class Usage(NamedTuple):
    granted: bool
    used: int
    cap: int


class Budget:
    """Every method blocks. `ours` is None while it is not known which slots this node holds."""

    def __init__(self, api: "Api", namespace: str, limits: Limits) -> None:
        self._api, self._namespace, self._limits = api, namespace, limits
        self.path = names.leases_path(namespace)
        self.ours: list[Json] | None = None

    def holds(self, kind: str) -> bool:
        return any(_kind(lease) == kind for lease in self.ours or ())

    def look(self, node: Json) -> list[Json]:
        self.ours = None
        leases = list(self._api.list(self.path, {"labelSelector": names.BUDGET_LABEL}))
        name, uid = node["metadata"]["name"], node["metadata"]["uid"]
        mine = [lease for lease in leases if lease["spec"].get("holderIdentity") == name]
        for lease in mine:
            # From a deleted Node of our name: the garbage collector is about to take it.
            if all(owner["uid"] != uid for owner in lease["metadata"].get("ownerReferences", [])):
                self._api.delete(self.path, lease)
                leases.remove(lease)
        self.ours = [lease for lease in mine if lease in leases]
        return leases

    def take(self, node: Json, kind: str, *, in_use: bool = False) -> Usage:
        """`in_use`: the node is tainted already, so a slot that it holds is its by right."""
        cap, pool = self._cap(), self._pool_of(node)
        leases = self.look(node)
        counted = [
            lease
            for lease in leases
            if names.labels_of(lease).get(names.POOL_LABEL) == pool
            and _kind(lease) in (ENFORCE, kind)
        ]
        if self.holds(kind):
            # A crash may have left it unused, and the cap may have been lowered since.
            if in_use or len(counted) <= cap:
                return Usage(True, len(counted), cap)
            self.give_back(keep=None)
            return Usage(False, len(counted) - 1, cap)
        taken = {lease["metadata"]["name"] for lease in counted}
        stem = f"gpuward-{'slot' if kind == ENFORCE else 'observed'}-{pool}"
        # Slots above a lowered cap still count, so only as many are offered as there is room for.
        room = min(max(cap - len(counted), 0), MOST_CANDIDATES)
        numbered = (f"{stem}-{number}" for number in range(len(taken) + room))
        free = [name for name in numbered if name not in taken][:room]
        for name in random.sample(free, len(free)):
            if self._create(name, node, kind, pool):
                return Usage(True, len(counted) + 1, cap)
        if len(counted) + room < cap:
            raise ApiError(CONFLICT, "other agents took the slots that were tried")
        return Usage(False, max(len(counted), cap), cap)

    def give_back(self, keep: str | None) -> None:
        """Every slot but one of the kind `keep`."""
        kept = [lease for lease in self.ours or () if _kind(lease) == keep][:1]
        spare, self.ours = [lease for lease in self.ours or () if lease not in kept], None
        for lease in spare:
            self._api.delete(self.path, lease)
        self.ours = kept

    def _cap(self) -> int:
        path = f"/apis/apps/v1/namespaces/{self._namespace}/daemonsets"
        sizes = [
            found.get("status", {}).get("desiredNumberScheduled", 0)
            for found in self._api.list(path)
            if names.COMPONENT
            in (found["metadata"]["name"], names.labels_of(found).get("app.kubernetes.io/name"))
        ]
        if not sizes:
            return self._limits.max_nodes
        return min(self._limits.max_nodes, max(int(sum(sizes) * self._limits.max_percent / 100), 1))

    def _pool_of(self, node: Json) -> str:
        label = self._limits.pool_label
        return names.digest(label, names.labels_of(node).get(label, "")) if label else "all"

    def _create(self, name: str, node: Json, kind: str, pool: str) -> bool:
        labels = {names.BUDGET_LABEL: kind, names.POOL_LABEL: pool}
        lease = {
            "metadata": {"name": name, "labels": labels, "ownerReferences": names.owned_by(node)},
            "spec": {"holderIdentity": node["metadata"]["name"]},
        }
        before, self.ours = self.ours or [], None  # A request that times out may still be obeyed.
        try:
            self.ours = [*before, self._api.create_in(self._namespace, self.path, lease)]
        except ApiError as error:
            if error.status != CONFLICT:
                raise
            self.ours = before
        return len(self.ours) > len(before)


def _kind(lease: Json) -> str | None:
    return names.labels_of(lease).get(names.BUDGET_LABEL)
