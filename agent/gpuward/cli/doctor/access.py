"""Checks that the Node takes pods, and that the agent has the permissions that it needs."""

from collections.abc import Iterator
from typing import NamedTuple

from gpuward.cli.doctor.facts import Facts
from gpuward.cli.doctor.findings import Finding, ok, problem, warning
from gpuward.cluster import dra, names, survey
from gpuward.cluster.api_types import FORBIDDEN, NOT_FOUND, ApiError

REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
OURS = "kubernetes.namespace"  # It stands for the value of that setting.
SWITCH = names.FLEET_CONFIG_MAP
NODE_FIXES = {
    NOT_FOUND: "Set `node` or $NODE_NAME to this Node's name.",
    FORBIDDEN: "Grant the permissions that are listed here.",
}


class Need(NamedTuple):
    """A permission that the agent needs."""

    group: str
    resource: str
    verbs: str  # Separated by spaces.
    purpose: str  # It completes "the agent cannot ...".
    namespace: str = ""
    name: str = ""  # Of the one object that it is needed for, if it is only one.


NEEDS = (
    Need("", "nodes", "get list watch patch", "taint"),
    Need("", "nodes/status", "patch", "set its condition"),
    Need("", "pods", "list watch", "name a process's pod"),
    Need("", "events", "create", "write Events", "default"),
    Need("", "configmaps", "get list watch", "follow the fleet's switch", OURS, SWITCH),
    Need("", "podtemplates", "list watch delete", "answer --node", OURS),
    Need("apps", "daemonsets", "list", "check the budget"),
    Need("coordination.k8s.io", "leases", "list watch create delete", "check the budget", OURS),
    Need("coordination.k8s.io", "leases", "patch", "update a card's record", OURS),
    Need("resource.k8s.io", "resourceslices", "list watch", "see DRA's devices"),
    Need("resource.k8s.io", "resourceclaims", "get", "tell admin access from a holder"),
    Need("resource.k8s.io", "devicetaintrules", "list watch create delete", "taint one device"),
)


def node(facts: Facts) -> Iterator[Finding]:
    name = facts.settings.node
    try:
        found = facts.node()
    except ApiError as error:
        fix = NODE_FIXES.get(
            error.status, "Check kubernetes.kubeconfig, and that the API server is reachable."
        )
        yield problem(f"Node {name} cannot be read: {error}.", fix)
        return
    keys = facts.settings.quarantine.keys.by_role
    ours = [taint["key"] for taint in survey.blocking_taints(found, keys)]
    if ours:
        yield warning(
            f"New pods are kept off by {' and '.join(ours)}.",
            "The taint lifts when validation passes. `gpuward status` says what that waits for.",
        )
    if found["spec"].get("unschedulable"):
        yield warning(f"Node {name} is cordoned, and not by gpuward.", f"`kubectl uncordon {name}`")
    elif not ours:
        yield ok(f"Node {name} is not cordoned or quarantined.")


def permissions(facts: Facts) -> Iterator[Finding]:
    served = dra.discover(facts.api())
    is_served = {
        "resourceslices": served.slices,
        "resourceclaims": served.slices,
        "devicetaintrules": served.rules,
    }
    lacking, losses = [], []
    for need in NEEDS:
        if not is_served.get(need.resource, True):
            continue
        namespace = need.namespace
        if namespace == OURS:
            namespace = facts.settings.kubernetes.namespace
        denied = [verb for verb in need.verbs.split() if not may(facts, need, verb, namespace)]
        if denied:
            where = f" in {namespace}" if namespace else ""
            lacking.append(f"{', '.join(denied)} {need.resource}{where}")
            losses.append(need.purpose)
    if lacking:
        yield problem(
            f"These credentials may not {'; '.join(lacking)}. "
            f"So the agent cannot {', '.join(dict.fromkeys(losses))}.",
            "Apply the roles of the Helm chart or the manifest again, and check "
            "kubernetes.namespace.",
        )
    else:
        yield ok("These credentials may do all that the agent does.")


def may(facts: Facts, need: Need, verb: str, namespace: str) -> bool:
    resource, _, subresource = need.resource.partition("/")
    asked = {"group": need.group, "resource": resource, "subresource": subresource, "verb": verb}
    name = facts.settings.node if resource == "nodes" else need.name
    review = {"spec": {"resourceAttributes": {**asked, "namespace": namespace, "name": name}}}
    return bool(facts.api().create(REVIEWS, review)["status"]["allowed"])
