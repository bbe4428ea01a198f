"""Carries the rules of a log monitor over, if it reads the kernel's log."""

from pathlib import PurePath

from gpuward.cli.compat.npd import patterns
from gpuward.cli.compat.npd.drafts import CannotCarryError, Draft
from gpuward.cli.compat.npd.monitors import Monitor, NpdRule, seconds
from gpuward.util import linear_regex

_KERNEL_FILES = ("kern", "kern.log", "kernel", "kernel.log", "dmesg", "kmsg")
_SYSTEM_FILES = ("messages", "messages.log", "syslog", "syslog.log")
_KERNEL_LINES = (
    "Jan  5 10:00:00 node kernel: [  120.000001] a message",
    "Jan  5 10:00:00 node kernel: a message",
    "2026-01-05T10:00:00.000001+00:00 node kernel: [  120.000001] a message",
)
_OTHER_LINE = "Jan  5 10:00:00 node daemon[700]: a message"
_INSTEAD = "and a log rule sees only the kernel's log; a command rule could search it"


def draft_of(monitor: Monitor, rule: NpdRule) -> Draft:
    notes = _check_source(monitor)
    draft = patterns.draft_of(rule.pattern, monitor.buffer_size)
    draft.notes += notes
    if monitor.plugin == "filelog" and monitor.skip_list:  # NPD's other readers ignore it.
        skipped = " or ".join(map(repr, monitor.skip_list))
        draft.risks.append(f"lines with {skipped} are no longer skipped")
    if monitor.delay and seconds(monitor.delay):
        draft.risks.append(f"lines from the first {monitor.delay} of a boot are no longer skipped")
    return draft


def _check_source(monitor: Monitor) -> list[str]:
    """Raises CannotCarryError unless it reads the kernel's lines. Returns notes."""
    if monitor.plugin == "kmsg":
        return []
    if monitor.plugin == "filelog":
        return _check_file(monitor.log_path, monitor.plugin_config.message)
    if monitor.plugin != "journald":
        raise CannotCarryError(f"its plugin is {monitor.plugin!r}, which NPD does not have")
    source = monitor.plugin_config.source
    if source != "kernel":
        raise CannotCarryError(f"it reads the journal of {source or 'no source'}, {_INSTEAD}")
    return []


def _check_file(path: str, message: str) -> list[str]:
    """Only the file's name and the `message` expression show whose lines it reads."""
    name = PurePath(path).name
    if name in _KERNEL_FILES:
        return []
    takes = linear_regex.compiled(message).search
    if any(map(takes, _KERNEL_LINES)):
        if "kernel" in message and not takes(_OTHER_LINE):
            return []
        if name in _SYSTEM_FILES:
            return [f"It read all of {path}, and now sees only the kernel's lines."]
    raise CannotCarryError(f"it reads other programs' lines in {path or 'a file'}, {_INSTEAD}")
