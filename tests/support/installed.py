"""An installed chart: its pods and their agents, its roles, and what other releases leave."""

import contextlib
import itertools
import ssl
import subprocess
from functools import partial
from http.client import HTTPConnection, HTTPSConnection

import yaml

from gpuward.cluster import dra, names, writer
from tests.support import helm
from tests.support.agent import RunningAgent
from tests.support.cluster import (
    LEASES,
    RULES,
)
from tests.support.tools import eventually

PODS = "/api/v1/namespaces/gpuward/pods"
CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
LINUX = {"kubernetes.io/os": "linux"}
NVIDIA = {**LINUX, "nvidia.com/gpu.present": "true"}


def placed(cluster, app="gpuward"):
    """The pods that are bound and not ending, by node."""
    pods = cluster.items(f"{PODS}?labelSelector=app.kubernetes.io/name={app}")
    return {
        pod["spec"]["nodeName"]: pod
        for pod in pods
        if "nodeName" in pod["spec"] and "deletionTimestamp" not in pod["metadata"]
    }


def answers(number, /, path, scheme, **_):
    """As to the kubelet's probe, which checks no certificate and has no password."""
    if scheme == "HTTPS":
        link = HTTPSConnection("127.0.0.1", number, context=ssl._create_unverified_context())
    else:
        link = HTTPConnection("127.0.0.1", number)
    with contextlib.closing(link):
        link.request("GET", path)
        return link.getresponse().status == 200


@contextlib.contextmanager
def running(pod, log):
    # Only the address differs from what the chart says: an empty `node` is the pod's $NODE_NAME.
    agent = RunningAgent(log, ["node="], command=pod.command(), env=pod.env)
    try:
        for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
            eventually(partial(answers, agent.port, **pod.container[probe]["httpGet"]), probe)
        yield agent
    finally:
        agent.stop()
        print(agent.log[-5000:])
    assert "Traceback" not in agent.log


def inside(pod, *words):
    done = subprocess.run(pod.command(*words), env=pod.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def granted_to(account):
    roles = [role for kind in ("ClusterRole", "Role") for role in helm.render(kind)]
    return {
        (resource, verb)
        for role in roles
        if ("cleanup" in role["metadata"]["name"]) == ("cleanup" in account)
        and not role["metadata"]["name"].endswith(("-viewer", "-operator"))
        for rule in role["rules"]
        for resource, verb in itertools.product(rule["resources"], rule["verbs"])
    }


def used_by(cluster, account, since):
    """Fails if anything was refused."""
    found = set()
    for entry in cluster.audited("gpuward", account)[since:]:
        assert entry.get("responseStatus", {}).get("code") not in (403, 422), entry
        if about := entry.get("objectRef"):
            resource = "/".join(filter(None, (about["resource"], about.get("subresource"))))
            found.add((resource, entry["verb"]))
    return found


def quarantine(cluster, name, labels=(), *, slot=None, mark=None, key=names.UNHEALTHY_TAINT):
    """A Node with all that an agent writes for a failure. `slot` and `mark` are namespaces."""
    taint = {"key": key, "value": "xid-79", "effect": "NoSchedule"}
    node = cluster.create_node(
        name, [taint], {**LINUX, names.HEALTH_LABEL: "failed", **dict(labels)}
    )
    if key != names.UNHEALTHY_TAINT:
        listed = {names.KEYS_ANNOTATION: f"unhealthy={key}"}
        cluster.patch_node(name, {"metadata": {"annotations": listed}})
    if mark:
        claim = writer.WriterClaim("an-agent", namespace=mark)
        cluster.patch_node(name, writer.claim_patch(cluster.node(name), claim))
    if slot:
        cluster.request("POST", "/api/v1/namespaces", {"metadata": {"name": slot}})
        lease = {"name": name, "labels": {names.BUDGET_LABEL: "enforce"}}
        cluster.create(LEASES(slot), {"metadata": lease, "spec": {"holderIdentity": name}})
    offer = dra.Offer(dra.GPU_DRIVER, name, "gpu-0", "GPU-0", "")
    cluster.create(RULES, dra.rule_for(node, offer, "0000:3b:00", taint))
    about = {"involvedObject": names.owned_by(node)[0], "source": {"component": names.COMPONENT}}
    cluster.create(names.EVENTS_PATH, {"metadata": {"name": f"gpuward-{name}"}, **about})


def add_agents(cluster, release, namespace, label):
    """A release's DaemonSet, which gets no pod on a tainted Node unless `tolerations` are added."""
    values = {"nodeSelector": {label: "yes"}, "tolerations": []}
    things = yaml.safe_load_all(helm.template(f"-n{namespace}", values=values, release=release))
    (daemon_set,) = (thing for thing in things if thing and thing["kind"] == "DaemonSet")
    cluster.request("POST", "/api/v1/namespaces", {"metadata": {"name": namespace}})
    cluster.create(f"/apis/apps/v1/namespaces/{namespace}/daemonsets", daemon_set)
    return daemon_set["spec"]["template"]


def serve(cluster, group, kind, plural):
    """Makes the API server serve another project's kind."""
    anything = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": group,
        "scope": "Namespaced",
        "names": {"kind": kind, "plural": plural},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": anything}],
    }
    name = f"{plural}.{group}"
    cluster.create(CRDS, {"metadata": {"name": name}, "spec": spec})
    cluster.kubectl("wait", "--for=condition=Established", f"crd/{name}")
    return f"{CRDS}/{name}"
