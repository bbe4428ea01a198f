"""Writes settings as a user would, for `config show`. Secrets aside, that can be loaded again."""

import math
from collections.abc import Iterator, Mapping
from operator import attrgetter
from typing import Any

import yaml

from gpuward.config import pools, rules, values
from gpuward.config.loader import without_logins
from gpuward.config.schema import KEYS, Settings
from gpuward.model.rules import Rule
from gpuward.util.logs import printable


def as_tree(settings: Settings) -> dict[str, Any]:
    """Nested dictionaries, one for each section."""
    tree: dict[str, Any] = {}
    for key, spec in KEYS.items():
        *sections, name = key.split(".")
        branch = tree
        for section in sections:
            branch = branch.setdefault(section, {})
        branch[name] = _written(attrgetter(key)(settings), spec)
    return tree


def as_yaml(settings: Settings, origins: Mapping[str, str]) -> str:
    """A value that was given has its origin in a comment."""
    return "\n".join(_lines(as_tree(settings), (), origins))


def _lines(
    tree: dict[str, Any], above: tuple[str, ...], origins: Mapping[str, str]
) -> Iterator[str]:
    indent = "  " * len(above)
    for name, value in tree.items():
        key = ".".join((*above, name))
        if key in KEYS:
            # Dumped as a list of one and stripped of the brackets, any value fits on one line.
            text = yaml.safe_dump([value], default_flow_style=True, width=math.inf).strip()[1:-1]
            comment = f"  # {printable(origins[key])}" if key in origins else ""
            yield f"{indent}{name}: {text}{comment}"
        else:
            yield f"{indent}{name}:"
            yield from _lines(value, (*above, name), origins)


def _written(value: object, spec: values.Key) -> object:
    """The value in a form that its key's reader accepts."""
    if value is None:
        return None if spec.default is None else "none"
    if isinstance(value, float) and values.is_duration(spec):
        return values.duration_text(value)
    if isinstance(value, list) and not spec.nested:
        return ",".join(value)
    return _plain(value)


def _plain(value: object) -> object:
    if value is None:
        return None
    if isinstance(value, Rule):
        return _plain(rules.written(value))
    if isinstance(value, pools.Pool):
        return _plain(pools.written(value))
    if isinstance(value, dict):
        return {name: _plain(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(_plain, value))
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value if isinstance(value, int | float) else without_logins(str(value))
