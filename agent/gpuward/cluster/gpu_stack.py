"""The GPU stack: the DaemonSets that a node needs before pods can use its devices. No I/O.

They matter because our own taint can keep their pods off the node.
"""

import re
from collections.abc import Iterable, Iterator
from enum import StrEnum

from msgspec import Struct

from gpuward.cluster import gpu_operator, names
from gpuward.cluster.api_types import Json
from gpuward.cluster.placement import selects

PATH = "/apis/apps/v1/daemonsets"


class StackPart(StrEnum):
    """The job of a DaemonSet in the stack."""

    LABELLER = "labeller"
    DRIVER = "driver"
    TOOLKIT = "toolkit"
    VALIDATOR = "validator"
    MIG_MANAGER = "MIG manager"
    PLUGIN = "device plugin or DRA driver"


# The first match wins, as the names of the device plugin chart's labellers match PLUGIN too.
_NAMES = {
    StackPart.LABELLER: r"gpu-feature-discovery|node-feature-discovery-worker|nfd-worker",
    StackPart.DRIVER: r"nvidia-(?:gpu-)?driver",
    StackPart.TOOLKIT: r"nvidia-container-toolkit",
    StackPart.VALIDATOR: r"nvidia-operator-validator",
    StackPart.MIG_MANAGER: r"nvidia-mig-manager",
    StackPart.PLUGIN: r"(?:nvidia|gpu|[dh]cu|hami|volcano).*device-plugin(?!.*mps-control)"
    r"|dra-driver.*gpu.*kubelet-plugin|[dh]cu-dra-driver",
}
_APP_LABELS = ("app", "app.kubernetes.io/name")


class DaemonSet(Struct, frozen=True):
    """One DaemonSet of the stack, with only the fields that we need."""

    namespace: str
    name: str
    uid: str
    part: StackPart
    pod_labels: dict[str, str]
    tolerations: list[Json]
    init_containers: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"

    def tolerates(self, taint: Json) -> bool:
        """Leave out the taint's `value` if it is not known yet. Only `Exists` then tolerates it."""
        return any(_matches(toleration, taint) for toleration in self.tolerations)

    def owns(self, pod: Json) -> bool:
        metadata = pod["metadata"]
        if any(owner["uid"] == self.uid for owner in metadata.get("ownerReferences", [])):
            return True
        has_its_labels = self.pod_labels.items() <= names.labels_of(pod).items()
        return metadata["namespace"] == self.namespace and bool(self.pod_labels) and has_its_labels


def _matches(toleration: Json, taint: Json) -> bool:
    allows_any_value = toleration.get("operator") == "Exists"
    return (
        toleration.get("key", "") in ("", taint["key"])
        and toleration.get("effect", "") in ("", taint["effect"])
        and (allows_any_value or toleration.get("value", "") == taint.get("value"))
    )


def for_node(daemon_sets: Iterable[Json], node: Json) -> list[DaemonSet]:
    """The stack's DaemonSets whose node selector and affinity select this node."""
    labels = gpu_operator.without_pauses(names.labels_of(node))
    found = []
    for daemon_set in daemon_sets:
        metadata, pod = daemon_set["metadata"], daemon_set["spec"]["template"]["spec"]
        part = _part_of(daemon_set)
        if part and selects(pod, labels, node["metadata"]["name"]):
            found.append(
                DaemonSet(
                    metadata["namespace"],
                    metadata["name"],
                    metadata["uid"],
                    part,
                    daemon_set["spec"]["selector"].get("matchLabels") or {},
                    pod.get("tolerations") or [],
                    tuple(container["name"] for container in pod.get("initContainers", [])),
                )
            )
    return found


def _part_of(daemon_set: Json) -> StackPart | None:
    labels = names.labels_of(daemon_set)
    for name in (daemon_set["metadata"]["name"], *(labels.get(key, "") for key in _APP_LABELS)):
        for part, pattern in _NAMES.items():
            if re.search(pattern, name):
                return part
    return None


def unable_to_start(stack: list[DaemonSet], taints: list[Json]) -> Iterator[DaemonSet]:
    """The DaemonSets that would get no new pod on a node with these taints."""
    hard = [{"value": "", **taint} for taint in taints if taint["effect"] != "PreferNoSchedule"]
    return (member for member in stack if not all(map(member.tolerates, hard)))


def kept_out(stack: list[DaemonSet], taints: list[Json], pods: list[Json]) -> list[DaemonSet]:
    """The DaemonSets that have no pod among `pods`, and cannot get one."""
    staying = [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]
    return [
        member for member in unable_to_start(stack, taints) if not any(map(member.owns, staying))
    ]


def promised_files(stack: list[DaemonSet]) -> frozenset[str] | None:
    """The readiness files that the Operator writes here, or None if its pods' spec does not tell.

    Each has an init container of its own. The other operands have ones with the same names, which
    only wait for the file.
    """
    writers = [
        member for member in stack if member.part in (StackPart.VALIDATOR, StackPart.TOOLKIT)
    ]
    containers = {name for member in writers for name in member.init_containers}
    found = frozenset(name for name in gpu_operator.OPERANDS if f"{name}-validation" in containers)
    return None if writers and not found else found
