"""The options of `gpuward fleet cleanup`, the order of its steps, and what it prints."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from gpuward.cli.options import with_json, with_settings
from gpuward.cli.printing import echo, echo_text
from gpuward.util.errors import InputError

if TYPE_CHECKING:
    from gpuward.cli.fleet.cleanup.ownership import Ownership
    from gpuward.cli.fleet.cleanup.traces import CleanupScope, Sweep


@click.command()
@click.option("--dry-run", is_flag=True, help="List what would be removed, and change nothing.")
@click.option(
    "--release",
    "releases",
    metavar="NAME",
    multiple=True,
    help="Remove only what this Helm release's agents wrote. May be repeated. If the release has "
    "been uninstalled, the ConfigMap that switches its agents off is deleted too.",
)
@click.option(
    "--lift-unvalidated",
    is_flag=True,
    help="Also remove the `unvalidated` taint, which keeps pods off a node until it has passed "
    "validation.",
)
@click.option(
    "--forget-cards",
    is_flag=True,
    help="Also delete the cards' records, which are otherwise kept for a later install.",
)
@with_json
@with_settings
def cleanup(
    dry_run: bool,
    releases: tuple[str, ...],
    lift_unvalidated: bool,
    forget_cards: bool,
    as_json: bool,
    config_file: Path | None,
    assignments: tuple[str, ...],
) -> None:
    """Switch the agents off, and remove all that they wrote.

    That is their taints, labels, annotations, node conditions, DeviceTaintRules, Leases and Events.
    Cards' records are kept. A Node is left as it is if it belongs to another Helm release, or to
    agents with another kubernetes.namespace.
    """
    from gpuward import config
    from gpuward.cli.client.api_server import connected
    from gpuward.cli.fleet.cleanup.ownership import Ownership
    from gpuward.cli.fleet.cleanup.traces import CleanupScope, remove_all, sweep
    from gpuward.cluster.fleet import asks_to_lift_unvalidated, delete_switch, set_mode
    from gpuward.model.quarantine import Mode

    settings = config.load(config_file, assignments)
    namespace = settings.kubernetes.namespace
    with connected(settings) as api:
        lifts = lift_unvalidated or asks_to_lift_unvalidated(api, namespace)
        keys = settings.quarantine.keys.by_role
        scope = CleanupScope(namespace, releases, keys, lifts, forget_cards)
        ownership = Ownership(api, namespace, releases)
        running = sorted(
            release.name for release in ownership.installed if ownership.is_ours(release)
        )
        _check_scope(scope, ownership, running)
        if dry_run:
            swept = sweep(api, scope)
            outcome = "Nothing was changed."
        elif ownership.sharers:
            swept = remove_all(api, scope)
            outcome = f"The switch is as it was, since {ownership.sharers[0]} uses it."
        else:
            set_mode(api, namespace, Mode.OFF)
            swept = remove_all(api, scope)
            outcome = "The fleet stays off until `gpuward fleet enforce`."
            if releases and not running and "daemonsets" not in ownership.gaps:
                delete_switch(api, namespace)  # Or a new install would start switched off.
                outcome = "The switch is gone too."
    _print_result(swept, outcome, dry_run=dry_run, as_json=as_json)


def _check_scope(scope: "CleanupScope", ownership: "Ownership", running: list[str]) -> None:
    """The switch stops every agent of a namespace, so refuse unless the caller means them all."""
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


def _print_result(swept: "Sweep", outcome: str, *, dry_run: bool, as_json: bool) -> None:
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
