"""The text of `gpuward fleet status`. The totals come last, so that they stay on the screen."""

from collections import Counter
from collections.abc import Iterator

from rich.text import Text

from gpuward.cli import layout
from gpuward.cli.fleet.status.budgets import FleetBudget, PoolBudget
from gpuward.cli.fleet.status.dead_slots import Death
from gpuward.cli.fleet.status.overview import UNKNOWN, Overview
from gpuward.cli.fleet.status.rows import QuarantineKind, Row
from gpuward.cli.layout import BLANK, cell, state
from gpuward.cli.phrases import age, counted
from gpuward.cluster import names
from gpuward.model.descriptions import first_few
from gpuward.model.faults import Health
from gpuward.model.interventions import Intervention
from gpuward.model.quarantine import Mode
from gpuward.model.repair import Phase

TITLES = ("NODE", "HEALTH", "REASON", "AGE", "ACTION", "VALIDATION", "QUARANTINE")
EFFECTS = {
    Mode.ENFORCE: "a node that fails is tainted",
    Mode.OBSERVE: "no node gets a new taint for a fault",
}
SWITCH = {
    Mode.OBSERVE: "observe, for all agents, until `gpuward fleet enforce`",
    Mode.OFF: "off: no agent reports, until `gpuward fleet enforce`",
}
DEATHS = {
    Death.GONE: "that Node is gone",
    Death.NOT_READY: "is not ready",
    Death.NO_AGENT: "its agent is not running",
    Death.NO_REPAIR: "it has no repair",
}
MOST_NAMED = 5
NO_CAP = (
    "The agents' DaemonSet does not show the cap. "
    "To see it here, give their quarantine settings with --config or --set."
)


def overview_lines(overview: Overview, rows: list[Row], now: float, width: int) -> Iterator[Text]:
    if rows:
        titles, cells = list(TITLES), [_cells(row, now) for row in rows]
        if any(row.pool for row in rows):
            titles.insert(1, "POOL")
            for row, its_cells in zip(rows, cells, strict=True):
                its_cells.insert(1, cell(row.pool or "-"))
        yield from layout.table(titles, cells, right_aligned=["AGE"])
        yield BLANK
    yield from layout.labelled(
        [
            *_interventions(overview.nodes, now),
            *_repairs(overview, now),
            *_cordons(overview.nodes),
            *_totals(overview),
        ],
        width,
    )


def _interventions(rows: list[Row], now: float) -> Iterator[tuple[str, str]]:
    for row in rows:
        if asked := row.maintenance:
            yield "Maintenance", f"{row.node}, for {age(now - asked.since)}{_why(asked)}"
    for row in rows:
        for silence in row.silences:
            left = age(silence.until - now)
            yield "Silence", f"{row.node}, {silence.what}, {left} left{_why(silence)}"


def _repairs(overview: Overview, now: float) -> Iterator[tuple[str, str]]:
    queued = []
    for row in overview.nodes:
        repair = row.repair
        if row.needs_replacement:
            yield "Replace", row.node + (f", {repair.reason}: {repair.detail}" if repair else "")
        elif repair and repair.phase is Phase.QUEUED and not repair.dry_run:
            queued.append(row.node)
        elif repair:
            what = f"{row.node}, {repair.reason}, begun {age(now - repair.since)} ago"
            notes = [*(["dry run"] if repair.dry_run else []), *([row.stale] if row.stale else [])]
            step = f"{repair.phase} ({', '.join([repair.rung, *notes])})"
            text = f"{what}, {step}: {repair.detail.rstrip('.')}. {repair.way_out}".rstrip()
            yield "Stopped" if repair.phase is Phase.STOPPED else "Repair", text
    if queued:
        yield "Queued", f"{_named(queued)}: waiting for a repair Lease."
    leases = overview.repair_leases or []
    if leases or queued:
        cap = "" if overview.repair_cap is None else f" of {overview.repair_cap}"
        held = [
            lease.node + (f" for {age(now - lease.since)}" if lease.since else "")
            for lease in leases
        ]
        yield "Repairs", f"{len(leases)}{cap} Leases held{': ' if held else ''}{_named(held)}"
    for lease in leases:
        if lease.dead:
            why = f"{lease.node} holds {lease.name}, but {DEATHS[lease.dead]}"
            yield "Dead Lease", f"{why}. {lease.way_out}"


def _named(nodes: list[str]) -> str:
    return first_few(nodes, MOST_NAMED)


def _cordons(rows: list[Row]) -> Iterator[tuple[str, str]]:
    cordoned = [row for row in rows if row.cordoned]
    fit = [row.node for row in cordoned if not row.maintenance and row.is_fit]
    if fit:
        command = f"kubectl uncordon {fit[0] if len(fit) == 1 else 'NODE'}"
        text = f"healthy, but given no work. The agent never lifts a cordon: run `{command}`."
        yield "Cordoned", f"{_named(fit)}: {text}"
    if others := [row.node for row in cordoned if row.maintenance or not row.is_fit]:
        yield "Cordoned", f"{_named(others)}: after the repair, run `kubectl uncordon NODE`."


def _modes(overview: Overview) -> Iterator[tuple[str, str]]:
    """The switch can only make agents more cautious. So at `enforce` it says nothing of them."""
    by_mode: dict[Mode | None, list[str]] = {}
    for row in overview.nodes:
        if row.agent:
            by_mode.setdefault(row.agent.mode, []).append(row.node)
    for place, (mode, nodes) in enumerate(sorted(by_mode.items(), key=lambda one: -len(one[1]))):
        text = f"{mode or UNKNOWN} on {counted(len(nodes), 'node')}"
        if place:  # They differ from most.
            text += f" ({_named(nodes)})"
        if mode:
            text += f": {EFFECTS[mode]}"
        if mode is Mode.OBSERVE and overview.mode is Mode.ENFORCE:
            text += ". To change that, set the agents' quarantine.mode"
        yield "Mode", text
    if overview.mode is not Mode.ENFORCE:
        yield "Switch", SWITCH[overview.mode] if overview.mode else UNKNOWN


def _versions(overview: Overview) -> Iterator[tuple[str, str]]:
    counts = overview.versions.items()
    yield "Versions", ", ".join(f"{one} on {counted(n, 'node')}" for one, n in counts)
    behind = [(row.node, row.agent) for row in overview.nodes if row.agent and row.agent.straggler]
    if behind:
        node, first = behind[0]
        way_out = "Upgrade gpuward there."
        if first.pod:
            way_out = (
                "If the rollout has stopped, delete their pods, as with "
                f"`kubectl delete pod -n {first.namespace} {first.pod}` for {node}."
            )
        nodes = _named([f"{node} ({agent.version or UNKNOWN})" for node, agent in behind])
        yield "Stragglers", f"{nodes}: not up to date. {way_out}"
    elsewhere = Counter(row.agent.namespace for row in overview.nodes if row.agent)
    for namespace, count in elsewhere.items():
        if namespace != overview.namespace:
            whose = f"The agents of {counted(count, 'node')} use the namespace {namespace}"
            yield "Note", f"{whose}. Give that with -n, to see their switch and their budget."


def _why(asked: Intervention) -> str:
    return f": {asked.why} ({asked.by})" if asked.by else f": {asked.why}"


def _use(budget: FleetBudget | PoolBudget, cap: int | None, where: str = "") -> str:
    observed = f", and {budget.observed} more if enforced" if budget.observed else ""
    return f"{budget.used}{'' if cap is None else f' of {cap}'} used{where}{observed}"


def _pool(pool: PoolBudget) -> str:
    if pool.nodes is None:
        return f"{pool.name}: {_use(pool, None)}"
    use = "no budget of its own" if pool.cap is None else _use(pool, pool.cap)
    return f"{pool.name}: {counted(pool.nodes, 'node')}, {use}"


def _reason(row: Row) -> str:
    parts = []
    if row.reason:
        more = f"+{len(row.faults) - 1}" if len(row.faults) > 1 else ""
        parts.append(row.reason + more)
    if row.component:
        parts.append(f"on {row.component}")
    if row.stale:
        parts.append(f"({row.stale})")
    return " ".join(parts) or "-"


def _cells(row: Row, now: float) -> list[Text]:
    cordon = "cordoned" if row.cordoned else ""
    return [
        cell(row.node),
        state(row.health),
        cell(_reason(row)),
        cell("-" if row.since is None else age(now - row.since)),
        cell(row.action or "-"),
        state(row.validation or "-"),
        cell(", ".join(filter(None, (row.quarantine, cordon))) or "-"),
    ]


def _totals(overview: Overview) -> Iterator[tuple[str, str]]:
    counts = Counter(row.health for row in overview.nodes)
    states = ", ".join(
        f"{counts[health]} {health}" for health in reversed(Health) if counts[health]
    )
    yield "Nodes", f"{len(overview.nodes)}: {states}" if states else "none with accelerators"
    yield from _modes(overview)
    yield from _versions(overview)
    if overview.pools is None:
        yield "Budget", "unknown"
    else:
        for budget in overview.pools or [FleetBudget(names.WHOLE_FLEET_POOL, 0, 0)]:
            where = "" if budget.name == names.WHOLE_FLEET_POOL else f" in pool {budget.name}"
            yield "Budget", _use(budget, overview.cap, where)
    for pool in overview.pool_budgets or ():
        yield "Pool", _pool(pool)
    for slot in overview.dead_slots or ():
        kind = "an observed slot" if slot.observed else "a slot"
        yield "Dead slot", f"{slot.node} holds {kind}, but {DEATHS[slot.cause]}. {slot.way_out}"
    open_to_work = (row for row in overview.nodes if not row.cordoned)
    if withheld := sum(row.quarantine is QuarantineKind.WITHHELD for row in open_to_work):
        yield "Withheld", f"{counted(withheld, 'failed node')} can still be given work"
    if overview.cap is None and not overview.gaps:
        yield "Note", NO_CAP
    for gap in overview.gaps:
        yield "Not read", gap
