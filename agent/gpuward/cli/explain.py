"""`gpuward explain`: what the catalogue says about a fault, and what an alert means."""

import contextlib
from pathlib import Path
from typing import TYPE_CHECKING

import click

from gpuward.cli.options import complete_reason, with_json, with_settings
from gpuward.util.errors import InputError, UserError

if TYPE_CHECKING:
    from gpuward.config import Settings
    from gpuward.health.catalogue import Catalogue, FaultSpec
    from gpuward.model.rules import Rule

AGENT_TIMEOUT = 3.0
EFFECTS = {
    "notice": "an event and a count; health does not change",
    "degraded": "the node gets the taint gpuward.io/degraded",
    "failed": "the node gets the taint gpuward.io/unhealthy",
}


def _catalogue_in_force(settings: "Settings") -> "Catalogue":
    """The rules and overrides of this machine's agent, with those of the settings on top."""
    import msgspec

    from gpuward.daemon.admin import protocol
    from gpuward.health.catalogue import Catalogue

    agents = protocol.SiteCatalogue({}, [])
    with contextlib.suppress(UserError):  # There is none, it is older, or we may not ask.
        reply = protocol.send(settings.state_dir, protocol.GetCatalogue(), AGENT_TIMEOUT)
        agents = msgspec.json.decode(reply.text, type=protocol.SiteCatalogue)
    rules = [*agents.rules, *(settings.health.rules or ())]
    return Catalogue(agents.overrides | (settings.health.overrides or {}), rules)


def _watched(rule: "Rule") -> str:
    from gpuward.model.secrets import program_of

    if rule.log:
        return f"kernel lines that match {' or '.join(rule.log)}"
    if rule.command:
        times = f"every {rule.every:g} s, for at most {rule.timeout:g} s"
        return f"the exit status of {program_of(rule.command)}, run {times}"
    limits = {"above": rule.above, "below": rule.below}
    given = (f"{side} {limit:g}" for side, limit in limits.items() if limit is not None)
    return f"{rule.reading} {' or '.join(given)}"


def _fields(entry: "FaultSpec", rule: "Rule | None") -> dict[str, object]:
    from gpuward.cli import causes
    from gpuward.health.remedies import general_remedy

    names = "reason blame severity action scope clears raise_after clear_after"
    return {
        **{name: getattr(entry, name) for name in names.split()},
        "meaning": entry.description,
        "remedy": general_remedy(entry),
        "class": entry.incident_class,
        "check": causes.of_fault(entry),
        "by_line": bool(entry.by_line),
        **({"watches": _watched(rule), "repeats": entry.repeats} if rule else {}),
    }


def _summary_line(entry: "FaultSpec") -> str:
    severity = "by line" if entry.by_line else entry.severity
    return f"{entry.reason:25} {severity:9}{entry.description}"


def _row(name: str, text: object) -> str:
    return click.wrap_text(str(text), 80, f"  {name:11}", " " * 13)


def _to_check(causes: list[str]) -> list[str]:
    return [
        click.wrap_text(cause, 80, f"  {'' if position else 'Check':11}- ", " " * 15)
        for position, cause in enumerate(causes)
    ]


def _explain_alert(name: str, *, as_json: bool) -> str:
    import json

    from gpuward.cli import causes

    entry, runbook = causes.alerts()[name], f"docs/runbooks.md#{name.lower()}"
    if as_json:
        fields = {"alert": name, "meaning": entry.meaning, "check": entry.check, "runbook": runbook}
        return json.dumps(fields)
    where = _row("Runbook", f"{runbook}, which each agent serves at /runbooks")
    return "\n".join([f"{name}: {entry.meaning}", *_to_check(entry.check), where])


def _describe(entry: "FaultSpec", rule: "Rule | None", *, is_overridden: bool) -> str:
    from gpuward.cli import causes
    from gpuward.health.remedies import general_remedy

    if entry.by_line:
        policy = "the text of the kernel's line decides the severity"
    else:
        policy = f"{entry.severity}: {EFFECTS[entry.severity]}"
    if is_overridden:
        policy += " (changed by health.overrides)"
    raised = [f"after {entry.raise_after:g} s"] if entry.raise_after else []
    if entry.repeats > 1:
        raised.append(f"by {entry.repeats} lines")
    recovery = "without a line" if entry.momentary else "of good readings"
    rows = {
        "Watches": _watched(rule) if rule else "",
        "Blame": entry.blame,
        "Policy": policy,
        "Concerns": f"the {entry.scope}",
        "Action": entry.action,
        "Raised": ", and ".join(raised),
        "Recovered": f"after {entry.clear_after:g} s {recovery}" if entry.clear_after else "",
        "Remedy": general_remedy(entry),
    }
    lines = [_row(name, text) for name, text in rows.items() if text]
    lines += _to_check(causes.of_fault(entry))
    return "\n".join([f"{entry.reason}: {entry.description}", *lines])


def _complete(context: click.Context, argument: click.Parameter, typed: str) -> list[str]:
    from gpuward.cli import causes

    alerts = [name for name in causes.alerts() if typed and name.startswith(typed)]
    return complete_reason(context, argument, typed) + alerts


@click.command()
@click.argument("reason", nargs=-1, shell_complete=_complete)
@with_json
@with_settings
def explain(
    reason: tuple[str, ...], as_json: bool, config_file: Path | None, assignments: tuple[str, ...]
) -> None:
    """Explain what a fault means, and how to repair it.

    It also says what the agent does about the fault, and which causes to check. REASON is a
    fault's name, such as xid-79 or row-remap-failed, just an Xid's number, or an alert's name, such
    as GpuwardDeviceFailed. With no REASON, it lists every fault. It knows the rules and overrides
    of the settings that it is given, and of the agent on this machine.
    """
    import json

    from gpuward import config
    from gpuward.cli.causes import alert_named
    from gpuward.health.catalogue import reason_named, reasons

    catalogue = _catalogue_in_force(config.load(config_file, assignments))
    if not reason:
        entries = [catalogue[name] for name in (*reasons(), *catalogue.rules)]
        if as_json:
            click.echo(
                json.dumps([_fields(one, catalogue.rules.get(one.reason)) for one in entries])
            )
        else:
            click.echo("\n".join(map(_summary_line, entries)))
        return
    text = " ".join(reason)
    try:
        if text not in catalogue.rules and (alert := alert_named(text)):
            click.echo(_explain_alert(alert, as_json=as_json))
            return
        entry = catalogue[reason_named(text, catalogue.rules)]
    except ValueError as error:
        raise InputError(str(error)) from None
    rule = catalogue.rules.get(entry.reason)
    if as_json:
        click.echo(json.dumps(_fields(entry, rule)))
    else:
        click.echo(_describe(entry, rule, is_overridden=entry.reason in catalogue.overrides))
