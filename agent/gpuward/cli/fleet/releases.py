"""Which release a DaemonSet or pod of agents belongs to, and which Nodes it is for. No I/O."""

from typing import NamedTuple

from gpuward.cluster import names
from gpuward.cluster.api_types import Json

PODS_QUERY = {"labelSelector": f"app.kubernetes.io/name={names.COMPONENT}"}
DEFAULT_NAMESPACE = "gpuward"


class Release(NamedTuple):
    """`namespace` is its agents' `kubernetes.namespace`, which has their switch and their slots."""

    namespace: str
    name: str

    def __str__(self) -> str:
        return f"release {self.name} in namespace {self.namespace}"


def pod_spec(thing: Json) -> Json:
    """Of a pod or a DaemonSet."""
    spec: Json = thing["spec"].get("template", thing)["spec"]
    return spec


def variable(thing: Json, name: str) -> str:
    """As the chart passes a setting. Empty if it is not written there."""
    listed = pod_spec(thing)["containers"][0].get("env", [])
    given: dict[str, str] = {one["name"]: one.get("value", "") for one in listed}
    return given.get(name, "").strip()


def release_of(thing: Json) -> Release:
    """Agents that Helm did not install go by their DaemonSet's name."""
    metadata = thing["metadata"]
    owners = [one for one in metadata.get("ownerReferences", []) if one["kind"] == "DaemonSet"]
    daemon_set = owners[0]["name"] if owners else metadata["name"]
    name = names.labels_of(thing).get("app.kubernetes.io/instance", daemon_set)
    return Release(_namespace_setting(thing), name)


def _namespace_setting(thing: Json) -> str:
    setting = "GPUWARD_KUBERNETES__NAMESPACE"
    if given := variable(thing, setting):
        return given
    container = pod_spec(thing)["containers"][0]
    words = [*container.get("command", []), *container.get("args", [])]
    is_set_elsewhere = (
        container.get("envFrom")
        or any(one["name"] == setting for one in container.get("env", []))
        or any("--config" in word or "kubernetes.namespace" in word for word in words)
    )
    # Then it is most likely the agents' own, which is where the budget looks for their DaemonSet.
    return str(thing["metadata"]["namespace"]) if is_set_elsewhere else DEFAULT_NAMESPACE


def selects(daemon_set: Json, node: Json) -> bool:
    """By the Node's labels."""
    spec, labels = pod_spec(daemon_set), names.labels_of(node)
    if not spec.get("nodeSelector", {}).items() <= labels.items():
        return False
    affinity = spec.get("affinity", {}).get("nodeAffinity", {})
    required = affinity.get("requiredDuringSchedulingIgnoredDuringExecution")
    return not required or any(
        all(_holds(one, labels) for one in term.get("matchExpressions", []))
        for term in required["nodeSelectorTerms"]
    )


def _holds(expression: Json, labels: dict[str, str]) -> bool:
    value, listed = labels.get(expression["key"]), expression.get("values", [])
    answers = {
        "In": value in listed,
        "NotIn": value not in listed,
        "DoesNotExist": value is None,
    }
    # The rest all need the label. To take `Gt` and `Lt` for met errs towards leaving a Node alone.
    return answers.get(expression["operator"], value is not None)
