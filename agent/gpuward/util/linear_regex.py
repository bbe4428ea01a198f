"""Regular expressions that users write. RE2 runs each in linear time, so none can stall us.

Import this module only where there is such an expression: RE2 takes memory.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import re2

from gpuward.util import memory

memory.mark_as_seldom_used("_re2.")
memory.mark_as_seldom_used("libstdc++")

LONGEST_PATTERN = 4096
LARGEST_PROGRAM = 5000  # In RE2's instructions.
# RE2 keeps the states that it has met, and starts afresh when they fill this much.
_BASE_BYTES, _BYTES_AN_INSTRUCTION = 1 << 18, 400
_TOKEN = re.compile(
    r"\\Q.*?(?:\\E|\Z)|\\[pPx]\{[^}]*\}|\\.|\[\^?\]?(?:\[:\^?\w+:\]|\\.|[^\]])*+\]|.", re.S
)
_UNSUPPORTED = re.compile(r"\(\?(?:<?[=!]|>|P=)|\\[1-9]|[*+?}]\+")


def _options(size: int) -> Any:
    options = re2.Options()
    options.log_errors = False
    options.never_capture = True
    options.never_nl = True  # So a search of many lines finds only what lies within one.
    options.max_mem = _BASE_BYTES + size * _BYTES_AN_INSTRUCTION
    return options


def _compile(pattern: str, size: int) -> Any:
    try:
        return re2.compile(pattern, _options(size))
    finally:
        re2.purge()  # Or its cache would keep every pattern that was only checked.


def compiled(pattern: str) -> Any:
    """Raises ValueError, with the fix, for a pattern that RE2 cannot take or that is too large."""
    if len(pattern) > LONGEST_PATTERN:
        raise ValueError(f"a pattern may have at most {LONGEST_PATTERN} characters")
    try:
        regexp = _compile(pattern, LARGEST_PROGRAM)
    except re2.error as error:
        cause = error.args[0].decode(errors="replace")[:200]
        if _UNSUPPORTED.search(cause):
            cause += "; the syntax is RE2's, with no lookaround, back-reference or possessive form"
        raise ValueError(cause) from None
    if regexp.programsize > LARGEST_PROGRAM:
        raise ValueError("the pattern is too large; write * or + in place of a long {n,m}")
    return regexp


def size_of(pattern: str) -> int:
    return int(compiled(pattern).programsize)


def tokens(pattern: str) -> list[str]:
    """Its parts: an escape, a class or a quotation is one, and so is each other character."""
    parts: list[str] = _TOKEN.findall(pattern)
    if parts and parts[-1].startswith(r"\Q") and not parts[-1].endswith(r"\E"):
        parts[-1] += r"\E"  # So that more can follow.
    return parts


class PatternSet:
    """Many patterns, which one pass over a text tries all at once."""

    def __init__(self, patterns: Sequence[str]) -> None:
        self._set = re2.Set.SearchSet(_options(sum(map(size_of, patterns))))
        for pattern in patterns:
            self._set.Add(pattern)
        self._set.Compile()

    def matching(self, text: str) -> Sequence[int]:
        """The positions of those that match somewhere in the text."""
        return self._set.Match(text.encode(errors="replace")) or ()


class LineFinder:
    """Finds the lines of a large text in which some part may match one of the patterns."""

    def __init__(self, patterns: Sequence[str]) -> None:
        anchors = ("^", "$", r"\A", r"\z")  # That part need not begin or end its line.
        loose = (
            "".join("(?:)" if part in anchors else part for part in tokens(one)) for one in patterns
        )
        # Groups lose their names, since two patterns may use the same.
        whole = re.sub(r"(?<!\\)\(\?P?<\w+>", "(?:", "|".join(f"(?:{one})" for one in loose))
        self._regexp = _compile(whole, LARGEST_PROGRAM + sum(map(size_of, patterns)))

    def lines(self, text: bytes) -> Iterator[tuple[int, int]]:
        """Where each begins and ends."""
        end = -1
        while end + 1 < len(text) and (found := self._regexp.search(text, end + 1)):
            end = text.find(b"\n", found.start())
            if end < 0:
                end = len(text)
            yield text.rfind(b"\n", 0, found.start()) + 1, end
