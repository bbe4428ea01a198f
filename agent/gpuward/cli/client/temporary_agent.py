"""An agent inside a command's own process, for when none is running."""

import asyncio
import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from gpuward import config
from gpuward.cli.client.saved import read_saved, restore
from gpuward.config import Settings
from gpuward.config.values import Address
from gpuward.daemon.agent import Agent
from gpuward.daemon.store.database import Database, Saved
from gpuward.health.state import Memory
from gpuward.util import logs
from gpuward.util.errors import UserError

POLL_SECONDS = 0.05


@contextlib.contextmanager
def temporary_agent(settings: Settings) -> Iterator[Agent]:
    """An agent that has no cluster and no outputs, and neither loads faults nor saves them."""
    logs.configure("error", settings.log.format)
    defaults = config.load(environment={})
    with tempfile.TemporaryDirectory(prefix="gpuward-") as folder:
        _carry_over_interventions(settings, Path(folder))
        temporary = replace(
            settings,
            state_dir=Path(folder),
            http=replace(settings.http, listen=Address("127.0.0.1", 0), web_config_file=None),
            otlp=defaults.otlp,
            mqtt=defaults.mqtt,
            compat=defaults.compat,
            kubernetes=replace(settings.kubernetes, kubeconfig=None),
        )
        yield Agent(temporary, writes_to_cluster=False)


async def until_ready(agent: Agent) -> None:
    while not agent.state.is_ready:  # noqa: ASYNC110
        await asyncio.sleep(POLL_SECONDS)


def _carry_over_interventions(settings: Settings, folder: Path) -> None:
    """It must not pass a node in maintenance, or open a driver that is paused."""
    with contextlib.suppress(UserError):  # As for a user who may not read the agent's files.
        if saved := read_saved(settings.state_dir):
            old = restore(settings, saved).memory
            kept = Memory(
                old.boot_id, silences=old.silences, maintenance=old.maintenance, pause=old.pause
            )
            Database(folder).save(Saved(kept))
