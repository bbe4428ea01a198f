"""`fleet status`, against a real API server."""

import json
import time

import pytest

from gpuward import __version__
from gpuward.cli.fleet.status.overview import read_overview
from gpuward.cluster.api import Api
from gpuward.cluster.names import owned_by
from tests.support import fleet
from tests.support.agent import clean_environment, gpuward
from tests.support.cluster import LEASES, MERGE, wait_for_label
from tests.support.commands import CONTROLS, HOSTILE, prose
from tests.support.tools import eventually


@pytest.fixture
def status(cluster, name):
    """Of the Nodes with this test's label, with the caller's own kubeconfig."""
    cluster.create("/api/v1/namespaces", {"metadata": {"name": name}})

    def run(*words, kubeconfig=cluster.kubeconfig):
        where = ("-l", f"test={name}", "--set", f"kubernetes.namespace={name}")
        result = gpuward(
            "fleet", "status", *where, *words, env=clean_environment(KUBECONFIG=str(kubeconfig))
        )
        assert "Traceback" not in result.stderr
        return result

    return run


def lines(result):
    return [" ".join(line.split()) for line in result.stdout.splitlines()]


def agents(cluster, namespace, size, **container):
    containers = [{"name": "agent", "image": "none", **container}]
    path = cluster.create_daemon_set(namespace, "gpuward", containers=containers)
    fleet.set_status(cluster, path, {"desiredNumberScheduled": size})
    return cluster.request("GET", path)[1]


def test_it_follows_a_real_agent(node, cluster, name, join, status):
    node.add("h100", 1)
    limits = {"MAX_PERCENT": "5%", "POOL_LABEL": "test"}
    variables = {f"GPUWARD_QUARANTINE__{key}": value for key, value in limits.items()}
    owner = agents(cluster, name, 70, env=[{"name": k, "value": v} for k, v in variables.items()])
    fleet.agent_pod(cluster, name, owner, name)
    cluster.label(name, {"test": name})
    agent = join("quarantine.max_percent=5%", "quarantine.pool_label=test")
    wait_for_label(cluster, name, "validation", "passed")
    well = status()
    assert (well.returncode, lines(well)[-1]) == (0, "Budget 0 of 3 used")
    assert lines(status("--problems"))[0] == "Nodes 1: 1 healthy"

    node.xid(0, 79)
    cap = agent.until(lambda page: page.value("quarantine_budget_nodes")).value(
        "quarantine_budget_nodes"
    )
    wait_for_label(cluster, name, "validation", "failed")
    failed = status()
    words = lines(failed)[1].split()
    assert (failed.returncode, words[:3], words[4:]) == (
        1,
        [name, "failed", "xid-79"],
        ["reboot", "failed", "tainted"],
    )
    assert lines(failed)[-1] == f"Budget 1 of {cap:.0f} used in pool test={name}"
    assert max(map(len, failed.stdout.splitlines())) <= 80


def test_an_observed_fleet_whose_cap_the_cluster_does_not_show(node, cluster, name, join, status):
    node.add("h100", 1)
    cluster.label(name, {"test": name})
    join("quarantine.mode=observe")
    node.xid(0, 79)
    wait_for_label(cluster, name, "health", "failed")
    text = " ".join(lines(status()))
    assert "observed" in text
    assert "Mode observe on 1 node: no node gets a new taint" in text
    assert f"Versions {__version__} on 1 node" in text
    assert "Switch" not in text
    assert "Budget 0 used, and 1 more if enforced Note The agents' DaemonSet does not show" in text
    assert json.loads(status("--json", "--set", "quarantine.max_nodes=4").stdout)["cap"] == 4
    agents(cluster, name, 70, args=["run", "--config", "/etc/gpuward.yaml"])
    assert json.loads(status("--json").stdout)["cap"] is None


def test_worst_first_and_no_old_label_passes_for_healthy(cluster, name, status):
    several = [
        fleet.fault("xid-48", action="reset"),
        fleet.fault(),
        fleet.fault(severity="degraded"),
    ]
    nodes = {
        "well": {},
        "crashing": {},
        "dead": {"ready": False},
        "dead-failed": {"faults": [fleet.fault()], "ready": False},
        "several": {"faults": several},
        "drill": {"faults": [fleet.fault(drill=True)]},
        "forged": {"faults": [fleet.fault(HOSTILE, "degraded", "inspect")]},
        "mistyped": {"health": "fine"},
    }
    owner = agents(cluster, name, len(nodes))
    for short, about in nodes.items():
        thing = fleet.reported_node(short, labels={"test": name}, **about)
        if short == "several":
            thing["status"]["conditions"][1]["reason"] = "QuarantineWithheld"
        cluster.create("/api/v1/nodes", thing)
        fleet.agent_pod(cluster, name, owner, short, ready=short != "crashing")
    cluster.create_node("never-seen", labels={"test": name}, gpus=8)
    cluster.create_node("cpu-only", labels={"test": name})
    result = status()
    shown = lines(result)
    assert shown.pop(4).startswith("forged degraded \\x1b]0;owned")
    assert shown[1:] == [
        "dead-failed failed xid-79 (not ready) 2h reboot passed -",
        "drill failed drill-xid-79 2h - passed -",
        "several failed xid-79+2 2h reboot passed withheld",
        "crashing unknown (no agent) - - passed -",
        "dead unknown (not ready) - - passed -",
        "mistyped unknown - 3d - passed -",
        "never-seen unknown (no agent) - - - -",
        "well healthy - 3d - passed -",
        "",
        "Nodes 9: 3 failed, 1 degraded, 4 unknown, 1 healthy",
        "Mode enforce on 5 nodes: a node that fails is tainted",
        "Versions unknown on 5 nodes",
        "Budget 0 of 1 used",
        "Withheld 1 failed node can still be given work",
    ]
    assert not set(CONTROLS) & set(result.stdout + status("--json").stdout)
    switch = {"metadata": {"name": "gpuward-fleet"}, "data": {"mode": "off"}}
    cluster.create(f"/api/v1/namespaces/{name}/configmaps", switch)
    assert "well unknown (no agent) - - passed -" in lines(status())


def test_a_gpu_that_is_tainted_through_dra(node, cluster, name, join, status):
    uuid = node.add("h100", 2).devices[0].uuid.decode()
    cluster.label(name, {"test": name})
    cluster.offer(name, {"gpu-0": {"uuid": uuid}})
    join()
    node.xid(0, 48)
    wait_for_label(cluster, name, "health", "failed")
    assert lines(status())[1].endswith("devices")


def test_a_fault_on_a_component_is_shown_by_its_name(cluster, name, status):
    port = {"kind": "rdma-port", "id": "0000:5e:00.0/1", "name": "mlx5_0/1"}
    fault = fleet.fault("port-down", subject=port["id"], component=port)
    reported = fleet.reported_node(f"{name}-0", [fault], labels={"test": name})
    cluster.create("/api/v1/nodes", reported)
    assert lines(status())[1] == f"{name}-0 failed port-down on mlx5_0/1 2h reboot passed -"
    assert json.loads(status("--json").stdout)["nodes"][0]["component"] == "mlx5_0/1"


def test_maintenance_and_silences_are_shown_and_are_no_finding(cluster, name, status):
    asked = {"why": "new fans", "by": "kim", "since": time.time() - 7300}
    silence = asked | {"why": HOSTILE, "until": time.time() + 1900, "reason": "xid-63"}
    records = {
        "a": {"maintenance": asked},
        "b": {"silences": [silence, silence | {"reason": "xid-64", "until": 1}]},
    }
    for short, record in records.items():
        thing = fleet.reported_node(f"{name}-{short}", labels={"test": name}, ready=short == "b")
        thing["metadata"]["annotations"] = {"gpuward.io/record": json.dumps(record)}
        cluster.create("/api/v1/nodes", thing)
    assert status().returncode == 1  # Work can still reach it.
    taints = [{"key": "gpuward.io/maintenance", "effect": "NoSchedule"}]
    cluster.patch_node(f"{name}-a", {"spec": {"taints": taints}})
    result = status()
    shown = lines(result)
    assert (result.returncode, shown[1]) == (
        0,
        f"{name}-a unknown (not ready) - - passed maintenance",
    )
    assert shown[4] == f"Maintenance {name}-a, for 2h: new fans (kim)"
    assert shown[5].startswith(f"Silence {name}-b, xid-63 on this node, 31m left:")
    assert "xid-64" not in result.stdout
    assert not set(CONTROLS) & set(result.stdout)


def test_pools_come_from_the_agents_config_map_and_a_bad_one_is_told(cluster, name, status):
    path = cluster.create_daemon_set(
        name,
        "gpuward",
        containers=[
            {
                "name": "agent",
                "image": "none",
                "env": [{"name": "GPUWARD_CONFIG", "value": "/policy/all.yaml"}],
                "volumeMounts": [{"name": "files", "mountPath": "/policy"}],
            }
        ],
        volumes=[{"name": "files", "configMap": {"name": "policy"}}],
    )
    fleet.set_status(cluster, path, {"desiredNumberScheduled": 50})
    for number, test in enumerate((name, "not-selected")):
        labels = {"test": test, "pool": name}
        cluster.create("/api/v1/nodes", fleet.reported_node(f"{name}-{number}", labels=labels))
    limited = {"name": "a", "match": {"pool": name}, "settings": {"quarantine": {"max_nodes": 9}}}
    text = json.dumps({"pools": [limited, {"name": "b", "match": {"pool": "none"}}]})
    maps = f"/api/v1/namespaces/{name}/configmaps"
    cluster.create(maps, {"metadata": {"name": "policy"}, "data": {"all.yaml": text}})
    shown = lines(status())
    assert shown[1].startswith(f"{name}-0 a unknown")
    assert shown[-2:] == ["Pool a: 2 nodes, 0 of 5 used", "Pool b: 0 nodes, no budget of its own"]
    cluster.request("PATCH", f"{maps}/policy", {"data": {"all.yaml": "pools: 1"}}, MERGE)
    (gap,) = json.loads(status("--json").stdout)["gaps"]
    assert "all.yaml in the ConfigMap policy, line 1: bad value" in gap


def reported(cluster, name, short, claim=None, **about):
    thing = fleet.reported_node(f"{name}-{short}", **{"labels": {"test": name}, **about})
    if claim:
        claim = {"agent": short, "namespace": name, **claim}
        thing["metadata"]["annotations"]["gpuward.io/writer"] = json.dumps(claim)
    return cluster.create("/api/v1/nodes", thing)


def test_the_mode_and_version_of_each_agent_in_the_middle_of_a_rollout(cluster, name, status):
    owner = agents(cluster, name, 4, image="example.com:5000/gpuward:0.2.0")
    old = json.loads(json.dumps(owner))
    old["spec"]["template"]["spec"]["containers"][0] |= {
        "image": "example.com:5000/gpuward:0.1.0",
        "env": [{"name": "GPUWARD_QUARANTINE__MODE", "value": "observe"}],
    }
    new = {"version": "0.2.0", "mode": "enforce"}
    # The first release writes no claim, and leaves that of a later one after a rollback.
    pods = {"a": (owner, new), "b": (owner, new), "c": (owner, new), "old": (old, None)}
    for short, (template, claim) in (pods | {"rolled-back": (old, new)}).items():
        reported(cluster, name, short, claim)
        fleet.agent_pod(cluster, name, template, f"{name}-{short}")
    result = status()
    text = prose(result.stdout)
    assert result.returncode == 0
    assert f"tainted Mode observe on 2 nodes ({name}-old, {name}-rolled-back): no node" in text
    assert "Versions 0.2.0 on 3 nodes, 0.1.0 on 2 nodes" in text
    assert f"Stragglers {name}-old (0.1.0), {name}-rolled-back (0.1.0): not up to date" in text
    assert f"`kubectl delete pod -n {name} agent-{name}-old`" in text
    switch = {"metadata": {"name": "gpuward-fleet"}, "data": {"mode": "observe"}}
    cluster.create(f"/api/v1/namespaces/{name}/configmaps", switch)
    found = json.loads(status("--json", "--problems").stdout)
    assert (found["nodes"], found["modes"], len(found["stragglers"])) == ([], {"observe": 5}, 2)


def test_agents_outside_a_daemon_set_are_compared_with_each_other(cluster, name, status):
    reported(cluster, name, "a", {"version": "0.10.0", "mode": "enforce"})
    reported(cluster, name, "b", {"version": "0.9.0", "mode": "enforce", "namespace": HOSTILE})
    reported(cluster, name, "c")
    result = status()
    assert f"Stragglers {name}-b (0.9.0), {name}-c (unknown):" in prose(result.stdout)
    assert "Mode unknown on 2 nodes Mode enforce on 1 node" in prose(result.stdout)
    assert "The agents of 1 node use the namespace" in prose(result.stdout)
    assert not set(CONTROLS) & set(result.stdout)


def test_a_cordon_is_a_finding_unless_it_is_for_maintenance(cluster, name, status):
    reported(cluster, name, "a")
    cluster.kubectl("cordon", f"{name}-a")
    result = status("--problems")
    assert (result.returncode, lines(result)[1]) == (1, f"{name}-a healthy - 3d - passed cordoned")
    assert f"`kubectl uncordon {name}-a`" in result.stdout
    record = json.dumps({"maintenance": {"why": "fans", "since": time.time()}})
    cluster.patch_node(f"{name}-a", {"metadata": {"annotations": {"gpuward.io/record": record}}})
    assert status().returncode == 0


def test_slots_whose_holder_is_dead(cluster, name, status):
    def hold(short, node=None):
        metadata = {"name": short, "labels": {"gpuward.io/budget": "enforce"}}
        if node:
            metadata["ownerReferences"] = owned_by(node)
        spec = {"holderIdentity": f"{name}-{short}"}
        cluster.create(LEASES(name), {"metadata": metadata, "spec": spec})

    owner = agents(cluster, name, 5)
    hold("alive", reported(cluster, name, "alive"))
    hold("not-selected", reported(cluster, name, "not-selected", labels={}))
    for short in ("alive", "not-selected", "anew"):
        fleet.agent_pod(cluster, name, owner, f"{name}-{short}")
    assert status().returncode == 0
    hold("gone")
    result = status()
    assert result.returncode == 1
    assert f"Dead slot {name}-gone holds a slot, but that Node is gone" in prose(result.stdout)

    hold("anew", reported(cluster, name, "anew"))
    cluster.request("DELETE", f"/api/v1/nodes/{name}-anew")
    reported(cluster, name, "anew")
    hold("down", reported(cluster, name, "down", ready=False))
    hold("crashing", reported(cluster, name, "crashing"))
    fleet.agent_pod(cluster, name, owner, f"{name}-crashing", ready=False)
    found = json.loads(status("--json").stdout)["dead_slots"]
    assert [(one["leases"], one["cause"], one["way_out"].split("`")[1]) for one in found] == [
        (["anew"], "gone", f"kubectl delete lease -n {name} anew"),
        (["crashing"], "no agent", f"kubectl describe pod -n {name} agent-{name}-crashing"),
        (["down"], "not ready", f"kubectl delete node {name}-down"),
        (["gone"], "gone", f"kubectl delete lease -n {name} gone"),
    ]


def test_nodes_come_in_pages(cluster, name, monkeypatch):
    for number in range(5):
        cluster.create(
            "/api/v1/nodes", fleet.reported_node(f"{name}-{number}", labels={"test": name})
        )
    monkeypatch.setattr("gpuward.cluster.api.PAGE_SIZE", "2")
    overview = read_overview(Api(cluster.kubeconfig), name, f"test={name}", None)
    assert len(overview.nodes) == 5


def test_a_caller_who_may_only_list_nodes(cluster, name, status, tmp_path):
    cluster.create("/api/v1/nodes", fleet.reported_node(f"{name}-0", labels={"test": name}))
    cluster.kubectl("create", "serviceaccount", "viewer", "-n", name)
    own = cluster.kubeconfig_with(cluster.token_for(name, "viewer"), tmp_path / "kubeconfig")
    refused = status(kubeconfig=own)
    assert (refused.returncode, "nodes is forbidden" in refused.stderr) == (1, True)
    cluster.kubectl("create", "clusterrole", name, "--verb=list", "--resource=nodes")
    cluster.kubectl(
        "create",
        "clusterrolebinding",
        name,
        f"--clusterrole={name}",
        f"--serviceaccount={name}:viewer",
    )
    shown = eventually(lambda: lines(status(kubeconfig=own)))
    assert shown[3:8] == [
        "Nodes 1: 1 healthy",
        "Mode unknown on 1 node",
        "Switch unknown",
        "Versions unknown on 1 node",
        "Budget unknown",
    ]
    assert shown[8].startswith("Not read")


def test_a_mistyped_selector_and_one_that_matches_nothing(status):
    assert status("-l", "a=(").returncode == 2
    empty = status()
    assert (empty.returncode, lines(empty)[0]) == (1, "Nodes none with accelerators")
