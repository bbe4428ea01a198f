"""The options of `gpuward fleet status`, and its exit status."""

import gc
import sys
import time
from pathlib import Path

import click

from gpuward.cli.options import with_json, with_selector, with_settings
from gpuward.cli.printing import echo_json


@click.command()
@with_selector
@click.option("--problems", is_flag=True, help="Show only the nodes that need attention.")
@with_json
@with_settings
def status(
    selector: str,
    problems: bool,
    as_json: bool,
    config_file: Path | None,
    assignments: tuple[str, ...],
) -> None:
    """Show the health of every accelerator node, worst first.

    It also shows the agents' modes and versions, cordons, maintenance, silences, repairs, pools
    and the budgets: how many nodes may be tainted at once, and how many are. Exits with 1 if a node
    is unhealthy or out of service, unless it is in maintenance, or if a deleted Node still holds a
    slot of the budget or a repair Lease.
    """
    gc.disable()  # Looking for cycles in a fleet's worth of JSON would take a third of the time.
    from msgspec.structs import replace

    from gpuward.cli import layout
    from gpuward.cli.client.api_server import connected
    from gpuward.cli.fleet.status.overview import read_overview
    from gpuward.cli.fleet.status.rendering import overview_lines
    from gpuward.config.loader import load_with_origins

    settings, origins = load_with_origins(config_file, assignments)
    # Our defaults might not be what the agents use.
    is_given = config_file or any(
        key.startswith(("quarantine.", "repair.", "pools")) for key in origins
    )
    with connected(settings) as api:
        overview = read_overview(
            api, settings.kubernetes.namespace, selector, settings if is_given else None
        )
    rows = [row for row in overview.nodes if not (problems and row.is_well)]
    if as_json:
        echo_json(replace(overview, nodes=rows))
    else:
        console = layout.open_console()
        layout.show(console, overview_lines(overview, rows, time.time(), console.width))
    if not overview.is_well:
        sys.exit(1)
