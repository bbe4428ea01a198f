"""Tells which release a DaemonSet or pod of agents belongs to, and which Nodes it is for."""

from typing import NamedTuple

from gpuward.cli.client.api_objects import DEFAULT_NAMESPACE
from gpuward.cluster import names, placement
from gpuward.cluster.api_types import Json


class Release(NamedTuple):
    """One installation of the agents, usually by Helm."""

    namespace: str  # The agents' `kubernetes.namespace`, which has their switch and their budget.
    name: str

    def __str__(self) -> str:
        return f"release {self.name} in namespace {self.namespace}"


def pod_spec(thing: Json) -> Json:
    """The pod spec of a pod or a DaemonSet."""
    spec: Json = thing["spec"].get("template", thing)["spec"]
    return spec


def variable(thing: Json, name: str) -> str:
    """An environment variable of the agent, or "" if the pod spec does not give its value."""
    listed = pod_spec(thing)["containers"][0].get("env", [])
    given: dict[str, str] = {entry["name"]: entry.get("value", "") for entry in listed}
    return given.get(name, "").strip()


def release_of(thing: Json) -> Release:
    """Agents that Helm did not install go by their DaemonSet's name."""
    metadata = thing["metadata"]
    owners = [
        owner for owner in metadata.get("ownerReferences", []) if owner["kind"] == "DaemonSet"
    ]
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
        or any(entry["name"] == setting for entry in container.get("env", []))
        or any("--config" in word or "kubernetes.namespace" in word for word in words)
    )
    # A value that we cannot read is most likely the pods' own namespace, since that is where the
    # budget looks for their DaemonSet.
    return str(thing["metadata"]["namespace"]) if is_set_elsewhere else DEFAULT_NAMESPACE


def selects(daemon_set: Json, node: Json) -> bool:
    """Whether the DaemonSet is meant for the Node, whatever the Node's taints."""
    name = node["metadata"]["name"]
    return placement.selects(pod_spec(daemon_set), names.labels_of(node), name)
