"""The real scheduler's answer to our taints."""

import itertools

import pytest

from tests.support.agent import gpuward
from tests.support.cluster import (
    CLAIMS,
    MERGE,
    RULES,
    XID_79,
    let_it_reconcile,
    start_cluster,
    wait_for,
    wait_for_label,
)
from tests.support.tools import eventually

PODS = "/api/v1/namespaces/default/pods"


@pytest.fixture(scope="module")
def cluster():
    with start_cluster(scheduler=True) as running:
        running.create(
            "/apis/resource.k8s.io/v1/deviceclasses", {"metadata": {"name": "gpu"}, "spec": {}}
        )
        yield running


@pytest.fixture
def name(cluster, request):
    name = request.node.name.replace("_", "-").replace("[", "-").strip("]")[-40:].strip("-").lower()
    cluster.create_node(name, labels={"test": name}, gpus=8 if "plugin" in request.node.name else 0)
    return name


@pytest.fixture
def clear(node):
    return lambda *what: gpuward("clear", *what, "--set", f"state_dir={node.folder / 'state'}")


def submit(cluster, name, pod, resources, **spec):
    container = {"name": "main", "image": "none", "resources": resources}
    spec = {"containers": [container], "nodeSelector": {"test": name}, **spec}
    cluster.create(PODS, {"metadata": {"name": pod}, "spec": spec})


def placement(cluster, pod):
    """The pod's node, "Unschedulable", or None while the scheduler has not said."""
    found = cluster.request("GET", f"{PODS}/{pod}")[1]
    reasons = [condition.get("reason") for condition in found["status"].get("conditions", [])]
    return found["spec"].get("nodeName") or next(iter(reasons), None)


def submit_with_claim(cluster, name, pod, **request):
    requests = [{"name": "gpu", "exactly": {"deviceClassName": "gpu", **request}}]
    cluster.create(CLAIMS, {"metadata": {"name": pod}, "spec": {"devices": {"requests": requests}}})
    claims = [{"name": "gpu", "resourceClaimName": pod}]
    submit(cluster, name, pod, {"claims": [{"name": "gpu"}]}, resourceClaims=claims)


def can_allocate_every_gpu(cluster, name, pod):
    """Asks the scheduler, with a claim for admin access, which takes no device from anybody."""
    allowing = {"metadata": {"labels": {"resource.kubernetes.io/admin-access": "true"}}}
    cluster.request("PATCH", "/api/v1/namespaces/default", allowing, MERGE)
    submit_with_claim(cluster, name, pod, allocationMode="All", adminAccess=True)
    is_placed = eventually(lambda: placement(cluster, pod)) == name
    cluster.request("DELETE", f"{PODS}/{pod}?gracePeriodSeconds=0")
    return is_placed


def tainted_devices(cluster, name):
    selectors = (rule["spec"]["deviceSelector"] for rule in cluster.items(RULES))
    return sorted(selector["device"] for selector in selectors if selector["pool"] == name)


def offer_all(cluster, name, gpus, pool=""):
    """Names follow minor numbers, which here run against the index."""
    offers = {f"gpu-{len(gpus) - 1 - n}": {"uuid": gpu.uuid.decode()} for n, gpu in enumerate(gpus)}
    cluster.offer(name, offers, pool)


def test_a_device_plugins_pod_stays_off_until_recovery(node, cluster, name, join, clear):
    node.add("a100", 8)
    join("validation.settle=2s")
    node.xid(3, 79)
    wait_for(cluster, name, [XID_79], "True")
    submit(cluster, name, name, {"limits": {"nvidia.com/gpu": 1}})
    assert eventually(lambda: placement(cluster, name)) == "Unschedulable"
    clear()
    eventually(lambda: placement(cluster, name) == name, "the pod's placement")
    assert cluster.node(name)["metadata"]["labels"]["gpuward.io/validation"] == "passed"


def test_dra_allocates_the_seven_good_gpus(node, cluster, name, join, clear):
    offer_all(cluster, name, node.add("h100", 8).devices)
    agent = join()
    probes = (f"probe-{number}" for number in itertools.count())
    eventually(lambda: can_allocate_every_gpu(cluster, name, next(probes)))
    node.xid(2, 48)
    eventually(lambda: tainted_devices(cluster, name) == ["gpu-5"])
    wait_for(cluster, name, [], "True")
    assert cluster.slots(name) == [name]
    agent.until(lambda page: page.value("quarantine_by_device") == 1)
    eventually(
        lambda: not can_allocate_every_gpu(cluster, name, next(probes)),
        "the scheduler to know of the rule",
    )
    pods = [f"claimant-{number}" for number in range(8)]
    for pod in pods:
        submit_with_claim(cluster, name, pod)

    def allocated():
        claims = (claim for claim in cluster.items(CLAIMS) if claim["metadata"]["name"] in pods)
        allocations = filter(None, (claim["status"].get("allocation") for claim in claims))
        return sorted(allocation["devices"]["results"][0]["device"] for allocation in allocations)

    eventually(
        lambda: (
            sorted(str(placement(cluster, pod)) for pod in pods) == ["Unschedulable", *[name] * 7]
        )
    )
    assert allocated() == [f"gpu-{minor}" for minor in range(8) if minor != 5]
    clear()
    eventually(lambda: len(allocated()) == 8, "the eighth GPU")
    eventually(lambda: cluster.slots(name) == [])


def test_mig_children_and_lifting_one_by_one(node, cluster, name, join, clear):
    first, second = (gpu.uuid.decode() for gpu in node.add("h100-mig", 2).devices)
    children = {
        "gpu-0-mig-a": {"parentUUID": first, "uuid": "MIG-a"},
        "gpu-0-mig-b": {"parentUUID": first},
    }
    cluster.offer(name, {"gpu-0": {"uuid": first}, **children, "gpu-1": {"uuid": second}})
    agent = join()
    node.xid(0, 48)
    node.xid(1, 62)
    eventually(lambda: tainted_devices(cluster, name) == ["gpu-0", *children, "gpu-1"])
    before = cluster.items(RULES)
    agent.kill()
    let_it_reconcile(join(condition="True"), cluster, name)
    assert (cluster.items(RULES), cluster.slots(name)) == (before, [name])
    clear("--device", "0")
    eventually(lambda: tainted_devices(cluster, name) == ["gpu-1"])
    wait_for_label(cluster, name, "validation", "failed")


@pytest.mark.parametrize(("why", "code"), [("node-wide", 79), ("plugin-too", 48), ("pool", 48)])
def test_otherwise_the_node_is_tainted(node, cluster, name, join, why, code):
    offer_all(cluster, name, node.add("h100", 8).devices, "rack-1" if why == "pool" else name)
    join()
    node.xid(0, code)
    wait_for(cluster, name, [f"gpuward.io/unhealthy=xid-{code}:NoSchedule"], "True")
    assert tainted_devices(cluster, name) == []
