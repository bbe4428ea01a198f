r"""Carries one of NPD's patterns over.

NPD puts \z after the pattern as it stands, and searches its last `bufferSize` lines, joined by line
feeds. We search one message, and again with the names that a user can choose masked. Both take
RE2's syntax.
"""

import re

from gpuward.cli.compat.npd.drafts import CannotCarryError, Draft
from gpuward.cli.compat.npd.examples import examples
from gpuward.sources.kernel_log.chosen_text import masked
from gpuward.util import linear_regex

# What the kernel logs on a healthy node, by what brings it about.
_HARMLESS = {
    "a job's loop device or a detached volume": (
        "EXT4-fs (loop7): Remounting filesystem read-only",
        "EXT4-fs error (device loop7): ext4_find_entry:1583: inode #2: comm x: reading directory",
        "XFS (loop7): Log I/O Error Detected. Shutting down filesystem",
        "XFS (loop7): Log I/O Error (0x2) detected at xlog_ioend_work. Shutting down filesystem.",
        "Buffer I/O error on dev loop7, logical block 0, async page read",
    ),
    "a job that passes its memory limit": (
        "Memory cgroup out of memory: Killed process 4242 (x) total-vm:9000kB, anon-rss:8000kB, "
        "file-rss:0kB, shmem-rss:0kB, UID:1000 pgtables:64kB oom_score_adj:999",
        "x invoked oom-killer: gfp_mask=0xcc0(GFP_KERNEL), order=0, oom_score_adj=999",
    ),
    "a job's crash": (
        "x[4242]: segfault at 0 ip 000055d0c0de0000 sp 00007ffc0de00000 error 4 in x",
        *(f"NVRM: Xid (PCI:0000:3b:00): {xid}, pid=4242, name=x, Ch 8" for xid in (13, 31, 43, 45)),
    ),
}
_ANCHORED_AT_THE_START = re.compile(r"(?:\(\?[-isU]+\)|\((?:\?:)?)*(?:\^|\\A)")
_SPANS_LINES = re.compile(r"\(\?[imU]*s|\[\\s\\S\]|\[\\S\\s\]|\\n(?![^\[]*\])")


def draft_of(pattern: str, buffer_size: int) -> Draft:
    if not pattern:
        raise CannotCarryError("it has no pattern")
    try:
        linear_regex.compiled(pattern)
        tokens = [token.replace("\n", r"\n") for token in linear_regex.tokens(pattern)]
        texts = examples(pattern)
    except (ValueError, RecursionError) as error:
        raise CannotCarryError(f"its pattern is not valid: {error}") from None
    reaches_the_end = tokens[-1] in ("$", r"\z") or tokens[-2:] == [".", "*"]
    ours = "".join(tokens) + ("" if reaches_the_end else "$")
    draft = Draft({"log": [ours]})
    lines = [text for text in texts if "\n" not in text]
    if not lines:
        raise CannotCarryError("its pattern spans several lines, and a rule sees one message")
    if _SPANS_LINES.search(ours):
        draft.notes.append("Its pattern could span several lines, and now matches within one.")
    _try_masking(ours, lines, draft)
    if buffer_size != 1 and _ANCHORED_AT_THE_START.match(ours) and not draft.notes:
        draft.risks.append("for NPD ^ meant the start of its whole buffer, so it hardly ever fired")
    matches = linear_regex.compiled(ours).search
    for cause, harmless in _HARMLESS.items():
        if any(map(matches, harmless)):
            draft.risks.append(f"{cause} logs a line that matches")
    return draft


def _try_masking(pattern: str, lines: list[str], draft: Draft) -> None:
    matches = linear_regex.compiled(pattern).search
    lines = list(filter(matches, lines))
    lost = [line for line in lines if not matches(masked(line))]
    if not lost:
        return
    shown = f"{lost[0]!r} is read as {masked(lost[0])!r}"
    if lost == lines:
        raise CannotCarryError(f"its pattern needs a name that any user can choose: {shown}")
    draft.notes.append(f"Part of its pattern needs a name that any user can choose: {shown}.")
