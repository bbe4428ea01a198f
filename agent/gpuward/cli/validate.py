import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from gpuward.cli.options import echo, read_duration, with_json, with_settings
from gpuward.runtime.errors import UserError

if TYPE_CHECKING:
    from gpuward.config import Settings
    from gpuward.model.validation import Validation

POLL_SECONDS = 0.5


@click.command()
@click.option("--wait", metavar="DURATION", default="0s", help="Keep trying for this long.")
@click.option("--again", is_flag=True, help="Make the agent validate a node that has passed.")
@click.option("--url", help="Ask the agent at this address, as from an init container.")
@with_json
@with_settings
def validate(
    wait: str,
    again: bool,
    url: str | None,
    as_json: bool,
    config_file: Path | None,
    assignments: tuple[str, ...],
) -> None:
    """Exit with 0 if the node passes validation, and with 1 if it does not.

    It asks the running agent. With none, it checks the devices and runs the commands itself.
    """
    from gpuward import config
    from gpuward.admin import protocol

    deadline = time.monotonic() + read_duration("--wait", wait, "0s")
    settings = config.load(config_file, assignments)
    if url and again:
        raise click.UsageError("--again needs the admin socket: HTTP is read-only")
    if url:
        result = _poll(lambda: _from_http(url), deadline)
    elif protocol.is_listening(settings.state_dir):
        protocol.send(settings.state_dir, protocol.Validate(retry=True, again=again))
        result = _poll(
            lambda: protocol.send(settings.state_dir, protocol.Validate()).validation, deadline
        )
    else:
        result = _on_its_own(settings, deadline)
    why = f": {result.check}: {result.detail}" if result.check else "."
    echo(
        as_json,
        result.public,
        f"Validation {'is ' * (result.stage == 'pending')}{result.stage}{why}",
    )
    sys.exit(result.stage != "passed")


def _poll(ask: Callable[[], "Validation"], deadline: float) -> "Validation":
    """An agent that is restarting is waited for too."""
    while True:
        is_last = time.monotonic() >= deadline
        try:
            if (result := ask()).stage == "passed" or is_last:
                return result
        except UserError:
            if is_last:
                raise
        time.sleep(POLL_SECONDS)


def _from_http(url: str) -> "Validation":
    import http.client
    import urllib.request

    import msgspec

    from gpuward.model.validation import Stage, Validation

    address = f"{url if '://' in url else f'http://{url}'}".rstrip("/") + "/api/v1/status"
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with direct.open(address, timeout=10) as response:
            found = msgspec.json.decode(response.read())["validation"]
        return Validation(Stage(found["state"]), found["check"], found["detail"])
    except (OSError, ValueError, LookupError, TypeError, http.client.HTTPException) as error:
        raise UserError(
            f"no agent answers at {address}: {getattr(error, 'reason', error)}"
        ) from None


def _on_its_own(settings: "Settings", deadline: float) -> "Validation":
    """With throwaway state and no cluster, so it knows nothing of earlier faults."""
    import asyncio
    import tempfile

    from msgspec.structs import replace

    from gpuward.app import Agent
    from gpuward.config.values import Address
    from gpuward.runtime import logs

    logs.configure("error", settings.log.format)
    settle = min(settings.validation.settle, max(deadline - time.monotonic(), 0) / 2)
    with tempfile.TemporaryDirectory(prefix="gpuward-validate-") as folder:
        alone = replace(
            settings,
            state_dir=Path(folder),
            http=replace(settings.http, listen=Address("127.0.0.1", 0)),
            kubernetes=replace(settings.kubernetes, kubeconfig=None, pod_resources_socket=None),
            validation=replace(settings.validation, settle=settle),
        )
        agent = Agent(alone, use_service_account=False)

        async def until_decided() -> None:
            # Two more cycles let a latched flag be confirmed, and commands get their own time.
            while not agent.ready:  # noqa: ASYNC110
                await asyncio.sleep(0.05)
            end = max(deadline, time.monotonic() + 2.5 * alone.sampling.interval)
            while agent.monitor.validation.stage != "passed" and (  # noqa: ASYNC110
                time.monotonic() < end or agent.monitor.is_testing
            ):
                await asyncio.sleep(0.05)
            agent.stop()

        asyncio.run(agent.run(until_decided))
        return agent.monitor.validation
