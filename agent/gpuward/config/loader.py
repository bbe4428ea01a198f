"""Defaults, then OTEL_ variables, then the file, then GPUWARD_ variables, then --set."""

import os
import re
import socket
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from gpuward.config import otel_variables
from gpuward.config.schema import KEYS, Settings
from gpuward.config.values import BARE
from gpuward.model.secrets import HIDDEN
from gpuward.util.errors import SettingError
from gpuward.util.text import read_text

if TYPE_CHECKING:
    from gpuward.config.yaml_text import Located

VARIABLE_PREFIX = "GPUWARD_"
LONGEST_SHOWN = 120
SECTIONS = {key.rsplit(".", cut)[0] for key in KEYS for cut in (1, 2) if "." in key}


class Entry(NamedTuple):
    """`parts` has the origins of a nested value's parts, by the names that lead to them."""

    key: str
    value: object
    origin: str
    parts: Mapping[tuple[str, ...], str] = {}

    def origin_of(self, names: tuple[str, ...]) -> str:
        while names and names not in self.parts:
            names = names[:-1]
        return self.parts.get(names, self.origin)


def load(
    file: Path | None = None,
    assignments: Iterable[str] = (),
    environment: Mapping[str, str] = os.environ,
    defaults: Iterable[str] = (),
) -> Settings:
    """`defaults` are assignments that everything else overrides."""
    return load_with_origins(file, assignments, environment, defaults)[0]


def load_with_origins(
    file: Path | None = None,
    assignments: Iterable[str] = (),
    environment: Mapping[str, str] = os.environ,
    defaults: Iterable[str] = (),
) -> tuple[Settings, dict[str, str]]:
    """And where each key that was given came from."""
    given: dict[str, Entry] = {}
    ours = [
        *(_from_file(file) if file else ()),
        *_from_environment(environment),
        *map(_from_assignment, assignments),
    ]
    for entry in (
        *map(_from_assignment, defaults),
        *_from_otel_variables(environment, ours),
        *ours,
    ):
        _merge(given, entry)
    found = {key: _read(key, given.get(key)) for key in KEYS}
    # The kubelet lower-cases the host name too.
    found["node"] = found["node"] or environment.get("NODE_NAME") or socket.gethostname().lower()
    found["state_dir"] = found["state_dir"] or _default_state_dir(environment)
    settings: Settings = _build(Settings, "", found)
    return settings, {key: entry.origin for key, entry in given.items()}


def without_logins(text: str) -> str:
    """A URL's password may also turn up in a setting that is no secret, such as a command."""
    return re.sub(r"(?<=://)\S*@", f"{HIDDEN}@", text)


def _default_state_dir(environment: Mapping[str, str]) -> Path:
    if os.geteuid() == 0:
        return Path("/var/lib/gpuward")
    home = environment.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")  # noqa: PTH111
    return Path(home, "gpuward")


def _build(section: type, prefix: str, found: dict[str, object]) -> Any:
    return section(
        **{
            name: _build(hint, f"{prefix}{name}.", found)
            if isinstance(hint, type)
            else found[prefix + name]
            for name, hint in section.__annotations__.items()
        }
    )


def _read(key: str, entry: Entry | None) -> object:
    spec = KEYS[key]
    if entry is None or entry.value is None or entry.value == "":
        return None if spec.default is None else spec.read(spec.default)
    try:
        if spec.nested:
            return spec.read(entry.value)
        if not isinstance(entry.value, str):
            raise ValueError("it takes a single value")
        if spec.secret and HIDDEN in entry.value:
            raise ValueError(f"`config show` wrote {HIDDEN} here: put the real value back")
        return spec.read(entry.value.strip())
    except ValueError as error:
        shown = f" {entry.value!r}" if isinstance(entry.value, str) and not spec.secret else ""
        origin = entry.origin_of(getattr(error, "names", ()))
        raise SettingError(
            origin, f"bad value{without_logins(shown)[:LONGEST_SHOWN]} for {key}: {error}"
        ) from None


def _merge(given: dict[str, Entry], entry: Entry) -> None:
    """A key below a nested setting, as in `health.overrides.xid-13`, changes just that part."""
    if entry.key in KEYS:
        given[entry.key] = entry
        return
    parent = next(
        (key for key, spec in KEYS.items() if spec.nested and entry.key.startswith(f"{key}.")), None
    )
    if parent is None:
        raise SettingError(entry.origin, _explain_unknown(entry.key))
    before = given.get(parent, Entry(parent, None, entry.origin))
    names = tuple(entry.key.removeprefix(f"{parent}.").split("."))
    parts = {part: origin for part, origin in before.parts.items() if part[: len(names)] != names}
    parts |= {names[:length]: entry.origin for length in range(1, len(names))} | parts
    parts |= {names + part: origin for part, origin in {(): entry.origin, **entry.parts}.items()}
    origin = ", and ".join(dict.fromkeys([before.origin, entry.origin]))
    given[parent] = Entry(parent, _with(before.value, names, entry.value), origin, parts)


def _with(tree: object, names: tuple[str, ...], value: object) -> object:
    if not names:
        return value
    branch = tree if isinstance(tree, dict) else {BARE: tree} if tree else {}
    return {**branch, names[0]: _with(branch.get(names[0]), names[1:], value)}


def _name_in(text: str) -> str:
    """What follows a name where a separator was mistyped is a value, and may be a secret."""
    name = re.split(r"[\s:=]", text.strip(), maxsplit=1)[0][:LONGEST_SHOWN]
    return name if name == text.strip() else f"{name}..."


def _explain_unknown(given: str) -> str:
    import difflib

    key = _name_in(given)
    if key in SECTIONS:
        inside = ", ".join(name for name in KEYS if name.startswith(f"{key}."))
        return f"{key} is a section, and takes no value of its own; it holds {inside}"
    misplaced = [name for name in KEYS if name.rpartition(".")[2] == key.rpartition(".")[2]]
    nearest = difflib.get_close_matches(key, misplaced, 1, 0) or difflib.get_close_matches(
        key, [*KEYS, *SECTIONS], 1, 0.5
    )
    hint = f"did you mean {nearest[0]}?" if nearest else "docs/settings.md lists them all"
    return f"unknown setting {key!r}; {hint}"


def _from_file(file: Path) -> list[Entry]:
    from gpuward.config import yaml_text

    root = yaml_text.parse(read_text(file, "the settings file"), str(file))
    if root.value is not None and not isinstance(root.value, dict):
        raise SettingError(f"{file}, line {root.line}", "write settings as `key: value`")
    entries: dict[str, Entry] = {}
    for entry in _flatten(root, "", file):
        if (first := entries.setdefault(entry.key, entry)) is not entry:
            raise SettingError(
                entry.origin,
                f"{_name_in(entry.key)} is already set on "
                f"{first.origin.rpartition(', ')[2]}; keep one of them",
            )
    # A part that has a line of its own is added to the whole, whichever comes first.
    return sorted(entries.values(), key=lambda entry: entry.key not in KEYS)


def _flatten(node: "Located", key: str, file: Path) -> Iterator[Entry]:
    from gpuward.config import yaml_text

    if key and key not in SECTIONS or not isinstance(node.value, dict | None):  # noqa: RUF021
        parts = {names: f"{file}, line {n}" for names, n in yaml_text.lines_within(node.value)}
        yield Entry(key, yaml_text.plain(node.value), f"{file}, line {node.line}", parts)
    elif node.value:
        for name, child in node.value.items():
            yield from _flatten(child, f"{key}.{name}" if key else name, file)


def _from_environment(environment: Mapping[str, str]) -> Iterator[Entry]:
    for name, value in sorted(environment.items()):
        key = name.removeprefix(VARIABLE_PREFIX).lower().replace("__", ".")
        # Kubernetes sets GPUWARD_PORT and the like if a Service has our name.
        if name.startswith(VARIABLE_PREFIX) and (
            "." in key or key in KEYS or key in (known.replace(".", "_") for known in KEYS)
        ):
            yield _inline(key, value, f"variable {name}")


def _from_otel_variables(environment: Mapping[str, str], ours: list[Entry]) -> Iterator[Entry]:
    """An endpoint with no scheme needs gRPC, which one of our own settings may choose."""
    protocol = {entry.key: entry.value for entry in ours}.get("otlp.protocol")
    variables = otel_variables.OtelVariables(environment, str(protocol or ""))
    for name, key in otel_variables.SETTINGS.items():
        if value := variables.usable.get(name):
            yield Entry(f"otlp.{key}", value, f"variable {name}")


def _from_assignment(assignment: str) -> Entry:
    key, equals, value = assignment.partition("=")
    if not equals:
        raise SettingError(f"--set {_name_in(assignment)}", "write --set KEY=VALUE")
    return _inline(key.strip(), value, f"--set {_name_in(key)}")


def _inline(key: str, value: str, origin: str) -> Entry:
    is_single = key in KEYS and not KEYS[key].nested
    if not is_single and value.lstrip().startswith(("{", "[")):
        from gpuward.config import yaml_text

        return Entry(key, yaml_text.plain(yaml_text.parse(value, origin).value), origin)
    return Entry(key, None if value == "null" else value, origin)
