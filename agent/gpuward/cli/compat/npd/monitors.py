"""Reads NPD's monitor files, by themselves or from a ConfigMap or Helm values."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import yaml
from msgspec import Struct

from gpuward.config import values
from gpuward.util.errors import InputError
from gpuward.util.text import read_text

_STATS_KEYS = {"cpu", "disk", "host", "memory", "net", "osfeature"}
_SMALL_UNITS = {"ns": 1e-9, "us": 1e-6, "\u00b5s": 1e-6, "\u03bcs": 1e-6}


def _in_any_case(name: str) -> str:
    """Go reads JSON keys in any case. NPD's are in camel case, but for this one."""
    return name if name == "invoke_interval" else name.replace("_", "")


class NpdRule(Struct, rename=_in_any_case):
    """One rule, of either kind of monitor."""

    type: str = ""
    condition: str = ""
    reason: str = ""
    pattern: str = ""
    pattern_generated_message_suffix: str = ""
    path: str = ""
    args: list[str] = []
    timeout: str = ""
    invoke_interval: str = ""


class Condition(Struct):
    """A Node condition that a monitor declares."""

    type: str = ""


class PluginConfig(Struct, rename=_in_any_case):
    """A monitor's `pluginConfig`, with NPD's defaults."""

    source: str = ""  # journald's identifier.
    message: str = ""  # What filelog takes from a line.
    invoke_interval: str = "30s"
    timeout: str = "5s"


class Monitor(Struct, rename=_in_any_case):
    """A log monitor or a custom plugin monitor."""

    plugin: str
    plugin_config: PluginConfig = msgspec.field(default_factory=PluginConfig)
    source: str = ""
    log_path: str = ""
    delay: str = ""
    buffer_size: int = 10
    skip_list: list[str] = []
    conditions: list[Condition] = []
    rules: list[NpdRule] = []


class MonitorFile(NamedTuple):
    """A file, or one entry of a ConfigMap."""

    name: str
    monitor: Monitor | None  # None if it is some other thing.
    is_system_stats: bool = False


def seconds(duration: str) -> float:
    """Read one of Go's durations. Raises ValueError."""
    in_our_units = re.sub(
        rf"({values.NUMBER})({'|'.join(_SMALL_UNITS)})",
        lambda part: f"{float(part[1]) * _SMALL_UNITS[part[2]]:.9f}s",
        duration.strip().removeprefix("+"),
    )
    try:
        return values.duration("0s", "110000d")(in_our_units)  # Go's longest is 292 years.
    except ValueError:
        raise ValueError(f"{duration!r} is not a duration such as 30s or 1m30s") from None


def read_all(files: Iterable[Path]) -> list[MonitorFile]:
    found = []
    for file in dict.fromkeys(files):
        name, path = ("standard input", Path("/dev/stdin")) if str(file) == "-" else (file, file)
        try:
            found += _read(str(name), read_text(path, "the monitor file"))
        except RecursionError:
            raise InputError(f"{name}: it is nested too deeply to be a monitor") from None
    if not any(one.monitor or one.is_system_stats for one in found):
        raise InputError(
            f"there is no monitor in {', '.join(one.name for one in found)}; give a JSON file "
            'with "plugin" and "rules", or a ConfigMap of such files'
        )
    return found


def _read(name: str, text: str) -> list[MonitorFile]:
    is_json = name.lower().endswith(".json") or text.lstrip().startswith(("{", "["))
    documents = [_json(name, text)] if is_json else _yaml(name, text)
    found = []
    for document in documents:
        for key, content in _entries(document):
            entry = f"{name}: {key}"
            # A ConfigMap often holds the plugins' scripts too.
            if key.lower().endswith(".json") or re.match(r'\s*\{\s*"', content):
                found.append(_monitor(entry, _json(entry, content)))
    return found or [_monitor(name, document) for document in documents or [None]]


def _json(name: str, text: str) -> object:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        cause = error.msg.removesuffix(" at").removesuffix(" starting")
        raise InputError(
            f"{name}, line {error.lineno}: this is not JSON ({cause}). As for "
            "node-problem-detector, it may have no comment and no comma before a closing bracket, "
            "and a pattern's backslashes are doubled"
        ) from None
    except ValueError:
        raise InputError(f"{name}: a number in it is too long") from None


def _yaml(name: str, text: str) -> list[object]:
    # Not config.yaml_text, whose limits are for settings: a manifest has many deep documents.
    try:
        return [one for one in yaml.load_all(text, yaml.BaseLoader) if one]
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        where = f"{name}, line {mark.line + 1}" if mark else name
        raise InputError(f"{where}: this is neither JSON nor YAML") from None


def _entries(document: Any) -> Iterator[tuple[str, str]]:
    """The files in a ConfigMap, in a list of them, or in the values of NPD's usual Helm chart."""
    items = document.get("items") if isinstance(document, dict) else None
    for item in items if isinstance(items, list) else [document]:
        match item:
            case {"kind": "ConfigMap", "data": dict(files)} | {
                "settings": {"custom_monitor_definitions": dict(files)}
            }:
                yield from ((key, text) for key, text in files.items() if isinstance(text, str))


def _monitor(name: str, document: object) -> MonitorFile:
    if not isinstance(document, dict):
        return MonitorFile(name, None)
    keys = {key.lower() for key in document}
    if not keys & {"plugin", "rules"} or "apiversion" in keys:
        return MonitorFile(name, None, is_system_stats=bool(keys & _STATS_KEYS))
    try:
        return MonitorFile(name, msgspec.convert(_as_go_reads(document), Monitor, strict=False))
    except msgspec.ValidationError as error:
        raise InputError(f"{name}: {error}") from None


def _as_go_reads(value: object, depth: int = 4) -> object:
    """Keys are in lower case, and a null is absent. No monitor goes deeper than `depth`."""
    if depth and isinstance(value, dict):
        given = ((key, part) for key, part in value.items() if part is not None)
        return {key.lower(): _as_go_reads(part, depth - 1) for key, part in given}
    if depth > 2 and isinstance(value, list):
        return [_as_go_reads(item, 1) for item in value]
    return value
