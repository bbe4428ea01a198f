"""The fleet-wide switch. Every function that takes an `api` blocks."""

from typing import TYPE_CHECKING

from gpuward.cluster import names
from gpuward.cluster.api_types import MERGE_PATCH, NOT_FOUND, ApiError, Json
from gpuward.model.quarantine import Mode

if TYPE_CHECKING:
    from gpuward.cluster.api import Api


def most_cautious(*modes: Mode) -> Mode:
    return max(modes, key=list(Mode).index)


def _setting(config_map: Json | None, key: str, default: str) -> str:
    return str(((config_map or {}).get("data") or {}).get(key, default)).strip().lower()


def mode_in(config_map: Json | None) -> Mode:
    """Whoever mistypes the switch was trying to stop something."""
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


def set_mode(api: "Api", namespace: str, mode: Mode) -> None:
    data = {"data": {"mode": mode.value}}
    try:
        api.patch(_path(namespace), data, MERGE_PATCH)
    except ApiError as error:
        if error.status != NOT_FOUND:
            raise
        config_map = {"metadata": {"name": names.FLEET_CONFIG_MAP}, **data}
        api.create_in(namespace, names.config_maps_path(namespace), config_map)


def delete_switch(api: "Api", namespace: str) -> None:
    if switch := _read_switch(api, namespace):
        api.delete(names.config_maps_path(namespace), switch)


def asks_to_lift_unvalidated(api: "Api", namespace: str) -> bool:
    return _setting(_read_switch(api, namespace), "lift-unvalidated", "false") == "true"
