"""Reads the state of every node and of the budget, from the API server alone."""

from collections import Counter
from collections.abc import Callable
from datetime import datetime
from enum import StrEnum
from typing import TYPE_CHECKING, TypeVar

from msgspec import Struct

from gpuward.cluster import capacity, dra, fleet, names, node_view, taint_keys
from gpuward.cluster.api_types import FORBIDDEN, ApiError, Json
from gpuward.cluster.budget import BudgetLimits, agents_daemon_sets, kind_of
from gpuward.cluster.taints import is_overridden
from gpuward.model.faults import Fault, Health, rank, worst
from gpuward.model.quarantine import Mode, Role
from gpuward.model.validation import Stage
from gpuward.model.vendors import Vendor
from gpuward.util.tasks import in_background

if TYPE_CHECKING:
    from gpuward.cluster.api import Api

T = TypeVar("T")
# Its argument is the variables of the agents' pods, or None if those do not hold the settings.
ReadLimits = Callable[[dict[str, str] | None], BudgetLimits | None]

QUARANTINE_VARIABLES = "GPUWARD_QUARANTINE"


class Staleness(StrEnum):
    """Why what a Node says about its health may be out of date."""

    FRESH = ""
    NO_AGENT = "no agent"
    NOT_READY = "not ready"


class QuarantineKind(StrEnum):
    """How work is kept off a node, or why it is not."""

    NONE = ""
    TAINTED = "tainted"
    DEVICES = "devices"  # Single devices are tainted, by DeviceTaintRules.
    OVERRIDE = "override"  # An admin has forbidden the taint.
    WITHHELD = "withheld"  # The node has failed, and the budget has no room for it.
    OBSERVED = "observed"  # It would be tainted, if its agent enforced.
    UNVALIDATED = "unvalidated"


class Row(Struct, frozen=True, kw_only=True):
    """One node's line. It is public, as a member of `fleet status --json`."""

    node: str
    health: Health
    reason: str  # The gravest fault's, as is `action`.
    component: str  # The id of what that fault is on, unless that is an accelerator or the node.
    action: str
    since: float | None  # When that fault was raised, or else when the node's condition changed.
    validation: str
    quarantine: QuarantineKind
    stale: Staleness
    faults: list[Fault]

    @property
    def is_well(self) -> bool:
        return (
            self.health is Health.HEALTHY
            and self.validation != Stage.FAILED
            and self.quarantine is QuarantineKind.NONE
        )


class Pool(Struct, frozen=True):
    """One pool of nodes, and how much of its budget is in use."""

    name: str
    used: int
    observed: int  # The further slots that are held by agents in observe mode.


class Overview(Struct, frozen=True, kw_only=True):
    """The state of the fleet, as `fleet status --json` prints it. What is not known is None."""

    nodes: list[Row]  # Worst first.
    mode: Mode | None
    cap: int | None
    pools: list[Pool] | None
    gaps: list[str]  # The server's message for each thing that the caller may not read.


def read_overview(api: "Api", namespace: str, selector: str, read_limits: ReadLimits) -> Overview:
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

    with_agent: set[str] | None = None  # The nodes whose agent is reporting, if we can tell.
    if mode is Mode.OFF:
        with_agent = set()
    elif agents and pods is not None:
        with_agent = _nodes_with_ready_agent(agents, pods)
    with_rules = {names.labels_of(rule)[names.NODE_LABEL] for rule in rules or []}
    observed = {
        lease["spec"].get("holderIdentity") for lease in leases or [] if _is_observed(lease)
    }
    rows = [
        _row(node, with_agent, with_rules, observed) for node in filter(_has_accelerators, nodes)
    ]
    rows.sort(key=lambda row: (row.is_well, -list(Health).index(row.health), row.node))
    limits = None if agents is None else read_limits(_quarantine_variables(agents))
    return Overview(
        nodes=rows,
        mode=mode,
        cap=limits.cap_for(agents or []) if limits else None,
        pools=None if leases is None else _pools(leases, nodes, limits),
        gaps=gaps,
    )


def _is_observed(lease: Json) -> bool:
    return kind_of(lease) == Mode.OBSERVE


def _is_ready(node_or_pod: Json) -> bool:
    conditions = node_or_pod.get("status", {}).get("conditions") or []
    return any(entry["type"] == "Ready" and entry["status"] == "True" for entry in conditions)


def _nodes_with_ready_agent(agents: list[Json], pods: list[Json]) -> set[str]:
    ours = {daemon_set["metadata"]["uid"] for daemon_set in agents}
    return {
        pod["spec"].get("nodeName")
        for pod in pods
        if any(owner["uid"] in ours for owner in pod["metadata"].get("ownerReferences", []))
        and _is_ready(pod)
    }


def _has_accelerators(node: Json) -> bool:
    """True also for an accelerator node that no agent has ever reported on."""
    labels = names.labels_of(node)
    return (
        names.HEALTH_LABEL in labels
        or labels.get("nvidia.com/gpu.present") == "true"
        or taint_keys.find(node, Role.UNVALIDATED) is not None
        or any(capacity.resources_of(node, vendor) for vendor in Vendor)
    )


def _row(node: Json, with_agent: set[str] | None, with_rules: set[str], observed: set[str]) -> Row:
    name = node["metadata"]["name"]
    labels = names.labels_of(node)
    stale = _staleness(node, with_agent)
    reported = labels.get(names.HEALTH_LABEL)
    health = Health(reported) if reported in list(Health) else Health.UNKNOWN
    if stale:
        # The label outlives its agent. An old fault still counts, but an old "healthy" does not.
        health = worst([health, Health.UNKNOWN])

    faults = node_view.recorded_faults(node)
    reason = action = component = ""
    since = None
    if faults:
        gravest = max(faults, key=_gravity)
        reason = f"drill-{gravest.reason}" if gravest.drill else gravest.reason
        action = "" if gravest.drill else gravest.action
        component = gravest.component.id if gravest.component else ""
        since = gravest.since
    elif not stale and (changed := names.condition_of(node).get("lastTransitionTime")):
        since = datetime.fromisoformat(changed).timestamp()
    return Row(
        node=name,
        health=health,
        reason=reason,
        component=component,
        action=action,
        since=since,
        validation=labels.get(names.VALIDATION_LABEL, ""),
        quarantine=_quarantine(node, names.digest(name) in with_rules, name in observed),
        stale=stale,
        faults=faults,
    )


def _staleness(node: Json, with_agent: set[str] | None) -> Staleness:
    if not _is_ready(node):
        return Staleness.NOT_READY
    has_reported = names.labels_of(node).get(names.HEALTH_LABEL)
    is_running = with_agent is None or node["metadata"]["name"] in with_agent
    return Staleness.FRESH if has_reported and is_running else Staleness.NO_AGENT


def _gravity(fault: Fault) -> tuple[bool, int, int, int]:
    """A real fault ranks above a drill. Of equals, a cause ranks above its symptoms."""
    return not fault.drill, *fault.gravity, -rank(fault.origin)


def _quarantine(node: Json, has_rules: bool, is_observed: bool) -> QuarantineKind:
    """The first kind that applies."""
    applies = {
        QuarantineKind.TAINTED: taint_keys.find(node, Role.UNHEALTHY),
        QuarantineKind.DEVICES: has_rules,
        QuarantineKind.OVERRIDE: is_overridden(node),
        QuarantineKind.WITHHELD: names.condition_of(node).get("reason") == names.WITHHELD_REASON,
        QuarantineKind.OBSERVED: is_observed,
        QuarantineKind.UNVALIDATED: taint_keys.find(node, Role.UNVALIDATED),
    }
    return next((kind for kind in applies if applies[kind]), QuarantineKind.NONE)


def _quarantine_variables(agents: list[Json]) -> dict[str, str] | None:
    """The agents' quarantine settings, which the Helm chart passes as environment variables.

    None if the agents may get them from somewhere else too, or if their DaemonSets disagree.
    """
    found = []
    for daemon_set in agents:
        container = daemon_set["spec"]["template"]["spec"]["containers"][0]
        words = [*container.get("command", []), *container.get("args", [])]
        ours = [
            entry for entry in container.get("env", []) if QUARANTINE_VARIABLES in entry["name"]
        ]
        if (
            container.get("envFrom")
            or any("--config" in word or "quarantine" in word for word in words)
            or any("valueFrom" in entry for entry in ours)
        ):
            return None
        found.append({entry["name"]: entry.get("value", "") for entry in ours})
    return found[0] if found and all(variables == found[0] for variables in found) else None


def _pools(leases: list[Json], nodes: list[Json], limits: BudgetLimits | None) -> list[Pool]:
    """The pools that have a slot in use."""
    # A Lease has only a digest of its pool's name, so the name is found again from the Nodes.
    pool_names = {}
    if limits and limits.pool_label:
        for node in nodes:
            value = names.labels_of(node).get(limits.pool_label, "")
            pool_names[limits.pool_of(node)] = f"{limits.pool_label}={value}"
    used: Counter[str] = Counter()
    observed: Counter[str] = Counter()
    for lease in leases:
        counts = observed if _is_observed(lease) else used
        counts[names.labels_of(lease).get(names.POOL_LABEL, "")] += 1
    pools = (
        Pool(pool_names.get(digest, digest), used[digest], observed[digest])
        for digest in used | observed
    )
    return sorted(pools, key=lambda pool: pool.name)
