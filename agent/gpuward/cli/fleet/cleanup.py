"""Finding and removing what one set of agents has written to a cluster. Every function blocks."""

import contextlib
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from gpuward.cli.fleet import releases
from gpuward.cli.fleet.ownership import Ownership
from gpuward.cluster import dra, names, taint_keys, writer
from gpuward.cluster.api_types import (
    CONFLICT,
    MERGE_PATCH,
    NOT_FOUND,
    STRATEGIC_PATCH,
    ApiError,
    Json,
)
from gpuward.model.quarantine import Role

if TYPE_CHECKING:
    from gpuward.cluster.api import Api

OUR_LABELS = (names.HEALTH_LABEL, names.VALIDATION_LABEL, *names.INVENTORY_LABELS.values())


class Scope(NamedTuple):
    """With no `releases`, every agent of the namespace. `keys` are the configured taint keys."""

    namespace: str
    releases: Collection[str]
    keys: Mapping[Role, str]
    lifts_unvalidated: bool


class Trace(NamedTuple):
    kind: str
    name: str
    detail: str
    remove: Callable[[], None]


class Sweep(NamedTuple):
    """Taints come before the slots that stand for them. `left` has who keeps each other Node."""

    traces: list[Trace]
    left: dict[str, str]


def sweep(api: "Api", scope: Scope) -> Sweep:
    ownership = Ownership(api, scope.namespace, scope.releases)
    found = Sweep([], {})
    ours: set[str] = set()
    kept: set[str] = set()
    for node in api.list(names.NODES_PATH):
        name, keys = node["metadata"]["name"], _keys_to_lift(node, scope, ownership)
        written, keeper = _on_node(node, keys), ownership.keeper(node)
        (kept if keeper else ours).add(name)
        if written and keeper:
            found.left[name] = keeper
            # The keeper's own clean-up would take a mark that we left for a live agent's.
            if writer.namespace_of(node) == scope.namespace and not ownership.sharers:
                found.traces.append(Trace("Node", name, "annotation", partial(_unmark, api, node)))
        elif written:
            remove = partial(_clean_node, api, node, keys)
            found.traces.append(Trace("Node", name, ", ".join(written), remove))

    def add(kind: str, path: str, thing: Json) -> None:
        remove = partial(api.delete, path, thing)
        found.traces.append(Trace(kind, thing["metadata"]["name"], "", remove))

    if rules := dra.discover(api).rules:
        kept_digests = set(map(names.digest, kept))
        for rule in api.list(rules, {"labelSelector": names.NODE_LABEL}):
            if names.labels_of(rule)[names.NODE_LABEL] not in kept_digests:
                add("DeviceTaintRule", rules, rule)
    # Agents of another namespace have slots of their own, and no use for ours.
    leases, in_use = names.leases_path(scope.namespace), kept if ownership.sharers else set()
    for lease in api.list(leases, names.SLOTS_QUERY):
        if lease["spec"].get("holderIdentity") not in in_use:
            add("Lease", leases, lease)
    # Nothing tells whose a deleted Node was, so beside other agents its Events are left to expire.
    is_alone = not (kept or ownership.others)
    for event in api.list(names.EVENTS_PATH, {"fieldSelector": f"source={names.COMPONENT}"}):
        if is_alone or event["involvedObject"].get("name") in ours:
            add("Event", names.EVENTS_PATH, event)
    return found


def _keys_to_lift(node: Json, scope: Scope, ownership: Ownership) -> list[str]:
    roles = taint_keys.roles_on(node, scope.keys)
    gates = {key for key, role in roles.items() if role is Role.UNVALIDATED}
    if not scope.lifts_unvalidated:
        spared = gates
    elif names.HEALTH_LABEL in names.labels_of(node) or not ownership.others:
        spared = set()
    else:
        # No agent has reached this Node yet, and another release's may be the one that will.
        setting = "GPUWARD_QUARANTINE__KEYS__UNVALIDATED"
        theirs = {releases.variable(one, setting) for _, one in ownership.others}
        spared = {Role.UNVALIDATED.default_key, *theirs}
    return [key for key in roles if key not in spared]


def _on_node(node: Json, keys: list[str]) -> list[str]:
    taints = [taint["key"] for taint in names.taints_of(node)]
    return [
        *(f"taint {key}" for key in keys if key in taints),
        *(["labels"] if names.labels_of(node).keys() & OUR_LABELS else []),
        *(["annotation"] if names.annotations_of(node).keys() & names.OUR_ANNOTATIONS else []),
        *(["condition"] if names.condition_of(node) else []),
    ]


def _clean_node(api: "Api", node: Json, keys: list[str]) -> None:
    path = names.node_path(node["metadata"]["name"])
    taints = [taint for taint in names.taints_of(node) if taint["key"] not in keys]
    metadata = {
        "resourceVersion": node["metadata"]["resourceVersion"],
        "labels": dict.fromkeys(OUR_LABELS),
        "annotations": dict.fromkeys(names.OUR_ANNOTATIONS),
    }
    with _unless_changed():
        api.patch(path, {"metadata": metadata, "spec": {"taints": taints}}, MERGE_PATCH)
        if names.condition_of(node):
            removal = {"status": {"conditions": [{"type": names.CONDITION, "$patch": "delete"}]}}
            api.patch(f"{path}/status", removal, STRATEGIC_PATCH)


def _unmark(api: "Api", node: Json) -> None:
    metadata = {
        "resourceVersion": node["metadata"]["resourceVersion"],
        "annotations": {names.WRITER_ANNOTATION: None},
    }
    with _unless_changed():
        api.patch(names.node_path(node["metadata"]["name"]), {"metadata": metadata}, MERGE_PATCH)


@contextlib.contextmanager
def _unless_changed() -> Iterator[None]:
    """If the Node has changed or gone since it was listed, the next sweep finds what is left."""
    try:
        yield
    except ApiError as error:
        if error.status not in (CONFLICT, NOT_FOUND):
            raise
