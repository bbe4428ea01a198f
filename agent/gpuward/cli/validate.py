import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from gpuward.cli.options import echo, read_duration, with_agent, with_json, with_settings
from gpuward.util.errors import UserError

if TYPE_CHECKING:
    from gpuward.config import Settings
    from gpuward.model.validation import ValidationStatus

POLL_SECONDS = 0.5


@click.command()
@click.option("--wait", metavar="DURATION", default="0s", help="Keep trying for this long.")
@click.option("--again", is_flag=True, help="Make the agent validate a node that has passed.")
@with_agent
@with_json
@with_settings
def validate(
    wait: str,
    again: bool,
    url: str | None,
    ca_file: Path | None,
    as_json: bool,
    config_file: Path | None,
    assignments: tuple[str, ...],
) -> None:
    """Exit with 0 if the node passes validation, and with 1 if it does not.

    It asks the running agent. With none, it checks the devices and runs the commands itself.
    """
    from gpuward import config
    from gpuward.daemon.admin import protocol

    deadline = time.monotonic() + read_duration("--wait", wait, "0s")
    settings = config.load(config_file, assignments)
    if url and again:
        raise click.UsageError("--again needs the admin socket: HTTP is read-only")
    if url:
        result = _poll(_asking(url, ca_file), deadline)
    elif protocol.is_listening(settings.state_dir):
        protocol.send(settings.state_dir, protocol.Validate(retry=True, again=again))
        result = _poll(
            lambda: protocol.send(settings.state_dir, protocol.Validate()).validation, deadline
        )
    else:
        result = _on_its_own(settings, deadline)
    why = f": {result.check}: {result.detail}" if result.check else "."
    advice = f"\n{result.way_out}" if result.way_out else ""
    state = "is pending" if result.state == "pending" else result.state
    echo(as_json, result.as_dict(), f"Validation {state}{why}{advice}")
    sys.exit(result.state != "passed")


def _poll(ask: Callable[[], "ValidationStatus"], deadline: float) -> "ValidationStatus":
    """An agent that is restarting is waited for too."""
    while True:
        is_last = time.monotonic() >= deadline
        try:
            if (result := ask()).state == "passed" or is_last:
                return result
        except UserError:
            if is_last:
                raise
        time.sleep(POLL_SECONDS)


def _asking(url: str, ca_file: Path | None) -> Callable[[], "ValidationStatus"]:
    from gpuward.cli.client.agent import AgentClient
    from gpuward.cli.client.channels import HttpChannel

    agent = AgentClient(HttpChannel(url, ca_file))
    return lambda: agent.status().validation


def _on_its_own(settings: "Settings", deadline: float) -> "ValidationStatus":
    """With throwaway state and no cluster, so it knows nothing of earlier faults."""
    import asyncio
    import tempfile

    from msgspec.structs import replace

    from gpuward.config import load
    from gpuward.config.values import Address
    from gpuward.daemon.agent import Agent
    from gpuward.util import logs, tasks

    logs.configure("error", settings.log.format)
    settle = min(settings.validation.settle, max(deadline - time.monotonic(), 0) / 2)
    unset = load(environment={})
    with tempfile.TemporaryDirectory(prefix="gpuward-validate-") as folder:
        alone = replace(
            settings,
            state_dir=Path(folder),
            http=replace(settings.http, listen=Address("127.0.0.1", 0), web_config_file=None),
            otlp=unset.otlp,
            mqtt=unset.mqtt,
            compat=unset.compat,
            kubernetes=replace(settings.kubernetes, kubeconfig=None),
            validation=replace(settings.validation, settle=settle),
        )
        agent = Agent(alone, writes_to_cluster=False)

        async def until_decided() -> None:
            # Two more cycles let a latched flag be confirmed, and commands get their own time.
            while not agent.state.is_ready:  # noqa: ASYNC110
                await asyncio.sleep(0.05)
            end = max(deadline, time.monotonic() + 2.5 * alone.sampling.interval)
            while agent.state.validation.stage != "passed" and (  # noqa: ASYNC110
                time.monotonic() < end or agent.state.test_run
            ):
                await asyncio.sleep(0.05)
            agent.stop()

        tasks.run(agent.run(until_decided))
        return agent.state.validation.status
