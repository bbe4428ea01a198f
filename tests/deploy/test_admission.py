"""What the token of one node's agent can and cannot write, under the chart's admission policy."""

import copy
from functools import partial

import pytest

from gpuward.cli.fleet.cleanup.traces import OUR_LABELS
from gpuward.cluster import card_leases, dra, names, pod_events
from gpuward.cluster.api import Api
from gpuward.cluster.api_types import MERGE_PATCH, STRATEGIC_PATCH
from gpuward.cluster.reconciler import ReconcileOptions, Reconciler, WatchedState
from gpuward.model.card_records import SharedRecord
from gpuward.model.events import timestamp
from tests.support import helm
from tests.support.cluster import LEASES, RULES, THEIRS, XID_79, start_cluster
from tests.support.tools import eventually
from tests.support.verdicts import FAILED, WELL

SLOTS = LEASES("gpuward")
POD_EVENTS = pod_events.path_in("kube-public")
UNHEALTHY = {"key": names.UNHEALTHY_TAINT, "value": "xid-79", "effect": "NoSchedule"}
DEGRADED = {"key": "gpuward.io/degraded", "effect": "PreferNoSchedule"}
UNVALIDATED = {"key": "gpuward.io/unvalidated", "effect": "NoSchedule"}
MAINTENANCE = {"key": names.MAINTENANCE_TAINT, "effect": "NoSchedule"}
KEYS = {"unhealthy": "example.com/bad", "degraded": "example.com/slow"}


class Agent:
    """Its requests are dry runs, which pass through admission like any other."""

    def __init__(self, cluster, name):
        self.cluster, self.name, self.token = cluster, name, cluster.token_on(name)

    def refusal(self, method, path, body=None, kind="application/json"):
        """None if it is allowed."""
        status, answer = self.cluster.request(
            method, f"{path}?dryRun=All", body, kind, token=self.token
        )
        assert status in (200, 201, 403), answer
        return answer["message"] if status == 403 else None

    def patch(self, patch, node="mine"):
        part, kind = ("/status", STRATEGIC_PATCH) if "status" in patch else ("", MERGE_PATCH)
        return self.refusal("PATCH", f"/api/v1/nodes/{node}{part}", patch, kind)

    def api(self, folder):
        return Api(self.cluster.kubeconfig_with(self.token, folder / "kubeconfig"))

    def reconcile(self, folder, wanted, **view):
        reconciler = Reconciler(self.api(folder), ReconcileOptions(self.name))
        reconciler.reconcile(WatchedState(self.cluster.node(self.name), **view), wanted)


@pytest.fixture(scope="module")
def cluster():
    with start_cluster() as running:
        helm.install(running, {"settings": {"quarantine": {"keys": KEYS}}})
        yield running


@pytest.fixture(scope="module")
def agent(cluster):
    """On a Node with as much on it as a real one, since CEL has a limit on its cost."""
    labels = {f"feature.node.kubernetes.io/cpu-{number}": "true" for number in range(500)}
    cluster.create_node("mine", [THEIRS, UNVALIDATED], {"team": "a", **labels})
    cluster.create_node("other", [UNHEALTHY])
    images = [{"names": [f"image-{number}:1"], "sizeBytes": number} for number in range(50)]
    whole = {"metadata": {"annotations": labels}, "status": {"images": images}}
    assert cluster.request("PATCH", "/api/v1/nodes/mine/status", whole, MERGE_PATCH)[0] == 200
    found = Agent(cluster, "mine")
    eventually(lambda: found.refusal("POST", SLOTS, slot("other")), "the policy to load")
    eventually(lambda: found.refusal("POST", RULES, rule("other")) and found.patch(label("a", "b")))
    eventually(lambda: found.refusal("POST", names.EVENTS_PATH, event("other")))
    return found


def label(key, value):
    return {"metadata": {"labels": {key: value}}}


def annotation(key, value):
    return {"metadata": {"annotations": {key: value}}}


def taints(*listed):
    return {"spec": {"taints": list(listed)}}


def condition(kind, **fields):
    return {"status": {"conditions": [{"type": kind, "status": "False", **fields}]}}


def stand_in(name):
    return {"metadata": {"name": name, "uid": "1"}}


def slot(holder, **changes):
    metadata = {
        "name": "gpuward-slot-all-99",
        "labels": {names.BUDGET_LABEL: "enforce", names.POOL_LABEL: "all"},
        "ownerReferences": names.owned_by(stand_in(holder)),
    }
    return {"metadata": metadata | changes, "spec": {"holderIdentity": holder}}


def rule(pool, **taint):
    offer = dra.Offer("gpu.nvidia.com", pool, "gpu-0", "GPU-0", "")
    return dra.rule_for(stand_in(pool), offer, "0000:3b:00", UNHEALTHY | taint)


def event(node, component="gpuward"):
    about = names.owned_by(stand_in(node))[0]
    return {"metadata": {"name": "e"}, "involvedObject": about, "source": {"component": component}}


def pod_event(**changes):
    name = f"{pod_events.NAME_PREFIX}{names.digest('a')}"
    body = pod_events.about_pod("kube-public", "a", "1", name=name, message="m", at=timestamp(0))
    source = {"component": "gpuward", "host": "mine"}
    return body | {"reason": pod_events.REASON, "source": source} | changes


@pytest.mark.parametrize(
    "patch",
    [
        *(label(key, "x") for key in OUR_LABELS),
        *(annotation(key, "") for key in names.OUR_ANNOTATIONS),
        taints(THEIRS, UNVALIDATED, UNHEALTHY, DEGRADED, MAINTENANCE),
        taints(
            THEIRS, UNHEALTHY | {"key": KEYS["unhealthy"]}, DEGRADED | {"key": KEYS["degraded"]}
        ),
        annotation(names.KEYS_ANNOTATION, "degraded=example.com/slow,unhealthy=example.com/bad"),
        taints(THEIRS),
        condition(names.CONDITION),
    ],
)
def test_its_own_keys_on_its_own_node_and_no_other(agent, patch):
    assert agent.patch(patch) is None
    assert "only its own Node" in agent.patch(patch, "other")


@pytest.mark.parametrize(
    ("patch", "refusal"),
    [
        (taints(UNVALIDATED), "change only its own taints"),
        (taints(THEIRS | {"value": "no"}), "change only its own taints"),
        (taints(THEIRS, THEIRS | {"key": "gpuward.io/other"}), "change only its own taints"),
        (taints(THEIRS, UNHEALTHY | {"effect": "NoExecute"}), "add only its own taints"),
        (taints(THEIRS, DEGRADED | {"effect": "NoSchedule"}), "add only its own taints"),
        (taints(THEIRS, UNVALIDATED | {"value": "anew"}), "add only its own taints"),
        (taints(THEIRS, UNHEALTHY | {"key": KEYS["degraded"]}), "add only its own taints"),
        (annotation(names.KEYS_ANNOTATION, f"unhealthy={THEIRS['key']}"), "list only the taint"),
        (annotation(names.KEYS_ANNOTATION, "unhealthy=example.com/slow"), "list only the taint"),
        (annotation(names.KEYS_ANNOTATION, f"degraded={THEIRS['key']}") | taints(), "list only"),
        ({"spec": {"unschedulable": True}}, "in the spec"),
        ({"spec": {"providerID": "cloud://1"}}, "in the spec"),
        (label("team", "b"), "in the labels"),
        (label("team", None), "in the labels"),
        (label("node-role.kubernetes.io/control-plane", ""), "in the labels"),
        (label("team", "b") | {"status": {}}, "in the labels"),
        (annotation(names.OVERRIDE_ANNOTATION, "true"), "in the annotations"),
        ({"metadata": {"finalizers": ["example.com/stay"]}}, "in the metadata"),
        ({"metadata": {"ownerReferences": names.owned_by(stand_in("gone"))}}, "in the metadata"),
        ({"status": {"allocatable": {"nvidia.com/gpu": "64"}}}, "in the status"),
        (condition("Ready"), "only its own condition"),
        (condition("Ready", **{"$patch": "delete"}), "only its own condition"),
        (condition("MemoryPressure"), "only its own condition"),
    ],
)
def test_nothing_else_on_its_own_node(agent, patch, refusal):
    assert refusal in agent.patch(patch)


def test_keys_from_an_earlier_setting_are_its_own_while_its_node_lists_them(cluster, agent):
    old, gate = UNHEALTHY | {"key": "example.com/old"}, UNVALIDATED | {"key": "example.com/gate"}
    listed = "unhealthy=example.com/old,unvalidated=example.com/gate"
    cluster.create_node("earlier", [gate])
    cluster.patch_node("earlier", annotation(names.KEYS_ANNOTATION, listed))
    patch = partial(Agent(cluster, "earlier").patch, node="earlier")
    assert patch(taints(gate, old)) is None  # As by an agent that a rollout has yet to reach.
    assert "add only its own" in patch(taints(gate | {"value": "anew"}))

    cluster.patch_node("earlier", taints(gate, old))
    swap = taints(UNHEALTHY | {"key": KEYS["unhealthy"]})
    assert patch(swap | annotation(names.KEYS_ANNOTATION, "unhealthy=example.com/bad")) is None
    cluster.patch_node("earlier", annotation(names.KEYS_ANNOTATION, None))
    assert "change only its own taints" in patch(swap)


def test_it_makes_rules_with_the_configured_key_and_deletes_its_own_with_any(cluster, agent):
    assert agent.refusal("POST", RULES, rule("mine", key=KEYS["unhealthy"])) is None
    earlier = cluster.create(RULES, rule("mine", key="example.com/old"))
    path = f"{RULES}/{earlier['metadata']['name']}"
    assert agent.refusal("DELETE", path) is None
    cluster.request("DELETE", path)


def test_a_token_that_is_bound_to_no_pod_writes_nothing(cluster, agent):
    unbound = copy.copy(agent)
    unbound.token = cluster.token_for("gpuward", "gpuward")
    assert "bound to its pod" in unbound.patch(label(names.HEALTH_LABEL, "failed"))
    for path, body in (
        (SLOTS, slot("mine")),
        (RULES, rule("mine")),
        (names.EVENTS_PATH, event("mine")),
        (POD_EVENTS, pod_event()),
    ):
        assert agent.refusal("POST", path, body) is None
        assert "bound to its pod" in unbound.refusal("POST", path, body)


def selecting(**selector):
    found = rule("mine")
    found["spec"]["deviceSelector"] = selector or None
    return found


@pytest.mark.parametrize(
    ("path", "body", "refusal"),
    [
        (SLOTS, slot("other"), "only its own budget slot"),
        (SLOTS, slot("mine", labels={}), "only its own budget slot"),
        (SLOTS, slot("mine", name="kube-scheduler"), "named as it is labelled"),
        (SLOTS, slot("mine", name="gpuward-observed-all-0"), "named as it is labelled"),
        (SLOTS, slot("mine", name=f"gpuward-slot-{names.digest('a')}-0"), "named as it is"),
        (SLOTS, slot("mine", labels={names.BUDGET_LABEL: "enforce"}), "named as it is labelled"),
        (SLOTS, slot("mine", ownerReferences=[]), "owned by its Node"),
        (SLOTS, slot("mine", finalizers=["example.com/stay"]), "owned by its Node"),
        (RULES, rule("other"), "its own pool"),
        (RULES, selecting(), "its own pool"),
        (RULES, selecting(device="gpu-0"), "its own pool"),
        (RULES, selecting(pool="mine"), "single devices"),
        (RULES, rule("mine", key="example.com/x"), "only its own DeviceTaintRules"),
        (RULES, rule("mine", effect="NoExecute"), "the effect that the settings give"),
        (names.EVENTS_PATH, event("other"), "only on its own Node"),
        (names.EVENTS_PATH, event("mine", "kubelet"), "in its own name"),
        (POD_EVENTS, pod_event(source={"component": "kubelet", "host": "mine"}), "its own name"),
        (POD_EVENTS, pod_event(reportingComponent="kubelet"), "in its own name"),
        (POD_EVENTS, pod_event(source={"component": "gpuward", "host": "other"}), "agent's Node"),
        (POD_EVENTS, pod_event(reason="Killing"), "a short GPUIncident"),
        (POD_EVENTS, pod_event(message="m" * 1025), "a short GPUIncident"),
        (POD_EVENTS, pod_event(metadata={"name": "gpuward-job-1"}), "a short GPUIncident"),
        (
            POD_EVENTS,
            pod_event(involvedObject={"kind": "Job", "namespace": "kube-public", "name": "a"}),
            "only on its own Node and on pods",
        ),
        (
            POD_EVENTS,
            pod_event(involvedObject={"kind": "Node", "namespace": "kube-public", "name": "mine"}),
            "only on its own Node and on pods",
        ),
    ],
)
def test_what_it_cannot_create(agent, path, body, refusal):
    assert refusal in agent.refusal("POST", path, body)


def test_it_cannot_take_or_delete_what_is_anothers(cluster, agent):
    admins = rule("mine", key="example.com/repair") | {"metadata": {"name": "repair"}}
    for path, thing in ((SLOTS, slot("other")), (RULES, rule("other")), (RULES, admins)):
        its_path = f"{path}/{cluster.create(path, thing)['metadata']['name']}"
        assert "an agent may" in agent.refusal("DELETE", its_path)
        refusal = "only its own budget slot" if path == SLOTS else "cannot patch"
        assert refusal in agent.refusal("PATCH", its_path, {}, MERGE_PATCH)
        assert "cannot deletecollection" in agent.refusal("DELETE", path)
        assert cluster.request("DELETE", its_path)[0] == 200
    switch = {"metadata": {"name": names.FLEET_CONFIG_MAP}}
    assert "cannot create" in agent.refusal("POST", names.config_maps_path("gpuward"), switch)


def card_record(writer, **changes):
    lease = card_leases.lease_for(SharedRecord("GPU-1", writer, failures=1))
    return lease | {"metadata": lease["metadata"] | changes}


def test_a_cards_record_names_its_real_writer(cluster, agent):
    eventually(lambda: agent.refusal("POST", SLOTS, card_record("other")), "the policy to load")
    assert agent.refusal("POST", SLOTS, card_record("mine")) is None
    assert "own Node's name" in agent.refusal("POST", SLOTS, card_record("other"))
    for changes in (
        {"labels": {names.CARD_LABEL: "x", names.BUDGET_LABEL: "enforce"}},
        {"labels": {}},
        {"finalizers": ["example.com/stay"]},
        {"ownerReferences": names.owned_by(stand_in("mine"))},
        {"annotations": {names.CARD_ANNOTATION: "x" * 40_000}},
    ):
        assert "labelled as one" in agent.refusal("POST", SLOTS, card_record("mine", **changes))

    made = [cluster.create(SLOTS, card_record(writer)) for writer in ("mine", "other")]
    mine, theirs = (f"{SLOTS}/{lease['metadata']['name']}" for lease in made)
    edit = annotation(names.CARD_ANNOTATION, "{}")
    assert agent.refusal("PATCH", mine, edit, MERGE_PATCH) is None
    for path, patch in (
        (theirs, edit),
        (theirs, {"spec": {"holderIdentity": "mine"}}),
        (mine, {"spec": {"holderIdentity": "other"}}),
    ):
        assert "own Node's name" in agent.refusal("PATCH", path, patch, MERGE_PATCH)
    for path in (mine, theirs):
        assert agent.refusal("DELETE", path) is None
        cluster.request("DELETE", path)


def test_giving_back_a_slot_that_has_gone_to_another_is_no_error(cluster, agent, tmp_path):
    path, stale = f"{SLOTS}/gpuward-slot-all-99", cluster.create(SLOTS, slot("mine"))
    cluster.request("DELETE", path)
    cluster.create(SLOTS, slot("other"))
    agent.api(tmp_path).delete(SLOTS, stale)
    assert cluster.slots("gpuward") == ["other"]
    cluster.request("DELETE", path)


def test_it_reclaims_the_slot_of_a_deleted_node_of_its_name(cluster, agent, tmp_path):
    cluster.create_node("reborn")
    reborn = Agent(cluster, "reborn")
    reborn.reconcile(tmp_path, FAILED)
    cluster.request("DELETE", "/api/v1/nodes/reborn")
    owner = names.owned_by(cluster.create_node("reborn"))
    reborn.reconcile(tmp_path, FAILED)  # Its token still names the old Node's uid.
    assert [found["metadata"]["ownerReferences"] for found in cluster.items(SLOTS)] == [owner]
    assert cluster.taints("reborn") == [XID_79]
    reborn.reconcile(tmp_path, WELL)
    assert cluster.taints("reborn") == cluster.slots("gpuward") == []


def test_anothers_rule_with_our_label_is_not_taken_for_ours(cluster, agent, tmp_path):
    cluster.create_node("labelled")
    foreign = rule("other")
    foreign["metadata"]["labels"] = {names.NODE_LABEL: names.digest("labelled")}
    made = cluster.create(RULES, foreign)
    Agent(cluster, "labelled").reconcile(tmp_path, WELL, rules_path=RULES, has_rules=True)
    assert [found["metadata"] for found in cluster.items(RULES)] == [made["metadata"]]
    assert cluster.conditions("labelled")[names.CONDITION] == "False"
    cluster.request("DELETE", f"{RULES}/{made['metadata']['name']}")
