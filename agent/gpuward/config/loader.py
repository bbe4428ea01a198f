"""Builds `Settings` from what the user gave, and checks each value.

Each of these overrides the one before: defaults, OTEL_ variables, the file, GPUWARD_ variables and
`--set`. `msgspec.convert` cannot do this job: its hook is told a field's type and not its key, and
never sees a float or a bool, whereas each key has its own reader and limits, as for `1m30s`.
"""

import os
import re
import socket
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from gpuward.config import given
from gpuward.config.given import LONGEST_SHOWN, GivenSetting
from gpuward.config.overrides import read_overrides
from gpuward.config.pools import Pool, is_allowed_in_a_pool, is_policy, unreachable
from gpuward.config.repair import BOTH_REBOOTS
from gpuward.config.schema import KEYS, Settings
from gpuward.config.values import PartError
from gpuward.model.secrets import HIDDEN
from gpuward.util.errors import InputError, SettingError

FILE_VARIABLE = "GPUWARD_CONFIG"  # It stands in for `--config`.
RULES, OVERRIDES = "health.rules", "health.overrides"


class Loaded(NamedTuple):
    """Checked settings, and by key what the user wrote for them."""

    settings: Settings
    given: dict[str, GivenSetting]

    @property
    def origins(self) -> dict[str, str]:
        return {key: setting.origin for key, setting in self.given.items()}

    @property
    def empty_mode_at(self) -> str | None:
        """Where `quarantine.mode` has no value. That means enforce, but may be half written."""
        mode = self.given.get("quarantine.mode")
        return mode.origin if mode and mode.is_empty else None

    def warnings(self) -> Iterator[str]:
        """A sentence for each thing that is valid, but unlikely to be meant."""
        if origin := self.empty_mode_at:
            yield (
                f"{origin}: quarantine.mode is empty, which means enforce, so failed nodes are "
                "tainted. Write enforce or observe."
            )
        yield from unreachable(self.settings.pools or ())


def load(
    file: Path | None = None,
    assignments: Iterable[str] = (),
    environment: Mapping[str, str] = os.environ,
    defaults: Iterable[str] = (),
) -> Settings:
    """`assignments` are those of `--set`. `defaults` are alike, but all else overrides them."""
    return load_as_given(file, assignments, environment, defaults).settings


def load_with_origins(
    file: Path | None, assignments: Iterable[str]
) -> tuple[Settings, dict[str, str]]:
    """As `load`, and also tell where each key that was given came from."""
    loaded = load_as_given(file, assignments)
    return loaded.settings, loaded.origins


def load_as_given(
    file: Path | None = None,
    assignments: Iterable[str] = (),
    environment: Mapping[str, str] = os.environ,
    defaults: Iterable[str] = (),
) -> Loaded:
    """As `load`, with what the user wrote."""
    return _load(given.from_file(file) if file else [], assignments, environment, defaults)


def _load(
    from_file: list[GivenSetting],
    assignments: Iterable[str],
    environment: Mapping[str, str],
    defaults: Iterable[str],
) -> Loaded:
    ours = [*from_file, *given.from_environment(environment)]
    ours += map(given.from_assignment, assignments)
    merged = given.merge(
        [
            *map(given.from_assignment, defaults),
            *given.from_otel_variables(environment, ours),
            *ours,
        ]
    )
    found = _read_all(merged, KEYS)
    if pools := found["pools"]:
        found["pools"] = [_with_changes(pool, n, merged) for n, pool in enumerate(pools)]
    # The kubelet lower-cases the host name too.
    found["node"] = found["node"] or environment.get("NODE_NAME") or socket.gethostname().lower()
    found["state_dir"] = found["state_dir"] or _default_state_dir(environment)
    settings: Settings = _build(Settings, "", found)
    _check_reboot(settings, merged)
    return Loaded(settings, merged)


def load_to_reach_agent(file: Path | None, assignments: Iterable[str]) -> Settings:
    """For a command that only talks to the agent.

    That runs on after a bad edit of its policy, so the command must too.
    """
    try:
        return load(file, assignments)
    except InputError:
        if file is None:
            raise
    try:
        usable = [setting for setting in given.from_file(file) if not is_policy(setting.key)]
    except InputError:
        if not is_from_variable(file):
            raise
        usable = []  # In the chart's pods it has nothing but policy.
    return _load(usable, assignments, os.environ, ()).settings


def is_from_variable(file: Path) -> bool:
    return file == Path(os.environ.get(FILE_VARIABLE, ""))


def has_only_policy(file: Path) -> bool:
    return all(is_policy(setting.key) for setting in given.from_file(file))


def _read_all(merged: Mapping[str, GivenSetting], keys: Iterable[str]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key in keys:
        read = KEYS[key].read
        if key == OVERRIDES:  # It may name the rules, which come just before it.
            read = partial(read_overrides, rules=[rule.reason for rule in found[RULES] or ()])
        found[key] = _read(key, merged.get(key), read)
    return found


def _check_reboot(settings: Settings, merged: Mapping[str, GivenSetting]) -> None:
    command, file = "repair.reboot_command", "repair.reboot_file"
    fleet = {command: settings.repair.reboot_command, file: settings.repair.reboot_file}
    if all(fleet.values()):
        raise SettingError(merged[file].origin, BOTH_REBOOTS)
    for pool in settings.pools or ():
        if all(pool.changes.get(key, value) for key, value in fleet.items()):
            raise SettingError(merged["pools"].origin, f"in the pool {pool.name}, {BOTH_REBOOTS}")


def _with_changes(pool: Pool, position: int, fleet: dict[str, GivenSetting]) -> Pool:
    """A pool's overrides add to the fleet's. Any other of its settings replaces the fleet's."""
    own = given.merge(given.within(fleet["pools"], (str(position), "settings"), pool.given))
    for key, setting in own.items():
        if not is_allowed_in_a_pool(key):
            cause = (
                f"a pool cannot set {key}, but only health, rdma, validation, load_test, its "
                "quarantine's mode, effect and limits, and repair except max_nodes"
            )
            raise SettingError(setting.origin, cause)
    # An empty value unsets what can be unset. It never brings a default back in the fleet's place:
    # that would make a pool enforce while the fleet observes.
    own = {
        key: setting
        for key, setting in own.items()
        if not setting.is_empty or KEYS[key].default is None
    }
    rules = _read_all(fleet | own, [RULES])[RULES]
    changes = _read_all(own, [key for key in KEYS if key in own and key != OVERRIDES])
    if OVERRIDES in own:
        read = partial(read_overrides, rules=[rule.reason for rule in rules or ()])
        overrides = _read_all(fleet, [RULES, OVERRIDES])[OVERRIDES] or {}
        for reason, fields in (_read(OVERRIDES, own[OVERRIDES], read) or {}).items():
            overrides[reason] = {**overrides.get(reason, {}), **fields}
        changes[OVERRIDES] = overrides
    return replace(pool, changes=changes)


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


def _read(key: str, setting: GivenSetting | None, read: Callable[[Any], object]) -> Any:
    """The key's typed value. One that is not given, null or empty is the default."""
    spec = KEYS[key]
    if setting is None or setting.is_empty:
        return None if spec.default is None else read(spec.default)
    value = setting.value
    try:
        if spec.nested:
            return read(value)
        if not isinstance(value, str):
            raise ValueError("it takes a single value")
        if spec.secret and HIDDEN in value:
            raise ValueError(f"`config show` wrote {HIDDEN} here: put the real value back")
        return read(value.strip())
    except ValueError as error:
        origin = setting.origin_of(error.names if isinstance(error, PartError) else ())
        shown = ""
        if isinstance(value, str) and not spec.secret:
            shown = without_logins(f" {value!r}")[:LONGEST_SHOWN]
        raise SettingError(origin, f"bad value{shown} for {key}: {error}") from None
