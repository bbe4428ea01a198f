"""Defaults, then the file, then GPUWARD_ variables, then --set."""

import os
import socket
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from gpuward.config.schema import KEYS, Settings
from gpuward.runtime.errors import InputError
from gpuward.runtime.text import encoding_of

if TYPE_CHECKING:
    from gpuward.config.yaml_text import Located

VARIABLE_PREFIX = "GPUWARD_"
LARGEST_FILE = 256 * 1024
SECTIONS = {key.rsplit(".", cut)[0] for key in KEYS for cut in (1, 2) if "." in key}


class Entry(NamedTuple):
    key: str
    value: object
    origin: str


def load(
    file: Path | None = None,
    assignments: Iterable[str] = (),
    environment: Mapping[str, str] = os.environ,
    defaults: Iterable[str] = (),
) -> Settings:
    """`defaults` are assignments that everything else overrides."""
    given: dict[str, Entry] = {}
    for entry in (
        *map(_from_assignment, defaults),
        *(_from_file(file) if file else ()),
        *_from_environment(environment),
        *map(_from_assignment, assignments),
    ):
        _merge(given, entry)
    found = {key: _read(key, given.get(key)) for key in KEYS}
    # The kubelet lower-cases the host name too.
    found["node"] = found["node"] or environment.get("NODE_NAME") or socket.gethostname().lower()
    found["state_dir"] = found["state_dir"] or _default_state_dir(environment)
    settings: Settings = _build(Settings, "", found)
    return settings


def without_effect(settings: Settings) -> list[str]:
    """The reserved keys that the user has changed."""
    changed = []
    for key, spec in KEYS.items():
        value: object = settings
        for name in key.split("."):
            value = getattr(value, name)
        if not spec.help and value not in (_read(key, None), {}, []):
            changed.append(key)
    return changed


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
        return spec.read(entry.value.strip())
    except ValueError as error:
        shown = f" {entry.value!r}" if isinstance(entry.value, str) else ""
        raise InputError(f"{entry.origin}: bad value{shown} for {key}: {error}") from None


def _merge(given: dict[str, Entry], entry: Entry) -> None:
    """A key below a nested setting, as in `health.overrides.xid-13`, changes just that part."""
    if entry.key in KEYS:
        given[entry.key] = entry
        return
    parent = next(
        (key for key, spec in KEYS.items() if spec.nested and entry.key.startswith(f"{key}.")), None
    )
    if parent is None:
        raise InputError(f"{entry.origin}: {_explain_unknown(entry.key)}")
    before = given[parent].value if parent in given else None
    names = entry.key.removeprefix(f"{parent}.").split(".")
    given[parent] = Entry(parent, _with(before, names, entry.value), entry.origin)


def _with(tree: object, names: list[str], value: object) -> object:
    if not names:
        return value
    branch = tree if isinstance(tree, dict) else {}
    return {**branch, names[0]: _with(branch.get(names[0]), names[1:], value)}


def _explain_unknown(key: str) -> str:
    import difflib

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

    try:
        with file.open("rb") as stream:
            content = stream.read(LARGEST_FILE + 1)
    except OSError as error:
        raise InputError(f"cannot read the settings file {file}: {error.strerror}") from None
    if len(content) > LARGEST_FILE:
        raise InputError(f"{file}: a settings file is at most {LARGEST_FILE // 1024} KiB")
    try:
        text = content.decode(encoding_of(content))
    except UnicodeDecodeError:
        text = content.decode("cp1252", errors="replace")
    # Copying from a web page brings no-break spaces, and old editors end with Ctrl-Z.
    root = yaml_text.parse(text.replace("\u00a0", " ").rstrip("\x1a\0"), str(file))
    if root.value is not None and not isinstance(root.value, dict):
        raise InputError(f"{file}, line {root.line}: write settings as `key: value`")
    return list(_flatten(root, "", file))


def _flatten(node: "Located", key: str, file: Path) -> Iterator[Entry]:
    from gpuward.config import yaml_text

    if key and key not in SECTIONS or not isinstance(node.value, dict | None):  # noqa: RUF021
        yield Entry(key, yaml_text.plain(node.value), f"{file}, line {node.line}")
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


def _from_assignment(assignment: str) -> Entry:
    key, equals, value = assignment.partition("=")
    if not equals:
        raise InputError(f"--set {assignment}: write --set KEY=VALUE")
    return _inline(key.strip(), value, f"--set {key}")


def _inline(key: str, value: str, origin: str) -> Entry:
    is_single = key in KEYS and not KEYS[key].nested
    if not is_single and value.lstrip().startswith(("{", "[")):
        from gpuward.config import yaml_text

        return Entry(key, yaml_text.plain(yaml_text.parse(value, origin).value), origin)
    return Entry(key, None if value == "null" else value, origin)
