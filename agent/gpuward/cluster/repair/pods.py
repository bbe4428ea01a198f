"""What a repair needs to know of the node's pods."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from msgspec.structs import replace

from gpuward.cluster import capacity, dra, names, placement
from gpuward.cluster.api_types import ApiError, Json
from gpuward.cluster.gpu_operator import DEPLOY
from gpuward.cluster.repair.interface import Pod
from gpuward.cluster.repair.operands import PAUSABLE
from gpuward.cluster.workloads.claims import Result, results_in
from gpuward.cluster.workloads.pods import hami_choices, slim_pod

if TYPE_CHECKING:
    from gpuward.cluster.api import Api

MIRROR_ANNOTATION = "kubernetes.io/config.mirror"


def has_finished(pod: Json) -> bool:
    return pod.get("status", {}).get("phase") in ("Succeeded", "Failed")


def is_mirror(pod: Json) -> bool:
    return MIRROR_ANNOTATION in names.annotations_of(pod)


def _is_a_daemon_sets(pod: Json) -> bool:
    return any(owner["kind"] == "DaemonSet" for owner in pod["metadata"].get("ownerReferences", []))


def _is_an_agents(pod: Json, namespace: str) -> bool:
    name = names.labels_of(pod).get("app.kubernetes.io/name")
    is_named_so = names.COMPONENT in (name, pod["spec"].get("serviceAccountName"))
    return is_named_so and pod["metadata"]["namespace"] == namespace


def _operand_of(pod: Json) -> str:
    """The operand whose label must be `true` for this pod to be on the node."""
    spec = pod["spec"]
    needed = {key for key, value in spec.get("nodeSelector", {}).items() if value == "true"}
    for term in placement.required_terms(spec):
        for rule in term.get("matchExpressions", []):
            if rule["operator"] == "In" and rule.get("values") == ["true"]:
                needed.add(rule["key"])
    return next((name for name in PAUSABLE if DEPLOY + name in needed), "")


def _asks_a_plugin(pod: Json, offered: frozenset[str]) -> bool:
    spec = pod["spec"]
    for container in (*spec.get("initContainers", []), *spec["containers"]):
        limits = container.get("resources", {}).get("limits") or {}
        asked = {name for name, count in limits.items() if count != "0"}
        if asked & offered or any(map(capacity.is_accelerator, asked)):
            return True
    return False


def _devices_asked(pod: Json, offered: Mapping[str, int]) -> int:
    limits = (one.get("resources", {}).get("limits") or {} for one in pod["spec"]["containers"])
    return sum(
        int(count)
        for one in limits
        for name, count in one.items()
        if count.isdigit() and (name in offered or capacity.is_accelerator(name))
    )


def describe(pod: Json, namespace: str, resources: frozenset[str] = frozenset()) -> Pod:
    """All but what its claims hold. `resources` are those that count this node's accelerators."""
    metadata = pod["metadata"]
    # HAMi names a GPU by its UUID, and adds a MIG instance in brackets. A DCU's id is no UUID.
    ids = {one.partition("[")[0] for ids in hami_choices([slim_pod(pod)]).values() for one in ids}
    cards = frozenset(one for one in ids if one.startswith("GPU-"))
    opt_out = names.annotations_of(pod).get(names.DO_NOT_EVICT_ANNOTATION, "false")
    return Pod(
        metadata["namespace"],
        metadata["name"],
        metadata["uid"],
        cards,
        may_use_any_card=cards != ids if ids else _asks_a_plugin(pod, resources),
        is_daemon=_is_a_daemon_sets(pod) or is_mirror(pod) or _is_an_agents(pod, namespace),
        is_terminating="deletionTimestamp" in metadata,
        # Whoever has mistyped its value still wanted the pod left alone.
        opts_out=opt_out.strip().lower() != "false",
        operand=_operand_of(pod) if _is_a_daemon_sets(pod) else "",
    )


class PodReader:
    """Describes the node's pods. It reads each claim once, since an allocation never changes."""

    def __init__(self, api: "Api", namespace: str) -> None:
        self._api, self._namespace = api, namespace
        self._group_path: str | None = None
        self._results: dict[tuple[str, str], list[Result]] = {}  # By the pod's uid and the claim.

    def read(
        self, pods: list[Json], node: Json, gpus: Mapping[dra.DeviceId, str]
    ) -> tuple[Pod, ...]:
        """`gpus` has the UUID of each DRA device that is known. Blocks."""
        live = [pod for pod in pods if not has_finished(pod)]
        uids = {pod["metadata"]["uid"] for pod in live}
        self._results = {key: found for key, found in self._results.items() if key[0] in uids}
        offered = capacity.accelerators_of(node)
        # To pause the label that the agent's own pod needs would end the agent in mid-repair.
        own = {_operand_of(pod) for pod in live if _is_an_agents(pod, self._namespace)}
        described = []
        for pod in live:
            found = describe(pod, self._namespace, frozenset(offered))
            claimed = set(self._claimed(pod, gpus))
            described.append(
                replace(
                    found,
                    cards=found.cards | {uuid for uuid in claimed if uuid},
                    may_use_any_card=found.may_use_any_card or None in claimed,
                    devices_asked=_devices_asked(pod, offered),
                    devices_offered=sum(offered.values()),
                    operand="" if found.operand in own else found.operand,
                )
            )
        return tuple(described)

    def _claimed(self, pod: Json, gpus: Mapping[dra.DeviceId, str]) -> Iterator[str | None]:
        """The UUID of each card that its claims hold. None stands for one that cannot be named."""
        drivers = {dra.GPU_DRIVER, *(driver for (driver, _, _), gpu in gpus.items() if gpu)}
        for claim in slim_pod(pod)["claims"]:
            results = self._results_of(pod, claim)
            if not results:
                yield None
            for result in results:
                if result.device[0] in drivers and not result.is_admin:
                    yield gpus.get(result.device) or None

    def _results_of(self, pod: Json, claim: str) -> list[Result]:
        key, namespace = (pod["metadata"]["uid"], claim), pod["metadata"]["namespace"]
        if not self._results.get(key):
            try:
                self._group_path = self._group_path or dra.claims_group_path(self._api)
                path = f"{self._group_path}/namespaces/{namespace}/resourceclaims/{claim}"
                self._results[key] = results_in(self._api.get(path)) if self._group_path else []
            except ApiError as error:
                if error.is_temporary:
                    raise
                self._group_path = None  # An upgrade may have dropped this version of the API.
        return self._results.get(key, [])
