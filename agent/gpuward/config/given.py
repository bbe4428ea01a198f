"""Collects what the user gave for each setting, as text, from a file, variables and `--set`."""

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from gpuward.config import otel_variables
from gpuward.config.schema import KEYS
from gpuward.config.values import BARE
from gpuward.util.errors import SettingError
from gpuward.util.text import read_text

if TYPE_CHECKING:
    from gpuward.config.yaml_text import Located

VARIABLE_PREFIX = "GPUWARD_"
LONGEST_SHOWN = 120
SECTIONS = {key.rsplit(".", cut)[0] for key in KEYS for cut in (1, 2) if "." in key}


class GivenSetting(NamedTuple):
    """One setting as the user wrote it, before it is checked."""

    key: str
    value: object
    origin: str  # As in "--set log.level" or "a.yaml, line 3".
    # For a nested value: the origin of each part, by the names that lead to that part.
    part_origins: Mapping[tuple[str, ...], str] = {}

    @property
    def is_empty(self) -> bool:
        return self.value in (None, "")

    def origin_of(self, names: tuple[str, ...]) -> str:
        """The origin of that part, or else of the nearest part that holds it."""
        while names and names not in self.part_origins:
            names = names[:-1]
        return self.part_origins.get(names, self.origin)


def from_file(file: Path) -> list[GivenSetting]:
    from gpuward.config import yaml_text

    root = yaml_text.parse(read_text(file, "the settings file"), str(file))
    if root.value is not None and not isinstance(root.value, dict):
        raise SettingError(f"{file}, line {root.line}", "write settings as `key: value`")
    settings = []
    lines: dict[str, int] = {}
    for key, node in _with_dotted_keys(root, ""):
        origin = f"{file}, line {node.line}"
        if key in lines:
            cause = f"{_name_in(key)} is already set on line {lines[key]}; keep one of them"
            raise SettingError(origin, cause)
        lines[key] = node.line
        parts = {
            names: f"{file}, line {line}" for names, line in yaml_text.lines_within(node.value)
        }
        settings.append(GivenSetting(key, yaml_text.plain(node.value), origin, parts))
    # Whole settings go first, so that a part on a line of its own is added to its whole.
    return sorted(settings, key=lambda setting: setting.key not in KEYS)


def _with_dotted_keys(node: "Located", key: str) -> Iterator[tuple[str, "Located"]]:
    """Go down through the sections, and yield all that is no section, as in `log.level`."""
    is_section = not key or key in SECTIONS
    if is_section and isinstance(node.value, dict):
        for name, child in node.value.items():
            yield from _with_dotted_keys(child, f"{key}.{name}" if key else name)
    elif not is_section or node.value is not None:
        yield key, node


def within(whole: GivenSetting, names: tuple[str, ...], tree: object) -> Iterator[GivenSetting]:
    """The settings in one part of a nested setting, such as a pool's. `names` lead to `tree`."""

    def descend(path: tuple[str, ...], key: str, value: object) -> Iterator[GivenSetting]:
        if (not key or key in SECTIONS) and isinstance(value, dict):
            for name, child in value.items():
                yield from descend((*path, name), f"{key}.{name}" if key else name, child)
        elif key not in SECTIONS or value is not None:
            below = whole.part_origins.items()
            parts = {part[len(path) :]: at for part, at in below if part[: len(path)] == path}
            yield GivenSetting(key, value, whole.origin_of(path), parts)

    return descend(names, "", tree)


def from_environment(environment: Mapping[str, str]) -> Iterator[GivenSetting]:
    # With one underscore for a dot, a variable is a mistake that we report.
    mistyped = {key.replace(".", "_") for key in KEYS}
    for name, value in sorted(environment.items()):
        key = name.removeprefix(VARIABLE_PREFIX).lower().replace("__", ".")
        # Others are ignored: Kubernetes sets GPUWARD_PORT and the like if a Service has our name.
        if name.startswith(VARIABLE_PREFIX) and ("." in key or key in KEYS or key in mistyped):
            yield _from_text(key, value, f"variable {name}")


def from_otel_variables(
    environment: Mapping[str, str], ours: list[GivenSetting]
) -> Iterator[GivenSetting]:
    """`ours` may choose gRPC, which is the only protocol whose endpoint needs no scheme."""
    protocol = {setting.key: setting.value for setting in ours}.get("otlp.protocol")
    variables = otel_variables.OtelVariables(environment, str(protocol or ""))
    for name, key in otel_variables.SETTINGS.items():
        if value := variables.usable.get(name):
            yield GivenSetting(f"otlp.{key}", value, f"variable {name}")


def from_assignment(assignment: str) -> GivenSetting:
    key, equals, value = assignment.partition("=")
    if not equals:
        raise SettingError(f"--set {_name_in(assignment)}", "write --set KEY=VALUE")
    return _from_text(key.strip(), value, f"--set {_name_in(key)}")


def _from_text(key: str, value: str, origin: str) -> GivenSetting:
    """The value of a nested setting may be YAML on one line, as in `{xid-63: notice}`."""
    is_single = key in KEYS and not KEYS[key].nested
    if not is_single and value.lstrip().startswith(("{", "[")):
        from gpuward.config import yaml_text

        return GivenSetting(key, yaml_text.plain(yaml_text.parse(value, origin).value), origin)
    return GivenSetting(key, None if value == "null" else value, origin)


def merge(settings: Iterable[GivenSetting]) -> dict[str, GivenSetting]:
    """The last wins. A key such as `health.overrides.xid-13` changes just that part."""
    merged: dict[str, GivenSetting] = {}
    for setting in settings:
        if setting.key in KEYS:
            merged[setting.key] = setting
        else:
            key = _nested_key_above(setting)
            whole = merged.get(key, GivenSetting(key, None, setting.origin))
            merged[key] = _with_part(whole, setting)
    return merged


def _nested_key_above(part: GivenSetting) -> str:
    for key, spec in KEYS.items():
        if spec.nested and part.key.startswith(f"{key}."):
            return key
    raise SettingError(part.origin, _explain_unknown(part.key))


def _with_part(whole: GivenSetting, part: GivenSetting) -> GivenSetting:
    names = tuple(part.key.removeprefix(f"{whole.key}.").split("."))
    origins = {
        path: origin for path, origin in whole.part_origins.items() if path[: len(names)] != names
    }
    for length in range(1, len(names) + 1):
        origins.setdefault(names[:length], part.origin)
    for path, origin in part.part_origins.items():
        origins[names + path] = origin
    both = ", and ".join(dict.fromkeys([whole.origin, part.origin]))
    return GivenSetting(whole.key, _with_value_at(whole.value, names, part.value), both, origins)


def _with_value_at(tree: object, names: tuple[str, ...], value: object) -> object:
    if not names:
        return value
    if not isinstance(tree, dict):
        tree = {BARE: tree} if tree else {}
    return {**tree, names[0]: _with_value_at(tree.get(names[0]), names[1:], value)}


def _name_in(text: str) -> str:
    """Only the name: after a mistyped separator comes a value, which may be a secret."""
    name = re.split(r"[\s:=]", text.strip(), maxsplit=1)[0][:LONGEST_SHOWN]
    return name if name == text.strip() else f"{name}..."


def _explain_unknown(given: str) -> str:
    from difflib import get_close_matches

    key = _name_in(given)
    if key in SECTIONS:
        inside = ", ".join(name for name in KEYS if name.startswith(f"{key}."))
        return f"{key} is a section, and takes no value of its own; it holds {inside}"
    in_other_sections = [name for name in KEYS if name.rpartition(".")[2] == key.rpartition(".")[2]]
    nearest = get_close_matches(key, in_other_sections, n=1, cutoff=0)
    if not nearest:
        nearest = get_close_matches(key, [*KEYS, *SECTIONS], n=1, cutoff=0.5)
    hint = f"did you mean {nearest[0]}?" if nearest else "docs/settings.md lists them all"
    return f"unknown setting {key!r}; {hint}"
