"""Reads the state of every node and of the budget, from the API server alone."""

import contextlib
import time
from collections import Counter
from collections.abc import Callable, Iterable
from datetime import datetime
from enum import StrEnum
from typing import TYPE_CHECKING, TypeVar

from msgspec import Struct

from gpuward.cli.fleet import agents_settings, budgets, dead_slots, repairs
from gpuward.cli.fleet.agents import Agents, NodeAgent, is_ready
from gpuward.cli.fleet.budgets import FleetBudget, PoolBudget
from gpuward.cli.fleet.dead_slots import DeadSlot, Death
from gpuward.cli.fleet.repairs import RepairLease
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
from gpuward.model.repair import RepairStatus
from gpuward.model.validation import Stage
from gpuward.model.vendors import Vendor
from gpuward.util.errors import InputError
from gpuward.util.tasks import in_background

if TYPE_CHECKING:
    from gpuward.cluster.api import Api

T = TypeVar("T")
UNKNOWN = "unknown"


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


class Overview(Struct, frozen=True, kw_only=True):
    """The state of the fleet, as `fleet status --json` prints it. What is not known is None."""

    nodes: list[Row]  # Worst first.
    namespace: str
    mode: Mode | None  # The fleet's switch. Each agent has the mode that is in effect for it.
    cap: int | None
    pools: list[FleetBudget] | None
    pool_budgets: list[PoolBudget] | None
    dead_slots: list[DeadSlot] | None  # Of the whole fleet, whichever nodes are shown.
    gaps: list[str]  # Why each thing that is not known could not be read.
    # The rest are of all selected nodes, also where only those with problems are listed.
    modes: dict[str, int]  # How many running agents have each in effect.
    versions: dict[str, int]
    stragglers: list[str]
    repair_cap: int | None = None
    repair_leases: list[RepairLease] | None = None  # Of the whole fleet, as `dead_slots` are.

    @property
    def is_well(self) -> bool:
        """A dead slot's holder that still has a Node is judged by its own row."""
        deaths = [slot.cause for slot in self.dead_slots or ()]
        deaths += [lease.dead for lease in self.repair_leases or () if lease.dead]
        is_slot_lost = Death.GONE in deaths or Death.NO_REPAIR in deaths
        return bool(self.nodes) and all(row.is_well for row in self.nodes) and not is_slot_lost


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

    # The slots come first, so that a node which joins meanwhile cannot pass for one that is gone.
    leases = listed(names.leases_path(namespace), names.SLOTS_QUERY)
    in_repair = None
    if leases is not None:  # Otherwise the same right is missing.
        in_repair = listed(names.leases_path(namespace), names.REPAIR_LEASES_QUERY)
    query = {"labelSelector": selector} if selector else None
    listing = in_background(lambda: list(api.list(names.NODES_PATH, query)))
    mode = if_allowed(lambda: fleet.read_mode(api, namespace))
    rules = listed(dra.discover(api).rules, {"labelSelector": names.NODE_LABEL})
    daemon_sets = if_allowed(lambda: agents_daemon_sets(api, namespace))
    pods = listed(f"/api/v1/namespaces/{namespace}/pods") if daemon_sets else None
    settings = None
    try:
        settings = if_allowed(lambda: agents_settings.read(api, namespace, daemon_sets or []))
    except InputError as error:
        gaps.append(f"The agents' settings: {error}")
    settings = None if daemon_sets is None else settings or assumed
    limits = BudgetLimits.of(InForce(settings)) if settings else None
    nodes = listing.result()
    # A pool's size, and what has become of a slot's holder, do not depend on which are shown.
    held = [*(leases or ()), *(in_repair or ())]
    needs_everyone = selector and ((limits and limits.pools) or _has_other_holders(held, nodes))
    everyone = (listed(names.NODES_PATH) if needs_everyone else None) or nodes

    agents = Agents(
        namespace,
        mode,
        daemon_sets or [],
        pods,
        _settings_reader(api, namespace, settings, assumed),
    )
    rows = _rows(list(filter(_has_accelerators, nodes)), agents, rules or [], leases or [], limits)
    running = [row.agent for row in rows if row.agent]
    return Overview(
        nodes=rows,
        namespace=namespace,
        mode=mode,
        cap=limits.cap_for(daemon_sets or []) if limits else None,
        pools=None if leases is None else budgets.of_the_fleet(leases, everyone, limits),
        pool_budgets=(
            None
            if leases is None
            else budgets.of_pools(leases, everyone, limits, daemon_sets or [])
        ),
        dead_slots=None if leases is None else dead_slots.find(leases, everyone, agents),
        gaps=gaps,
        modes=_tally(agent.mode for agent in running),
        versions=_tally(agent.version for agent in running),
        stragglers=sorted(row.node for row in rows if row.agent and row.agent.straggler),
        repair_cap=settings.repair.max_nodes if settings else None,
        repair_leases=None if in_repair is None else repairs.leases_in(in_repair, everyone, agents),
    )


def _tally(values: Iterable[str | None]) -> dict[str, int]:
    return dict(Counter(str(value or UNKNOWN) for value in values).most_common())


def _has_other_holders(leases: list[Json], nodes: list[Json]) -> bool:
    known = {node["metadata"]["name"] for node in nodes}
    return any(names.holder_of(lease) not in known for lease in leases)


def _settings_reader(
    api: "Api", namespace: str, of_the_fleet: Settings | None, assumed: Settings | None
) -> Callable[[Json | None], Settings | None]:
    """A pod that has missed a rollout has other settings than its DaemonSet."""
    known: dict[str, Settings | None] = {}

    def settings_of(pod: Json | None) -> Settings | None:
        if pod is None:
            return of_the_fleet or assumed
        key = repr(agents_settings.sources_of(pod))
        if key not in known:
            known[key] = None
            with contextlib.suppress(ApiError, InputError):  # The mode then shows as unknown.
                known[key] = agents_settings.read(api, namespace, [pod]) or assumed
        return known[key]

    return settings_of


def _rows(
    nodes: list[Json],
    agents: Agents,
    rules: list[Json],
    leases: list[Json],
    limits: BudgetLimits | None,
) -> list[Row]:
    with_rules = {names.labels_of(rule)[names.NODE_LABEL] for rule in rules}
    observed = {names.holder_of(one) for one in leases if budgets.is_observed(one)}
    running = agents.on(node for node in nodes if not _staleness(node, agents))
    rows = []
    for node in nodes:
        name = node["metadata"]["name"]
        quarantine = _quarantine(node, names.digest(name) in with_rules, name in observed)
        rows.append(_row(node, _staleness(node, agents), running.get(name), quarantine, limits))
    return sorted(rows, key=lambda row: (row.is_well, -list(Health).index(row.health), row.node))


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
    stale: Staleness,
    agent: NodeAgent | None,
    quarantine: QuarantineKind,
    limits: BudgetLimits | None,
) -> Row:
    name = node["metadata"]["name"]
    labels = names.labels_of(node)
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
        component = gravest.component.title if gravest.component else ""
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
