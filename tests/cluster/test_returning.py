"""Every taint lifts, and none too soon, whatever else runs in the cluster."""

import json
import shutil

import pytest

from gpuward.cluster.api_types import MERGE_PATCH
from tests.support.cluster import LEASES, THEIR_TAINT, THEIRS, XID_79, wait_for, wait_for_label
from tests.support.fleet import fault
from tests.support.tools import eventually

GPU, DEPLOY = "nvidia.com/gpu", "nvidia.com/gpu.deploy."
OPERANDS = ("driver", "container-toolkit", "operator-validator", "device-plugin")
UNVALIDATED = {"key": "gpuward.io/unvalidated", "effect": "NoSchedule"}
NEW = "gpuward.io/unvalidated=:NoSchedule"
DRILL = "gpuward.io/unhealthy=drill-xid-79:NoSchedule"
EVERYTHING = [{"operator": "Exists"}]


class Stack:
    """The GPU software of the test's Node."""

    def __init__(self, node, cluster, name):
        self._cluster, self._name, self.files = cluster, name, node.folder / "validations"
        cluster.create("/api/v1/namespaces", {"metadata": {"name": name}})
        cluster.label(name, {"test": name})

    def daemon_set(self, app, **pod):
        spec = {"nodeSelector": {"test": self._name}, **pod}
        return self._cluster.create_daemon_set(self._name, app, **spec)

    def operator(self, *components):
        """It labels the node for every operand, and validates only these."""
        self._cluster.label(self._name, {DEPLOY + operand: "true" for operand in OPERANDS})
        checks = [{"name": f"{part}-validation", "image": "none"} for part in components]
        app = "nvidia-operator-validator"
        return self.daemon_set(app, initContainers=checks, tolerations=EVERYTHING)

    def write(self, *components):
        self.files.mkdir(exist_ok=True)
        for component in components:
            (self.files / f"{component}-ready").touch()


@pytest.fixture
def stack(node, cluster, name):
    return Stack(node, cluster, name)


def fail_and_clear(node, cluster, name, command, meanwhile):
    wait_for_label(cluster, name, "validation", "passed")
    node.xid(0, 79)
    wait_for(cluster, name, [THEIR_TAINT, XID_79], "True")
    meanwhile()
    command("clear")


def test_a_new_node_passes_where_the_operators_plugin_is_off(
    node, cluster, name, join, stack, command
):
    node.add("a100", 2)
    stack.operator("driver", "toolkit", "cuda")
    stack.write("driver")
    cluster.patch_node(name, {"spec": {"taints": [THEIRS, UNVALIDATED]}})
    agent = join()
    assert "toolkit-ready" in agent.awaiting("operator")["detail"]
    assert command("validate").returncode == 1
    stack.write("toolkit", "cuda")
    agent.awaiting("capacity")
    assert agent.scrape().values("operator_ready") == [1, 1, 1, 0]
    assert cluster.taints(name) == [THEIR_TAINT, NEW]
    cluster.set_capacity(name, {"volcano.sh/vgpu-number": 20})
    wait_for(cluster, name, [THEIR_TAINT], "False")
    command("inject", "xid-79", "--for", "2s")
    wait_for(cluster, name, [THEIR_TAINT, DRILL], "True")
    wait_for(cluster, name, [THEIR_TAINT], "False")


def test_left_over_labels_and_a_plugin_that_is_always_short(node, cluster, name, join, command):
    node.add("a100", 5)
    cluster.label(name, {DEPLOY + operand: "true" for operand in OPERANDS})
    cluster.set_capacity(name, {GPU: 4})
    join()
    fail_and_clear(node, cluster, name, command, lambda: None)
    wait_for(cluster, name, [THEIR_TAINT], "False")


def test_it_waits_for_what_it_had_and_says_so(node, cluster, name, join, stack, command, tmp_path):
    node.add("a100", 2)
    stack.operator("driver", "toolkit")
    stack.write("driver", "toolkit")
    cluster.set_capacity(name, {"nvidia.com/a100": 2, "rdma/hca": 8})
    agent = join()

    def lose_them():
        shutil.rmtree(stack.files)
        cluster.set_capacity(name, {"nvidia.com/a100": 1, "rdma/hca": 0})
        agent.until(lambda page: not any(page.values("operator_ready")))

    fail_and_clear(node, cluster, name, command, lose_them)
    assert "driver-ready" in agent.awaiting("operator")["detail"]
    wait_for(cluster, name, [THEIR_TAINT, XID_79], "False")
    stack.write("driver", "toolkit")
    agent.awaiting("capacity")
    agent.until(
        lambda page: page.value("validation_awaited", what="nvidia.com/a100", taint="unhealthy")
    )
    for asked in ("status", "doctor"):
        said = " ".join(command(asked).stdout.split())
        assert "1 nvidia.com/a100, where it had 2" in said
        assert f"`gpuward clear --node {name}`" in said

    agent.stop()
    node.reboot()
    agent = join(f"state_dir={tmp_path / 'wiped'}")  # The Node remembers it too.
    agent.awaiting("capacity")
    assert cluster.taints(name) == [THEIR_TAINT, XID_79]
    cluster.set_capacity(name, {"nvidia.com/a100": 2})
    wait_for(cluster, name, [THEIR_TAINT], "False")


def test_after_maintenance_it_waits_for_no_plugin_that_the_taint_keeps_out(
    node, cluster, name, join, stack, command
):
    node.add("a100", 2)
    stack.daemon_set("nvidia-device-plugin-daemonset", tolerations=[THEIRS])
    cluster.set_capacity(name, {GPU: 2})
    agent = join()
    agent.until(lambda page: page.value("validation_state", state="passed"))
    command("maintenance", "start", "--why", "new fans")
    cluster.set_capacity(name, {GPU: 0})
    agent.problem("keeps nvidia-device-plugin-daemonset off this node")
    command("maintenance", "end")
    wait_for(cluster, name, [THEIR_TAINT], "False")


def test_a_second_clear_stops_the_wait(node, cluster, name, join, command):
    node.add("a100", 2)
    cluster.set_capacity(name, {GPU: 2})
    agent = join()
    fail_and_clear(node, cluster, name, command, lambda: cluster.set_capacity(name, {GPU: 0}))
    agent.awaiting("capacity")
    wait_for(cluster, name, [THEIR_TAINT, XID_79], "False")
    assert "No longer waiting for nvidia.com/gpu" in command("clear").stdout
    wait_for(cluster, name, [THEIR_TAINT], "False")


def test_it_stops_waiting_for_what_is_uninstalled(node, cluster, name, join, stack, command):
    node.add("a100", 1)
    paths = (
        stack.operator("driver"),
        stack.daemon_set("nvdp-nvidia-device-plugin", tolerations=EVERYTHING),
    )
    stack.daemon_set("nvidia-driver-daemonset", tolerations=EVERYTHING)
    stack.write("driver")
    cluster.set_capacity(name, {GPU: 1})
    agent = join()
    agent.until(lambda page: page.value("driver_tolerates_taint"), "the DaemonSets to be listed")

    def uninstall():
        for path in paths:
            cluster.request("DELETE", path)
        shutil.rmtree(stack.files)
        cluster.set_capacity(name, {GPU: 0})
        agent.until(lambda page: not any(page.values("operator_ready")))

    fail_and_clear(node, cluster, name, command, uninstall)
    agent.awaiting("operator")
    wait_for(cluster, name, [THEIR_TAINT], "False")


@pytest.mark.parametrize("fate", ["gone", "in a VM"])
def test_a_node_with_nothing_to_watch_returns_on_clear(node, cluster, name, join, command, fate):
    driver = node.add("a100", 1)
    agent = join()
    node.xid(0, 79)
    wait_for(cluster, name, [THEIR_TAINT, XID_79], "True")
    agent.stop()
    node.reboot()
    driver.state.driver_loaded = 0
    if fate == "gone":
        node.unplug(driver, 0)
    else:
        node.plug(driver, 0, "vfio-pci")
    agent = join("health.startup_grace=1s", condition="True")
    if fate == "gone":
        agent.until(lambda page: page.select("fault_active", reason="device-missing"))
    assert len(cluster.taints(name)) == 2
    command("clear")
    wait_for(cluster, name, [THEIR_TAINT], "False")
    eventually(lambda: cluster.slots(name) == [])


@pytest.mark.parametrize("app", ["nvidia-operator-validator", "nvdp-nvidia-device-plugin"])
def test_it_does_not_wait_for_what_our_taint_keeps_out(node, cluster, name, join, stack, app):
    stack.daemon_set(app)
    cluster.patch_node(name, {"spec": {"taints": [UNVALIDATED]}})
    node.add("a100", 1)
    agent = join()
    wait_for(cluster, name, [], "False")
    assert f"Our own taint keeps {app} off" in agent.log


def test_a_driver_that_our_taint_would_keep_out(node, cluster, name, join, stack, command):
    driver = node.add("a100", 1)
    stack.daemon_set("nvidia-driver-daemonset")
    agent = join()
    assert "upgrades the driver on no node" in agent.problem("nvidia-driver-daemonset")
    assert (agent.scrape().value("driver_tolerates_taint"), cluster.taints(name)) == (
        0,
        [THEIR_TAINT],
    )
    node.xid(0, 79)
    wait_for(cluster, name, [THEIR_TAINT, XID_79], "True")
    agent.stop()
    node.reboot()
    driver.state.driver_loaded = 0
    agent = join(condition="True")
    eventually(lambda: "gpuward clear" in agent.awaiting("faults").get("way_out", ""))
    command("clear")
    wait_for(cluster, name, [THEIR_TAINT], "Unknown")


def test_a_node_that_registers_again_is_new(node, cluster, name, join):
    node.add("a100", 1)
    cluster.set_capacity(name, {GPU: 1})
    agent = join()
    wait_for_label(cluster, name, "validation", "passed")
    cluster.request("DELETE", f"/api/v1/nodes/{name}")
    cluster.create_node(name, [UNVALIDATED])
    agent.awaiting("capacity")
    wait_for(cluster, name, [NEW], "False")
    wait_for_label(cluster, name, "validation", "pending")
    cluster.offer(name, {"gpu-0": {"uuid": node.drivers["nvidia"].devices[0].uuid.decode()}})
    wait_for(cluster, name, [], "False")


def test_commands_wait_for_a_kubelet_whose_socket_is_absent(node, cluster, name, join, tmp_path):
    node.add("a100", 1).devices[0].process_count = 0
    reported = {"status": {"nodeInfo": {"kubeletVersion": "v1.34.0"}}}
    cluster.request("PATCH", f"/api/v1/nodes/{name}/status", reported, MERGE_PATCH)
    agent = join("validation.commands=true", f"kubernetes.pod_resources_socket={tmp_path}/absent")
    eventually(lambda: "the kubelet does not say" in agent.awaiting("commands")["detail"])


def test_a_check_can_be_skipped(node, cluster, name, join):
    node.add("a100", 1)
    cluster.patch_node(name, {"spec": {"taints": [UNVALIDATED]}})
    join("validation.skip=[capacity]")
    wait_for(cluster, name, [], "False")


def test_a_change_of_keys_strands_nothing(node, cluster, name, join, command):
    def restart(agent, prefix):
        if agent:
            agent.stop()
        roles = ("unhealthy", "degraded", "unvalidated") if prefix else ()
        return join(*(f"quarantine.keys.{role}={prefix}/{role}" for role in roles), condition=None)

    def has_taints(prefix):
        return set(cluster.taints(name)) == {
            THEIR_TAINT,
            "a.example/unvalidated=:NoSchedule",
            f"{prefix}/unhealthy=xid-79:NoSchedule",
            f"{prefix}/degraded=row-remap-pending:PreferNoSchedule",
        }

    gpu = node.add("a100", 2).devices[1]
    gpu.remap_pending = 1
    cluster.patch_node(
        name, {"spec": {"taints": [THEIRS, {**UNVALIDATED, "key": "a.example/unvalidated"}]}}
    )
    agent = restart(None, "a.example")
    node.xid(0, 79)
    eventually(lambda: has_taints("a.example"))
    slots = cluster.leases(name)
    agent = restart(agent, "b.example")
    eventually(lambda: has_taints("b.example"))
    restart(agent, "")
    eventually(lambda: has_taints("gpuward.io"))
    assert cluster.leases(name) == slots
    gpu.remap_pending = 0
    cluster.set_capacity(name, {GPU: 2})
    command("clear")
    wait_for(cluster, name, [THEIR_TAINT], "False")
    assert "gpuward.io/taint-keys" not in cluster.node(name)["metadata"]["annotations"]


def test_a_node_that_the_first_release_quarantined(node, cluster, name, join, stack):
    """As that left it: waiting for a plugin-ready that never comes, with no record of its past."""
    uuid = node.add("a100", 1).devices[0].uuid.decode()
    stack.operator("driver")
    boot_id = (node.folder / "proc/sys/kernel/random/boot_id").read_text().strip()
    old = fault(uuid=uuid, clears=["reboot"], boot_id=boot_id)
    metadata = {
        "labels": {"gpuward.io/health": "failed", "gpuward.io/count": "1"},
        "annotations": {"gpuward.io/faults": json.dumps([old])},
    }
    taint = {"key": "gpuward.io/unhealthy", "value": "xid-79", "effect": "NoSchedule"}
    cluster.patch_node(name, {"metadata": metadata, "spec": {"taints": [THEIRS, taint]}})
    owner = {"apiVersion": "v1", "kind": "Node", "name": name}
    slot = {
        "name": "gpuward-slot-all-0",
        "labels": {"gpuward.io/budget": "enforce", "gpuward.io/pool": "all"},
        "ownerReferences": [{**owner, "uid": cluster.node(name)["metadata"]["uid"]}],
    }
    lease = cluster.create(LEASES(name), {"metadata": slot, "spec": {"holderIdentity": name}})
    agent = join(condition="True")
    assert cluster.taints(name) == [THEIR_TAINT, XID_79]
    assert [found["metadata"]["uid"] for found in cluster.leases(name)] == [
        lease["metadata"]["uid"]
    ]
    agent.stop()
    node.reboot()
    join()
    wait_for(cluster, name, [THEIR_TAINT], "False")
    eventually(lambda: cluster.slots(name) == [])


def test_it_goes_on_watching_while_an_upgrade_waits_for_jobs(node, cluster, name, join):
    node.add("a100", 1)
    cluster.label(name, {"nvidia.com/gpu-driver-upgrade-state": "wait-for-jobs-required"})
    agent = join()
    assert agent.scrape().value("paused") == 0
    cluster.label(name, {f"{DEPLOY}dcgm-exporter": "paused-for-driver-upgrade"})
    agent.until(lambda page: page.value("paused"))
    assert "Paused for the GPU Operator" in agent.request("/page.json")[2].decode()
