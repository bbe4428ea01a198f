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


def mode_in(config_map: Json | None) -> Mode:
    """Whoever mistypes the switch was trying to stop something."""
    text = ((config_map or {}).get("data") or {}).get("mode", Mode.ENFORCE).strip().lower()
    return Mode(text) if text in list(Mode) else Mode.OBSERVE


def _path(namespace: str) -> str:
    return f"{names.config_maps_path(namespace)}/{names.FLEET_CONFIG_MAP}"


def read_mode(api: "Api", namespace: str) -> Mode:
    try:
        return mode_in(api.get(_path(namespace)))
    except ApiError as error:
        if error.status != NOT_FOUND:
            raise
        return Mode.ENFORCE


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
    for node in api.list("/api/v1/nodes"):
        if found := _on_node(node):
            name = node["metadata"]["name"]
            yield Trace("Node", name, ", ".join(found), partial(_clean_node, api, node))
    collections = [
        ("DeviceTaintRule", dra.discover(api).rules, {"labelSelector": names.NODE_LABEL}),
        ("Lease", names.leases_path(namespace), {"labelSelector": names.BUDGET_LABEL}),
        ("Event", names.EVENTS_PATH, {"fieldSelector": f"source={names.COMPONENT}"}),
    ]
    for kind, path, query in collections:
        if path:
            for thing in api.list(path, query):
                yield Trace(kind, thing["metadata"]["name"], "", partial(api.delete, path, thing))


def _has_condition(node: Json) -> bool:
    conditions = node.get("status", {}).get("conditions") or []
    return any(condition["type"] == names.CONDITION for condition in conditions)


def _on_node(node: Json) -> list[str]:
    taints = [taint["key"] for taint in node["spec"].get("taints") or []]
    return [
        *(f"taint {key}" for key in OUR_TAINTS if key in taints),
        *(["labels"] if names.labels_of(node).keys() & OUR_LABELS else []),
        *(["annotation"] if names.FAULTS_ANNOTATION in names.annotations_of(node) else []),
        *(["condition"] if _has_condition(node) else []),
    ]


def _clean_node(api: "Api", node: Json) -> None:
    path = f"/api/v1/nodes/{node['metadata']['name']}"
    taints = [taint for taint in node["spec"].get("taints") or [] if taint["key"] not in OUR_TAINTS]
    metadata = {
        "resourceVersion": node["metadata"]["resourceVersion"],
        "labels": dict.fromkeys(OUR_LABELS),
        "annotations": {names.FAULTS_ANNOTATION: None},
    }
    try:
        api.patch(path, {"metadata": metadata, "spec": {"taints": taints}}, MERGE_PATCH)
        if _has_condition(node):
            removal = {"status": {"conditions": [{"type": names.CONDITION, "$patch": "delete"}]}}
            api.patch(f"{path}/status", removal, STRATEGIC_PATCH)
    except ApiError as error:
        if error.status not in (CONFLICT, NOT_FOUND):  # The next sweep finds what is left.
            raise
