"""Finds the slots of the budget that their holders cannot give back. No I/O."""

from enum import StrEnum

from msgspec import Struct

from gpuward.cli.client.api_objects import is_ready
from gpuward.cli.fleet.status import budgets
from gpuward.cli.fleet.status.agents import Agents
from gpuward.cluster import names
from gpuward.cluster.api_types import Json
from gpuward.model.quarantine import Mode


class Death(StrEnum):
    """What has become of a Lease's holder."""

    GONE = "gone"  # Its Node is deleted, or has registered anew.
    NOT_READY = "not ready"
    NO_AGENT = "no agent"
    NO_REPAIR = "no repair"  # It holds a repair Lease, and its record has been removed.


class DeadSlot(Struct, frozen=True, kw_only=True):
    """One holder's slots, as a member of `fleet status --json`."""

    node: str
    cause: Death
    leases: list[str]  # One in each of its budgets.
    observed: bool  # They were taken in observe mode, and so keep no taint from being added.
    way_out: str


def find(leases: list[Json], nodes: list[Json], agents: Agents) -> list[DeadSlot]:
    """`nodes` must have been listed after `leases`, or a new node could pass for gone."""
    by_name = {node["metadata"]["name"]: node for node in nodes}
    held: dict[tuple[str, Death], list[Json]] = {}
    for lease in leases:
        name = names.holder_of(lease)
        if cause := death(lease, by_name.get(name), agents):
            held.setdefault((name, cause), []).append(lease)
    found = []
    for (name, cause), its in sorted(held.items()):
        slots = [lease["metadata"]["name"] for lease in its]
        advice = way_out(cause, by_name.get(name), slots, agents)
        observed = all(map(budgets.is_observed, its))
        found.append(
            DeadSlot(node=name, cause=cause, leases=slots, observed=observed, way_out=advice)
        )
    return found


def death(lease: Json, node: Json | None, agents: Agents) -> Death | None:
    owners = [owner["uid"] for owner in lease["metadata"].get("ownerReferences", [])]
    if node is None or (owners and node["metadata"]["uid"] not in owners):
        return Death.GONE
    if not is_ready(node):
        return Death.NOT_READY
    return None if agents.is_running(node) else Death.NO_AGENT


def way_out(cause: Death, node: Json | None, slots: list[str], agents: Agents) -> str:
    namespace = agents.namespace
    if node is None or cause in (Death.GONE, Death.NO_REPAIR):
        return f"Free it with `kubectl delete lease -n {namespace} {' '.join(slots)}`."
    if cause is Death.NOT_READY:
        return (
            "It is freed once the node is back and has passed validation. If the machine is gone "
            f"for good, run `kubectl delete node {node['metadata']['name']}`."
        )
    if agents.switch is Mode.OFF:
        return "Run `gpuward fleet enforce` to switch the agents on, or `gpuward fleet cleanup`."
    where = f"daemonset -n {namespace}"
    if pod := agents.pod_name(node):
        where = f"pod -n {namespace} {pod}"
    return f"Only the agent can free it. `kubectl describe {where}` shows why that is not running."
