"""The reads that come before a taint, made while its fault is still being saved."""

import time
from typing import TYPE_CHECKING

from gpuward.cluster import budget, fleet, names
from gpuward.cluster.api_types import Json
from gpuward.cluster.budget_limits import BudgetLimits
from gpuward.util.tasks import in_background

if TYPE_CHECKING:
    from gpuward.cluster.api import Api

# A save holds a fault back for a quarter of a second at most. After longer, no taint has followed.
FRESH_SECONDS = 0.5


class ReadAhead:
    """Three requests that are under way side by side. Each result may raise ApiError.

    They write nothing, and begin after the fault, so they are as good as the reconciler's own.
    """

    def __init__(self, api: "Api", namespace: str, limits: BudgetLimits, node: Json) -> None:
        self._limits, self._version = limits, names.version_of(node)
        self._began = time.monotonic()
        self.mode = in_background(fleet.read_mode, api, namespace)
        self.caps = in_background(limits.read_caps, api, namespace, node)
        self.slots = in_background(budget.read_slots, api, namespace)

    def applies_to(self, limits: BudgetLimits, node: Json) -> bool:
        is_fresh = time.monotonic() - self._began < FRESH_SECONDS
        is_same_node = names.version_of(node) == self._version
        return is_fresh and is_same_node and limits == self._limits
