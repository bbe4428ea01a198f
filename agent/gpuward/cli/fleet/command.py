"""The whole cluster, from a workstation."""

import contextlib
import gc
import os
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from gpuward.cli.options import echo, echo_json, echo_text, with_json, with_settings
from gpuward.util.errors import InputError, UserError

if TYPE_CHECKING:
    from gpuward.cli.fleet.cleanup import Scope, Sweep
    from gpuward.cli.fleet.ownership import Ownership
    from gpuward.cluster.api import Api
    from gpuward.cluster.budget import Limits
    from gpuward.config import Settings

# Long enough for every agent to hear of the switch, and for a write under way to land.
QUIET_SECONDS = 2
MOST_SWEEPS = 5
BAD_REQUEST = 400  # As for a mistyped --selector.
OUTCOMES = {
    "observe": "No node gets a new taint. Those that are on lift when their nodes recover.",
    "enforce": "Each agent follows its own quarantine.mode.",
}


@click.group()
def fleet() -> None:
    """See, switch or clean up every node. Uses kubernetes.kubeconfig, else your own kubeconfig."""


@contextlib.contextmanager
def _connected(
    config_file: Path | None, assignments: tuple[str, ...]
) -> Iterator[tuple["Api", "Settings"]]:
    from gpuward import config
    from gpuward.cluster.api import Api
    from gpuward.cluster.api_types import ApiError
    from gpuward.config.service_account import has_service_account

    settings = config.load(config_file, assignments)
    own = os.environ.get("KUBECONFIG") or (None if has_service_account() else "~/.kube/config")
    try:
        yield Api(settings.kubernetes.kubeconfig or own), settings
    except ApiError as error:
        raise (InputError if error.status == BAD_REQUEST else UserError)(str(error)) from None


@fleet.command()
@click.option("-l", "--selector", metavar="LABELS", default="", help="As in kubectl: pool=train.")
@click.option("--problems", is_flag=True, help="Leave out the nodes that are well.")
@with_json
@with_settings
def status(
    selector: str,
    problems: bool,
    as_json: bool,
    config_file: Path | None,
    assignments: tuple[str, ...],
) -> None:
    """Show every accelerator node, worst first, and the budget.

    Exits with 1 unless every node is healthy and in service.
    """
    gc.disable()  # Looking for cycles in a fleet's worth of JSON would take a third of the time.
    from msgspec.structs import replace

    from gpuward.cli import layout
    from gpuward.cli.fleet import overview as status
    from gpuward.cli.fleet.rendering import lines_of

    with _connected(config_file, assignments) as (api, settings):
        namespace = settings.kubernetes.namespace
        found = status.take(api, namespace, selector, partial(_limits, config_file, assignments))
    rows = [row for row in found.nodes if not (problems and row.is_well)]
    if as_json:
        echo_json(replace(found, nodes=rows))
    else:
        console = layout.open_console()
        layout.show(console, lines_of(found, rows, time.time(), console.width))
    sys.exit(not found.nodes or not all(row.is_well for row in found.nodes))


def _limits(
    config_file: Path | None, assignments: tuple[str, ...], variables: dict[str, str] | None
) -> "Limits | None":
    """The agents' own, or else those that the caller gave: a default of ours would be a guess."""
    from gpuward.cluster.budget import Limits
    from gpuward.config.loader import load, load_with_origins

    settings, origins = load_with_origins(config_file, assignments)
    if variables is not None:
        try:
            settings = load(environment=variables)
        except InputError:
            return None
    elif not (config_file or any(key.startswith("quarantine.") for key in origins)):
        return None
    rules = settings.quarantine
    return Limits(rules.max_nodes, rules.max_percent, rules.pool_label)


def _switch(name: str, summary: str) -> None:
    @fleet.command(name, help=summary)
    @with_json
    @with_settings
    def switch(as_json: bool, config_file: Path | None, assignments: tuple[str, ...]) -> None:
        from gpuward.cluster.fleet import set_mode
        from gpuward.model.quarantine import Mode

        with _connected(config_file, assignments) as (api, settings):
            namespace = settings.kubernetes.namespace
            set_mode(api, namespace, Mode(name))
        text = f"The fleet in namespace {namespace} is set to {name}. {OUTCOMES[name]}"
        echo(as_json, {"mode": name, "namespace": namespace}, text)


_switch("observe", "Stop new taints on every node, with no rollout.")
_switch("enforce", "Let the agents taint again.")


@fleet.command()
@click.option("--dry-run", is_flag=True, help="Only list what would be removed.")
@click.option(
    "--release",
    "releases",
    metavar="NAME",
    multiple=True,
    help="Only this Helm release's work. Once it is uninstalled, its switch goes too.",
)
@click.option("--lift-unvalidated", is_flag=True, help="Lift the `unvalidated` taint too.")
@with_json
@with_settings
def cleanup(
    dry_run: bool,
    releases: tuple[str, ...],
    lift_unvalidated: bool,
    as_json: bool,
    config_file: Path | None,
    assignments: tuple[str, ...],
) -> None:
    """Switch the agents off, then remove all that they have written.

    A Node that another release, or an agent of another kubernetes.namespace, looks after is left.
    """
    from gpuward.cli.fleet.cleanup import Scope, sweep
    from gpuward.cli.fleet.ownership import Ownership
    from gpuward.cluster.fleet import asks_to_lift_unvalidated, delete_switch, set_mode
    from gpuward.model.quarantine import Mode

    with _connected(config_file, assignments) as (api, settings):
        namespace = settings.kubernetes.namespace
        lifts = lift_unvalidated or asks_to_lift_unvalidated(api, namespace)
        scope = Scope(namespace, releases, settings.quarantine.keys.by_role, lifts)
        ownership = Ownership(api, namespace, releases)
        running = sorted(one.name for one in ownership.installed if ownership.is_ours(one))
        _check_scope(scope, ownership, running)
        if dry_run:
            swept, outcome = sweep(api, scope), "Nothing was changed."
        elif ownership.sharers:
            swept = _remove_all(api, scope)
            outcome = f"The switch is as it was, since {ownership.sharers[0]} uses it."
        else:
            set_mode(api, namespace, Mode.OFF)
            swept = _remove_all(api, scope)
            outcome = "The fleet stays off until `gpuward fleet enforce`."
            if releases and not running and "daemonsets" not in ownership.gaps:
                delete_switch(api, namespace)  # Or a new install would start switched off.
                outcome = "The switch is gone too."
    _tell(swept, outcome, dry_run=dry_run, as_json=as_json)


def _check_scope(scope: "Scope", ownership: "Ownership", running: list[str]) -> None:
    """The switch stops every agent of a namespace, so it must be clear that all are meant."""
    if len(running) > 1 and not scope.releases:
        raise InputError(
            f"namespace {scope.namespace} has the releases {' and '.join(running)}: "
            "name each one to clean up with --release"
        )
    if running and ownership.sharers:
        raise InputError(
            f"release {running[0]} still runs, and shares its switch with {ownership.sharers[0]}: "
            "uninstall it first, or name both with --release"
        )
    if ownership.gaps:
        kinds = ", ".join(dict.fromkeys(ownership.gaps))
        warning = f"You may not list {kinds} in every namespace, so another release may go unseen."
        echo_text(warning, err=True)


def _remove_all(api: "Api", scope: "Scope") -> "Sweep":
    """Sweeps until one finds nothing. Returns each thing as it was first found."""
    from gpuward.cli.fleet.cleanup import Sweep, Trace, sweep

    removed: dict[tuple[str, str], Trace] = {}
    for _ in range(MOST_SWEEPS):
        time.sleep(QUIET_SECONDS)
        found = sweep(api, scope)
        if not found.traces:
            return Sweep(list(removed.values()), found.left)
        for trace in found.traces:
            trace.remove()
            removed.setdefault((trace.kind, trace.name), trace)
    raise UserError(
        f"agents are still writing, so they miss the switch in namespace {scope.namespace}: "
        "check kubernetes.namespace, or stop them"
    )


def _tell(swept: "Sweep", outcome: str, *, dry_run: bool, as_json: bool) -> None:
    verb = "Would remove" if dry_run else "Removed"
    lines, removed, left = [], [], []
    for kind, name, detail, _ in swept.traces:
        lines.append(f"{verb} from {kind} {name}: {detail}" if detail else f"{verb} {kind} {name}")
        removed.append({"kind": kind, "name": name, "detail": detail})
    for name, keeper in swept.left.items():
        lines.append(f"Left Node {name} to {keeper}")
        left.append({"kind": "Node", "name": name, "detail": keeper})
    result = {"dry_run": dry_run, "removed": removed, "left": left}
    echo(as_json, result, "\n".join([*lines, outcome]))
