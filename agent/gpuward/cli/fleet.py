"""The whole cluster, from a workstation."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from gpuward.cli.options import echo, with_json, with_settings
from gpuward.runtime.errors import UserError

if TYPE_CHECKING:
    from gpuward.cluster.api import Api

# Long enough for every agent to hear of the switch, and for a write under way to land.
QUIET_SECONDS = 2
MOST_SWEEPS = 5
OUTCOMES = {
    "observe": "No node gets a new taint. Those that are on lift when their nodes recover.",
    "enforce": "Each agent follows its own quarantine.mode.",
}


@click.group()
def fleet() -> None:
    """Switch or clean up every node. Uses kubernetes.kubeconfig, else your own kubeconfig."""


@contextlib.contextmanager
def _connected(
    config_file: Path | None, assignments: tuple[str, ...]
) -> Iterator[tuple["Api", str]]:
    from gpuward import config
    from gpuward.cluster.api import Api
    from gpuward.cluster.errors import ApiError
    from gpuward.cluster.link import has_service_account

    settings = config.load(config_file, assignments).kubernetes
    own = os.environ.get("KUBECONFIG") or (None if has_service_account() else "~/.kube/config")
    try:
        yield Api(settings.kubeconfig or own), settings.namespace
    except ApiError as error:
        raise UserError(str(error)) from None


def _switch(name: str, summary: str) -> None:
    @fleet.command(name, help=summary)
    @with_json
    @with_settings
    def switch(as_json: bool, config_file: Path | None, assignments: tuple[str, ...]) -> None:
        from gpuward.cluster.fleet import set_mode
        from gpuward.model.quarantine import Mode

        with _connected(config_file, assignments) as (api, namespace):
            set_mode(api, namespace, Mode(name))
        text = f"The fleet in namespace {namespace} is set to {name}. {OUTCOMES[name]}"
        echo(as_json, {"mode": name, "namespace": namespace}, text)


_switch("observe", "Stop new taints on every node, with no rollout.")
_switch("enforce", "Let the agents taint again.")


@fleet.command()
@click.option("--dry-run", is_flag=True, help="Only list what would be removed.")
@with_json
@with_settings
def cleanup(
    dry_run: bool, as_json: bool, config_file: Path | None, assignments: tuple[str, ...]
) -> None:
    """Switch every agent off, then remove all that they have written."""
    import time

    from gpuward.cluster.fleet import set_mode, traces
    from gpuward.model.quarantine import Mode

    found: dict[tuple[str, str], str] = {}
    with _connected(config_file, assignments) as (api, namespace):
        if not dry_run:
            set_mode(api, namespace, Mode.OFF)
        for _ in range(MOST_SWEEPS):
            time.sleep(0 if dry_run else QUIET_SECONDS)
            sweep = list(traces(api, namespace))
            found = {(trace.kind, trace.name): trace.detail for trace in sweep} | found
            if dry_run or not sweep:
                break
            for trace in sweep:
                trace.remove()
        else:
            raise UserError(
                f"agents are still writing, so they miss the switch in namespace {namespace}: "
                "check kubernetes.namespace, or stop them"
            )
    verb = "Would remove" if dry_run else "Removed"
    lines = [
        f"{verb} from {kind} {name}: {detail}" if detail else f"{verb} {kind} {name}"
        for (kind, name), detail in found.items()
    ]
    last = (
        "Nothing was changed." if dry_run else "The fleet stays off until `gpuward fleet enforce`."
    )
    rows = [
        {"kind": kind, "name": name, "detail": detail} for (kind, name), detail in found.items()
    ]
    echo(as_json, {"dry_run": dry_run, "removed": rows}, "\n".join([*lines, last]))
