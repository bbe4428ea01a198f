"""`gpuward explain`: what the catalogue says about a fault."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from gpuward.cli.options import complete_reason, with_json, with_settings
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


def _summary_line(entry: "FaultSpec") -> str:
    severity = "by line" if entry.by_line else entry.severity
    return f"{entry.reason:25} {severity:9}{entry.description}"


def _describe(entry: "FaultSpec", *, is_overridden: bool) -> str:
    if entry.by_line:
        policy = "the text of the kernel's line decides the severity"
    else:
        policy = f"{entry.severity}: {EFFECTS[entry.severity]}"
    if is_overridden:
        policy += " (changed by health.overrides)"
    rows = {
        "Blame": entry.blame,
        "Policy": policy,
        "Concerns": f"the {entry.scope}",
        "Action": entry.action,
        "Raised": f"after {entry.raise_after:g} s" if entry.raise_after else "",
        "Recovered": f"after {entry.clear_after:g} s of good readings" if entry.clear_after else "",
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
    """Explain what a fault means, and how to repair it.

    It also says what the agent does about the fault. REASON is a fault's name, such as xid-79 or
    row-remap-failed, or just an Xid's number. With no REASON, it lists every fault.
    """
    import json

    from gpuward import config
    from gpuward.health.catalogue import reason_named, reasons

    catalogue = config.load(config_file, assignments).health.policy().catalogue
    if not reason:
        entries = [catalogue[name] for name in (*reasons(), *catalogue.rules)]
        if as_json:
            click.echo(json.dumps([_fields(entry) for entry in entries]))
        else:
            click.echo("\n".join(map(_summary_line, entries)))
        return
    try:
        entry = catalogue[reason_named(" ".join(reason), catalogue.rules)]
    except ValueError as error:
        raise InputError(str(error)) from None
    if as_json:
        click.echo(json.dumps(_fields(entry)))
    else:
        click.echo(_describe(entry, is_overridden=entry.reason in catalogue.overrides))
