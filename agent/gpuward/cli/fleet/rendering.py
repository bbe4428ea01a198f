"""The text of `gpuward fleet status`. The totals come last, so that they stay on the screen."""

from collections import Counter
from collections.abc import Iterator

from rich.text import Text

from gpuward.cli import layout
from gpuward.cli.fleet.budgets import FleetBudget, PoolBudget
from gpuward.cli.fleet.overview import Overview, QuarantineKind, Row
from gpuward.cli.layout import BLANK, cell, state
from gpuward.cluster import names
from gpuward.model.faults import Health
from gpuward.model.interventions import Intervention
from gpuward.model.quarantine import Mode

TITLES = ("NODE", "HEALTH", "REASON", "AGE", "ACTION", "VALIDATION", "QUARANTINE")
SWITCH = {
    Mode.ENFORCE: "enforce: each agent follows its own quarantine.mode",
    Mode.OBSERVE: "observe: no node gets a new taint for a fault",
    Mode.OFF: "off: no agent reports, until `gpuward fleet enforce`",
}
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
    yield from layout.labelled([*_interventions(overview.nodes, now), *_totals(overview)], width)


def _interventions(rows: list[Row], now: float) -> Iterator[tuple[str, str]]:
    for row in rows:
        if asked := row.maintenance:
            yield "Maintenance", f"{row.node}, for {layout.age(now - asked.since)}{_why(asked)}"
    for row in rows:
        for silence in row.silences:
            left = layout.age(silence.until - now)
            yield "Silence", f"{row.node}, {silence.what}, {left} left{_why(silence)}"


def _why(asked: Intervention) -> str:
    return f": {asked.why} ({asked.by})" if asked.by else f": {asked.why}"


def _use(budget: FleetBudget | PoolBudget, cap: int | None, where: str = "") -> str:
    observed = f", and {budget.observed} more if enforced" if budget.observed else ""
    return f"{budget.used}{'' if cap is None else f' of {cap}'} used{where}{observed}"


def _pool(pool: PoolBudget) -> str:
    if pool.nodes is None:
        return f"{pool.name}: {_use(pool, None)}"
    use = "no budget of its own" if pool.cap is None else _use(pool, pool.cap)
    return f"{pool.name}: {layout.counted(pool.nodes, 'node')}, {use}"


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
    return [
        cell(row.node),
        state(row.health),
        cell(_reason(row)),
        cell("-" if row.since is None else layout.age(now - row.since)),
        cell(row.action or "-"),
        state(row.validation or "-"),
        cell(row.quarantine or "-"),
    ]


def _totals(overview: Overview) -> Iterator[tuple[str, str]]:
    counts = Counter(row.health for row in overview.nodes)
    states = ", ".join(
        f"{counts[health]} {health}" for health in reversed(Health) if counts[health]
    )
    yield "Nodes", f"{len(overview.nodes)}: {states}" if states else "none with accelerators"
    yield "Switch", SWITCH[overview.mode] if overview.mode else "unknown"
    if overview.pools is None:
        yield "Budget", "unknown"
    else:
        for budget in overview.pools or [FleetBudget(names.WHOLE_FLEET_POOL, 0, 0)]:
            where = "" if budget.name == names.WHOLE_FLEET_POOL else f" in pool {budget.name}"
            yield "Budget", _use(budget, overview.cap, where)
    for pool in overview.pool_budgets or ():
        yield "Pool", _pool(pool)
    if withheld := sum(row.quarantine is QuarantineKind.WITHHELD for row in overview.nodes):
        yield "Withheld", f"{layout.counted(withheld, 'failed node')} can still be given work"
    if overview.cap is None and not overview.gaps:
        yield "Note", NO_CAP
    for gap in overview.gaps:
        yield "Not read", gap
