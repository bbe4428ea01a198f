from pathlib import Path
from typing import TYPE_CHECKING

import click

from gpuward.cli.completion import complete_reason
from gpuward.cli.options import with_json, with_settings
from gpuward.util.errors import InputError

if TYPE_CHECKING:
    from gpuward.health.catalogue import FaultSpec

EFFECTS = {
    "notice": "an event and a count; health does not change",
    "degraded": "the node gets the taint gpuward.io/degraded",
    "failed": "the node gets the taint gpuward.io/unhealthy",
}


def _fields(entry: "FaultSpec") -> dict[str, object]:
    from gpuward.health.remedies import general_remedy

    names = "reason blame severity action scope clears raise_after clear_after"
    return {
        **{name: getattr(entry, name) for name in names.split()},
        "meaning": entry.description,
        "remedy": general_remedy(entry),
        "by_line": bool(entry.by_line),
    }


def _describe(entry: "FaultSpec", overridden: bool) -> str:
    policy = (
        "judged by the kernel's line"
        if entry.by_line
        else f"{entry.severity}: {EFFECTS[entry.severity]}"
    )
    rows = {
        "Blame": entry.blame,
        "Policy": policy + (" (changed by health.overrides)" if overridden else ""),
        "Concerns": f"the {entry.scope}",
        "Action": entry.action,
        "Raised": entry.raise_after and f"after {entry.raise_after:g} s",
        "Recovered": entry.clear_after and f"after {entry.clear_after:g} s of good readings",
        "Remedy": _fields(entry)["remedy"],
    }
    lines = (
        click.wrap_text(str(text), 80, f"  {name:11}", " " * 13)
        for name, text in rows.items()
        if text
    )
    return "\n".join([f"{entry.reason}: {entry.description}", *lines])


@click.command()
@click.argument("reason", nargs=-1, shell_complete=complete_reason)
@with_json
@with_settings
def explain(
    reason: tuple[str, ...], as_json: bool, config_file: Path | None, assignments: tuple[str, ...]
) -> None:
    """A fault's meaning, policy and remedy: xid-79, 79, row-remap-failed.

    With no REASON, list every fault.
    """
    import json

    from gpuward import config
    from gpuward.health.catalogue import reason_named, reasons

    catalogue = config.load(config_file, assignments).health.policy().catalogue
    if not reason:
        entries = [catalogue[name] for name in reasons()]
        rows = (
            f"{e.reason:25} {'by line' if e.by_line else e.severity:9}{e.description}"
            for e in entries
        )
        click.echo(json.dumps(list(map(_fields, entries))) if as_json else "\n".join(rows))
        return
    try:
        entry = catalogue[reason_named(" ".join(reason))]
    except ValueError as error:
        raise InputError(str(error)) from None
    overridden = entry.reason in catalogue.overrides
    click.echo(json.dumps(_fields(entry)) if as_json else _describe(entry, overridden))
