"""Reads the state of every node and of the budget, from the API server alone."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, TypeVar

from msgspec import Struct

from gpuward.cli.client.api_objects import pods_path
from gpuward.cli.fleet.status import agents_settings, budgets, dead_slots, repairs
from gpuward.cli.fleet.status.agents import Agents
from gpuward.cli.fleet.status.budgets import FleetBudget, PoolBudget
from gpuward.cli.fleet.status.dead_slots import DeadSlot, Death
from gpuward.cli.fleet.status.repairs import RepairLease
from gpuward.cli.fleet.status.rows import Row, has_accelerators, rows_of
from gpuward.cluster import dra, fleet, names
from gpuward.cluster.api_types import FORBIDDEN, ApiError, Json
from gpuward.cluster.budget_limits import BudgetLimits, agents_daemon_sets
from gpuward.config import Settings
from gpuward.config.schema import InForce
from gpuward.model.quarantine import Mode
from gpuward.util.errors import InputError
from gpuward.util.tasks import in_background

if TYPE_CHECKING:
    from gpuward.cluster.api import Api

T = TypeVar("T")
UNKNOWN = "unknown"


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
    pods = listed(pods_path(namespace)) if daemon_sets else None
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
    rows = rows_of(list(filter(has_accelerators, nodes)), agents, rules or [], leases or [], limits)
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
