"""The Node, and what the agent may do in the cluster."""

from collections.abc import Iterator
from typing import NamedTuple

from gpuward.cli.doctor.facts import Scene
from gpuward.cli.doctor.findings import Finding, ok, problem, warning
from gpuward.cluster import dra, names, survey
from gpuward.cluster.api_types import FORBIDDEN, NOT_FOUND, ApiError

REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
OURS, SWITCH = "kubernetes.namespace", names.FLEET_CONFIG_MAP
NODE_FIXES = {
    NOT_FOUND: "Set `node` or $NODE_NAME to this Node's name.",
    FORBIDDEN: "Grant the permissions that are listed here.",
}


class Need(NamedTuple):
    group: str
    resource: str
    verbs: str
    without: str
    namespace: str = ""
    name: str = ""


NEEDS = (
    Need("", "nodes", "get list watch patch", "taint"),
    Need("", "nodes/status", "patch", "set its condition"),
    Need("", "pods", "list watch", "name a process's pod"),
    Need("", "events", "create", "write Events", "default"),
    Need("", "configmaps", "get list watch", "follow the fleet's switch", OURS, SWITCH),
    Need("apps", "daemonsets", "list", "check the budget"),
    Need("coordination.k8s.io", "leases", "list watch create delete", "check the budget", OURS),
    Need("resource.k8s.io", "resourceslices", "list watch", "see DRA's devices"),
    Need("resource.k8s.io", "resourceclaims", "get", "tell admin access from a holder"),
    Need("resource.k8s.io", "devicetaintrules", "list watch create delete", "taint one device"),
)


def node(scene: Scene) -> Iterator[Finding]:
    name = scene.settings.node
    try:
        found = scene.node()
    except ApiError as error:
        fix = NODE_FIXES.get(
            error.status, "Check kubernetes.kubeconfig, and the way to the server."
        )
        yield problem(f"Node {name} cannot be read: {error}.", fix)
        return
    keys = scene.settings.quarantine.keys.by_role
    ours = [taint["key"] for taint in survey.blocking_taints(found, keys)]
    if ours:
        yield warning(
            f"New pods are kept off by {' and '.join(ours)}.",
            "It lifts when validation passes. `gpuward status` says what that waits for.",
        )
    if found["spec"].get("unschedulable"):
        yield warning(f"Node {name} is cordoned, and not by gpuward.", f"`kubectl uncordon {name}`")
    elif not ours:
        yield ok(f"Node {name} is not cordoned or quarantined.")


def permissions(scene: Scene) -> Iterator[Finding]:
    served = dra.discover(scene.api())
    unserved = {
        "resourceslices": not served.slices,
        "resourceclaims": not served.slices,
        "devicetaintrules": not served.rules,
    }
    lacking, losses = [], []
    for need in NEEDS:
        namespace = (
            scene.settings.kubernetes.namespace if need.namespace == OURS else need.namespace
        )
        verbs = [] if unserved.get(need.resource) else need.verbs.split()
        if denied := [verb for verb in verbs if not _may(scene, need, verb, namespace)]:
            where = f" in {namespace}" * bool(namespace)
            lacking.append(f"{', '.join(denied)} {need.resource}{where}")
            losses.append(need.without)
    if lacking:
        yield problem(
            f"These credentials may not {'; '.join(lacking)}. "
            f"So the agent cannot {', '.join(dict.fromkeys(losses))}.",
            "Apply the roles of the Helm chart or the manifest again, and check "
            "kubernetes.namespace.",
        )
    else:
        yield ok("These credentials may do all that the agent does.")


def _may(scene: Scene, need: Need, verb: str, namespace: str) -> bool:
    resource, _, subresource = need.resource.partition("/")
    asked = {"group": need.group, "resource": resource, "subresource": subresource, "verb": verb}
    name = scene.settings.node if resource == "nodes" else need.name
    review = {"spec": {"resourceAttributes": {**asked, "namespace": namespace, "name": name}}}
    return bool(scene.api().create(REVIEWS, review)["status"]["allowed"])
