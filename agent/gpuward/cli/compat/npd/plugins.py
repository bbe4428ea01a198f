"""Carries the rules of a custom plugin monitor over."""

import re
from pathlib import PurePath

import click

from gpuward.cli.compat.npd import patterns
from gpuward.cli.compat.npd.drafts import CannotCarryError, Draft
from gpuward.cli.compat.npd.monitors import Monitor, NpdRule, seconds
from gpuward.config import rules, values

_WINDOWS = re.compile(r"[a-z]:[\\/].*|.*\.(?:exe|ps1|bat|cmd)", re.IGNORECASE)
_COUNTER_FLAGS = ("journald-source", "log-path", "lookback", "delay", "pattern", "count")
_COUNTER_BUFFER = 1000
_NO_REPAIR = re.compile(r"--enable-repair=(?:0|f|false)", re.IGNORECASE)


def draft_of(monitor: Monitor, rule: NpdRule) -> Draft:
    if not rule.path:
        raise CannotCarryError("it has no path")
    if _WINDOWS.fullmatch(rule.path):
        raise CannotCarryError("it is for Windows")
    program = PurePath(rule.path).name
    if program == "log-counter" and (counted := _counting_rule(rule.args)):
        return counted
    draft, shared = Draft({"command": [rule.path, *rule.args]}), monitor.plugin_config
    _set_duration(draft, "every", seconds(rule.invoke_interval or shared.invoke_interval))
    timeouts = filter(None, (rule.timeout, shared.timeout))
    _set_duration(draft, "timeout", min(map(seconds, timeouts), default=5))
    if "/" in rule.path and not rule.path.startswith("/"):
        draft.notes.append("Its path starts from NPD's working folder: write the full path.")
    if program in ("log-counter", "health-checker"):
        draft.notes.append(f"{program} is part of NPD, and needs the host's journal or services.")
    if program == "health-checker" and not any(map(_NO_REPAIR.fullmatch, rule.args)):
        draft.notes.append("It restarts the service, unless it is given --enable-repair=false.")
    return draft


def _set_duration(draft: Draft, key: str, wanted: float) -> None:
    shortest, longest = map(seconds, rules.DURATION_LIMITS[key])
    allowed = min(max(wanted, shortest), longest)
    draft.check[key] = values.duration_text(round(allowed, 3))
    if allowed != wanted:
        was = values.duration_text(wanted)
        draft.notes.append(f"`{key}` was {was}, and the nearest allowed is {draft.check[key]}.")


def _counting_rule(args: list[str]) -> Draft | None:
    """NPD's log-counter, where it only counts kernel lines, is a log rule with `repeats`."""
    parser = click.Command("", params=[click.Option([f"--{flag}"]) for flag in _COUNTER_FLAGS])
    try:
        flags = parser.make_context("", list(args), help_option_names=[]).params
    except click.UsageError:  # As for --revert-pattern, which a rule has no equal of.
        return None
    count, lookback = flags["count"] or "1", seconds(flags["lookback"] or "0")
    if flags["journald_source"] != "kernel" or flags["delay"] or not (count.isdigit() and lookback):
        return None
    draft = patterns.draft_of(flags["pattern"] or "", _COUNTER_BUFFER)
    window = values.duration_text(lookback)
    draft.check |= {"repeats": count, "clear_after": window}
    draft.notes.append(
        f"log-counter wanted {count} lines within {window}. This wants {count} with no gap of "
        f"{window} between them, and needs no program."
    )
    return draft
