"""Every node's standing and the budget's, from the API server alone. It blocks."""

from collections import Counter
from collections.abc import Callable
from datetime import datetime
from typing import TYPE_CHECKING, TypeVar

from msgspec import Struct

from gpuward.cluster import capacity, dra, fleet, names, node_view, taint_keys
from gpuward.cluster.api_types import FORBIDDEN, ApiError, Json
from gpuward.cluster.budget import Limits, agents_daemon_sets, kind_of
from gpuward.cluster.taints import is_overridden
from gpuward.model.faults import Fault, Health, rank, worst
from gpuward.model.quarantine import Mode, Role
from gpuward.model.vendors import Vendor
from gpuward.util.tasks import in_background

if TYPE_CHECKING:
    from gpuward.cluster.api import Api

T = TypeVar("T")
# From the variables of the agents' pods, or from None where those do not tell.
ReadLimits = Callable[[dict[str, str] | None], Limits | None]

QUARANTINE_VARIABLES = "GPUWARD_QUARANTINE"
NO_AGENT, NOT_READY = "no agent", "not ready"


class Row(Struct, frozen=True, kw_only=True):
    """`reason`, `action` and `since` are the gravest fault's. `stale` says why all may be old."""

    node: str
    health: Health
    reason: str
    action: str
    since: float | None
    validation: str
    quarantine: str
    stale: str
    faults: list[Fault]

    @property
    def is_well(self) -> bool:
        return self.health is Health.HEALTHY and self.validation != "failed" and not self.quarantine


class Pool(Struct, frozen=True):
    """`observed` are the further slots of agents that only observe."""

    name: str
    used: int
    observed: int


class Census(Struct, frozen=True, kw_only=True):
    """Nodes come worst first. What is not known is None, and `gaps` has what was forbidden."""

    nodes: list[Row]
    mode: Mode | None
    cap: int | None
    pools: list[Pool] | None
    gaps: list[str]


def take(api: "Api", namespace: str, selector: str, read_limits: ReadLimits) -> Census:
    gaps: list[str] = []

    def if_allowed(read: Callable[[], T]) -> T | None:
        try:
            return read()
        except ApiError as error:
            if error.status != FORBIDDEN:
                raise
            gaps.append(str(error))
            return None

    def listed(path: str | None, query: dict[str, str] | None = None) -> list[Json] | None:
        return if_allowed(lambda: list(api.list(path, query))) if path else []

    query = {"labelSelector": selector} if selector else None
    listing = in_background(lambda: list(api.list(names.NODES_PATH, query)))
    mode = if_allowed(lambda: fleet.read_mode(api, namespace))
    leases = listed(names.leases_path(namespace), names.SLOTS_QUERY)
    rules = listed(dra.discover(api).rules, {"labelSelector": names.NODE_LABEL})
    agents = if_allowed(lambda: agents_daemon_sets(api, namespace))
    pods = listed(f"/api/v1/namespaces/{namespace}/pods") if agents else None
    nodes = listing.result()

    served = _nodes_served(agents, pods) if agents and pods is not None else None
    served = set() if mode is Mode.OFF else served  # An agent that is switched off writes nothing.
    ruled = {names.labels_of(rule)[names.NODE_LABEL] for rule in rules or []}
    observed = {one["spec"].get("holderIdentity") for one in leases or [] if _is_observed(one)}
    rows = [_row(node, served, ruled, observed) for node in nodes if _has_accelerators(node)]
    rows.sort(key=lambda row: (row.is_well, -list(Health).index(row.health), row.node))
    limits = None if agents is None else read_limits(_variables_of(agents))
    return Census(
        nodes=rows,
        mode=mode,
        cap=limits.cap_for(agents or []) if limits else None,
        pools=None if leases is None else _pools(leases, nodes, limits),
        gaps=gaps,
    )


def _is_observed(lease: Json) -> bool:
    return kind_of(lease) == Mode.OBSERVE


def _is_ready(thing: Json) -> bool:
    conditions = thing.get("status", {}).get("conditions") or []
    return any((one["type"], one["status"]) == ("Ready", "True") for one in conditions)


def _nodes_served(agents: list[Json], pods: list[Json]) -> set[str]:
    ours = {one["metadata"]["uid"] for one in agents}
    return {
        pod["spec"].get("nodeName")
        for pod in pods
        if any(owner["uid"] in ours for owner in pod["metadata"].get("ownerReferences", []))
        and _is_ready(pod)
    }


def _has_accelerators(node: Json) -> bool:
    """Also one that no agent has ever reported on."""
    labels = names.labels_of(node)
    return (
        names.HEALTH_LABEL in labels
        or labels.get("nvidia.com/gpu.present") == "true"
        or taint_keys.find(node, Role.UNVALIDATED) is not None
        or any(capacity.resources_of(node, vendor) for vendor in Vendor)
    )


def _row(node: Json, served: set[str] | None, ruled: set[str], observed: set[str]) -> Row:
    name, labels = node["metadata"]["name"], names.labels_of(node)
    said = labels.get(names.HEALTH_LABEL)
    health = Health(said) if said in list(Health) else Health.UNKNOWN
    has_agent = said and (served is None or name in served)
    stale = NOT_READY if not _is_ready(node) else "" if has_agent else NO_AGENT
    faults = node_view.recorded_faults(node)
    gravest = max(faults, key=_gravity, default=None)
    changed = names.condition_of(node).get("lastTransitionTime")
    since = datetime.fromisoformat(changed).timestamp() if changed and not stale else None
    return Row(
        node=name,
        # A label outlives its agent. A fault stands until it is seen to clear; good news does not.
        health=worst([health, Health.UNKNOWN]) if stale else health,
        reason=f"{'drill-' * gravest.drill}{gravest.reason}" if gravest else "",
        action=gravest.action if gravest and not gravest.drill else "",
        since=gravest.since if gravest else since,
        validation=labels.get(names.VALIDATION_LABEL, ""),
        quarantine=_quarantine(node, names.digest(name) in ruled, name in observed),
        stale=stale,
        faults=faults,
    )


def _gravity(fault: Fault) -> tuple[bool, int, int, int]:
    """Of equals, a cause comes before what it does to other cards."""
    return not fault.drill, *fault.gravity, -rank(fault.origin)


def _quarantine(node: Json, has_rules: bool, is_observed: bool) -> str:
    standings = {
        "tainted": taint_keys.find(node, Role.UNHEALTHY),
        "devices": has_rules,
        "override": is_overridden(node),
        "withheld": names.condition_of(node).get("reason") == "QuarantineWithheld",
        "observed": is_observed,
        "unvalidated": taint_keys.find(node, Role.UNVALIDATED),
    }
    return next((word for word, holds in standings.items() if holds), "")


def _variables_of(agents: list[Json]) -> dict[str, str] | None:
    """As the chart passes settings. None if they may come from elsewhere too, or differ."""
    found = []
    for daemon_set in agents:
        container = daemon_set["spec"]["template"]["spec"]["containers"][0]
        words = [*container.get("command", []), *container.get("args", [])]
        ours = [one for one in container.get("env", []) if QUARANTINE_VARIABLES in one["name"]]
        if (
            container.get("envFrom")
            or any("--config" in word or "quarantine" in word for word in words)
            or any("valueFrom" in one for one in ours)
        ):
            return None
        found.append({one["name"]: one.get("value", "") for one in ours})
    return found[0] if found and found.count(found[0]) == len(found) else None


def _pools(leases: list[Json], nodes: list[Json], limits: Limits | None) -> list[Pool]:
    """Those with a slot in use. A Lease has only a digest of its pool's name."""
    known = {}
    if limits and (label := limits.pool_label):
        known = {
            limits.pool_of(node): f"{label}={names.labels_of(node).get(label, '')}"
            for node in nodes
        }
    counts = Counter(
        (names.labels_of(lease).get(names.POOL_LABEL, ""), _is_observed(lease)) for lease in leases
    )
    pools = {pool: known.get(pool, pool) for pool, _ in counts}
    found = (Pool(name, counts[pool, False], counts[pool, True]) for pool, name in pools.items())
    return sorted(found, key=lambda pool: pool.name)
