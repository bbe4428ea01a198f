"""The fleet's repairs and their Leases, as the Nodes show them."""

import contextlib
import time

from msgspec import Struct

from gpuward.cli.client.api_objects import unix_time
from gpuward.cli.fleet.status import dead_slots
from gpuward.cli.fleet.status.agents import Agents
from gpuward.cli.fleet.status.dead_slots import Death
from gpuward.cluster import names
from gpuward.cluster.api_types import Json
from gpuward.cluster.repair import record, replacement
from gpuward.model.repair import Phase, RepairStatus


class RepairLease(Struct, frozen=True, kw_only=True):
    """One repair Lease, as a member of `fleet status --json`."""

    name: str
    node: str
    since: float | None  # When it was taken, in Unix time.
    dead: Death | None = None  # Why its holder cannot give it back, if so.
    way_out: str = ""


def status_on(node: Json) -> RepairStatus | None:
    found = record.record_on(node)
    return found.status if found else None


def needs_replacement(node: Json) -> bool:
    condition = replacement.ours_on(node).get(names.REPLACEMENT_CONDITION, {})
    return condition.get("status") == "True"


def leases_in(leases: list[Json], nodes: list[Json], agents: Agents) -> list[RepairLease]:
    """The oldest first. `nodes` must have been listed after `leases`, as for the slots."""
    by_name = {node["metadata"]["name"]: node for node in nodes}
    found = []
    for lease in leases:
        name, holder = lease["metadata"]["name"], names.holder_of(lease)
        node = by_name.get(holder)
        dead = _death(lease, node, agents)
        way_out = dead_slots.way_out(dead, node, [name], agents) if dead else ""
        since = None
        with contextlib.suppress(KeyError):
            since = unix_time(lease["spec"]["acquireTime"])
        found.append(RepairLease(name=name, node=holder, since=since, dead=dead, way_out=way_out))
    return sorted(found, key=lambda lease: (lease.since or 0, lease.name))


def _death(lease: Json, node: Json | None, agents: Agents) -> Death | None:
    cause = dead_slots.death(lease, node, agents)
    if node is None or cause is Death.GONE:
        return cause
    status = status_on(node)
    if status and status.phase is Phase.REBOOTING and time.time() < (status.deadline or 0):
        return None  # It is meant to be away.
    return cause or (Death.NO_REPAIR if record.text_on(node) is None else None)
