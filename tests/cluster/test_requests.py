"""`--node`, on a real API server with the chart's roles and admission policies."""

import json
import os
import signal
import subprocess
import sys
import tarfile
import uuid
from functools import partial
from pathlib import Path

import pytest

from gpuward.cli.client import remote
from gpuward.cluster import names
from gpuward.cluster.api import Api
from gpuward.cluster.api_types import JSON_PATCH, MERGE_PATCH, NO_ANSWER, ApiError
from gpuward.cluster.requests import objects
from gpuward.daemon.admin import protocol
from tests.support import helm, tools
from tests.support.agent import clean_environment
from tests.support.cluster import LEASES, XID_79, start_cluster, wait_for
from tests.support.commands import Running, on_node
from tests.support.requests import REQUESTS, request_for, workstation
from tests.support.tools import eventually

ANSWERS = f"{LEASES('gpuward')}?labelSelector={objects.CALLER_LABEL}"
SWITCH = f"{names.config_maps_path('gpuward')}/gpuward-fleet"
VIEWER, OPERATOR = (f"system:serviceaccount:default:{name}" for name in ("vera", "otto"))
PATIENT = ("--request-timeout", "60s")
HASTY = ("--request-timeout", "1s")
DRILL = protocol.Inject("xid-79", 300, "0")


def refusal(cluster, token, method, path, body=None, kind="application/json"):
    """Of a dry run. None if it is allowed."""
    status, answer = cluster.request(method, f"{path}?dryRun=All", body, kind, token=token)
    assert status in (200, 201, 403), answer
    return answer["message"] if status == 403 else None


@pytest.fixture(scope="module")
def cluster():
    def account(name):
        return [{"kind": "ServiceAccount", "name": name, "namespace": "default"}]

    with start_cluster(controllers=["garbage-collector-controller"]) as running:
        for name in ("vera", "otto", "nobody"):
            running.create(
                "/api/v1/namespaces/default/serviceaccounts", {"metadata": {"name": name}}
            )
        access = {"viewers": account("vera"), "operators": account("otto")}
        helm.install(running, {"access": access, "dashboards": {"enabled": False}})
        running.create_node("first")
        forged = request_for(running, "first", by="someone")
        eventually(lambda: refusal(running, None, "POST", REQUESTS, forged), "the policy to load")
        yield running


@pytest.fixture(autouse=True)
def _quick_polls(monkeypatch):
    monkeypatch.setattr(remote, "READ_PAUSE", 0)


@pytest.fixture
def name(cluster):
    name = f"gpu-{uuid.uuid4().hex[:6]}"
    cluster.create_node(name)
    yield name
    cluster.request("DELETE", names.node_path(name))
    # Whatever a test has left goes with its Node.
    eventually(lambda: cluster.items(REQUESTS) == cluster.items(ANSWERS) == [], "no leftovers")


@pytest.fixture
def in_cluster(cluster, name, tmp_path):
    """The agent has the chart's account, bound to a pod on its Node."""
    kubeconfig = cluster.kubeconfig_with(cluster.token_on(name), tmp_path / "agent")
    return f"node={name}", f"kubernetes.kubeconfig={kubeconfig}", "quarantine.max_nodes=9"


@pytest.fixture
def kubeconfig_of(cluster, tmp_path):
    return lambda who: cluster.kubeconfig_with(cluster.token_for("default", who), tmp_path / who)


@pytest.fixture
def viewer(kubeconfig_of):
    return workstation(kubeconfig_of("vera"))


@pytest.fixture
def operator(kubeconfig_of):
    return workstation(kubeconfig_of("otto"))


def orders(agent):
    return [(data["command"], data["by"], data["why"]) for _, data in agent.events("request.")]


def token_for(cluster, asked, node):
    def offered():
        answers = objects.answers_to(asked, node, cluster.items(ANSWERS))
        return next((answer.token for answer in answers if answer.token), None)

    return eventually(offered, "a token")


def confirm(cluster, asked, token):
    path = f"{REQUESTS}/{asked['metadata']['name']}"
    return cluster.request("PATCH", path, objects.confirmation(asked, token), JSON_PATCH)[0]


def test_an_incident_is_handled_from_a_workstation(
    cluster, node, name, join, viewer, operator, in_cluster, tmp_path
):
    node.add("a100", 2)
    agent, on = join(), ("--node", name, *PATIENT)
    assert viewer("validate --wait 60s", *on).text == "Validation passed."
    node.xid(1, 79, event=False)
    wait_for(cluster, name, [XID_79], "True")

    seen = viewer("status", name, *PATIENT)
    assert seen.status == 1
    assert f"{name}: failed" in seen.text
    assert "when its agent answered" in seen.text
    assert "xid-79" in viewer("events", *on).text
    status = viewer("status --json", *on).json
    assert [device["health"] for device in status["devices"]] == ["healthy", "failed"]
    printed = status["incidents"][0]["way_out"].split("`")[1]
    assert printed.endswith(f" --node {name}")
    assert printed in agent.events("fault.raised")[0][1]["message"]

    for order in (
        *("clear", "inject xid-79", "pause", "resume", "validate --again", "doctor", "report"),
        *(
            "silence --for 1h --why x",
            "silence --end",
            "maintenance start --why x",
            "maintenance end",
        ),
    ):
        refused = viewer(order, *on)
        assert (refused.status, "may not give orders" in refused.text) == (1, True), order
    assert (orders(agent), cluster.taints(name)) == ([], [XID_79])

    started = operator("maintenance start --json --why reseat", *on).json["maintenance"]
    assert (started["by"], started["why"]) == (OPERATOR, "reseat")
    assert f"`gpuward resume --node {name}`" in operator("pause --why reset", *on).text
    assert agent.json("/api/v1/status")["pause"]["why"] == "reset"
    assert operator("resume", *on).status == 0
    cleared = operator(printed.removeprefix("gpuward "), "--why", "ticket\n4711", *PATIENT)
    assert "Cleared xid-79" in cleared.text
    assert operator("maintenance end", *on).status == 0
    assert operator("validate --again --wait 60s", *on).status == 0
    wait_for(cluster, name, [], "False")
    assert operator("silence xid-63 --device 0 --for 1h --why rma", *on).status == 0
    assert f"by {OPERATOR}: rma" in viewer("silence --list", *on).text
    assert "Ended" in operator("silence --end --why back", *on).text
    assert "Drill xid-63" in operator("inject xid-63 --device 0 --for 1s", *on).text
    assert operator("clear --device 9", *on).status == 2

    what = printed.removeprefix("gpuward ").removesuffix(f" --node {name}")
    assert orders(agent)[:4] == [
        ("maintenance start", OPERATOR, "reseat"),
        ("pause", OPERATOR, "reset"),
        ("resume", OPERATOR, ""),
        (what, OPERATOR, "ticket 4711"),
    ]
    said = f"Asked for `{what}`, by {OPERATOR}: ticket 4711"
    assert said in agent.log
    eventually(lambda: said in [event["message"] for event in cluster.items(names.EVENTS_PATH)])

    findings = operator("doctor --json", *on).json["findings"]
    outcomes = {finding["check"]: finding["outcome"] for finding in findings}
    assert (outcomes["devices"], outcomes["permissions"]) == ("ok", "ok")
    assert operator("report --device 9", *on).status == 2
    report = operator("report --json -o", tmp_path, *on).json
    with tarfile.open(report["path"]) as archive:
        (log,) = (member for member in archive if member.name.endswith("/kernel.log"))
        assert b"Xid" in archive.extractfile(log).read()
    assert "status.json" in report["files"]

    # The agent may make no request, so on its own node the printed command takes the socket.
    at_home = on_node(node, "clear", "--node", name, "--why", "here", also=in_cluster)
    assert (at_home.returncode, orders(agent)[-1][2]) == (0, "here")
    eventually(lambda: cluster.items(REQUESTS) == cluster.items(ANSWERS) == [])
    before = len(cluster.audited("gpuward", "gpuward"))
    agent.let_pass(cycles=4)
    later = cluster.audited("gpuward", "gpuward")[before:]
    assert not [one for one in later if one["verb"] == "create" and "leases" in one["requestURI"]]


def test_an_order_runs_once_and_only_while_its_caller_waits(
    cluster, node, name, join, viewer, operator, kubeconfig_of, monkeypatch
):
    node.add("a100", 1)
    first = join()
    asked = cluster.create(REQUESTS, request_for(cluster, name, DRILL))
    token = token_for(cluster, asked, name)
    assert confirm(cluster, asked, token) == confirm(cluster, asked, token) == 200
    eventually(lambda: orders(first))
    # Replayed from a copy, with the token that was once good.
    replayed = cluster.create(REQUESTS, request_for(cluster, name, DRILL))
    assert token_for(cluster, replayed, name) != token
    assert confirm(cluster, replayed, token) == 200
    # Offered a token by an agent that then dies.
    orphan = cluster.create(REQUESTS, request_for(cluster, name, DRILL))
    token = token_for(cluster, orphan, name)
    # Confirmed twice, since the server's answer to the first try is lost.
    patch, tries = Api.patch, []

    def losing_the_first(*arguments):
        tries.append(patch(*arguments))
        if len(tries) == 1:
            raise ApiError(NO_ANSWER, "lost")

    monkeypatch.setattr(Api, "patch", losing_the_first)
    assert operator("silence xid-63 --for 1h --why rma", "--node", name, *PATIENT).status == 0
    assert len(tries) == 2
    wait_for(cluster, name, ["gpuward.io/unhealthy=drill-xid-79:NoSchedule"], "True")
    eventually(lambda: "rma" in json.dumps(cluster.node(name)["metadata"]["annotations"]))
    first.kill()
    assert confirm(cluster, orphan, token) == 200

    late = operator("clear", "--node", name, *HASTY)
    assert late.status == 1
    assert f"no agent on {name} answered in 1 s, and the order will not be carried out" in late.text
    recorded = viewer("status", name, *HASTY)
    assert recorded.status == 1
    for words in ("what the Node records", "xid-79 (a drill)", "rma", "last changed the Node"):
        assert words in recorded.text

    # One caller is ended, and one is killed, while the agent is dead.
    for number, left in ((signal.SIGTERM, 3), (signal.SIGKILL, 4)):
        words = ("pause", "--node", name, *PATIENT, "--kubeconfig", kubeconfig_of("otto"))
        with Running(*words) as caller:
            eventually(lambda: len(cluster.items(REQUESTS)) == 4)
            caller.process.send_signal(number)
            caller.finish()
        assert len(cluster.items(REQUESTS)) == left

    second = join(condition=None)
    (abandoned,) = (one for one in cluster.items(REQUESTS) if "Pause" in json.dumps(one))
    token_for(cluster, abandoned, name)
    assert viewer("status --json", name, *PATIENT).json["paused"] is False
    assert [command for command, _, _ in orders(second)] == [
        "inject xid-79 --device 0 --for 300s",
        "silence xid-63 --for 3600s",
    ]


def test_a_late_confirmation_is_refused_and_the_agent_tidies_up(
    cluster, node, name, start_agent, in_cluster
):
    impatient = (
        "from gpuward.cluster.requests import objects, responder; from gpuward.cli import main;"
        "objects.TOKEN_SECONDS = 0; responder.ABANDONED_SECONDS = 4; main()"
    )
    node.add("a100", 1)
    agent = start_agent(*in_cluster, command=(sys.executable, "-c", impatient, "run"))
    unknown = request_for(cluster, name)
    unknown["metadata"]["annotations"][objects.COMMAND] = '{"type": "Levitate"}'
    unknown = cluster.create(REQUESTS, unknown)
    reply = eventually(
        lambda: objects.joined([*objects.answers_to(unknown, name, cluster.items(ANSWERS))])
    )
    assert "Invalid value 'Levitate'" in protocol.decoded(reply).error
    expired = workstation(cluster.kubeconfig)("pause", name, *PATIENT)
    assert (expired.status, "expired" in expired.text, orders(agent)) == (1, True, [])
    eventually(lambda: cluster.items(REQUESTS) == cluster.items(ANSWERS) == [])


def test_two_agents_with_an_admins_kubeconfig_and_no_chart(
    cluster, node, name, start_agent, tmp_path
):
    node.add("h100", 64)
    own = f"node={name}", f"kubernetes.namespace={name}", "sampling.interval=1s"
    own += (f"kubernetes.kubeconfig={cluster.kubeconfig}",)
    writer = start_agent(*own)
    eventually(lambda: names.WRITER_ANNOTATION in names.annotations_of(cluster.node(name)))
    other = start_agent(*own, f"state_dir={tmp_path / 'other'}", "nvidia.library=none")
    admin = workstation(cluster.kubeconfig)
    assert len(admin("status --json", name, *PATIENT).json["devices"]) == 64
    assert admin("maintenance start --why once", name, *PATIENT).status == 0
    assert (orders(writer), orders(other)) == ([("maintenance start", "admin", "once")], [])
    assert f"uses the namespace {name}" in admin("events -n gpuward", name, *HASTY).text

    kubeconfig = ("--kubeconfig", cluster.kubeconfig, *PATIENT)
    with Running("events", "-f", name, *kubeconfig) as follower:
        eventually(lambda: "maintenance.started" in follower.text)
        assert admin("maintenance end", name, *PATIENT).status == 0
        eventually(lambda: "maintenance.ended" in follower.text)
    with Running("status", "--watch", name, *kubeconfig) as watcher:
        eventually(lambda: watcher.text.count("GPU 63 ") >= 2)
    assert cluster.items(objects.requests_path(name)) == []

    writer.kill()
    assert admin("pause", name, *PATIENT).status == 0
    assert orders(other) == [("pause", "admin", "")]


def test_who_may_do_what(cluster, name):
    agent, viewer, operator = (
        partial(refusal, cluster, token)
        for token in (
            cluster.token_on(name),
            cluster.token_for("default", "vera"),
            cluster.token_for("default", "otto"),
        )
    )
    me = "system:serviceaccount:gpuward:gpuward"
    # RBAC alone refuses these.
    assert "cannot create" in agent("POST", REQUESTS, request_for(cluster, name, by=me))
    asked = cluster.create(REQUESTS, request_for(cluster, name))
    path, confirming = f"{REQUESTS}/{asked['metadata']['name']}", objects.confirmation(asked, "x")
    for who in (agent, viewer):
        assert "cannot patch" in who("PATCH", path, confirming, JSON_PATCH)
    maps, node = names.config_maps_path("gpuward"), names.node_path(name)
    for who in (viewer, operator):
        assert "cannot patch" in who("PATCH", node, {}, MERGE_PATCH)
        assert who("GET", "/api/v1/namespaces/default/pods") is None
        assert "cannot create" in who("POST", maps, {"metadata": {"name": "other"}})
        assert "cannot create" in who("POST", LEASES("gpuward"), {"metadata": {"name": "slot"}})
        assert "cannot patch" in who("PATCH", f"{maps}/gpuward-policy", {}, MERGE_PATCH)
        assert "cannot create" in who("POST", f"/api/v1/namespaces/gpuward/pods/{name}/exec")

    assert viewer("POST", REQUESTS, request_for(cluster, name, by=VIEWER)) is None
    assert VIEWER in viewer("POST", REQUESTS, request_for(cluster, name, by=OPERATOR))
    for change in ({"finalizers": ["example.com/stay"]}, {"ownerReferences": []}, {"labels": {}}):
        odd = request_for(cluster, name, by=VIEWER)
        odd["metadata"] |= change
        assert viewer("POST", REQUESTS, odd), change
    assert "only its own" in viewer("DELETE", path)
    assert "only its author" in operator("PATCH", path, confirming, JSON_PATCH)
    for key in (objects.COMMAND, objects.BY, objects.WHY):
        edit = {"metadata": {"annotations": {key: "other"}}}
        assert "cannot be edited" in refusal(cluster, None, "PATCH", path, edit, MERGE_PATCH)

    theirs = cluster.create(REQUESTS, request_for(cluster, "first"))
    assert agent("DELETE", path) is None
    assert "only its own Node" in agent("DELETE", f"{REQUESTS}/{theirs['metadata']['name']}")
    answer = objects.Answer(theirs["metadata"]["uid"], "agent", "token")
    forged, own = (objects.answer_object(answer, theirs, holder) for holder in ("first", name))
    assert "only for its own Node" in agent("POST", LEASES("gpuward"), forged)
    assert agent("POST", LEASES("gpuward"), own) is None
    assert list(objects.answers_to(theirs, "first", [own])) == []
    own["metadata"]["labels"][names.BUDGET_LABEL] = "enforce"
    assert "only its caller's label" in agent("POST", LEASES("gpuward"), own)
    cluster.request("DELETE", f"{REQUESTS}/{theirs['metadata']['name']}")


def test_the_roles_cover_the_fleet_commands(cluster, name, viewer, operator):
    assert viewer("fleet status --json").json["gaps"] == []
    for command in ("events", "cards", "job default/trainer"):
        outcome = viewer(f"fleet {command}")
        for complaint in ("forbidden", "may not", "could not read", "403", "No such command"):
            assert complaint not in outcome.text, outcome
    assert viewer("fleet observe").status == 1
    for mode in ("observe", "enforce"):  # The first creates the switch.
        assert operator(f"fleet {mode}").status == 0
        assert cluster.request("GET", SWITCH)[1]["data"] == {"mode": mode}


def test_a_silent_agent_is_explained(cluster, name, operator, kubeconfig_of, monkeypatch):
    def cause():
        return operator("events", name, *HASTY).text

    cluster.create(REQUESTS, request_for(cluster, name))
    monkeypatch.setattr(remote, "STALE_SECONDS", -1)
    assert "none has ever written to this Node" in cause()
    assert cluster.items(REQUESTS) == []

    pods = "/api/v1/namespaces/gpuward/pods"
    metadata = {"name": name, "labels": {"app.kubernetes.io/name": "gpuward"}}
    spec = {"nodeName": name, "containers": [{"name": "agent", "image": "gpuward:0.0.1"}]}
    cluster.create(pods, {"metadata": metadata, "spec": spec})
    assert f"its pod is not ready; see `kubectl logs -n gpuward {name}`" in cause()
    ready = {"status": {"conditions": [{"type": "Ready", "status": "True"}]}}
    cluster.request("PATCH", f"{pods}/{name}/status", ready, MERGE_PATCH)
    assert "gpuward:0.0.1, which may be of a release before --node" in cause()

    cluster.label(name, {names.HEALTH_LABEL: "healthy", names.VALIDATION_LABEL: "passed"})
    ready["status"]["conditions"][0]["status"] = "Unknown"
    cluster.request("PATCH", f"{names.node_path(name)}/status", ready, MERGE_PATCH)
    stale = operator("status --json", name, *HASTY)
    assert "the Node is not Ready" in stale.text
    assert (stale.status, stale.json["health"], stale.json["from_node"]) == (1, "unknown", True)

    stranger = workstation(kubeconfig_of("nobody"))("validate --wait 1h", name)
    assert (stranger.status, "nodes" in stranger.text) == (1, True)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("status absent", "there is no Node absent"),
        ("status first --node second", "give one node"),
        ("clear --node=", "--node is empty"),
        ("clear --context test", "--context needs --node"),
        ("-n gpuward pause", "--namespace needs --node"),
        ("status first --url host", "--node or --url"),
        ("status first --context absent", "absent"),
        ("status first -n Not/One", "kubernetes.namespace"),
        ("clear --node first --why=", "--why is empty"),
        ("doctor first --timeout 1h", "--timeout 1h"),
    ],
)
def test_wrong_usage(cluster, line, words):
    outcome = workstation(cluster.kubeconfig)(line)
    assert (outcome.status, words in outcome.text) == (2, True), outcome


def test_kubectl_runs_it_as_a_plugin(cluster, name, tmp_path):
    config = json.loads(cluster.kubeconfig.read_text())
    config["users"].append({"name": "wrong", "user": {"token": "wrong"}})
    config["contexts"].append({"name": "wrong", "context": {"cluster": "test", "user": "wrong"}})
    (tmp_path / "config").write_text(json.dumps(config | {"current-context": "wrong"}))
    folder = Path(sys.executable).parent
    environment = clean_environment(
        PATH=f"{folder}:{os.environ['PATH']}", KUBECONFIG=tmp_path / "config"
    )
    words = ["gpuward", "--context", "test", "status", f"node/{name}", "-n", "gpuward", "--json"]
    done = subprocess.run(
        [tools.require("kubectl"), *words, *HASTY], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 1
    assert json.loads(done.stdout)["node"] == name, done.stderr


def test_a_large_answer_is_split_and_never_mixed_with_another_agents(cluster, name):
    reply = os.urandom(600 << 10)
    asked = cluster.create(REQUESTS, request_for(cluster, name))
    parts = objects.split(reply, asked["metadata"]["uid"], "one")
    leases = [
        cluster.create(LEASES("gpuward"), objects.answer_object(part, asked, name))
        for part in parts
    ]
    back = list(objects.answers_to(asked, name, leases))
    assert objects.joined(back[::-1]) == reply
    others = objects.split(reply[::-1], asked["metadata"]["uid"], "two")
    assert objects.joined([*back[:-1], others[-1]]) is None
    with pytest.raises(ValueError, match="too much"):
        objects.split(bytes(objects.LARGEST_UNPACKED + 1), "", "")
