"""Helm on a real API server, and the agent in the pod that the real DaemonSet controller makes."""

import itertools
import json
import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import bcrypt
import pytest
import yaml

from gpuward.cli.fleet.cleanup.ownership import Ownership
from gpuward.cli.fleet.cleanup.traces import CleanupScope, sweep
from gpuward.cluster import fleet, names, writer
from gpuward.cluster.api import Api
from gpuward.config import load
from gpuward.model.quarantine import DEFAULT_KEYS, Mode
from tests.support import helm, kubelet
from tests.support.agent import gpuward
from tests.support.certificates import certificates
from tests.support.cluster import (
    LEASES,
    RULES,
    THEIR_TAINT,
    THEIRS,
    XID_79,
    start_cluster,
    wait_for,
    wait_for_label,
)
from tests.support.installed import (
    LINUX,
    NVIDIA,
    PODS,
    add_agents,
    answers,
    granted_to,
    inside,
    placed,
    quarantine,
    running,
    serve,
    used_by,
)
from tests.support.pod import Pod
from tests.support.requests import REQUESTS, request_for, without_caller
from tests.support.tools import eventually

OUR_EVENTS = f"{names.EVENTS_PATH}?fieldSelector=source=gpuward"
MERGE = "application/merge-patch+json"
CLIENT = "nvidia.com/gpu.deploy.client"
UNVALIDATED = {"key": "gpuward.io/unvalidated", "effect": "NoSchedule"}
QUICK = {"sampling": {"interval": "250ms"}, "validation": {"settle": 0}}
OUR_KINDS = (
    "daemonsets,jobs,services,configmaps,serviceaccounts,roles,rolebindings,clusterroles,"
    "clusterrolebindings,validatingadmissionpolicies,validatingadmissionpolicybindings,leases"
)


@pytest.fixture(scope="module")
def cluster():
    controllers = ["daemonset-controller", "job-controller", "garbage-collector-controller"]
    with start_cluster(scheduler=True, controllers=controllers) as started:
        yield started


@pytest.fixture(autouse=True)
def _empty_afterwards(cluster):
    yield
    for release in json.loads(helm.run("list", "-Aojson", cluster=cluster)):
        helm.run(
            "uninstall", release["name"], "-n", release["namespace"], "--no-hooks", cluster=cluster
        )
    for path in (names.NODES_PATH, RULES, OUR_EVENTS):
        cluster.request("DELETE", path)
    for namespace in ("gpuward", "first"):
        daemon_sets = f"/apis/apps/v1/namespaces/{namespace}/daemonsets"
        for path in (daemon_sets, LEASES(namespace), names.config_maps_path(namespace)):
            cluster.request("DELETE", path)
        pods = f"/api/v1/namespaces/{namespace}/pods"
        delete = partial(cluster.request, "DELETE", pods, {"gracePeriodSeconds": 0})
        eventually(lambda delete=delete: not delete()[1]["items"])


@pytest.fixture
def pod_on(cluster, node, tmp_path):
    """The simulated node's folder is the host's root."""
    (node.folder / "dev").mkdir()
    node.kernel_log = node.kernel_log.rename(node.folder / "dev/kmsg")
    numbers = itertools.count()

    def prepare(name, app="gpuward"):
        pod = eventually(lambda: placed(cluster, app).get(name), f"a pod of {app}")
        return Pod(cluster, pod, node.folder, tmp_path / f"pod-{next(numbers)}")

    return prepare


@pytest.fixture
def trainer(node):
    """A kubelet that says who holds GPU 0, from a folder that the host links to elsewhere."""
    gpu = node.add("a100", 2).devices[0].uuid.decode()
    answer = kubelet.message(
        kubelet.pod("trainer", kubelet.devices("nvidia.com/gpu", gpu)),
        kubelet.pod("exporter", kubelet.claim("exporter", "busy", "gpu-0", "gpu-1")),
    )
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        Path(folder, "pod-resources").mkdir()
        (node.folder / "var/lib").mkdir(parents=True)
        (node.folder / "var/lib/kubelet").symlink_to(folder)
        with kubelet.serving(Path(folder, "pod-resources/kubelet.sock"), {"List": answer}):
            yield


def test_the_agent_does_all_its_work_with_every_permission_and_no_other(
    cluster, node, trainer, pod_on, tmp_path
):
    since = len(cluster.audited("gpuward", "gpuward"))
    cluster.create_node("busy", [THEIRS, UNVALIDATED], NVIDIA)
    gpus = node.drivers["nvidia"].devices
    cluster.offer("busy", {f"gpu-{n}": {"uuid": gpu.uuid.decode()} for n, gpu in enumerate(gpus)})
    cluster.allocate("exporter", "busy", admin=["gpu-0", "gpu-1"])
    helm.install(cluster, {"settings": QUICK | {"quarantine": {"effect": "NoExecute"}}})
    pod = pod_on("busy")
    with running(pod, tmp_path / "log") as agent:
        assert agent.scrape().values("device_up") == []
        pod.mount_on_host(agent.process.pid, node.folder / "lib", "run/nvidia/driver/usr/lib64")
        wait_for(cluster, "busy", [THEIR_TAINT], "False")
        wait_for_label(cluster, "busy", "count", "2")
        agent.until(lambda page: page.value("allocation_info", workload_pod="trainer", node="busy"))
        agent.until(lambda page: not page.values("allocation_info", workload_pod="exporter"))

        node.xid(0, 48, event=False)
        assert eventually(lambda: cluster.items(RULES))[0]["spec"]["taint"]["effect"] == "NoExecute"
        inside(pod, "gpuward", "clear")
        eventually(lambda: cluster.items(RULES) == cluster.slots("gpuward") == [])

        # Another node has the only slot that a fleet of this size gets.
        labels = {names.BUDGET_LABEL: "enforce", names.POOL_LABEL: "all"}
        slot = {"name": "gpuward-slot-all-0", "labels": labels}
        cluster.create(LEASES("gpuward"), {"metadata": slot, "spec": {"holderIdentity": "other"}})
        gpus[1].remap_pending = 1
        node.xid(0, 79, event=False)
        eventually(lambda: ("leases", "watch") in used_by(cluster, "gpuward", since))
        cluster.request("DELETE", f"{LEASES('gpuward')}/gpuward-slot-all-0")
        soft = "gpuward.io/degraded=row-remap-pending:PreferNoSchedule"
        hard = "gpuward.io/unhealthy=xid-79:NoExecute"
        eventually(lambda: set(cluster.taints("busy")) == {THEIR_TAINT, soft, hard})
        gpus[1].remap_pending = 0
        inside(pod, "gpuward", "clear")
        wait_for(cluster, "busy", [THEIR_TAINT], "False")

        # A request that names no caller cannot be answered, so the agent deletes it at once.
        cluster.create(REQUESTS, without_caller(request_for(cluster, "busy")))
        eventually(lambda: cluster.items(REQUESTS) == [])

        eventually(lambda: ("leases", "patch") in used_by(cluster, "gpuward", since))
        eventually(lambda: "GPUQuarantineLifted" in cluster.kubectl("describe", "node", "busy"))
        assert used_by(cluster, "gpuward", since) == granted_to("gpuward")
        assert agent.scrape().value("sink_errors_total", sink="kubernetes") == 0
    assert (node.folder / "var/lib/gpuward/state.db").exists()


def test_an_upgrade_brings_a_pool_and_its_script_to_the_agent_that_is_running(
    cluster, node, pod_on, tmp_path
):
    node.add("a100", 1)
    cluster.create_node("trainer", [THEIRS], NVIDIA | {"pool": "train"})
    settings = QUICK | {"quarantine": {"mode": "observe"}}
    helm.install(cluster, {"settings": settings})
    pod, first = pod_on("trainer"), placed(cluster)["trainer"]["metadata"]["uid"]
    rule = {"reason": "scratch-gone", "command": "/etc/gpuward/policy/scratch", "every": "200ms"}
    own = {
        "health": {"rules": [rule | {"severity": "failed", "raise_after": 0, "clear_after": 0}]},
        "quarantine": {"mode": "enforce", "effect": "NoExecute", "max_nodes": 1},
    }
    settings["pools"] = [{"name": "train", "match": {"pool": "train"}, "settings": own}]

    def upgrade(status):
        script = f"#!/bin/sh\necho '{{{{ no }}}} scratch'\nexit {status}\n"
        helm.install(cluster, {"settings": settings, "scripts": {"scratch": script}})
        pod.sync_volumes()

    with running(pod, tmp_path / "log") as agent:
        pod.mount_on_host(agent.process.pid, node.folder / "lib", "usr/lib64")
        wait_for(cluster, "trainer", [THEIR_TAINT], "False")
        upgrade(1)
        tainted = [THEIR_TAINT, "gpuward.io/unhealthy=scratch-gone:NoExecute"]
        wait_for(cluster, "trainer", tainted, "True")
        assert "{{ no }} scratch" in inside(pod, "sh", "-c", "gpuward status; true")
        assert "train" in inside(pod, "gpuward", "config", "show")
        shown = gpuward("fleet", "status", f"--set=kubernetes.kubeconfig={cluster.kubeconfig}")
        assert "train: 1 node, 1 of 1 used" in shown.stdout
        upgrade(0)
        wait_for(cluster, "trainer", [THEIR_TAINT], "False")
        eventually(lambda: cluster.slots("gpuward") == [])
    assert placed(cluster)["trainer"]["metadata"]["uid"] == first


def uninstall(cluster, pod_on, name):
    """Runs the Job's pod, which must land on that Node. Returns its output."""
    words = ("uninstall", "gpuward", "-ngpuward", "--timeout=90s")
    with ThreadPoolExecutor(1) as background:
        uninstalling = background.submit(helm.run, *words, cluster=cluster)
        output = inside(pod_on(name, "gpuward-cleanup"))
        pod = placed(cluster, "gpuward-cleanup")[name]["metadata"]["name"]
        cluster.request("PATCH", f"{PODS}/{pod}/status", {"status": {"phase": "Succeeded"}}, MERGE)
        uninstalling.result()
    return output


def objects_of_ours(cluster):
    listed = cluster.kubectl("get", OUR_KINDS, "-Ao", "name").split()
    return [name for name in listed if "gpuward" in name]


def test_with_no_values_it_installs_and_uninstalling_strands_nothing(
    cluster, node, pod_on, tmp_path
):
    since = len(cluster.audited("gpuward", "gpuward-cleanup"))
    node.add("a100", 2)
    cluster.create_node("only", labels=NVIDIA)
    cluster.create_node("unborn", [THEIRS, UNVALIDATED])
    before = cluster.node("only")
    assert "deploy/tolerations/" in helm.install(cluster)
    pod = pod_on("only")
    with running(pod, tmp_path / "log") as agent:
        pod.mount_on_host(agent.process.pid, node.folder / "lib", "usr/lib64")
        node.xid(0, 79, event=False)
        wait_for(cluster, "only", [XID_79], "True")
        owner = names.owned_by(before)
        metadata = {
            "name": "gpuward-1",
            "labels": {names.NODE_LABEL: "x"},
            "ownerReferences": owner,
        }
        taint = {"key": names.UNHEALTHY_TAINT, "effect": "NoSchedule"}
        cluster.create(RULES, {"metadata": metadata, "spec": {"taint": taint}})
        eventually(lambda: cluster.items(OUR_EVENTS))
        cluster.create(REQUESTS, request_for(cluster, "unborn"))
        eventually(lambda: cluster.items(f"{LEASES('gpuward')}?labelSelector={names.CARD_LABEL}"))

        # The agent lives on, as on a node whose kubelet is slow to stop it.
        assert "Removed from Node only: taint" in uninstall(cluster, pod_on, "only")
        node.xid(1, 79, event=False)
        agent.until(lambda page: len(page.faults()) == 2 and page.value("sink_up") == 0)
    after = cluster.node("only")
    for found in (before, after):
        del found["metadata"]["resourceVersion"], found["metadata"]["managedFields"]
    assert after == before
    assert cluster.taints("unborn") == [THEIR_TAINT]
    assert cluster.items(RULES) == cluster.items(REQUESTS) == []
    assert {name.split("/")[1][:13] for name in objects_of_ours(cluster)} == {"gpuward-card-"}
    assert used_by(cluster, "gpuward-cleanup", since) == granted_to("gpuward-cleanup")
    assert "will get a new taint" not in helm.install(cluster)


@pytest.mark.parametrize("home", ["gpuward", "first"], ids=["one namespace", "two namespaces"])
def test_a_second_release_is_refused_and_one_that_got_in_leaves_the_first_whole(
    cluster, pod_on, tmp_path, home
):
    def values(label, **more):
        return {"nodeSelector": {label: "yes"}, "dashboards": {"enabled": False}, **more}

    first = partial(helm.install, cluster, values("first"), release="first", namespace=home)
    keys = {"unhealthy": "example.com/bad", "unvalidated": "example.com/new"}
    second = partial(
        helm.install, cluster, values("second", settings={"quarantine": {"keys": keys}})
    )
    first()
    with pytest.raises(
        helm.RefusedError, match=f"installed, as the DaemonSet {home}/first-gpuward"
    ):
        second()
    assert len(json.loads(helm.run("list", "-Aojson", cluster=cluster))) == 1
    lenient = shutil.copytree(helm.CHART, tmp_path / "chart")
    (lenient / "templates/refusals.yaml").unlink()
    second(chart=lenient)
    assert "{key: example.com/bad, operator: Exists}" in second()

    api = Api(cluster.kubeconfig)
    fleet.set_mode(api, home, Mode.OBSERVE)
    quarantine(cluster, "first", {"first": "yes"}, slot=home)
    quarantine(cluster, "both", {"first": "yes", "second": "yes"}, slot="gpuward", mark="gpuward")
    quarantine(cluster, "outside", mark="elsewhere")
    earlier = "example.com/earlier"
    quarantine(cluster, "second", {"second": "yes"}, slot="gpuward", mark="gpuward", key=earlier)
    cluster.create_node("unborn", [UNVALIDATED, UNVALIDATED | {"key": keys["unvalidated"]}], LINUX)
    cluster.kubectl("taint", "node", "first", "both", "outside", "example.com/full:NoSchedule")
    eventually(lambda: len(cluster.items("/api/v1/pods")) == 4)
    before = {name: cluster.node(name) for name in ("first", "both", "outside")}

    # The Job fits only on the Node that has the configured `unvalidated` key.
    assert f"Left Node first to release first in namespace {home}" in uninstall(
        cluster, pod_on, "unborn"
    )
    assert [cluster.node(name) for name in ("first", "outside")] == [
        before["first"],
        before["outside"],
    ]
    assert cluster.node("both")["spec"] == before["both"]["spec"]
    assert writer.namespace_of(cluster.node("both")) == (home if home == "gpuward" else None)
    assert cluster.taints("second") == []
    assert "gpuward.io/" not in json.dumps(cluster.node("second"))
    assert cluster.taints("unborn") == ["gpuward.io/unvalidated=:NoSchedule"]
    assert {rule["spec"]["deviceSelector"]["pool"] for rule in cluster.items(RULES)} == {*before}
    assert {event["involvedObject"]["name"] for event in cluster.items(OUR_EVENTS)} == {*before}
    assert cluster.slots(home) == (["both", "first"] if home == "gpuward" else ["first"])
    assert cluster.slots("gpuward") == (["both", "first"] if home == "gpuward" else [])
    assert fleet.read_mode(api, home) is Mode.OBSERVE


def test_whose_a_node_is_that_has_no_mark_or_no_pod(cluster):
    def left():
        found = sweep(api, CleanupScope("gpuward", (), DEFAULT_KEYS, False))
        cleaned = {trace.name for trace in found.traces if trace.kind == "Node"}
        assert cleaned == {node["metadata"]["name"] for node in nodes} - found.left.keys()
        return set(found.left)

    api, theirs = Api(cluster.kubeconfig), {"theirs": "yes"}
    pod = add_agents(cluster, "other", "first", "theirs")
    quarantine(cluster, "their-slot", slot="first")
    quarantine(cluster, "their-pod-is-away", theirs)
    quarantine(cluster, "their-pod", slot="gpuward")
    quarantine(cluster, "our-slot", theirs, slot="gpuward")
    quarantine(cluster, "our-mark", theirs, slot="first", mark="gpuward")
    quarantine(cluster, "nobodys")
    nodes = cluster.items(names.NODES_PATH)
    pod["metadata"] |= {"name": "agent"}
    pod["metadata"]["labels"]["app.kubernetes.io/component"] = "unmanaged"
    pod["spec"]["nodeName"] = "their-pod"
    cluster.create("/api/v1/namespaces/first/pods", pod)
    assert left() == {"their-slot", "their-pod-is-away", "their-pod"}
    # Or each of two clean-ups would leave a Node that both have an agent on to the other.
    fleet.set_mode(api, "first", Mode.OFF)
    assert left() == {"their-slot", "their-pod-is-away"}


def test_a_caller_who_may_see_no_other_release_still_goes_by_the_mark(cluster, tmp_path):
    cluster.create("/api/v1/namespaces/default/serviceaccounts", {"metadata": {"name": "blind"}})
    kubeconfig = cluster.kubeconfig_with(cluster.token_for("default", "blind"), tmp_path / "blind")
    ownership = Ownership(Api(kubeconfig), "gpuward", ())
    assert set(ownership.gaps) == {"daemonsets", "pods", "leases"}
    for mark, keeper in (("gpuward", None), ("first", "the agents of namespace first")):
        quarantine(cluster, mark, mark=mark)
        assert ownership.keeper(cluster.node(mark)) == keeper


def test_a_clean_up_never_switches_off_a_release_that_it_was_not_meant_for(cluster):
    for release in ("one", "two"):
        add_agents(cluster, release, "gpuward", release)
    quarantine(cluster, "of-one", {"one": "yes"}, slot="gpuward")
    command = ("fleet", "cleanup", f"--set=kubernetes.kubeconfig={cluster.kubeconfig}")
    for flags, cause in (((), "the releases one and two"), (("--release=one",), "still runs")):
        refused = gpuward(*command, *flags)
        assert (refused.returncode, cause in refused.stderr) == (2, True)
    assert fleet.read_mode(Api(cluster.kubeconfig), "gpuward") is Mode.ENFORCE
    both = gpuward(*command, "--release=one", "--release=two", "--dry-run")
    assert "Would remove from Node of-one: taint" in both.stdout


def test_which_nodes_get_an_agent(cluster):
    def runs_on(**expected):
        def components():
            labels = {name: names.labels_of(pod) for name, pod in placed(cluster).items()}
            return {name: found["app.kubernetes.io/component"] for name, found in labels.items()}

        eventually(lambda: components() == expected, f"pods {expected}")

    evicting = {"key": "example.com/gone", "effect": "NoExecute"}
    cluster.create_node("nvidia", [evicting, UNVALIDATED], NVIDIA | {CLIENT: "true"})
    cluster.create_node("dcu", labels=LINUX | {"hygon.com/hcu": "true"})
    cluster.create_node("dead", labels=LINUX | {names.HEALTH_LABEL: "failed"})
    cluster.create_node("cpu", labels=LINUX)
    cluster.create_node("windows", labels=NVIDIA | {"kubernetes.io/os": "windows"})
    helm.install(cluster)
    runs_on(nvidia="agent", dcu="agent", dead="agent")
    helm.install(
        cluster,
        {"nodes": {"all": True, "gpuOperatorClient": True}, "updateStrategy": {"type": "OnDelete"}},
    )
    runs_on(nvidia="client", dcu="agent", dead="agent", cpu="agent")
    cluster.label("nvidia", {CLIENT: "paused-for-driver-upgrade"})
    runs_on(dcu="agent", dead="agent", cpu="agent")


def test_every_option_installs_and_each_file_is_where_its_setting_says(cluster, pod_on, tmp_path):
    serve(cluster, "monitoring.coreos.com", "PodMonitor", "podmonitors")
    serve(cluster, "monitoring.coreos.com", "PrometheusRule", "prometheusrules")
    cluster.create_node("full", labels=NVIDIA)
    counters = tmp_path / "counters.csv"
    counters.write_bytes("DCGM_FI_DEV_GPU_TEMP, gauge, {{ °C }}\r\n".encode("cp1252"))
    values = {
        "settings": {"compat": {"dcu": {"enabled": True}}},
        "secretFiles": {
            "mqtt": {"password_file": {"name": "keys", "key": "mqtt"}},
            "otlp": {"headers_file": {"name": "keys", "key": "otlp"}},
        },
        "webConfig": {"secretNames": ["keys"]},
        "networkPolicy": {"enabled": True, "from": [{"podSelector": {}}], "egress": [{}]},
    }
    helm.install(cluster, values, f"--set-file=dcgmCounters.csv={counters}")
    secret = {"mqtt": "a password", "otlp": "a=header", "web-config.yaml": "basic_auth_users: {}"}
    cluster.create(
        "/api/v1/namespaces/gpuward/secrets", {"metadata": {"name": "keys"}, "stringData": secret}
    )
    assert cluster.kubectl("get", "podmonitors", "-Ao", "name").endswith("/gpuward\n")

    pod = pod_on("full")
    settings = load(environment=pod.env)
    files = (settings.mqtt.password_file, settings.otlp.headers_file, settings.http.web_config_file)
    assert inside(pod, "cat", *map(str, files)) == "".join(secret.values())
    shown = inside(pod, "base64", str(settings.compat.dcgm.counters))
    assert shown == subprocess.check_output(["base64", counters], text=True)


def test_the_probes_pass_behind_tls_and_a_password(cluster, pod_on, tmp_path):
    cluster.create_node("guarded", labels=NVIDIA)
    helm.install(cluster, {"webConfig": {"secretNames": ["web", "tls"]}})
    tls, hashed = certificates(tmp_path / "tls"), bcrypt.hashpw(b"secret", bcrypt.gensalt(4))
    web = {
        "tls_server_config": {"cert_file": "tls.crt", "key_file": "tls.key"},
        "basic_auth_users": {"prometheus": hashed.decode()},
    }
    for words in (
        ("tls", "tls", f"--cert={tls.cert}", f"--key={tls.key}"),
        ("generic", "web", f"--from-literal=web-config.yaml={json.dumps(web)}"),
    ):
        cluster.kubectl("create", "secret", *words, "-ngpuward")
    with running(pod_on("guarded"), tmp_path / "log") as agent:
        assert not answers(agent.port, "/metrics", "HTTPS")


def test_a_dcu_driver_that_loads_later_shows_in_the_containers_dev(cluster, node, pod_on, tmp_path):
    cluster.create_node("late", labels=NVIDIA)
    helm.install(cluster)
    pod = pod_on("late")
    with running(pod, tmp_path / "log"):
        (node.folder / "dev/dri").mkdir()
        for name in ("kfd", "mkfd", "dri/renderD128"):
            (node.folder / "dev" / name).write_text(f"{name} ")
        found = inside(pod, "cat", "/dev/kfd", "/dev/mkfd", "/dev/dri/renderD128")
    assert found == "kfd mkfd dri/renderD128 "


def test_on_openshift_only_the_agent_is_privileged_and_the_job_names_no_user(cluster):
    def may_be_privileged(account, namespace="gpuward"):
        use = {"verb": "use", "group": group, "resource": plural, "name": "privileged"}
        spec = {
            "user": f"system:serviceaccount:gpuward:{account}",
            "resourceAttributes": use | {"namespace": namespace},
        }
        review = cluster.create(
            "/apis/authorization.k8s.io/v1/subjectaccessreviews", {"spec": spec}
        )
        return review["status"]["allowed"]

    group, plural = "security.openshift.io", "securitycontextconstraints"
    assert plural not in helm.template()
    definition = serve(cluster, group, "SecurityContextConstraints", plural)
    helm.install(cluster)
    cluster.request("DELETE", definition)
    eventually(lambda: may_be_privileged("gpuward"))
    assert not may_be_privileged("gpuward", "default")
    hooks = helm.run("get", "hooks", "gpuward", "-ngpuward", cluster=cluster)
    assert "runAsNonRoot: true" in hooks
    assert "runAsUser" not in hooks
    assert plural not in hooks


def test_the_shipped_tolerations_bring_pods_back_to_a_tainted_node(cluster):
    def lists_in(tree):
        for key, value in tree.items():
            yield from [value] if key == "tolerations" else lists_in(value)

    unhealthy = {"key": names.UNHEALTHY_TAINT, "value": "xid-79", "effect": "NoExecute"}
    maintenance = UNVALIDATED | {"key": names.MAINTENANCE_TAINT}
    cluster.create_node("tainted", [unhealthy, UNVALIDATED, maintenance])
    cluster.request("POST", "/api/v1/namespaces", {"metadata": {"name": "gpuward"}})
    folder = helm.DEPLOY / "tolerations"
    patches = {file.name.split(".")[0]: file for file in folder.glob("*.patch.yaml")}
    files = set(folder.iterdir()) - set(patches.values())
    shipped = [found for file in files for found in lists_in(yaml.safe_load(file.read_text()))]
    theirs = [{"key": "CriticalAddonsOnly", "operator": "Exists"}]
    apps = {f"app-{number}": found for number, found in enumerate(shipped)}
    apps |= dict.fromkeys(patches, theirs)
    for app, tolerations in {"as-it-comes": theirs, **apps}.items():
        cluster.create_daemon_set("gpuward", app, tolerations=tolerations)
    for app, patch in patches.items():
        cluster.kubectl("patch", f"ds/{app}", "-ngpuward", "--type=json", f"--patch-file={patch}")
    assert len(apps) == 10
    eventually(lambda: {names.labels_of(pod)["app"] for pod in cluster.items(PODS)} == apps.keys())
