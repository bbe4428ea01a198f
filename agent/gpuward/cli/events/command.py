"""The options of `gpuward events`, and where it gets the history from."""

import contextlib
import time
from pathlib import Path
from typing import TYPE_CHECKING

import click

from gpuward.cli.node_option import with_node_argument
from gpuward.cli.options import read_duration, with_agent, with_json, with_settings
from gpuward.cli.printing import echo_json, echo_text
from gpuward.util.errors import UserError

if TYPE_CHECKING:
    from gpuward.model.events import CloudEvent


@click.command()
@click.option("-f", "--follow", is_flag=True, help="Keep printing new events until interrupted.")
@click.option("--since", metavar="DURATION", help="Show only events newer than this, such as 2h.")
@with_agent
@with_node_argument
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

    It lists faults as they were raised and cleared, taints, silences, maintenance, repairs, and the
    results of validation. If no agent is running, it reads them from the agent's state file.
    """
    from gpuward import config
    from gpuward.cli import layout
    from gpuward.cli.client.agent import AgentClient
    from gpuward.cli.events.follow import new_events
    from gpuward.cli.events.rendering import event_lines
    from gpuward.model.events import timestamp

    settings = config.load_to_reach_agent(config_file, assignments)
    console = layout.open_console()
    oldest = ""
    if since:
        oldest = timestamp(time.time() - read_duration("--since", since, "0s", "3650d"))
    agent = AgentClient.find(settings, url, ca_file)
    try:
        history = agent.events().events
    except UserError as error:
        if not agent.is_local:
            raise
        from gpuward.cli.client.saved import instead_of_agent

        history = list(instead_of_agent(settings, error).events.values())

    def show(event: "CloudEvent") -> None:
        if as_json:
            echo_json(event)
        else:
            width = console.width if console.is_terminal else None
            layout.show(console, event_lines(event, width))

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
            for event in new_events(agent, history):
                show(event)
