"""The text of `gpuward fleet status`. The totals come last, so that they stay on the screen."""

from collections import Counter
from collections.abc import Iterator

from rich.text import Text

from gpuward.cli import layout
from gpuward.cli.fleet.overview import Overview, QuarantineKind, Row
from gpuward.cli.layout import BLANK, cell, state
from gpuward.cluster import names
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


def overview_lines(overview: Overview, rows: list[Row], now: float, width: int) -> Iterator[Text]:
    if rows:
        yield from layout.table(TITLES, [_cells(row, now) for row in rows], right_aligned=["AGE"])
        yield BLANK
    yield from layout.labelled(_totals(overview), width)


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
    cap = "" if overview.cap is None else f" of {overview.cap}"
    for pool in overview.pools or ():
        where = "" if pool.name == names.WHOLE_FLEET_POOL else f" in pool {pool.name}"
        observed = f", and {pool.observed} more if enforced" if pool.observed else ""
        yield "Budget", f"{pool.used}{cap} used{where}{observed}"
    if not overview.pools:
        yield "Budget", "unknown" if overview.pools is None else f"0{cap} used"
    if withheld := sum(row.quarantine is QuarantineKind.WITHHELD for row in overview.nodes):
        yield "Withheld", f"{layout.counted(withheld, 'failed node')} can still be given work"
    if overview.cap is None and not overview.gaps:
        yield "Note", NO_CAP
    for gap in overview.gaps:
        yield "Not read", gap
