"""`gpuward fleet status`: a line for each node, and last the totals, which then stay in view."""

from collections import Counter
from collections.abc import Iterator

from rich.text import Text

from gpuward.cli import layout
from gpuward.cli.fleet.overview import Census, Row
from gpuward.cli.layout import BLANK, cell, state
from gpuward.model.faults import Health
from gpuward.model.quarantine import Mode

TITLES = ("NODE", "HEALTH", "REASON", "AGE", "ACTION", "VALIDATION", "QUARANTINE")
SWITCH = {
    Mode.ENFORCE: "enforce: each agent follows its own quarantine.mode",
    Mode.OBSERVE: "observe: no node gets a new taint",
    Mode.OFF: "off: no agent reports, until `gpuward fleet enforce`",
}
NO_CAP = (
    "The agents' DaemonSet does not show the cap. "
    "To see it here, give their quarantine settings with --config or --set."
)


def lines_of(census: Census, rows: list[Row], now: float, width: int) -> Iterator[Text]:
    if rows:
        yield from layout.table(TITLES, [_cells(row, now) for row in rows], ["AGE"])
        yield BLANK
    yield from layout.facts(_totals(census), width)


def _cells(row: Row, now: float) -> list[Text]:
    more = f"+{len(row.faults) - 1}" if len(row.faults) > 1 else ""
    reason = " ".join(filter(None, (row.reason + more, row.stale and f"({row.stale})")))
    return [
        cell(row.node),
        state(row.health),
        cell(reason or "-"),
        cell("-" if row.since is None else layout.age(now - row.since)),
        cell(row.action or "-"),
        state(row.validation or "-"),
        cell(row.quarantine or "-"),
    ]


def _totals(census: Census) -> Iterator[tuple[str, str]]:
    counts = Counter(row.health for row in census.nodes)
    states = ", ".join(f"{counts[one]} {one}" for one in reversed(Health) if counts[one])
    yield "Nodes", f"{len(census.nodes)}: {states}" if states else "none with accelerators"
    yield "Switch", SWITCH[census.mode] if census.mode else "unknown"
    cap = "" if census.cap is None else f" of {census.cap}"
    for pool in census.pools or ():
        where = "" if pool.name == "all" else f" in pool {pool.name}"
        observed = f", and {pool.observed} more if enforced" * bool(pool.observed)
        yield "Budget", f"{pool.used}{cap} used{where}{observed}"
    if not census.pools:
        yield "Budget", "unknown" if census.pools is None else f"0{cap} used"
    if withheld := sum(row.quarantine == "withheld" for row in census.nodes):
        yield "Withheld", f"{layout.counted(withheld, 'failed node')} can still be given work"
    if census.cap is None and not census.gaps:
        yield "Note", NO_CAP
    for gap in census.gaps:
        yield "Not read", gap
