"""Builds `Settings` from what the user gave, and checks each value.

Each of these overrides the one before: defaults, OTEL_ variables, the file, GPUWARD_ variables and
`--set`. `msgspec.convert` cannot do this job: its hook is told a field's type and not its key, and
never sees a float or a bool, whereas each key has its own reader and limits, as for `1m30s`.
"""

import os
import re
import socket
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from gpuward.config import given
from gpuward.config.given import LONGEST_SHOWN, GivenSetting
from gpuward.config.schema import KEYS, Settings
from gpuward.config.values import PartError
from gpuward.model.secrets import HIDDEN
from gpuward.util.errors import SettingError


def load(
    file: Path | None = None,
    assignments: Iterable[str] = (),
    environment: Mapping[str, str] = os.environ,
    defaults: Iterable[str] = (),
) -> Settings:
    """`assignments` are those of `--set`. `defaults` are alike, but all else overrides them."""
    return load_with_origins(file, assignments, environment, defaults)[0]


def load_with_origins(
    file: Path | None = None,
    assignments: Iterable[str] = (),
    environment: Mapping[str, str] = os.environ,
    defaults: Iterable[str] = (),
) -> tuple[Settings, dict[str, str]]:
    """As `load`, and also tell where each key that was given came from."""
    ours = given.from_file(file) if file else []
    ours += given.from_environment(environment)
    ours += map(given.from_assignment, assignments)
    merged = given.merge(
        [
            *map(given.from_assignment, defaults),
            *given.from_otel_variables(environment, ours),
            *ours,
        ]
    )
    found = {key: _read(key, merged.get(key)) for key in KEYS}
    # The kubelet lower-cases the host name too.
    found["node"] = found["node"] or environment.get("NODE_NAME") or socket.gethostname().lower()
    found["state_dir"] = found["state_dir"] or _default_state_dir(environment)
    settings: Settings = _build(Settings, "", found)
    return settings, {key: setting.origin for key, setting in merged.items()}


def without_logins(text: str) -> str:
    """Hide the user and password of each URL. One may be in any setting, such as a command."""
    return re.sub(r"(?<=://)\S*@", f"{HIDDEN}@", text)


def _default_state_dir(environment: Mapping[str, str]) -> Path:
    if os.geteuid() == 0:
        return Path("/var/lib/gpuward")
    home = environment.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")  # noqa: PTH111
    return Path(home, "gpuward")


def _build(section: type, prefix: str, found: dict[str, object]) -> Any:
    """Make a section's struct, with those inside it, from the values by dotted key."""
    fields = {}
    for name, hint in section.__annotations__.items():
        if isinstance(hint, type):  # A section. A setting's hint is `Annotated`.
            fields[name] = _build(hint, f"{prefix}{name}.", found)
        else:
            fields[name] = found[prefix + name]
    return section(**fields)


def _read(key: str, setting: GivenSetting | None) -> object:
    """The key's typed value. One that is not given, null or empty is the default."""
    spec = KEYS[key]
    if setting is None or setting.value in (None, ""):
        return None if spec.default is None else spec.read(spec.default)
    value = setting.value
    try:
        if spec.nested:
            return spec.read(value)
        if not isinstance(value, str):
            raise ValueError("it takes a single value")
        if spec.secret and HIDDEN in value:
            raise ValueError(f"`config show` wrote {HIDDEN} here: put the real value back")
        return spec.read(value.strip())
    except ValueError as error:
        origin = setting.origin_of(error.names if isinstance(error, PartError) else ())
        shown = ""
        if isinstance(value, str) and not spec.secret:
            shown = without_logins(f" {value!r}")[:LONGEST_SHOWN]
        raise SettingError(origin, f"bad value{shown} for {key}: {error}") from None
