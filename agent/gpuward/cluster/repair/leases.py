"""Caps how many nodes are in repair: each must first create one of N Leases, as for a taint.

A Lease never expires. A node that does not come back from its reboot keeps it, so a repair that
kills nodes stops at the cap.
"""

import random
import time
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from gpuward.cluster import names
from gpuward.cluster.api_types import CONFLICT, ApiError, Json
from gpuward.cluster.budget import free_names

if TYPE_CHECKING:
    from gpuward.cluster.api import Api


def _lease(name: str, node: Json) -> Json:
    # A Lease's times must have all six digits of their microseconds.
    now = datetime.fromtimestamp(time.time(), UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    labels, owners = {names.REPAIR_LABEL: "true"}, names.owned_by(node)
    return {
        "metadata": {"name": name, "labels": labels, "ownerReferences": owners},
        "spec": {"holderIdentity": node["metadata"]["name"], "acquireTime": now},
    }


class RepairLeases:
    """One node's side of the repair budget. The methods block."""

    def __init__(self, api: "Api", namespace: str) -> None:
        self._api, self._namespace = api, namespace
        self.path = names.leases_path(namespace)
        self.is_held: bool | None = None  # None while that is not known.

    def count(self, node: Json) -> int:
        """How many are taken. It also finds out `is_held`."""
        return len(self._list(node))

    def take(self, node: Json, cap: int) -> bool:
        """Tries free names at random. After a lost race it lists again, as more may be taken."""
        lost: set[str] = set()
        while True:
            taken = {lease["metadata"]["name"] for lease in self._list(node)}
            if self.is_held:
                return True
            free = free_names(taken, cap - len(taken), f"{names.REPAIR_LEASE_PREFIX}{{}}".format)
            untried = [name for name in free if name not in lost]
            if not untried:
                return False
            name = random.choice(untried)
            if self._create(name, node):
                return True
            lost.add(name)

    def give_back(self, node: Json) -> None:
        for lease in self._list(node):
            if names.holder_of(lease) == node["metadata"]["name"]:
                self.is_held = None
                self._api.delete(self.path, lease)
        self.is_held = False

    def _list(self, node: Json) -> list[Json]:
        """All repair Leases, after deleting any in our name that are spare or an earlier Node's."""
        self.is_held = None
        leases = list(self._api.list(self.path, names.REPAIR_LEASES_QUERY))
        mine = [lease for lease in leases if names.holder_of(lease) == node["metadata"]["name"]]
        kept = next((lease for lease in mine if names.is_owned_by(lease, node)), None)
        for lease in mine:
            if lease is not kept:
                self._api.delete(self.path, lease)
                leases.remove(lease)
        self.is_held = kept is not None
        return leases

    def _create(self, name: str, node: Json) -> bool:
        """False if another has taken the name first."""
        self.is_held = None  # A request that times out may still have created it.
        try:
            self._api.create_in(self._namespace, self.path, _lease(name, node))
        except ApiError as error:
            if error.status != CONFLICT:
                raise
            return False
        self.is_held = True
        return True
