"""The agent in a cluster: what it writes, what stops it, and what it outlives."""

import json

import pytest

from gpuward.sim.profiles import GIB, Part
from gpuward.sim.state import Fault
from tests.support import helm
from tests.support.cluster import (
    LEASES,
    RULES,
    THEIR_TAINT,
    THEIRS,
    XID_79,
    let_it_reconcile,
    wait_for,
    wait_for_label,
)
from tests.support.tools import eventually

UNVALIDATED = {"key": "gpuward.io/unvalidated", "effect": "NoSchedule"}


@pytest.mark.parametrize(
    ("profile", "expected"),
    [
        ("h100", ["nvidia", "NVIDIA-H100-80GB-HBM3", "2", "81559", "580.105.08"]),
        ("k100", ["hygon", "K100_AI", "2", "65536", "6.3.8"]),
    ],
)
def test_inventory_labels(node, cluster, name, join, profile, expected):
    node.add(profile, 2)
    join()
    wait_for_label(cluster, name, "count", "2")
    labels = cluster.node(name)["metadata"]["labels"]
    keys = ("vendor", "model", "count", "memory-mib", "driver")
    assert [labels[f"gpuward.io/{key}"] for key in keys] == expected


def test_kubectl_describe_shows_the_events(node, cluster, name, join):
    node.add("a100", 1)
    join()
    node.xid(0, 79)

    def shows_them():
        text = cluster.kubectl("describe", "node", name)
        return all(word in text for word in ("GPUFaultRaised", "GPUQuarantineApplied", "fell off"))

    eventually(shows_them, pause=0.5)
    node.xid(0, 31)
    about_it = f"/api/v1/events?fieldSelector=involvedObject.name={name},reason=GPUNotice"
    assert "xid-31" in eventually(lambda: cluster.items(about_it))[0]["message"]


def test_it_undoes_tampering_and_leaves_a_cordon_alone(node, cluster, name, join, command):
    node.add("a100", 1)
    join()
    node.xid(0, 79)
    wait_for(cluster, name, [THEIR_TAINT, XID_79], "True")
    cluster.patch_node(name, {"spec": {"taints": [THEIRS], "unschedulable": True}})
    wait_for(cluster, name, [THEIR_TAINT, XID_79], "True")
    command("clear")
    wait_for(cluster, name, [THEIR_TAINT], "False")
    assert cluster.node(name)["spec"]["unschedulable"]


def test_an_idle_or_restarted_agent_writes_nothing(node, cluster, name, join, proxy):
    node.add("h100", 2)
    node.set_in_motion()
    agent = join(f"kubernetes.kubeconfig={proxy.kubeconfig}")
    eventually(lambda: any("events" in path for _, path in proxy.writes), "the validation's Event")
    wait_for_label(cluster, name, "validation", "passed")
    let_it_reconcile(agent, cluster, name)
    before = proxy.writes
    cluster.label(name, {"unrelated": "change"})
    let_it_reconcile(agent, cluster, name)
    agent.kill()
    agent = join(f"kubernetes.kubeconfig={proxy.kubeconfig}")
    agent.until(lambda page: page.value("sink_up"))
    let_it_reconcile(agent, cluster, name, cycles=8)
    assert proxy.writes == before


@pytest.mark.parametrize("trouble", ["down", 429, 410])
def test_after_trouble_it_acts_on_the_present_alone(node, cluster, name, join, proxy, trouble):
    driver = node.add("a100", 2)
    agent = join(
        f"kubernetes.kubeconfig={proxy.kubeconfig}", "health.overrides.device-lost.clear_after=0"
    )
    proxy.cause(trouble)
    driver.set_fault(0, Fault.LOST)
    agent.until(lambda page: page.faults())
    driver.set_fault(0, Fault.NONE)
    agent.until(lambda page: not page.faults())
    proxy.cause(None)
    eventually(lambda: agent.scrape().value("sink_up") and cluster.taints(name) == [THEIR_TAINT])
    assert trouble == 410 or agent.events("quarantine") == []
    node.xid(1, 79)
    wait_for(cluster, name, [THEIR_TAINT, XID_79], "True")
    cluster.patch_node(name, {"spec": {"taints": [THEIRS]}})  # Only a live watch notices at once.
    wait_for(cluster, name, [THEIR_TAINT, XID_79], "True")


def test_a_rotated_token_in_a_kubeconfig(node, cluster, name, join, proxy, command):
    cluster.create("/api/v1/namespaces", {"metadata": {"name": name}})
    permissions = helm.template(f"--namespace={name}", "--show-only=templates/rbac.yaml")
    cluster.kubectl("apply", "-f", "-", stdin=permissions)
    old_token, new_token = (cluster.token_for(name, "gpuward") for _ in range(2))
    node.add("a100", 1)
    proxy.use_token(old_token)
    agent = join(f"kubernetes.kubeconfig={proxy.kubeconfig}")
    proxy.revoked_token = old_token
    node.xid(0, 79)
    eventually(lambda: "HTTP 401" in agent.log)
    assert cluster.taints(name) == [THEIR_TAINT]
    proxy.use_token(new_token)
    wait_for(cluster, name, [THEIR_TAINT, XID_79], "True")
    command("clear")
    wait_for(cluster, name, [THEIR_TAINT], "False")
    eventually(lambda: cluster.slots(name) == [])
    assert "HTTP 403" not in agent.log


def test_it_finds_out_when_an_upgrade_drops_an_api_version(node, cluster, name, join, proxy):
    cluster.offer(name, {"gpu-0": {"uuid": node.add("a100", 1).devices[0].uuid.decode()}})
    join(f"kubernetes.kubeconfig={proxy.kubeconfig}")
    proxy.unserved = RULES.removesuffix("/devicetaintrules")
    node.xid(0, 48)
    wait_for(cluster, name, [THEIR_TAINT, "gpuward.io/unhealthy=xid-48:NoSchedule"], "True")


def test_over_budget_it_says_so_and_follows_when_a_slot_frees(node, cluster, name, join):
    cluster.create("/api/v1/namespaces", {"metadata": {"name": name}})
    labels = {"gpuward.io/budget": "enforce", "gpuward.io/pool": "all"}
    slot = {
        "metadata": {"name": "gpuward-slot-all-0", "labels": labels},
        "spec": {"holderIdentity": "other"},
    }
    cluster.create(LEASES(name), slot)
    node.add("a100", 1)
    agent = join("quarantine.max_nodes=1")
    node.xid(0, 79)
    agent.until(lambda page: page.value("quarantine_withheld", cause="budget"))
    wait_for(cluster, name, [THEIR_TAINT], "True")
    assert "QuarantineWithheld" in json.dumps(cluster.node(name)["status"])
    cluster.request("DELETE", f"{LEASES(name)}/gpuward-slot-all-0")
    wait_for(cluster, name, [THEIR_TAINT, XID_79], "True")
    agent.until(lambda page: page.value("quarantine_applied"))
    assert [kind for kind, _ in agent.events("quarantine")] == [
        "quarantine.withheld",
        "quarantine.applied",
    ]


def test_a_budget_that_cannot_be_checked_withholds_the_taint(node, cluster, name, join):
    cluster.create("/api/v1/namespaces", {"metadata": {"name": name}})
    cluster.request("DELETE", f"/api/v1/namespaces/{name}")  # It stays terminating, and refuses.
    node.add("a100", 1)
    agent = join()
    node.xid(0, 79)
    agent.until(lambda page: page.value("quarantine_withheld", cause="unchecked"))
    wait_for(cluster, name, [THEIR_TAINT], "True")


def test_fleet_observe_reports_what_enforce_then_does(node, cluster, name, join, command):
    node.add("a100", 1)
    agent = join()
    assert command("fleet", "observe").returncode == 0
    for expected, switch in (([THEIR_TAINT], "observe"), ([THEIR_TAINT, XID_79], "enforce")):
        command("fleet", switch)
        agent.until(lambda page, mode=switch: page.select("quarantine_mode", mode=mode))
        node.xid(0, 79)
        wait_for(cluster, name, expected, "True")
        command("clear")
        agent.until(lambda page: page.value("quarantine_applied") == 0)
        eventually(lambda: cluster.slots(name) == [])
    told = [(kind, data["taint"], data["dry_run"]) for kind, data in agent.events("quarantine")]
    assert told == [
        (f"quarantine.{kind}", XID_79, dry_run)
        for dry_run in (True, False)
        for kind in ("applied", "lifted")
    ]


def test_cleanup_removes_all_of_ours_and_nothing_else(node, cluster, name, join, command):
    cluster.label(name, {"team": "theirs"})
    cluster.create_node("new", [UNVALIDATED])
    before = cluster.node(name)
    node.add("a100", 2).devices[1].remap_pending = 1
    agent = join()
    node.xid(0, 79)
    eventually(
        lambda: (
            len(cluster.taints(name)) == 3 and cluster.conditions(name)["GPUUnhealthy"] == "True"
        )
    )
    cluster.create(
        LEASES(name), {"metadata": {"name": "theirs"}, "spec": {"holderIdentity": "them"}}
    )
    assert (
        f"Would remove from Node {name}: taint" in command("fleet", "cleanup", "--dry-run").stdout
    )
    assert len(cluster.taints(name)) == 3
    assert command("fleet", "cleanup").returncode == 0
    node.xid(1, 48)
    agent.until(lambda page: len(page.faults()) == 3)
    let_it_reconcile(agent, cluster, name)
    after = cluster.node(name)
    for found in (before, after):
        del found["metadata"]["resourceVersion"], found["metadata"]["managedFields"]
    assert (after, cluster.slots(name)) == (before, ["them"])
    assert cluster.taints("new") == ["gpuward.io/unvalidated=:NoSchedule"]
    assert cluster.items(f"/api/v1/events?fieldSelector=involvedObject.name={name}") == []
    command("fleet", "enforce")
    eventually(lambda: XID_79 in cluster.taints(name))


def test_a_reboot_with_no_driver_yet_is_pending_and_unknown(node, cluster, name, join):
    driver = node.add("a100", 1)
    agent = join()
    wait_for_label(cluster, name, "validation", "passed")
    agent.stop()
    node.reboot()
    driver.state.driver_loaded = 0
    join(condition="Unknown")
    wait_for_label(cluster, name, "validation", "pending")
    assert cluster.taints(name) == [THEIR_TAINT]
    driver.state.driver_loaded = 1
    wait_for_label(cluster, name, "validation", "passed")


@pytest.mark.parametrize(
    ("setting", "status", "check"),
    [("true", 0, ""), ("sleep 100", 1, "commands"), ("/absent", 1, "commands")],
)
def test_validate_with_no_agent(node, command, setting, status, check):
    node.add("t4", 1).devices[0].process_count = 0
    options = ("--set", f"validation.commands={setting}", "--set", "validation.command_timeout=1s")
    result = command("validate", "--json", *options)
    assert (result.returncode, json.loads(result.stdout)["check"]) == (status, check)


@pytest.mark.parametrize(
    ("label", "during", "after"),
    [
        ("gpu-driver-upgrade-state", "pod-restart-required", "upgrade-done"),
        ("mig.config.state", "pending", "success"),
    ],
)
def test_it_closes_nvml_for_the_operator_and_finds_what_changed(
    node, cluster, name, join, label, during, after
):
    driver = node.add("h100-mig", 1)
    agent = join("health.startup_grace=1s", "validation.settle=300ms")
    wait_for_label(cluster, name, "validation", "passed")
    cluster.label(name, {f"nvidia.com/{label}": during})
    eventually(lambda: agent.children() == [] and driver.state.shutdowns == 1)
    wait_for(cluster, name, [THEIR_TAINT], "Unknown")
    agent.until(lambda page: page.value("unknown_overdue") and page.value("paused"))
    driver.state.driver_version = b"590.1"
    driver.slice(0, [Part(0, "7g.80gb", 79 * GIB)])
    cluster.label(name, {f"nvidia.com/{label}": after})
    page = agent.until(lambda page: page.values("mig_memory_total_bytes") == [79 * GIB])
    wait_for_label(cluster, name, "driver", "590.1")
    assert not page.faults()
    eventually(lambda: len(agent.events("validation.passed")) == 2)
