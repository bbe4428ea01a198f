"""Each node's line in `fleet status`, from what its agent has written to the Node."""

import time
from enum import StrEnum

from msgspec import Struct

from gpuward.cli.client.api_objects import is_ready, labelled_health, unix_time
from gpuward.cli.fleet.status import budgets, repairs
from gpuward.cli.fleet.status.agents import Agents, NodeAgent
from gpuward.cluster import capacity, names, node_view, taint_keys
from gpuward.cluster.api_types import Json
from gpuward.cluster.budget_limits import BudgetLimits
from gpuward.cluster.taints import in_maintenance, is_overridden
from gpuward.model.cards import NodeRecord
from gpuward.model.faults import Fault, Health, rank, worst
from gpuward.model.interventions import Intervention, Silence
from gpuward.model.quarantine import Role
from gpuward.model.repair import RepairStatus
from gpuward.model.validation import Stage
from gpuward.model.vendors import Vendor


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
    component: str  # What that fault is on, by name, unless that is an accelerator or the node.
    action: str
    since: float | None  # When that fault was raised, or else when the node's condition changed.
    validation: str
    quarantine: QuarantineKind
    stale: Staleness
    faults: list[Fault]
    pool: str  # Its entry of `pools`, if it has one and the agents' settings are known.
    maintenance: Intervention | None
    silences: list[Silence]
    cordoned: bool
    agent: NodeAgent | None  # None if the row is `stale`.
    repair: RepairStatus | None = None  # As the agent last saved it.
    needs_replacement: bool = False  # It has the condition `GPUReplacementNeeded`.

    @property
    def is_well(self) -> bool:
        """Whatever a node in maintenance shows is expected, as long as work is kept off it."""
        if self.maintenance:
            return self.cordoned or self.quarantine in (*_TAINTED, QuarantineKind.MAINTENANCE)
        return self.is_fit and not self.cordoned

    @property
    def is_fit(self) -> bool:
        """Its agent has nothing against giving it work."""
        return (
            self.health is Health.HEALTHY
            and self.validation != Stage.FAILED
            and self.quarantine is QuarantineKind.NONE
            and not self.needs_replacement
        )


def rows_of(
    nodes: list[Json],
    agents: Agents,
    rules: list[Json],
    leases: list[Json],
    limits: BudgetLimits | None,
) -> list[Row]:
    """Worst first. `rules` are the DeviceTaintRules, and `leases` the budget's slots."""
    with_rules = {names.labels_of(rule)[names.NODE_LABEL] for rule in rules}
    observed = {names.holder_of(one) for one in leases if budgets.is_observed(one)}
    running = agents.on(node for node in nodes if not _staleness(node, agents))
    rows = []
    for node in nodes:
        name = node["metadata"]["name"]
        quarantine = _quarantine(node, names.digest(name) in with_rules, name in observed)
        rows.append(_row(node, _staleness(node, agents), running.get(name), quarantine, limits))
    return sorted(rows, key=lambda row: (row.is_well, -list(Health).index(row.health), row.node))


def has_accelerators(node: Json) -> bool:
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
    stale: Staleness,
    agent: NodeAgent | None,
    quarantine: QuarantineKind,
    limits: BudgetLimits | None,
) -> Row:
    name = node["metadata"]["name"]
    labels = names.labels_of(node)
    health = labelled_health(node)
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
        component = gravest.component.title if gravest.component else ""
        since = gravest.since
    elif not stale and (changed := names.condition_of(node).get("lastTransitionTime")):
        since = unix_time(changed)
    record, pool = node_view.record_on(node) or NodeRecord(), limits and limits.pool_for(node)
    return Row(
        node=name,
        health=health,
        reason=reason,
        component=component,
        action=action,
        since=since,
        validation=labels.get(names.VALIDATION_LABEL, ""),
        quarantine=quarantine,
        stale=stale,
        faults=faults,
        pool=pool.name if pool else "",
        maintenance=record.maintenance,
        silences=[silence for silence in record.silences if time.time() < silence.until],
        cordoned=bool(node.get("spec", {}).get("unschedulable")),
        agent=agent,
        repair=repairs.status_on(node),
        needs_replacement=repairs.needs_replacement(node),
    )


def _staleness(node: Json, agents: Agents) -> Staleness:
    if not is_ready(node):
        return Staleness.NOT_READY
    has_reported = names.labels_of(node).get(names.HEALTH_LABEL)
    return Staleness.FRESH if has_reported and agents.is_running(node) else Staleness.NO_AGENT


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
