"""The fleet-wide switch, and removing gpuward from a cluster. Every function blocks."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from gpuward.cluster import dra, names
from gpuward.cluster.errors import CONFLICT, MERGE_PATCH, NOT_FOUND, STRATEGIC_PATCH, ApiError, Json
from gpuward.model.quarantine import Mode

if TYPE_CHECKING:
    from gpuward.cluster.api import Api

OUR_TAINTS = (names.UNHEALTHY_TAINT, names.DEGRADED_TAINT)
OUR_LABELS = (names.HEALTH_LABEL, names.VALIDATION_LABEL, *names.INVENTORY_LABELS.values())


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


class Trace(NamedTuple):
    kind: str
    name: str
    detail: str
    remove: Callable[[], None]


def traces(api: "Api", namespace: str) -> Iterator[Trace]:
    """Taints come before the slots that stand for them."""
    # The chart's uninstall says so, since no agent will be back to lift it.
    also = _setting(_read_switch(api, namespace), "lift-unvalidated", "false") == "true"
    keys = (*OUR_TAINTS, names.UNVALIDATED_TAINT) if also else OUR_TAINTS
    for node in api.list(names.NODES_PATH):
        if found := _on_node(node, keys):
            name = node["metadata"]["name"]
            yield Trace("Node", name, ", ".join(found), partial(_clean_node, api, node, keys))
    collections = [
        ("DeviceTaintRule", dra.discover(api).rules, {"labelSelector": names.NODE_LABEL}),
        ("Lease", names.leases_path(namespace), names.SLOTS_QUERY),
        ("Event", names.EVENTS_PATH, {"fieldSelector": f"source={names.COMPONENT}"}),
    ]
    for kind, path, query in collections:
        if path:
            for thing in api.list(path, query):
                yield Trace(kind, thing["metadata"]["name"], "", partial(api.delete, path, thing))


def _on_node(node: Json, keys: tuple[str, ...]) -> list[str]:
    taints = [taint["key"] for taint in names.taints_of(node)]
    return [
        *(f"taint {key}" for key in keys if key in taints),
        *(["labels"] if names.labels_of(node).keys() & OUR_LABELS else []),
        *(["annotation"] if names.annotations_of(node).keys() & names.OUR_ANNOTATIONS else []),
        *(["condition"] if names.condition_of(node) else []),
    ]


def _clean_node(api: "Api", node: Json, keys: tuple[str, ...]) -> None:
    path = names.node_path(node["metadata"]["name"])
    taints = [taint for taint in names.taints_of(node) if taint["key"] not in keys]
    metadata = {
        "resourceVersion": node["metadata"]["resourceVersion"],
        "labels": dict.fromkeys(OUR_LABELS),
        "annotations": dict.fromkeys(names.OUR_ANNOTATIONS),
    }
    try:
        api.patch(path, {"metadata": metadata, "spec": {"taints": taints}}, MERGE_PATCH)
        if names.condition_of(node):
            removal = {"status": {"conditions": [{"type": names.CONDITION, "$patch": "delete"}]}}
            api.patch(f"{path}/status", removal, STRATEGIC_PATCH)
    except ApiError as error:
        if error.status not in (CONFLICT, NOT_FOUND):  # The next sweep finds what is left.
            raise
