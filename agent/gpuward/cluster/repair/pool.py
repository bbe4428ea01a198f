"""Counts the failed nodes of this node's pool, reading as few Nodes as will do."""

from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING

from gpuward.cluster import names, node_view
from gpuward.cluster.api_types import Json
from gpuward.cluster.budget_limits import NODES_IN_A_PAGE, BudgetLimits
from gpuward.cluster.repair.interface import PoolCount
from gpuward.model.faults import Health, Severity

if TYPE_CHECKING:
    from gpuward.cluster.api import Api


def _is_a_drill(node: Json) -> bool:
    failed = [one for one in node_view.recorded_faults(node) if one.severity is Severity.FAILED]
    return bool(failed) and all(fault.drill for fault in failed)


def count_failed(api: "Api", limits: BudgetLimits, node: Json) -> PoolCount:
    """Only Nodes with our health label count, so those without accelerators do not. Blocks."""
    pool, label = limits.pool, limits.pool_label
    selector = []
    if pool:
        selector = [f"{key}={value}" for key, value in pool.match.items()]
    elif label and label in names.labels_of(node):
        selector = [f"{label}={names.labels_of(node)[label]}"]
    elif label:
        selector = [f"!{label}"]

    def others(*terms: str) -> Iterator[Json]:
        query = {"labelSelector": ",".join([*selector, *terms])}
        for found in api.list(names.NODES_PATH, query, NODES_IN_A_PAGE):
            is_member = pool is None or limits.pool_for(found) == pool
            if is_member and found["metadata"]["name"] != node["metadata"]["name"]:
                yield found

    drills = [_is_a_drill(found) for found in others(f"{names.HEALTH_LABEL}={Health.FAILED}")]
    failed = 1 + drills.count(False)
    rest = others(names.HEALTH_LABEL, f"{names.HEALTH_LABEL}!={Health.FAILED}")
    well = sum(1 for _ in islice(rest, failed + 1))
    return PoolCount(failed, 1 + len(drills) + well)
