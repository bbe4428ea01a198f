"""Finds and removes what one set of agents has written to a cluster."""

import contextlib
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from gpuward.cli.fleet import releases
from gpuward.cli.fleet.cleanup.ownership import Ownership
from gpuward.cluster import card_leases, dra, names, taint_keys, writer
from gpuward.cluster.api_types import (
    CONFLICT,
    FORBIDDEN,
    MERGE_PATCH,
    NOT_FOUND,
    STRATEGIC_PATCH,
    ApiError,
    Json,
)
from gpuward.cluster.repair import operands, replacement
from gpuward.cluster.requests import objects
from gpuward.model.quarantine import Role
from gpuward.util.errors import UserError

if TYPE_CHECKING:
    from gpuward.cluster.api import Api

OUR_LABELS = (names.HEALTH_LABEL, names.VALIDATION_LABEL, *names.INVENTORY_LABELS.values())
# Long enough for every agent to see the switch, and for a write that is under way to arrive.
QUIET_SECONDS = 2
MOST_SWEEPS = 5


class CleanupScope(NamedTuple):
    """Which agents to clean up after, and which taints to remove."""

    namespace: str
    releases: Collection[str]  # If empty, every agent of the namespace.
    keys: Mapping[Role, str]  # The taints' keys, as they are in the settings.
    lifts_unvalidated: bool
    forgets_cards: bool = False


class Trace(NamedTuple):
    """An object that the agents have created or written to, and the way to undo that."""

    kind: str
    name: str
    detail: str  # Which parts of it are theirs. Empty if the whole object is.
    remove: Callable[[], None]


class Sweep(NamedTuple):
    """The result of one search of the cluster."""

    # In the order to remove them: taints go before the Leases that count them in the budget.
    traces: list[Trace]
    # For each Node that is left as it is, the other agents that it belongs to.
    left: dict[str, str]


def remove_all(api: "Api", scope: CleanupScope) -> Sweep:
    """Sweep and remove until a sweep finds nothing. Returns each trace as it was first found."""
    removed: dict[tuple[str, str], Trace] = {}
    for _ in range(MOST_SWEEPS):
        time.sleep(QUIET_SECONDS)
        found = sweep(api, scope)
        if not found.traces:
            return Sweep(list(removed.values()), found.left)
        for trace in found.traces:
            trace.remove()
            removed.setdefault((trace.kind, trace.name), trace)
    raise UserError(
        f"agents are still writing, so they do not see the switch in namespace {scope.namespace}: "
        "check kubernetes.namespace, or stop them"
    )


def sweep(api: "Api", scope: CleanupScope) -> Sweep:
    """Search the cluster once. This changes nothing."""
    ownership = Ownership(api, scope.namespace, scope.releases)
    found = Sweep([], {})
    ours: set[str] = set()
    theirs: set[str] = set()
    for node in api.list(names.NODES_PATH):
        name = node["metadata"]["name"]
        keys = _keys_to_lift(node, scope, ownership)
        written = _written_on(node, keys)
        keeper = ownership.keeper(node)
        if keeper:
            theirs.add(name)
        else:
            ours.add(name)
        if written and keeper:
            found.left[name] = keeper
            # If our writer annotation stayed, their clean-up would think that we are still running.
            if writer.namespace_of(node) == scope.namespace and not ownership.sharers:
                remove = partial(_remove_writer_annotation, api, node)
                found.traces.append(Trace("Node", name, "annotation", remove))
        elif written:
            remove = partial(_clean_node, api, node, keys)
            found.traces.append(Trace("Node", name, ", ".join(written), remove))
    for kind, path, thing in _our_objects(api, scope, ownership, ours, theirs):
        remove = partial(api.delete, path, thing)
        found.traces.append(Trace(kind, thing["metadata"]["name"], "", remove))
    return found


def _our_objects(
    api: "Api",
    scope: CleanupScope,
    ownership: Ownership,
    our_nodes: set[str],
    their_nodes: set[str],
) -> Iterator[tuple[str, str, Json]]:
    """Each object that our agents have created, with its kind and the path of its collection."""
    if rules := dra.discover(api).rules:
        their_digests = set(map(names.digest, their_nodes))
        for rule in api.list(rules, {"labelSelector": names.NODE_LABEL}):
            if names.labels_of(rule)[names.NODE_LABEL] not in their_digests:
                yield "DeviceTaintRule", rules, rule
    # Only agents that share our namespace use its Leases. Others have Leases in their own.
    leases = names.leases_path(scope.namespace)
    in_use = their_nodes if ownership.sharers else set()
    for query in (names.SLOTS_QUERY, names.REPAIR_LEASES_QUERY):
        for lease in api.list(leases, query):
            if names.holder_of(lease) not in in_use:
                yield "Lease", leases, lease
    yield from _requests_and_answers(api, scope.namespace, in_use)
    if scope.forgets_cards:
        for lease in api.list(leases, card_leases.ALL_QUERY):
            if names.holder_of(lease) not in in_use:
                yield "Lease", leases, lease
    # Nothing tells whose a deleted Node was. So if there are other agents, its Events just expire.
    is_alone = not (their_nodes or ownership.others)
    for event in api.list(names.EVENTS_PATH, {"fieldSelector": f"source={names.COMPONENT}"}):
        if is_alone or event["involvedObject"].get("name") in our_nodes:
            yield "Event", names.EVENTS_PATH, event


def _requests_and_answers(
    api: "Api", namespace: str, spared_nodes: set[str]
) -> Iterator[tuple[str, str, Json]]:
    """What callers of `--node` have left behind. The clean-up of an older chart may not see it."""
    spared = set(map(names.digest, spared_nodes))
    requests, leases = objects.requests_path(namespace), names.leases_path(namespace)
    try:
        for request in api.list(requests, {"labelSelector": objects.REQUEST_LABEL}):
            if names.labels_of(request)[objects.REQUEST_LABEL] not in spared:
                yield "PodTemplate", requests, request
    except ApiError as error:
        if error.status != FORBIDDEN:
            raise
    for lease in api.list(leases, {"labelSelector": objects.CALLER_LABEL}):
        if names.holder_of(lease) not in spared_nodes:
            yield "Lease", leases, lease


def _keys_to_lift(node: Json, scope: CleanupScope, ownership: Ownership) -> list[str]:
    roles = taint_keys.roles_on(node, scope.keys)
    if not scope.lifts_unvalidated:
        spared = {key for key, role in roles.items() if role is Role.UNVALIDATED}
    elif names.HEALTH_LABEL in names.labels_of(node) or not ownership.others:
        spared = set()
    else:
        # No agent has reached this Node yet, and another release's may be the one that will.
        setting = "GPUWARD_QUARANTINE__KEYS__UNVALIDATED"
        theirs = {releases.variable(daemon_set, setting) for _, daemon_set in ownership.others}
        spared = {Role.UNVALIDATED.default_key, *theirs}
    return [key for key in (*roles, names.MAINTENANCE_TAINT) if key not in spared]


def _written_on(node: Json, keys: list[str]) -> list[str]:
    """The parts of a Node that agents have written, in words."""
    taints = [taint["key"] for taint in names.taints_of(node)]
    written = [f"taint {key}" for key in keys if key in taints]
    if names.labels_of(node).keys() & OUR_LABELS:
        written.append("labels")
    if names.annotations_of(node).keys() & names.OUR_ANNOTATIONS:
        written.append("annotation")
    if _conditions_on(node):
        written.append("condition")
    if operands.paused(node):
        written.append("paused operands")
    return written


def _conditions_on(node: Json) -> list[str]:
    return [*([names.CONDITION] if names.condition_of(node) else []), *replacement.ours_on(node)]


def _clean_node(api: "Api", node: Json, keys: list[str]) -> None:
    path = names.node_path(node["metadata"]["name"])
    taints = [taint for taint in names.taints_of(node) if taint["key"] not in keys]
    metadata = {
        "resourceVersion": node["metadata"]["resourceVersion"],
        "labels": dict.fromkeys(OUR_LABELS) | operands.restoring(node),
        "annotations": dict.fromkeys(names.OUR_ANNOTATIONS),
    }
    with _unless_changed():
        api.patch(path, {"metadata": metadata, "spec": {"taints": taints}}, MERGE_PATCH)
        if removals := [{"type": kind, "$patch": "delete"} for kind in _conditions_on(node)]:
            api.patch(f"{path}/status", {"status": {"conditions": removals}}, STRATEGIC_PATCH)


def _remove_writer_annotation(api: "Api", node: Json) -> None:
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
