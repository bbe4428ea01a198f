"""The fleet-wide cap, with no controller: a node must create one of N Leases before it is tainted.

Creating a name is atomic, so racing agents cannot share a slot. Agents that only observe take
slots of their own kind, which show what enforcing would do and hold up nobody who enforces.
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

STEMS = {Mode.ENFORCE: "gpuward-slot", Mode.OBSERVE: "gpuward-observed"}
MOST_CANDIDATES = 1000
# How long a refusal is believed: until a watch of the slots starts, and while that shows no room.
# The latter ends too, because the cap grows with the DaemonSet.
UNWATCHED_SECONDS, WATCHED_SECONDS = 20.0, (300.0, 600.0)


class Limits(Struct, frozen=True):
    max_nodes: int = 10
    max_percent: float = 10
    pool_label: str | None = None

    def cap_for(self, agents: list[Json]) -> int:
        """`agents` are the agents' DaemonSets, if there are any."""
        size = sum(one.get("status", {}).get("desiredNumberScheduled", 0) for one in agents)
        share = max(int(size * self.max_percent / 100), 1) if agents else self.max_nodes
        return min(self.max_nodes, share)

    def pool_of(self, node: Json) -> str:
        label = self.pool_label
        return names.digest(label, names.labels_of(node).get(label, "")) if label else "all"


def runs_agents(daemon_set: Json) -> bool:
    label = names.labels_of(daemon_set).get("app.kubernetes.io/name")
    return names.COMPONENT in (daemon_set["metadata"]["name"], label)


def agents_daemon_sets(api: "Api", namespace: str) -> list[Json]:
    return list(filter(runs_agents, api.list(f"/apis/apps/v1/namespaces/{namespace}/daemonsets")))


def kind_of(lease: Json) -> str | None:
    return names.labels_of(lease).get(names.BUDGET_LABEL)


class Budget:
    """`ours` is None while it is not known which slots this node holds, and so is `cap`."""

    def __init__(self, api: "Api", namespace: str, limits: Limits) -> None:
        self._api, self._namespace, self._limits = api, namespace, limits
        self._refused_at: float | None = None
        self._patience = random.uniform(*WATCHED_SECONDS)
        self.path = names.leases_path(namespace)
        self.ours: list[Json] | None = None
        self.cap: int | None = None

    def holds(self, kind: Mode) -> bool:
        return any(kind_of(lease) == kind for lease in self.ours or ())

    def look(self, node: Json) -> list[Json]:
        """Everyone's slots. Blocks."""
        self.ours = None
        leases = list(self._api.list(self.path, names.SLOTS_QUERY))
        name, uid = node["metadata"]["name"], node["metadata"]["uid"]
        mine = [lease for lease in leases if lease["spec"].get("holderIdentity") == name]
        for lease in mine:
            # From a deleted Node of our name: the garbage collector is about to take it.
            if all(owner["uid"] != uid for owner in lease["metadata"].get("ownerReferences", [])):
                self._api.delete(self.path, lease)
                leases.remove(lease)
        self.ours = [lease for lease in mine if lease in leases]
        return leases

    def take(self, node: Json, kind: Mode, slots: list[Json] | None, *, in_use: bool) -> bool:
        """Blocks. `slots` is what `look` has just found, if it was called.

        `in_use`: the node is tainted already, so a slot that it holds is its by right.
        """
        self._refused_at = None
        cap = self.cap = self._limits.cap_for(agents_daemon_sets(self._api, self._namespace))
        counted = self._counted(node, kind, self.look(node) if slots is None else slots)
        if not self.holds(kind):
            self._compete(node, kind, counted, cap)
        elif len(counted) > cap and not in_use:
            self.give_back(keep=None)  # A crash left it unused, and the cap was lowered since.
        if not self.holds(kind):
            self._refused_at = time.monotonic()
        return self.holds(kind)

    def is_still_full(self, node: Json, kind: Mode, watched: list[Json] | None) -> bool:
        """With no request, since a whole fleet may be waiting. Old news can only delay a taint."""
        if self._refused_at is None or self.cap is None or self.ours != []:
            return False
        age = time.monotonic() - self._refused_at
        if watched is None:
            return age < UNWATCHED_SECONDS
        return age < self._patience and len(self._counted(node, kind, watched)) >= self.cap

    def give_back(self, keep: Mode | None) -> None:
        """Every slot but one of the kind `keep`. Blocks."""
        kept = [lease for lease in self.ours or () if keep and kind_of(lease) == keep][:1]
        spare, self.ours = [lease for lease in self.ours or () if lease not in kept], None
        for lease in spare:
            self._api.delete(self.path, lease)
        self.ours = kept

    def _compete(self, node: Json, kind: Mode, counted: set[str], cap: int) -> None:
        """The loser of a race looks again, as the other free names have probably gone too."""
        stem, lost = f"{STEMS[kind]}-{self._limits.pool_of(node)}", set[str]()
        while not self.holds(kind):
            # Slots above a lowered cap still count, so no more names are offered than fit.
            room = min(max(cap - len(counted), 0), MOST_CANDIDATES)
            numbered = (f"{stem}-{number}" for number in range(len(counted) + room))
            free = [name for name in numbered if name not in counted][:room]
            if not (untried := [name for name in free if name not in lost]):
                return
            name = random.choice(untried)
            if not self._create(name, node, kind):
                lost.add(name)
                counted = self._counted(node, kind, self.look(node))

    def _counted(self, node: Json, kind: Mode, leases: list[Json]) -> set[str]:
        pool = self._limits.pool_of(node)
        return {
            lease["metadata"]["name"]
            for lease in leases
            if names.labels_of(lease).get(names.POOL_LABEL) == pool
            and kind_of(lease) in (Mode.ENFORCE, kind)
        }

    def _create(self, name: str, node: Json, kind: Mode) -> bool:
        labels = {names.BUDGET_LABEL: kind.value, names.POOL_LABEL: self._limits.pool_of(node)}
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
