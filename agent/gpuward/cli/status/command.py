"""The options of `gpuward status`, and its exit status."""

import contextlib
import sys
from pathlib import Path

import click

from gpuward.cli.node_option import with_node_argument
from gpuward.cli.options import with_agent, with_json, with_settings
from gpuward.cli.printing import echo_json, echo_text
from gpuward.util.errors import UserError


@click.command()
@click.option("-w", "--watch", is_flag=True, help="Refresh every second, with graphs. q leaves.")
@with_agent
@with_node_argument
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
    """Show this node's devices, faults, and what to do next.

    It also shows RDMA ports, the site's rules, silences and maintenance. It asks the running agent,
    or else reads what that has saved. Exits with 0 if the node is healthy and its validation has
    not failed, and otherwise with 1.
    """
    from gpuward import config
    from gpuward.cli import layout
    from gpuward.cli.client.agent import AgentClient
    from gpuward.cli.client.silent_agent import SilentAgentError, status_on
    from gpuward.cli.status.rendering import status_lines
    from gpuward.cli.status.watch import watch_json, watch_text

    settings = config.load_to_reach_agent(config_file, assignments)
    agent = AgentClient.find(settings, url, ca_file)
    console = layout.open_console()
    if watch:
        with contextlib.suppress(KeyboardInterrupt):
            if as_json:
                watch_json(agent)
            else:
                watch_text(agent, console)
        return
    raw: object
    try:
        node, raw = agent.status_with_json()
    except SilentAgentError as error:
        echo_text(f"Reading the Node, since {error}", err=True)
        raw = node = status_on(error.node)
    except UserError as error:
        if not agent.is_local:
            raise
        from gpuward.cli.client import saved

        settings = config.load(config_file, assignments)  # Saved faults are rated by the policy.
        raw = node = saved.status_of(settings, saved.instead_of_agent(settings, error))
    if as_json:
        echo_json(raw)
    else:
        layout.show(console, status_lines(node, console.width))
    sys.exit(0 if node.is_well else 1)
