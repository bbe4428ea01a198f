"""`status --watch` and `events`. They outlast an agent's restart, and never show old readings."""

import time
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.live import Live
from rich.text import Text

from gpuward.cli import layout
from gpuward.cli.client.agent import AgentClient
from gpuward.cli.status import rendering
from gpuward.model.events import TYPE_PREFIX, CloudEvent, EventType, timestamp
from gpuward.util.errors import UserError

PAUSE = 1.0
EVENT_STYLES: dict[str, str] = {
    **dict.fromkeys((EventType.RAISED, EventType.FAILED), "red"),
    **dict.fromkeys((EventType.APPLIED, EventType.WITHHELD), "yellow"),
    **dict.fromkeys((EventType.CLEARED, EventType.LIFTED, EventType.PASSED), "green"),
}


def watch(agent: AgentClient, console: Console) -> None:
    """In a pipe, each frame follows the last."""
    if not console.is_interactive:
        for frame in _frames(agent, console):
            layout.show(console, [*frame, layout.BLANK])
    with Live(console=console, auto_refresh=False) as live:
        for frame in _frames(agent, console):
            live.update(Text("\n").join(frame), refresh=True)


def _frames(agent: AgentClient, console: Console) -> Iterator[list[Text]]:
    bars = rendering.BARS if console.encoding.startswith("utf") else rendering.ASCII_BARS
    found = agent.status(trends=True)  # An address that never worked is an error.
    while True:
        frame = list(rendering.lines_of(found, console.width, bars))
        frame[0].append(f" at {timestamp(found.time)[11:19]} UTC", "dim")
        yield frame
        while True:
            time.sleep(PAUSE)
            try:
                found = agent.status(trends=True)
                break
            except UserError as error:
                since = f"No answer since {timestamp(found.time)[11:19]} UTC, still trying: {error}"
                yield list(layout.paragraph(layout.BLANK, since, console.width, "red"))


def follow(
    agent: AgentClient, known: list[CloudEvent], complain: Callable[[str], None]
) -> Iterator[CloudEvent]:
    """The events after those that are known, each once."""
    seen, last = {event.id for event in known}, known[-1].id if known else ""
    is_lost = False
    while True:
        time.sleep(PAUSE)
        try:
            # An agent that does not know the id gives all that it has.
            news, is_lost = agent.events(last).events, False
        except UserError as error:
            if not is_lost:
                complain(f"Still trying: {error}")
            news, is_lost = [], True
        for event in news:
            last = event.id
            if event.id not in seen:
                seen.add(event.id)
                yield event


def event_lines(event: CloudEvent, width: int | None) -> Iterator[Text]:
    """With no width it is one line, for grep."""
    kind, message = event.type.removeprefix(TYPE_PREFIX), str(event.data.get("message", ""))
    when = layout.cell(f"{event.time[:19]}Z  ", "dim")
    head = Text.assemble(when, layout.cell(kind, EVENT_STYLES.get(kind, "")))
    if width is None:
        yield Text.assemble(head, layout.GAP, layout.cell(message))
    else:
        yield head
        yield from layout.paragraph(layout.cell("    "), message, width)
