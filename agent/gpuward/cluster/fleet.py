"""The fleet's switch: a ConfigMap that sets every agent's mode. Each request here blocks."""

from typing import TYPE_CHECKING

from gpuward.cluster import names
from gpuward.cluster.api_types import APPLY_PATCH, FORBIDDEN, MERGE_PATCH, NOT_FOUND, ApiError, Json
from gpuward.model.quarantine import Mode

if TYPE_CHECKING:
    from gpuward.cluster.api import Api


def most_cautious(*modes: Mode) -> Mode:
    return max(modes, key=list(Mode).index)


def _setting(config_map: Json | None, key: str, default: str) -> str:
    data = (config_map or {}).get("data") or {}
    return str(data.get(key, default)).strip().lower()


def mode_in(config_map: Json | None) -> Mode:
    """A value that is no mode counts as `observe`: whoever mistyped it wanted to stop something."""
    text = _setting(config_map, "mode", Mode.ENFORCE)
    return Mode(text) if text in list(Mode) else Mode.OBSERVE


def _path(namespace: str) -> str:
    return f"{names.config_maps_path(namespace)}/{names.FLEET_CONFIG_MAP}"


def _read_switch(api: "Api", namespace: str) -> Json | None:
    try:
        return api.get(_path(namespace))
    except ApiError as error:
        if error.status != NOT_FOUND:
            raise
        return None


def read_mode(api: "Api", namespace: str) -> Mode:
    return mode_in(_read_switch(api, namespace))


class Switch:
    """A reader of the switch, which notices when a watch of it has fallen behind.

    A dead watch can go unnoticed for a minute, and `off` must never be missed.
    """

    def __init__(self, api: "Api", namespace: str) -> None:
        self._api, self._namespace = api, namespace
        self._outdated: Mode | None = None  # What the watch showed when it was last found wrong.

    def is_outdated(self, watched: Mode) -> bool:
        return watched is self._outdated

    def read(self, *, watched: Mode, just_read: Mode | None = None) -> Mode:
        """`just_read` saves the request, unless the watch differs: that may be the newer one."""
        fresh = watched if just_read is watched else read_mode(self._api, self._namespace)
        self._outdated = None if fresh is watched else watched
        return fresh


def set_mode(api: "Api", namespace: str, mode: Mode) -> None:
    data = {"data": {"mode": mode.value}}
    try:
        api.patch(_path(namespace), data, MERGE_PATCH)
    except ApiError as error:
        if error.status != NOT_FOUND:
            raise
        config_map = {"metadata": {"name": names.FLEET_CONFIG_MAP}, **data}
        _create_switch(api, namespace, config_map)


def _create_switch(api: "Api", namespace: str, config_map: Json) -> None:
    try:
        api.create_in(namespace, names.config_maps_path(namespace), config_map)
    except ApiError as error:
        if error.status != FORBIDDEN:
            raise
        # An operator may create only this one. RBAC sees a new object's name only in an apply.
        applied = {"apiVersion": "v1", "kind": "ConfigMap", **config_map}
        api.patch(f"{_path(namespace)}?fieldManager={names.COMPONENT}", applied, APPLY_PATCH)


def delete_switch(api: "Api", namespace: str) -> None:
    if switch := _read_switch(api, namespace):
        api.delete(names.config_maps_path(namespace), switch)


def asks_to_lift_unvalidated(api: "Api", namespace: str) -> bool:
    return _setting(_read_switch(api, namespace), "lift-unvalidated", "false") == "true"
