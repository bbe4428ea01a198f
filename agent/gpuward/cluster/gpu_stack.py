"""The DaemonSets that a node needs before its devices can be used, and whether we keep them out."""

import re
from collections.abc import Iterable, Iterator
from enum import StrEnum

from msgspec import Struct

from gpuward.cluster import gpu_operator, names
from gpuward.cluster.api_types import Json

PATH = "/apis/apps/v1/daemonsets"


class Part(StrEnum):
    LABELLER = "labeller"
    DRIVER = "driver"
    TOOLKIT = "toolkit"
    VALIDATOR = "validator"
    MIG_MANAGER = "MIG manager"
    PLUGIN = "device plugin or DRA driver"


# In this order: the device plugin's chart puts its own name before those of its labellers.
_NAMES = {
    Part.LABELLER: r"gpu-feature-discovery|node-feature-discovery-worker|nfd-worker",
    Part.DRIVER: r"nvidia-(?:gpu-)?driver",
    Part.TOOLKIT: r"nvidia-container-toolkit",
    Part.VALIDATOR: r"nvidia-operator-validator",
    Part.MIG_MANAGER: r"nvidia-mig-manager",
    Part.PLUGIN: r"(?:nvidia|gpu|[dh]cu|hami|volcano).*device-plugin(?!.*mps-control)"
    r"|dra-driver.*gpu.*kubelet-plugin|[dh]cu-dra-driver",
}
_APP_LABELS = ("app", "app.kubernetes.io/name")


class DaemonSet(Struct, frozen=True):
    namespace: str
    name: str
    uid: str
    part: Part
    pod_labels: dict[str, str]
    tolerations: list[Json]
    init_containers: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"

    def tolerates(self, taint: Json) -> bool:
        """A taint with no `value` member stands for one whose value is not known yet."""
        return any(
            one.get("key", "") in ("", taint["key"])
            and one.get("effect", "") in ("", taint["effect"])
            and (one.get("operator") == "Exists" or one.get("value", "") == taint.get("value"))
            for one in self.tolerations
        )

    def owns(self, pod: Json) -> bool:
        metadata = pod["metadata"]
        if any(owner["uid"] == self.uid for owner in metadata.get("ownerReferences", [])):
            return True
        has_its_labels = self.pod_labels.items() <= names.labels_of(pod).items()
        return metadata["namespace"] == self.namespace and bool(self.pod_labels) and has_its_labels


def for_node(daemon_sets: Iterable[Json], node: Json) -> list[DaemonSet]:
    """Those that are meant to run there."""
    labels, found = gpu_operator.without_pauses(names.labels_of(node)), []
    for one in daemon_sets:
        metadata, pod = one["metadata"], one["spec"]["template"]["spec"]
        if (part := _part_of(one)) and _selects(pod, labels, node["metadata"]["name"]):
            found.append(
                DaemonSet(
                    metadata["namespace"],
                    metadata["name"],
                    metadata["uid"],
                    part,
                    one["spec"]["selector"].get("matchLabels") or {},
                    pod.get("tolerations") or [],
                    tuple(container["name"] for container in pod.get("initContainers", [])),
                )
            )
    return found


def _part_of(daemon_set: Json) -> Part | None:
    labels = names.labels_of(daemon_set)
    for name in (daemon_set["metadata"]["name"], *(labels.get(key, "") for key in _APP_LABELS)):
        for part, pattern in _NAMES.items():
            if re.search(pattern, name):
                return part
    return None


def _selects(pod: Json, labels: dict[str, str], node_name: str) -> bool:
    affinity = pod.get("affinity", {}).get("nodeAffinity", {})
    terms = affinity.get("requiredDuringSchedulingIgnoredDuringExecution", {})
    return (pod.get("nodeSelector") or {}).items() <= labels.items() and any(
        all(_holds(one, labels) for one in term.get("matchExpressions", []))
        and all(_holds(one, {"metadata.name": node_name}) for one in term.get("matchFields", []))
        for term in terms.get("nodeSelectorTerms", [{}])
    )


def _holds(requirement: Json, labels: dict[str, str]) -> bool:
    value, values = labels.get(requirement["key"]), requirement.get("values", [])
    match requirement["operator"]:
        case "In":
            return value in values
        case "NotIn":
            return value not in values
        case "DoesNotExist":
            return value is None
    return value is not None  # Exists. No chart of the stack compares numbers.


def unable_to_start(stack: list[DaemonSet], taints: list[Json]) -> Iterator[DaemonSet]:
    """Those that would get no new pod on a node with these taints. A running one stays."""
    hard = [{"value": "", **one} for one in taints if one["effect"] != "PreferNoSchedule"]
    return (one for one in stack if not all(map(one.tolerates, hard)))


def kept_out(stack: list[DaemonSet], taints: list[Json], pods: list[Json]) -> list[DaemonSet]:
    staying = [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]
    return [one for one in unable_to_start(stack, taints) if not any(map(one.owns, staying))]


def promised_files(stack: list[DaemonSet]) -> frozenset[str] | None:
    """The readiness files that the Operator writes here, or None if its pods' spec does not tell.

    Each has an init container of its own. The other operands have ones with the same names, which
    only wait for the file.
    """
    writers = [one for one in stack if one.part in (Part.VALIDATOR, Part.TOOLKIT)]
    containers = {name for one in writers for name in one.init_containers}
    found = frozenset(one for one in gpu_operator.OPERANDS if f"{one}-validation" in containers)
    return None if writers and not found else found
