"""Which budgets a node must fit in, and how large they are.

Every node is in the fleet's budget, or with `pool_label` in that of its label's value. An entry of
`pools` that sets a limit has a second one, so its nodes need a slot in both.
"""

import math
from collections.abc import Iterable
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

from msgspec import Struct

from gpuward.cluster import names
from gpuward.cluster.api_types import Json
from gpuward.config.pools import Pool, pool_for
from gpuward.config.schema import InForce
from gpuward.model.quarantine import Mode

if TYPE_CHECKING:
    from gpuward.cluster.api import Api

NODES_IN_A_PAGE = 20  # A Node is large, and the agent's memory is small.
_LIMITS = ("max_nodes", "max_percent", "network_percent")


class BudgetId(NamedTuple):
    """One budget, as its Leases are labelled and named."""

    name: str
    is_a_pools: bool = False  # It is that of an entry of `pools`.

    def label_for(self, kind: Mode) -> str:
        """A pool's differ, so that agents which know no pools never take them for the fleet's."""
        return f"pool-{kind}" if self.is_a_pools else kind.value

    def lease_name(self, kind: Mode, number: int) -> str:
        stem = "slot" if kind is Mode.ENFORCE else "observed"
        return f"gpuward-{'pool-' if self.is_a_pools else ''}{stem}-{self.name}-{number}"


def budget_of(lease: Json) -> BudgetId:
    labels = names.labels_of(lease)
    is_a_pools = labels.get(names.BUDGET_LABEL, "").startswith("pool-")
    return BudgetId(labels.get(names.POOL_LABEL, ""), is_a_pools)


def kind_of(lease: Json) -> str:
    """The mode of the agent that has taken it."""
    return names.labels_of(lease).get(names.BUDGET_LABEL, "").removeprefix("pool-")


class Cap(NamedTuple):
    """The size of one budget."""

    nodes: int
    # A node that has failed only by its network gets a slot while fewer than this many are in use.
    for_network: int

    @classmethod
    def of(cls, nodes: int, network_percent: float) -> "Cap":
        return cls(nodes, int(nodes * network_percent / 100))


def _cap(max_nodes: int, max_percent: float, size: int) -> int:
    return min(max_nodes, max(int(size * max_percent / 100), 1))


class PoolLimits(Struct, frozen=True):
    """The limits that an entry of `pools` sets. None leaves it to the fleet's budget."""

    name: str
    max_nodes: int | None = None
    max_percent: float | None = None
    network_percent: float | None = None

    @classmethod
    def of(cls, pool: Pool) -> "PoolLimits":
        return cls(pool.name, *(pool.changes.get(f"quarantine.{key}") for key in _LIMITS))

    @property
    def has_a_budget(self) -> bool:
        return self != PoolLimits(self.name)


class BudgetLimits(Struct, frozen=True):
    """The settings that give the budgets their sizes."""

    max_nodes: int = 10
    max_percent: float = 10
    pool_label: str | None = None
    network_percent: float = 50
    pools: tuple[Pool, ...] = ()
    pool: Pool | None = None  # The one of them that this node is in.

    @classmethod
    def of(cls, in_force: InForce) -> "BudgetLimits":
        fleet = in_force.fleet.quarantine
        return cls(
            fleet.max_nodes,
            fleet.max_percent,
            fleet.pool_label,
            fleet.network_percent,
            tuple(in_force.fleet.pools or ()),
            in_force.pool,
        )

    def cap_for(self, agents: list[Json]) -> int:
        """The size of the fleet's budget. `agents` are the agents' DaemonSets, if there are any."""
        if not agents:
            return self.max_nodes
        statuses = (daemon_set.get("status", {}) for daemon_set in agents)
        size = sum(status.get("desiredNumberScheduled", 0) for status in statuses)
        return _cap(self.max_nodes, self.max_percent, size)

    def cap_for_pool(self, pool: Pool, fleet_cap: int, nodes: Iterable[Json]) -> Cap:
        """`nodes` include the pool's. They are read only for a percentage, and only while more of
        them could raise the cap."""
        own = PoolLimits.of(pool)
        # With `pool_label` a pool may reach into several budgets, and so have more than one holds.
        cap = fleet_cap if own.max_nodes is None else own.max_nodes
        cap = cap if self.pool_label else min(cap, fleet_cap)
        if own.max_percent is not None:
            enough = math.ceil((cap + 1) * 100 / own.max_percent) if own.max_percent else 0
            members = (node for node in nodes if self.pool_for(node) == pool)
            cap = _cap(cap, own.max_percent, sum(1 for _ in islice(members, min(enough, 10**6))))
        percent = self.network_percent if own.network_percent is None else own.network_percent
        return Cap.of(cap, percent)

    def pool_for(self, node: Json) -> Pool | None:
        return pool_for(self.pools, names.labels_of(node))

    def fleet_budget(self, node: Json) -> BudgetId:
        if label := self.pool_label:
            return BudgetId(names.digest(label, names.labels_of(node).get(label, "")))
        return BudgetId(names.WHOLE_FLEET_POOL)

    def budgets_for(self, node: Json) -> list[BudgetId]:
        """In the order in which their slots are taken: the fleet's last, as all compete for it."""
        fleet = self.fleet_budget(node)
        if self.pool and PoolLimits.of(self.pool).has_a_budget:
            return [BudgetId(self.pool.name, is_a_pools=True), fleet]
        return [fleet]

    def read_caps(self, api: "Api", namespace: str, node: Json) -> dict[BudgetId, Cap]:
        """The size of each of `budgets_for`, in that order. Blocks."""
        fleet_cap = self.cap_for(agents_daemon_sets(api, namespace))
        caps = {}
        for budget in self.budgets_for(node):
            if self.pool and budget.is_a_pools:
                selector = ",".join(f"{key}={value}" for key, value in self.pool.match.items())
                nodes = api.list(names.NODES_PATH, {"labelSelector": selector}, NODES_IN_A_PAGE)
                caps[budget] = self.cap_for_pool(self.pool, fleet_cap, nodes)
            else:
                caps[budget] = Cap.of(fleet_cap, self.network_percent)
        return caps


def runs_agents(daemon_set: Json) -> bool:
    label = names.labels_of(daemon_set).get("app.kubernetes.io/name")
    return names.COMPONENT in (daemon_set["metadata"]["name"], label)


def agents_daemon_sets(api: "Api", namespace: str) -> list[Json]:
    return list(filter(runs_agents, api.list(f"/apis/apps/v1/namespaces/{namespace}/daemonsets")))
