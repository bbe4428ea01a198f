"""The options of `gpuward fleet events`."""

import gc
import time
from pathlib import Path

import click

from gpuward.cli.options import with_json, with_selector, with_settings
from gpuward.cli.printing import echo_json


@click.command()
@click.option("--since", metavar="TIME", help="Leave out older events: 30m, or 2026-03-01T02:30Z.")
@click.option("--until", metavar="TIME", help="Leave out newer events.")
@click.option(
    "--node", "nodes", metavar="NAME", multiple=True, help="Show only this node. May be repeated."
)
@with_selector
@click.option(
    "--type",
    "types",
    metavar="TYPE",
    multiple=True,
    help="Show only this type, such as fault, fault.raised or notice. May be repeated.",
)
@click.option(
    "--all", "shows_all", is_flag=True, help="Show every notice and routine event, not the latest."
)
@with_json
@with_settings
def events(
    *,
    since: str | None,
    until: str | None,
    nodes: tuple[str, ...],
    selector: str,
    types: tuple[str, ...],
    shows_all: bool,
    as_json: bool,
    config_file: Path | None,
    assignments: tuple[str, ...],
) -> None:
    """Show the recent events of all nodes, oldest first.

    They are the Kubernetes Events that the agents have written, which the API server usually keeps
    for an hour. Every fault and taint is shown, but only the latest notices and routine events.
    """
    gc.disable()  # Looking for cycles in so much JSON would only take time.
    from gpuward import config
    from gpuward.cli import layout
    from gpuward.cli.client.api_server import connected
    from gpuward.cli.fleet.events.history import Wanted, read_history
    from gpuward.cli.fleet.events.rendering import history_lines
    from gpuward.cli.times import read_moment

    now = time.time()
    wanted = Wanted(
        since=None if since is None else read_moment("--since", since, now),
        until=None if until is None else read_moment("--until", until, now),
        nodes=nodes,
        selector=selector,
        types=types,
    )
    with connected(config.load(config_file, assignments)) as api:
        history = read_history(api, wanted, now)
    if as_json:
        echo_json(history)
    else:
        console = layout.open_console()
        lines = history_lines(
            history,
            now,
            console.width,
            wraps=console.is_terminal,
            shows_all=shows_all or bool(types),
        )
        layout.show(console, lines)
