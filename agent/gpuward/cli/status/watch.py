"""`status --watch`. It carries on when the agent restarts, and shows no old readings meanwhile."""

import time
from collections.abc import Iterator

from rich.console import Console
from rich.live import Live
from rich.text import Text

from gpuward.cli import layout
from gpuward.cli.client.agent import AgentClient
from gpuward.cli.printing import echo_json
from gpuward.cli.status.device_table import ASCII_BARS, BARS
from gpuward.cli.status.keyboard import leaving_on_q
from gpuward.cli.status.rendering import status_lines
from gpuward.model.events import timestamp
from gpuward.util.errors import UserError

POLL_SECONDS = 1.0


def watch_json(agent: AgentClient) -> None:
    with leaving_on_q():
        while True:
            _, raw = agent.status_with_json()
            echo_json(raw)
            time.sleep(POLL_SECONDS)


def watch_text(agent: AgentClient, console: Console) -> None:
    """Redraw in place on a terminal. In a pipe, print one frame after another."""
    if console.is_interactive:
        with leaving_on_q() as has_keys, Live(console=console, auto_refresh=False) as live:
            for frame in _frames(agent, console, " (q leaves)" if has_keys else ""):
                live.update(Text("\n").join(frame), refresh=True)
    else:
        for frame in _frames(agent, console):
            layout.show(console, [*frame, layout.BLANK])


def _frames(agent: AgentClient, console: Console, hint: str = "") -> Iterator[list[Text]]:
    bars = BARS if console.encoding.startswith("utf") else ASCII_BARS
    status = agent.status(trends=True)  # If the first request fails, the address may be wrong.
    while True:
        clock = f"{timestamp(status.time)[11:19]} UTC"
        frame = list(status_lines(status, console.width, bars))
        frame[0].append(f" at {clock}{hint}", "dim")
        yield frame
        while True:
            time.sleep(POLL_SECONDS)
            try:
                status = agent.status(trends=True)
                break
            except UserError as error:
                message = f"No answer since {clock}, still trying: {error}"
                yield list(layout.paragraph(layout.BLANK, message, console.width, "red"))
