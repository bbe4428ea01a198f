"""Makes up short texts that a regular expression matches, to try it on.

RE2 does not show a pattern's parts, and Python's parser has another syntax.
"""

import re
import string
from collections import deque
from functools import cache

from gpuward.util import linear_regex

MOST_EXAMPLES = 64
# A digit comes first, since \w+ and \S+ so often stand for a number, such as a process's id.
_CHARACTERS = "1x" + string.printable
_EMPTY = ("^", "$", r"\A", r"\z", r"\b", r"\B")
_REPEAT = re.compile(r"(?:[*?]|(\+)|\{(\d+)(?:,\d*)?\})\??")
_GROUP_HEAD = re.compile(r"\?(?:P?<\w+>|[-imsU]*:?)")
_NUMBERED = re.compile(r"\\x[0-9a-fA-F]{2}|\\[0-7]{2,3}|\\[pP][A-Z]")


def examples(pattern: str) -> list[str]:
    """One for each alternative, with as few repeats as may be. The pattern must be valid."""
    return _alternatives(deque(linear_regex.tokens(pattern)))


def _alternatives(tokens: deque[str]) -> list[str]:
    """Reads up to the end of the group."""
    finished, texts = [], [""]
    while tokens and tokens[0] != ")":
        if tokens[0] == "|":
            tokens.popleft()
            finished += texts
            texts = [""]
            continue
        options = _one_part(tokens)
        if repeat := _take(tokens, _REPEAT):
            times = 1 if repeat[1] else int(repeat[2] or 0)
            options = [option * times for option in options] if times else [""]
        texts = [text + option for text in texts for option in options][:MOST_EXAMPLES]
    return list(dict.fromkeys(finished + texts))


def _one_part(tokens: deque[str]) -> list[str]:
    numbered = _take(tokens, _NUMBERED)
    token = numbered[0] if numbered else tokens.popleft()
    if token == "(":
        _take(tokens, _GROUP_HEAD)
        options = _alternatives(tokens)
        tokens.popleft()
        return options
    if token in _EMPTY:
        return [""]
    if token.startswith(r"\Q"):
        return [token[2:-2]]
    return [token if len(token) == 1 and token != "." else _character_for(token)]


def _take(tokens: deque[str], form: re.Pattern[str]) -> re.Match[str] | None:
    """If the next tokens have this form, remove them."""
    match = form.match("".join(tokens))
    length = match.end() if match else 0
    while length > 0:
        length -= len(tokens.popleft())
    return match


@cache
def _character_for(token: str) -> str:
    if token in (r"\n", r"\x0a", r"\x0A", r"\012", r"[\n]", r"[\r\n]", r"[\n\r]"):
        return "\n"
    matches = linear_regex.compiled(token).search
    return next(filter(matches, _CHARACTERS), "\N{REPLACEMENT CHARACTER}")
