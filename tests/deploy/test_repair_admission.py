"""What an agent's token can do for a repair under the chart's policies, and what it cannot."""

import pytest

from gpuward.cluster import names
from gpuward.cluster.api import Api
from gpuward.cluster.api_types import MERGE_PATCH, STRATEGIC_PATCH
from gpuward.cluster.gpu_operator import DEPLOY
from gpuward.cluster.repair import eviction, operands, pods, replacement
from gpuward.cluster.repair.eviction import Evictor
from gpuward.cluster.repair.interface import EvictionResult
from gpuward.cluster.repair.leases import RepairLeases
from tests.support import helm
from tests.support.cluster import CONTAINERS, LEASES, start_cluster
from tests.support.tools import eventually

PODS = "/api/v1/namespaces/default/pods"
BUDGETS = "/apis/policy/v1/namespaces/default/poddisruptionbudgets"
POLICIES = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies"
EVICTING = {"settings": {"repair": {"evict_after": "0s", "karpenter": "aws"}}}
UPGRADING = "paused-for-driver-upgrade"


@pytest.fixture(scope="module")
def cluster():
    with start_cluster() as running:
        helm.install(running, EVICTING)
        running.create_node("mine")
        running.create_node("other")
        yield running


@pytest.fixture(scope="module")
def token(cluster):
    found = cluster.token_on("mine")
    run_pod(cluster, "canary", "other")
    eventually(lambda: is_confined(cluster, found, "canary"), "the policy to load")
    return found


@pytest.fixture
def api(cluster, token, tmp_path):
    return Api(cluster.kubeconfig_with(token, tmp_path / "kubeconfig"))


def run_pod(cluster, name, node="mine", app=""):
    metadata = {"name": name, "labels": {"app": app or name}}
    spec = {"nodeName": node, "containers": CONTAINERS, "terminationGracePeriodSeconds": 77}
    cluster.create(PODS, {"metadata": metadata, "spec": spec})
    running = {"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}
    _, pod = cluster.request("PATCH", f"{PODS}/{name}/status", running, MERGE_PATCH)
    return pods.describe(pod, "gpuward")


def protect(cluster, name, app):
    """With no controller, we write the status that it would."""
    spec = {"minAvailable": 1, "selector": {"matchLabels": {"app": app}}}
    cluster.create(BUDGETS, {"metadata": {"name": name}, "spec": spec})
    counts = {"currentHealthy": 1, "desiredHealthy": 1, "expectedPods": 1, "disruptionsAllowed": 0}
    status = {"status": {"observedGeneration": 1, **counts}}
    assert cluster.request("PATCH", f"{BUDGETS}/{name}/status", status, MERGE_PATCH)[0] == 200


def dry_eviction(cluster, token, name, path=PODS, **options):
    body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    body |= {"deleteOptions": options} if options else {}
    return cluster.request("POST", f"{path}/{name}/eviction?dryRun=All", body, token=token)


def is_confined(cluster, token, name):
    return "only the pods of its own Node" in str(dry_eviction(cluster, token, name)[1])


def deletion_grace(cluster, name):
    return cluster.request("GET", f"{PODS}/{name}")[1]["metadata"].get("deletionGracePeriodSeconds")


def test_its_own_pod_is_evicted_with_the_pods_own_grace(cluster, api):
    [answer] = Evictor(api).evict([run_pod(cluster, "own")])
    assert answer.result is EvictionResult.EVICTED
    assert deletion_grace(cluster, "own") == 77


def test_a_budget_keeps_its_pod_and_is_named(cluster, api):
    pod, evictor = run_pod(cluster, "guarded"), Evictor(api)
    protect(cluster, "keep-one", "guarded")
    [answer] = evictor.evict([pod])
    assert answer.result is EvictionResult.BLOCKED
    assert "default/guarded" in answer.detail
    assert "keep-one" in answer.detail
    assert evictor.evict([pod])[0] is answer  # It has not asked again so soon.

    protect(cluster, "keep-it-too", "guarded")
    [answer] = Evictor(api).evict([pod])
    assert answer.result is EvictionResult.REFUSED
    assert "more than one PodDisruptionBudget" in answer.detail
    assert deletion_grace(cluster, "guarded") is None


def test_a_pod_that_has_gone_is_not_mistaken_for_its_successor(cluster, api):
    first = run_pod(cluster, "trainer-0")
    cluster.request("DELETE", f"{PODS}/trainer-0?gracePeriodSeconds=0")
    assert Evictor(api).evict([first])[0].result is EvictionResult.GONE
    run_pod(cluster, "trainer-0")
    assert Evictor(api).evict([first])[0].result is EvictionResult.GONE
    assert deletion_grace(cluster, "trainer-0") is None


def test_only_the_agent_is_confined_and_only_to_its_own_node(cluster, token, api):
    theirs = run_pod(cluster, "theirs", "other")
    run_pod(cluster, "unscheduled", "")
    run_pod(cluster, "hurried")
    eventually(lambda: is_confined(cluster, token, "unscheduled"), "the server's cache of pods")
    [answer] = Evictor(api).evict([theirs])
    assert answer.result is EvictionResult.REFUSED
    assert deletion_grace(cluster, "theirs") is None
    assert dry_eviction(cluster, token, "hurried")[0] == 201
    assert dry_eviction(cluster, token, "hurried", gracePeriodSeconds=0)[0] == 403
    assert dry_eviction(cluster, cluster.token_for("gpuward", "gpuward"), "hurried")[0] == 403
    assert cluster.request("DELETE", f"{PODS}/hurried?dryRun=All", token=token)[0] == 403
    assert dry_eviction(cluster, None, "theirs", gracePeriodSeconds=0)[0] == 201
    assert dry_eviction(cluster, None, "none", "/api/v1/namespaces/kube-public/pods")[0] == 404


def test_it_takes_and_gives_back_only_a_repair_lease_of_its_own(cluster, token, api):
    path, node = LEASES("gpuward"), cluster.node("mine")
    assert RepairLeases(Api(cluster.kubeconfig), "gpuward").take(cluster.node("other"), 1)
    leases = RepairLeases(api, "gpuward")
    assert leases.take(node, 2)
    own = cluster.request("GET", f"{path}/gpuward-repair-1")[1]

    def status_for(holder="mine", **changes):
        metadata = {key: own["metadata"][key] for key in ("labels", "ownerReferences")}
        metadata |= {"name": "gpuward-repair-7", **changes}
        body = {"metadata": metadata, "spec": {"holderIdentity": holder}}
        return cluster.request("POST", f"{path}?dryRun=All", body, token=token)[0]

    assert status_for() == 201
    assert status_for("other") == 403
    assert status_for(name="gpuward-repair-x") == 403
    assert status_for(labels={}) == 403
    assert status_for(labels={names.REPAIR_LABEL: "true", names.BUDGET_LABEL: "enforce"}) == 403
    assert status_for(ownerReferences=[]) == 403
    assert cluster.request("DELETE", f"{path}/gpuward-repair-0", token=token)[0] == 403
    leases.give_back(node)
    assert cluster.slots("gpuward") == ["other"]


def may_patch(cluster, token, patch):
    part, kind = ("/status", STRATEGIC_PATCH) if "status" in patch else ("", MERGE_PATCH)
    path = f"/api/v1/nodes/mine{part}?dryRun=All"
    status, answer = cluster.request("PATCH", path, patch, kind, token=token)
    assert status in (200, 403), answer
    return status == 200


@pytest.mark.parametrize(
    ("operand", "old", "new", "is_allowed"),
    [
        *((name, "true", "paused-for-gpuward", True) for name in operands.PAUSABLE),
        *(("dcgm", old, new, True) for old, new in operands.RESTORED.items()),
        ("driver", "true", "paused-for-gpuward", False),
        ("dcgm", "true", "false", False),
        ("dcgm", "true", None, False),
        ("dcgm", None, "true", False),
        ("dcgm", "false", "paused-for-gpuward", False),
        ("dcgm", UPGRADING, "true", False),
        ("dcgm", f"paused-for-gpuward_{UPGRADING}", "true", False),
    ],
)
def test_it_may_only_pause_an_operand_and_undo_that(cluster, token, operand, old, new, is_allowed):
    cluster.label("mine", {DEPLOY + operand: old})
    patch = {"metadata": {"labels": {DEPLOY + operand: new}}}
    assert may_patch(cluster, token, patch) is is_allowed


def test_it_may_add_karpenters_condition_only_as_set_and_never_over_anothers(cluster, token):
    def condition(kind, reason=names.REPLACEMENT_CONDITION, status="False"):
        return {"status": {"conditions": [{"type": kind, "status": status, "reason": reason}]}}

    aws, azure = replacement.KARPENTER["aws"], replacement.KARPENTER["azure"]
    assert may_patch(cluster, token, condition(names.REPLACEMENT_CONDITION, "HandedOver", "True"))
    assert may_patch(cluster, token, condition(aws))
    assert not may_patch(cluster, token, condition(aws, "Other"))
    assert not may_patch(cluster, token, condition(azure))
    assert not may_patch(cluster, token, condition("Ready"))
    for written in (condition(aws, "IsReady", "True"), condition(azure)):
        cluster.request("PATCH", "/api/v1/nodes/mine/status", written, STRATEGIC_PATCH)
    assert not may_patch(cluster, token, condition(aws))
    removal = {"status": {"conditions": [{"type": azure, "$patch": "delete"}]}}
    assert may_patch(cluster, token, removal)


def test_the_right_goes_with_the_setting_and_a_new_policy_sees_new_pods(cluster, token, api):
    """The parameters of a built-in kind have been known to freeze once their last binding goes."""
    pod = run_pod(cluster, "later")
    helm.install(cluster, None, "--reset-values")
    assert cluster.request("GET", f"{POLICIES}/gpuward-eviction")[0] == 404
    eventually(lambda: dry_eviction(cluster, token, "later")[0] == 403, "the right to go")
    [answer] = Evictor(api).evict([pod])
    assert (answer.result, eviction.NO_RIGHT in answer.detail) == (EvictionResult.REFUSED, True)

    pools = [{"name": "a", "match": {}, "settings": {"repair": {"evict_after": 0}}}]
    helm.install(cluster, {"settings": {"pools": pools}})
    eventually(lambda: is_confined(cluster, token, "canary"), "the policy to load")
    run_pod(cluster, "newest", "other")
    eventually(lambda: is_confined(cluster, token, "newest"), "the policy to see a new pod")
    assert dry_eviction(cluster, token, "later")[0] == 201
