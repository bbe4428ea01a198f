"""How much of each budget is in use, from the Leases. No I/O."""

from collections import Counter

from msgspec import Struct

from gpuward.cluster import names
from gpuward.cluster.api_types import Json
from gpuward.cluster.budget_limits import BudgetId, BudgetLimits, PoolLimits, budget_of, kind_of
from gpuward.model.quarantine import Mode


class FleetBudget(Struct, frozen=True):
    """The use of the fleet's budget, or of that of one value of `pool_label`."""

    name: str
    used: int
    observed: int  # The further slots that are held by agents in observe mode.


class PoolBudget(Struct, frozen=True):
    """One entry of `pools`, and the use of its own budget."""

    name: str
    nodes: int | None  # None where the agents' settings are not known, as is `cap`.
    cap: int | None  # Also None for a pool that has no budget of its own.
    used: int
    observed: int


def is_observed(lease: Json) -> bool:
    return kind_of(lease) == Mode.OBSERVE


def _count(leases: list[Json]) -> tuple[Counter[BudgetId], Counter[BudgetId]]:
    """The slots that are used, and those that are only observed."""
    observed = Counter(budget_of(lease) for lease in leases if is_observed(lease))
    return Counter(map(budget_of, leases)) - observed, observed


def of_the_fleet(
    leases: list[Json], nodes: list[Json], limits: BudgetLimits | None
) -> list[FleetBudget]:
    """The fleet's budget, or one for each value of `pool_label`, if it has a slot in use."""
    # A Lease has only a digest of its label's value, so the name is found again from the Nodes.
    titles = {}
    if limits and limits.pool_label:
        for node in nodes:
            value = names.labels_of(node).get(limits.pool_label, "")
            titles[limits.fleet_budget(node)] = f"{limits.pool_label}={value}"
    used, observed = _count(leases)
    found = (
        FleetBudget(titles.get(budget, budget.name), used[budget], observed[budget])
        for budget in used | observed
        if not budget.is_a_pools
    )
    return sorted(found, key=lambda budget: budget.name)


def of_pools(
    leases: list[Json], nodes: list[Json], limits: BudgetLimits | None, agents: list[Json]
) -> list[PoolBudget]:
    """The entries of `pools` in their order, and then any other that a Lease names."""
    used, observed = _count(leases)
    sizes: dict[str, tuple[int | None, int | None]] = {}
    if limits:
        members = Counter(pool.name for pool in map(limits.pool_for, nodes) if pool)
        for pool in limits.pools:
            cap = limits.cap_for_pool(pool, limits.cap_for(agents), nodes).nodes
            sizes[pool.name] = members[pool.name], cap if PoolLimits.of(pool).has_a_budget else None
    for budget in sorted(used | observed):
        if budget.is_a_pools:
            sizes.setdefault(budget.name, (None, None))
    budgets = (BudgetId(name, is_a_pools=True) for name in sizes)
    return [PoolBudget(one.name, *sizes[one.name], used[one], observed[one]) for one in budgets]
