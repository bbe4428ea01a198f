"""Writes text and durations into PromQL, so that no name can change a query."""

import json
import re
from collections.abc import Iterable


def string(text: str) -> str:
    """`text` as a PromQL string, with its quotes: `f"up{{node={string(name)}}}"`."""
    # Go reads JSON's escapes, except for surrogates. A lone one, from an argument that is not
    # UTF-8, is in no label.
    return json.dumps(text.encode(errors="replace").decode(), ensure_ascii=False)


def escaped(text: str) -> str:
    """A regular expression that matches only `text`. Build on it, then quote it with `string`."""
    return re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", text)


def any_of(texts: Iterable[str]) -> str:
    """A quoted regular expression for just these texts: `f"up{{node=~{any_of(names)}}}"`."""
    # With no texts it must match nothing. An empty expression would match an absent label.
    choices = sorted(set(texts))
    return string("|".join(map(escaped, choices)) if choices else r"[^\s\S]")


def duration(seconds: float) -> str:
    """A PromQL duration, such as `90000ms`. It is never 0, which PromQL refuses."""
    return f"{max(round(seconds * 1000), 1)}ms"
