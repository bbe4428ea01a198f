"""status and events."""

import contextlib
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING

import click

from gpuward.cli.options import (
    echo_json,
    echo_text,
    read_duration,
    with_agent,
    with_json,
    with_settings,
)
from gpuward.util.errors import UserError

if TYPE_CHECKING:
    from gpuward.model.events import CloudEvent


@click.command()
@click.option("-w", "--watch", is_flag=True, help="Keep it live, with graphs of the last minute.")
@with_agent
@with_json
@with_settings
def status(
    watch: bool,
    url: str | None,
    ca_file: Path | None,
    as_json: bool,
    config_file: Path | None,
    assignments: tuple[str, ...],
) -> None:
    """Show the devices, their faults, and what to do.

    Exits with 1 unless the node is healthy.
    """
    from gpuward import config
    from gpuward.cli import layout
    from gpuward.cli.client.agent import AgentClient
    from gpuward.cli.status import watch as live
    from gpuward.cli.status.rendering import lines_of

    agent = AgentClient.find(config.load(config_file, assignments), url, ca_file)
    console = layout.open_console()
    if watch:
        with contextlib.suppress(KeyboardInterrupt):
            while as_json:
                echo_json(agent.whole_status()[1])
                time.sleep(live.PAUSE)
            live.watch(agent, console)
        return
    found, whole = agent.whole_status()
    if as_json:
        echo_json(whole)
    else:
        layout.show(console, lines_of(found, console.width))
    sys.exit(0 if found.is_well else 1)


@click.command()
@click.option("-f", "--follow", is_flag=True, help="Go on printing events as they happen.")
@click.option("--since", metavar="DURATION", help="Leave out what is older.")
@with_agent
@with_json
@with_settings
def events(
    follow: bool,
    since: str | None,
    url: str | None,
    ca_file: Path | None,
    as_json: bool,
    config_file: Path | None,
    assignments: tuple[str, ...],
) -> None:
    """Show the node's health history, oldest first.

    With no agent running, it is read from the state file.
    """
    from gpuward import config
    from gpuward.cli import layout
    from gpuward.cli.client.agent import AgentClient
    from gpuward.cli.client.saved import read_saved
    from gpuward.cli.status import watch as live
    from gpuward.model.events import timestamp

    settings, console = config.load(config_file, assignments), layout.open_console()
    oldest = (
        timestamp(time.time() - read_duration("--since", since, "0s", "3650d")) if since else ""
    )
    agent = AgentClient.find(settings, url, ca_file)
    try:
        history = agent.events().events
    except UserError as error:
        if url or (saved := read_saved(settings.state_dir)) is None:
            raise
        echo_text(f"Reading the state file, since {error}", err=True)
        history = list(saved.events.values())

    def show(event: "CloudEvent") -> None:
        if as_json:
            echo_json(event)
        else:
            width = console.width if console.is_terminal else None
            layout.show(console, live.event_lines(event, width))

    wanted = [event for event in history if event.time >= oldest]
    if as_json and not follow:
        echo_json({"events": wanted})
        return
    if not wanted and not follow:
        echo_text("No events.", err=True)
    with contextlib.suppress(KeyboardInterrupt):
        for event in wanted:
            show(event)
        if follow:
            for event in live.follow(agent, history, lambda text: echo_text(text, err=True)):
                show(event)
