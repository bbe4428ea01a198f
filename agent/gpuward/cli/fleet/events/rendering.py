"""The text of `gpuward fleet events`."""

from collections import Counter
from collections.abc import Iterator

from rich.text import Text

from gpuward.cli import layout
from gpuward.cli.client.api_objects import unix_time
from gpuward.cli.events.rendering import STYLES
from gpuward.cli.fleet.events.history import FleetEvent, History
from gpuward.cli.layout import BLANK, cell
from gpuward.cli.phrases import age, counted, to_the_second
from gpuward.model.events import EventType

# How many are shown of the types that come in floods: from a job that keeps crashing, from a
# rollout, and from a script that gives every node an order.
MOST_SHOWN: dict[str, int] = {
    EventType.NOTICE: 10,
    EventType.PASSED: 20,
    EventType.REQUEST_RECEIVED: 20,
}
NOISIEST_NAMED = 3
CLOCK_TOLERANCE = 60
TITLES = ("TIME", "AGE", "NODE", "TYPE")


def history_lines(
    history: History, now: float, width: int, *, wraps: bool, shows_all: bool
) -> Iterator[Text]:
    """Unless it `wraps`, each event stays on one line, for grep."""
    shown, left_out = (history.events, []) if shows_all else _without_floods(history.events)
    if not shown:
        yield cell("No events.")
    elif wraps:
        titles, *headings = layout.table(TITLES, [_cells(one) for one in shown], ["AGE"])
        yield titles
        for heading, event in zip(headings, shown, strict=True):
            yield heading
            yield from layout.paragraph(cell("    "), event.message, width)
    else:
        rows = [[*_cells(event), cell(event.message)] for event in shown]
        yield from layout.table((*TITLES, "MESSAGE"), rows, ["AGE"])
    yield BLANK
    yield from layout.labelled([*_left_out(left_out), ("Kept", _kept(history, now))], width)


def _without_floods(events: list[FleetEvent]) -> tuple[list[FleetEvent], list[FleetEvent]]:
    """Those to show, and the rest."""
    to_come = Counter(event.type for event in events)
    shown: list[FleetEvent] = []
    left_out: list[FleetEvent] = []
    for event in events:
        is_too_old = to_come[event.type] > MOST_SHOWN.get(event.type, len(events))
        (left_out if is_too_old else shown).append(event)
        to_come[event.type] -= 1
    return shown, left_out


def _cells(event: FleetEvent) -> list[Text]:
    is_ahead = event.age_seconds < -CLOCK_TOLERANCE  # Its node's clock is wrong, or ours.
    return [
        cell(to_the_second(event.time), "dim"),
        cell(f"in {age(-event.age_seconds)}" if is_ahead else age(event.age_seconds)),
        cell(event.node),
        cell(event.type, STYLES.get(event.type, "")),
    ]


def _left_out(events: list[FleetEvent]) -> Iterator[tuple[str, str]]:
    for kind in MOST_SHOWN:
        nodes = Counter(event.node for event in events if event.type == kind)
        if not nodes:
            continue
        text = f"{nodes.total()} older of type {kind}, from {counted(len(nodes), 'node')}"
        if kind == EventType.NOTICE:
            most = (f"{node} ({count})" for node, count in nodes.most_common(NOISIEST_NAMED))
            text += f", most from {', '.join(most)}"
        yield "Left out", f"{text}. `--type {kind}` or `--all` shows them."


def _kept(history: History, now: float) -> str:
    oldest = "It has none now."
    if history.oldest_kept:
        ago = age(now - unix_time(history.oldest_kept))
        oldest = f"The oldest that it still has came {ago} ago, at {history.oldest_kept}."
    return (
        f"The API server keeps Events for 1 hour, unless its --event-ttl is set. {oldest} "
        "For older ones, run `gpuward events --node NAME` or `gpuward fleet report`."
    )
