"""Finds the kernel's message behind what log tools put in front of a line, or above it.

The tools' prefixes come in one order: the reader's own (quoting, line numbers), the name of a
host, the name of a file, and a collector's time. Only then comes the kernel's own prefix. So a
word with a colon is a host before the first time, and another program's tag after it.
"""

import re

from gpuward.cli.replay.fields import KernelLine, described_by
from gpuward.sources.kernel_log import parser
from gpuward.sources.kernel_log.prefixes import (
    CLOCK_TIME,
    KERNEL_PREFIX,
    LEVEL,
    OWN_PREFIX,
    message_after,
)

JOURNAL_BOOT = re.compile(r"-- (?:Boot [0-9a-f]{32}|Reboot) --")
START = re.compile(f"{parser.START.pattern}|{JOURNAL_BOOT.pattern}")
# dmesg and journalctl indent a message's further lines past its time. A paste is indented less.
CONTINUATION_INDENT = 12

# A time, or a syslog facility with its level, must not be taken for a host's or a file's name.
_IS_A_NAME = rf"(?! \d{{4}}-\d\d-\d\d[T\ ] | \d\d?:\d\d:\d\d | \w+\ *[.:]\ *{LEVEL}\b | kernel: )"
_NAME = rf"{_IS_A_NAME} (?: [0-9a-f]{{0,4}}(?::[0-9a-f]{{0,4}}){{2,7}} | \w[\w.@/-]{{0,252}}+ )"
_FILE = rf"{_IS_A_NAME} [^\s:;<\[\]{{]{{1,255}}"
_TOOLS = rf"""
    (?: >\ ? ){{0,4}}                                       # quoted mail
    (?: \ +\d+[\t\ ] )?                                     # cat -n, uniq -c
    (?: \ {{0,8}} (?P<label>{_NAME}) (?: :\ | :?\t )        # pdsh, clush, srun, talosctl, parallel
      | \[pod/ (?P<pod>[\w.-]+) /[\w.-]+\]\                 # kubectl logs --prefix
      | (?! \S+-\d+-[A-Z] )                                 # compose, a console, but not grep -C
        \[? (?P<loose_label>{_NAME}) (?: \]:? | \ +\| | \ login: )? [ ]
    )?
    (?: {_IS_A_NAME} \d+[:-]                                # grep -n
      | (?P<file>{_FILE}+) : (?:\d+:)? (?!\ \S)             # grep -H
      | (?P<context_file>{_FILE}?) -\d+-                    # grep -H -C
    )?
    (?P<indent>\s*+)
    (?: (?P<collected> \[? {CLOCK_TIME} \]? ) \s++          # kubectl, logcli, a console server
        (?: (?P<stream> std(?:out|err)\ [FP] ) \            # a container's log file
          | (?P<labels> \{{ (?:\w+="[^"]*+",?\ ?)*+ \}} ) \s++  # logcli
        )?
    )?
"""
_WRAPPED = re.compile(rf"{_TOOLS} {KERNEL_PREFIX}", re.VERBOSE)
# The same, where the kernel's prefix is not empty: the line's rest must differ after it.
_WRAPPED_AND_MARKED = rf"(?x) {_TOOLS} (?=(?P<rest>.*)) {KERNEL_PREFIX} (?!(?P=rest))"
_BEFORE_JSON = re.compile(rf'{_TOOLS} (?=\{{\ ?")', re.VERBOSE)
_LABEL = re.compile(r'(\w+)="([^"]*)"')
_ISO_TIME = re.compile(r"\d{4}-\d\d-\d\dT\S+")

# A heading names the host of the lines below it. It is searched for in the whole log, as bytes.
HEADING = re.compile(
    rb"""\n (?:
        (?P<ansible>[\w.:@-]{1,253}) \ \|\ [A-Z]{6,12}!?\ (?: \|\ rc=-?\d+\ (?:>>|\|) | =>\ \{ )
      | (?:ok|changed|fatal):\ \[ (?P<playbook>[\w.:@-]{1,253}) \]
      | -{15,16}\r?\n (?P<clush>[\w.,\[\]-]{1,253}) (?:\ \(\d+\))? \r?\n-{15,16}(?!-)
      | \[\d+\]\ [\d:]{8}\ \[(?:SUCCESS|FAILURE)\]\ (?P<pssh>[\w.:@-]{1,253})
      | ==>\ (?P<tail>[^\n]{1,255})\ <==
    )""",
    re.VERBOSE,
)
# `ansible --one-line` escapes the newlines of a host's output.
ANSIBLE_ONE_LINE = re.compile(r"[\w.:@-]{1,253} \| [A-Z]+!? \| rc=-?\d+ \| \(stdout\) ")


def kernel_line(line: str, start: re.Pattern[str] = START) -> KernelLine | None:
    """None if the line holds no message that we know, or something unknown comes before it."""
    found = start.search(line, 0, parser.LONGEST_MESSAGE)
    if found is None:
        return None
    prefix, message = line[: found.start()], line[found.start() :]
    if own := OWN_PREFIX.fullmatch(prefix):
        return KernelLine(message, _time_in(own), own["host"] or "", is_marked=bool(prefix))
    wrapped = _WRAPPED.fullmatch(prefix)
    if wrapped is None or not (wrapped["kernel_prefix"] or _needs_no_mark(wrapped)):
        return None
    is_marked = bool(wrapped["kernel_prefix"])
    inner = KernelLine(message, _time_in(wrapped), wrapped["host"] or "", is_marked=is_marked)
    inner.is_continuation = not is_marked and len(wrapped["indent"]) >= CONTINUATION_INDENT
    return wrapped_in(wrapped, inner)


def marked_line(line: str) -> KernelLine | None:
    """Any message at all, if the kernel's prefix shows where it begins."""
    own = OWN_PREFIX.match(line, 0, parser.LONGEST_MESSAGE)
    found = own if own and own[0] else re.match(_WRAPPED_AND_MARKED, line[: parser.LONGEST_MESSAGE])
    if found is None:
        return None
    message = message_after(found[0], line)
    inner = KernelLine(message, _time_in(found), found["host"] or "", is_marked=True)
    return inner if found is own else wrapped_in(found, inner)


def before_json(line: str) -> re.Match[str] | None:
    """The tools' prefixes, if a JSON object follows them."""
    return _BEFORE_JSON.match(line, 0, parser.LONGEST_MESSAGE)


def wrapped_in(tools: re.Match[str], line: KernelLine) -> KernelLine | None:
    """Fill in what the tools' prefixes say about the line. None if a program wrote it."""
    line.label = tools["label"] or tools["pod"] or tools["loose_label"] or line.label
    line.file = tools["file"] or tools["context_file"] or line.file
    line.when = line.when or (tools["collected"] or "").strip("[]")
    return described_by(dict(_LABEL.findall(tools["labels"] or "")), line)


def _needs_no_mark(wrapped: re.Match[str]) -> bool:
    """Whether to trust a message without the kernel's prefix, as `dmesg -t` prints them.

    In front of one, "gpu7: " is taken for a host, but "trainer: " for another program's tag.
    """
    if wrapped["loose_label"]:
        return False
    if wrapped["label"] and not re.search(r"\d", wrapped["label"]):
        return len(wrapped["indent"]) >= CONTINUATION_INDENT
    return not wrapped["collected"] or bool(_ISO_TIME.fullmatch(wrapped["collected"]))


def _time_in(prefix: re.Match[str]) -> str:
    if microseconds := prefix["microseconds"]:
        return f"{int(microseconds) / 1e6:.6f}"
    return (prefix["time"] or prefix["iso_stamp"] or prefix["stamp"] or "").strip("[] ")
