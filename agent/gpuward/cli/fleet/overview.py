"""Reads the state of every node and of the budget, from the API server alone."""

import time
from collections.abc import Callable
from datetime import datetime
from enum import StrEnum
from typing import TYPE_CHECKING, TypeVar

from msgspec import Struct

from gpuward.cli.fleet import agents_settings, budgets
from gpuward.cli.fleet.budgets import FleetBudget, PoolBudget
from gpuward.cluster import capacity, dra, fleet, names, node_view, taint_keys
from gpuward.cluster.api_types import FORBIDDEN, ApiError, Json
from gpuward.cluster.budget_limits import BudgetLimits, agents_daemon_sets
from gpuward.cluster.taints import in_maintenance, is_overridden
from gpuward.config import Settings
from gpuward.config.schema import InForce
from gpuward.model.cards import NodeRecord
from gpuward.model.faults import Fault, Health, rank, worst
from gpuward.model.interventions import Intervention, Silence
from gpuward.model.quarantine import Mode, Role
from gpuward.model.validation import Stage
from gpuward.model.vendors import Vendor
from gpuward.util.errors import InputError
from gpuward.util.tasks import in_background

if TYPE_CHECKING:
    from gpuward.cluster.api import Api

T = TypeVar("T")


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
    MAINTENANCE = "maintenance"  # It has that taint, which stays until the node has passed.
    OVERRIDE = "override"  # An admin has forbidden the taint.
    WITHHELD = "withheld"  # The node has failed, and the budget has no room for it.
    OBSERVED = "observed"  # It would be tainted, if its agent enforced.
    UNVALIDATED = "unvalidated"


_TAINTED = (QuarantineKind.TAINTED, QuarantineKind.DEVICES)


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
    pool: str  # Its entry of `pools`, if it has one and the agents' settings are known.
    maintenance: Intervention | None
    silences: list[Silence]

    @property
    def is_well(self) -> bool:
        """Whatever a node in maintenance shows is expected, as long as work is kept off it."""
        if self.maintenance:
            return self.quarantine in (*_TAINTED, QuarantineKind.MAINTENANCE)
        return (
            self.health is Health.HEALTHY
            and self.validation != Stage.FAILED
            and self.quarantine is QuarantineKind.NONE
        )


class Overview(Struct, frozen=True, kw_only=True):
    """The state of the fleet, as `fleet status --json` prints it. What is not known is None."""

    nodes: list[Row]  # Worst first.
    mode: Mode | None
    cap: int | None
    pools: list[FleetBudget] | None
    pool_budgets: list[PoolBudget] | None
    gaps: list[str]  # Why each thing that is not known could not be read.


def read_overview(api: "Api", namespace: str, selector: str, assumed: Settings | None) -> Overview:
    """`assumed` stand in for the agents' settings, if the cluster does not show those."""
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
    settings = None
    try:
        settings = if_allowed(lambda: agents_settings.read(api, namespace, agents or []))
    except InputError as error:
        gaps.append(f"The agents' settings: {error}")
    settings = None if agents is None else settings or assumed
    limits = BudgetLimits.of(InForce(settings)) if settings else None
    nodes = listing.result()
    # A pool's size does not depend on which of its nodes are shown.
    everyone = listed(names.NODES_PATH) if selector and limits and limits.pools else nodes

    with_agent: set[str] | None = None  # The nodes whose agent is reporting, if we can tell.
    if mode is Mode.OFF:
        with_agent = set()
    elif agents and pods is not None:
        with_agent = _nodes_with_ready_agent(agents, pods)
    with_rules = {names.labels_of(rule)[names.NODE_LABEL] for rule in rules or []}
    observed = {
        lease["spec"].get("holderIdentity") for lease in leases or [] if budgets.is_observed(lease)
    }
    rows = [
        _row(node, with_agent, with_rules, observed, limits)
        for node in filter(_has_accelerators, nodes)
    ]
    rows.sort(key=lambda row: (row.is_well, -list(Health).index(row.health), row.node))
    return Overview(
        nodes=rows,
        mode=mode,
        cap=limits.cap_for(agents or []) if limits else None,
        pools=None if leases is None else budgets.of_the_fleet(leases, nodes, limits),
        pool_budgets=(
            None
            if leases is None
            else budgets.of_pools(leases, everyone or [], limits, agents or [])
        ),
        gaps=gaps,
    )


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


def _row(
    node: Json,
    with_agent: set[str] | None,
    with_rules: set[str],
    observed: set[str],
    limits: BudgetLimits | None,
) -> Row:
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
    record, pool = node_view.record_on(node) or NodeRecord(), limits and limits.pool_for(node)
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
        pool=pool.name if pool else "",
        maintenance=record.maintenance,
        silences=[silence for silence in record.silences if time.time() < silence.until],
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
        QuarantineKind.MAINTENANCE: in_maintenance(node),
        QuarantineKind.OVERRIDE: is_overridden(node),
        QuarantineKind.WITHHELD: names.condition_of(node).get("reason") == names.WITHHELD_REASON,
        QuarantineKind.OBSERVED: is_observed,
        QuarantineKind.UNVALIDATED: taint_keys.find(node, Role.UNVALIDATED),
    }
    return next((kind for kind in applies if applies[kind]), QuarantineKind.NONE)
