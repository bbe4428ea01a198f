"""The answer about a job, as text."""

from collections.abc import Iterator

from rich.text import Text

from gpuward.cli import layout
from gpuward.cli.fleet.job.answer import Answer, Blame, Finding, Period, Speeds, Told, Unseen
from gpuward.cli.fleet.job.wording import listed
from gpuward.cli.phrases import counted, to_the_second

MOST_ROWS = 12
STYLES = {
    Blame.HARDWARE: "failed",
    Blame.POSSIBLY_HARDWARE: "warning",
    Blame.CODE: "warning",
    Blame.NO_ERROR: "ok",
    Blame.UNKNOWN: "unknown",
}


def _period(period: Period) -> str:
    if period.start and period.end:
        return f"from {to_the_second(period.start)} to {to_the_second(period.end)}"
    if period.start:
        return f"since {to_the_second(period.start)}"
    return f"until {to_the_second(period.end)}" if period.end else "all along"


def answer_lines(answer: Answer, width: int) -> Iterator[Text]:
    devices = {uuid for pod in answer.pods for uuid in pod.devices}
    size = f"{counted(len(answer.pods), 'pod')} on {counted(len(answer.nodes), 'node')}"
    size += f" with {counted(len(devices), 'device')}" if devices else ""
    title = f"{answer.kind} {answer.namespace}/{answer.name}".strip()
    yield from layout.paragraph(Text(), f"{title}: {size}, {_period(answer.run)}", width, "bold")
    yield layout.BLANK
    yield from layout.paragraph(
        Text(), answer.message, width, layout.STYLES[STYLES[answer.verdict]]
    )
    yield layout.BLANK
    yield from layout.labelled(_rows(answer), width)
    for heading, findings in (
        ("Consequences", answer.consequences),
        ("Also seen", answer.other_findings),
    ):
        if findings:
            yield from (layout.BLANK, layout.cell(heading, "bold"), *_table(findings))


def _rows(answer: Answer) -> Iterator[tuple[str, str]]:
    if cause := answer.cause:
        yield "Evidence", cause.evidence
        yield "Pods hit", listed(cause.pods) if cause.pods else ""
        yield "Next", f"`gpuward explain {cause.reason}`"
    yield "Nodes", listed(answer.nodes)
    if answer.speeds:
        yield from _speed_rows(answer.speeds)
    yield from (("Not seen", text) for text in _unseen(answer.unseen))
    if answer.other_runs:
        starts = [to_the_second(run.start) for run in reversed(answer.other_runs) if run.start]
        yield "Other runs", f"{listed(starts)}. `--at TIME` picks one."
    yield "Events", _told(answer.events)


def _speed_rows(speeds: Speeds) -> Iterator[tuple[str, str]]:
    for slow in speeds.slow_nodes[:MOST_ROWS]:
        yield "Slow node", slow.sentence
    if slowest := speeds.slowest_device:
        yield "Slowest", slowest.sentence
        others = [slow for slow in speeds.slow_devices if slow != slowest]
        yield from (("Slow too", slow.sentence) for slow in others[:MOST_ROWS])
    elif speeds.compared:
        yield "Speed", f"None of {speeds.compared} busy devices is clearly slower than the others."
    else:
        yield "Speed", "Not compared: no two devices of one model were busy."


def _unseen(unseen: list[Unseen]) -> Iterator[str]:
    """One row for each cause, since a gap in Prometheus is on every node."""
    causes: dict[str, list[Unseen]] = {}
    for one in unseen:
        causes.setdefault(one.why, []).append(one)
    for why, its in list(causes.items())[:MOST_ROWS]:
        if period := its[-1].period:
            more = f", and {counted(len(its) - 1, 'more time')}" if len(its) > 1 else ""
            nodes = listed(sorted({one.node for one in its}))
            yield f"{nodes}: {why} ({_period(period)}{more})"
        else:
            yield why


def _told(told: Told) -> str:
    parts = [
        f"Put on {counted(told.created, 'pod')}." if told.created else "",
        f"Already on {counted(told.already, 'pod')}." if told.already else "",
        f"Not put on the pods: {told.refusal}" if told.refusal else "",
    ]
    return " ".join(filter(None, parts))


def _table(findings: list[Finding]) -> list[Text]:
    """A row for each node and note, since a job's end can show on every one of its devices."""
    groups: dict[tuple[str, str], list[Finding]] = {}
    for one in findings:
        groups.setdefault((one.node, one.note), []).append(one)
    rows = []
    for (node, note), its in list(groups.items())[:MOST_ROWS]:
        parts = sorted({one.part or "node" for one in its})
        on = ", ".join(parts) if len(parts) <= 2 else f"{parts[0]} and {len(parts) - 1} more"
        reasons = ", ".join(dict.fromkeys(one.reason for one in its))
        rows.append(
            [layout.cell(text) for text in (to_the_second(its[0].time), node, on, reasons, note)]
        )
    titles = ("TIME", "NODE", "ON", "REASON", "NOTE" if any(note for _, note in groups) else "")
    lines = layout.table(titles, rows)
    if len(groups) > MOST_ROWS:
        lines.append(layout.cell(f"and {len(groups) - MOST_ROWS} more, which --json lists"))
    return lines
