"""From a fault to the Node, on a real API server."""

import json
import threading

from gpuward.sim.state import Fault
from tests.support import tools
from tests.support.agent import gpuward
from tests.support.cluster import (
    THEIR_TAINT,
    THEIRS,
    XID_79,
    let_it_reconcile,
    wait_for,
    wait_for_label,
)
from tests.support.tools import eventually


def test_xid_79_in_the_kernel_log_taints_the_node(node, cluster, name, join):
    node.add("h100", 2)
    agent = join()
    node.xid(1, 79, event=False)
    wait_for(cluster, name, [THEIR_TAINT, XID_79], "True")
    metadata = cluster.node(name)["metadata"]
    assert metadata["labels"]["gpuward.io/health"] == "failed"
    (fault,) = json.loads(metadata["annotations"]["gpuward.io/faults"])
    assert (fault["subject"], fault["action"]) == ("0000:3c:00", "reboot")
    assert "fallen off the bus" in fault["evidence"]
    assert agent.scrape().health() == ["healthy", "failed"]


def test_an_nvml_event_alone_taints_the_node(node, cluster, name, join):
    driver = node.add("a100", 1)
    join("host.kernel_log=none")
    driver.send_event(0, 8, 48)
    wait_for(cluster, name, [THEIR_TAINT, "gpuward.io/unhealthy=xid-48:NoSchedule"], "True")


def test_an_applications_xids_only_count(node, cluster, name, join):
    node.add("a100", 1)
    agent = join()
    wait_for_label(cluster, name, "validation", "passed")
    version = cluster.node(name)["metadata"]["resourceVersion"]
    for code in (13, 31, 31, 43, 45):
        node.xid(0, code, "pid=7, name=a): 79, b, Ch 1 caused by previous Xid 79")
    node.log("NVRM: Xid (PCI:0000:3b:00): 79, written by a program", priority=12)
    agent.until(lambda page: page.value("xids_total") == 5)
    let_it_reconcile(agent, cluster, name)
    page = agent.scrape()
    assert (page.value("xids_total"), page.value("xid_errors_total", xid=31)) == (5, 2)
    assert page.health() == ["healthy"]
    assert cluster.node(name)["metadata"]["resourceVersion"] == version


def test_a_lost_device_taints_until_it_answers(node, cluster, name, join):
    driver = node.add("a100", 2)
    join()
    driver.set_fault(0, Fault.LOST)
    wait_for(cluster, name, [THEIR_TAINT, "gpuward.io/unhealthy=device-lost:NoSchedule"], "True")
    driver.set_fault(0, Fault.NONE)
    wait_for(cluster, name, [THEIR_TAINT], "False")


def test_not_seeing_adds_no_taint(node, cluster, name, join):
    driver = node.add("a100", 2)
    agent = join("health.hang_timeout=2s")
    for index in (0, 1):
        driver.set_fault(index, Fault.HANG)
    wait_for(cluster, name, [THEIR_TAINT], "Unknown")
    let_it_reconcile(agent, cluster, name, cycles=16)  # Twice the timeout.
    assert (cluster.taints(name), agent.events("fault.")) == ([THEIR_TAINT], [])
    # Once its sibling answers, the hang is one device's own, and the same timeout does taint.
    driver.set_fault(0, Fault.NONE)
    hung = "gpuward.io/unhealthy=device-unresponsive:NoSchedule"
    wait_for(cluster, name, [THEIR_TAINT, hung], "True")


def test_a_restart_keeps_the_taint_and_a_reboot_lifts_it(node, cluster, name, join, tmp_path):
    node.add("a100", 1)
    agent = join()
    node.xid(0, 79)
    wait_for(cluster, name, [THEIR_TAINT, XID_79], "True")
    version = cluster.node(name)["metadata"]["resourceVersion"]
    agent.kill()
    for state in (node.folder / "state", tmp_path / "wiped"):
        agent = join(f"state_dir={state}", condition="True")
        agent.until(lambda page: page.faults() == [("0", "xid-79")])
        let_it_reconcile(agent, cluster, name)
        assert agent.stop() == 0
        assert cluster.node(name)["metadata"]["resourceVersion"] == version
    node.reboot()
    join()
    wait_for(cluster, name, [THEIR_TAINT], "False")


def test_another_writer_loses_no_taint(node, cluster, name, join):
    driver = node.add("a100", 2)
    # What only needs inspecting is not held against the card, however often it happens.
    join("sampling.interval=50ms", "health.overrides.device-lost={clear_after: 0, action: inspect}")
    written, done = [THEIRS], threading.Event()

    def write_taints():
        while not done.wait(0.01):
            found = cluster.node(name)
            taint = {"key": f"example.com/t{len(written)}", "effect": "NoSchedule"}
            patch = {
                "metadata": {"resourceVersion": found["metadata"]["resourceVersion"]},
                "spec": {"taints": [*found["spec"]["taints"], taint]},
            }
            if cluster.patch_node(name, patch) == 200:
                written.append(taint)

    writer = threading.Thread(target=write_taints)
    writer.start()
    try:
        while writer.is_alive() and len(written) < 40:
            for fault, condition in ((Fault.LOST, "True"), (Fault.NONE, "False")):
                driver.set_fault(0, fault)
                eventually(lambda c=condition: cluster.conditions(name)["GPUUnhealthy"] == c)
    finally:
        done.set()
        writer.join()
    assert len(written) >= 40
    assert cluster.node(name)["spec"]["taints"] == written


def test_observe_mode_sets_only_the_condition(node, cluster, name, join):
    node.add("a100", 1)
    join("quarantine.mode=Observe")
    node.xid(0, 79)
    wait_for(cluster, name, [THEIR_TAINT], "True")


def test_a_node_without_accelerators_is_left_alone(cluster, name, join):
    before = cluster.node(name)
    agent = join(condition=None)
    agent.until(lambda page: page.value("sink_up", sink="kubernetes"))
    let_it_reconcile(agent, cluster, name)
    assert cluster.node(name) == before


def test_the_taint_follows_once_the_node_exists(node, cluster, start_agent):
    node.add("a100", 1)
    agent = start_agent("node=late", f"kubernetes.kubeconfig={cluster.kubeconfig}")
    node.xid(0, 79)
    agent.until(lambda page: page.faults() and page.value("sink_errors_total") >= 2)
    cluster.create_node("late")
    wait_for(cluster, "late", [XID_79], "True")
    assert agent.log.count("set `node` or $NODE_NAME") == 1


def test_a_dead_api_server_delays_nothing_else(node, cluster, start_agent, tmp_path):
    node.add("a100", 1)
    dead = f"https://127.0.0.1:{tools.free_ports(1)[0]}"
    (tmp_path / "config").write_text(cluster.kubeconfig.read_text().replace(cluster.url, dead))
    agent = start_agent(f"kubernetes.kubeconfig={tmp_path / 'config'}")
    node.xid(0, 79)
    page = agent.until(lambda page: page.faults() and page.value("sink_errors_total") >= 3)
    assert (page.value("sink_up"), page.value("device_up")) == (0, 1)
    assert agent.stop() == 0
    assert agent.log.count("does not answer") == 1
    assert cluster.token not in agent.log


def test_the_users_own_kubeconfig_is_never_picked_up(node, cluster, name, start_agent):
    node.add("a100", 1)
    agent = start_agent(f"node={name}", env={"KUBECONFIG": str(cluster.kubeconfig)})
    node.xid(0, 79)
    assert not agent.until(lambda page: page.faults()).values("sink_up")
    assert cluster.taints(name) == [THEIR_TAINT]


def test_a_degraded_device_gets_the_soft_taint(node, cluster, name, join):
    gpu = node.add("a100", 1).devices[0]
    join()
    gpu.remap_pending = 1
    soft = "gpuward.io/degraded=row-remap-pending:PreferNoSchedule"
    wait_for(cluster, name, [THEIR_TAINT, soft], "False")
    gpu.remap_pending = 0
    wait_for(cluster, name, [THEIR_TAINT], "False")


def test_a_drill_taints_says_so_and_evicts_nobody(node, cluster, name, join):
    node.add("a100", 1)
    join("quarantine.effect=NoExecute")
    state = ("--set", f"state_dir={node.folder / 'state'}")
    gpuward("inject", "xid-79", *state)
    wait_for(cluster, name, [THEIR_TAINT, "gpuward.io/unhealthy=drill-xid-79:NoSchedule"], "True")
    assert "Drill" in [found["reason"] for found in cluster.node(name)["status"]["conditions"]]
    gpuward("clear", *state)
    wait_for(cluster, name, [THEIR_TAINT], "False")


def test_an_admins_override_lifts_the_taint(node, cluster, name, join):
    node.add("a100", 2)
    join()
    node.xid(0, 79)
    wait_for(cluster, name, [THEIR_TAINT, XID_79], "True")
    cluster.patch_node(name, {"metadata": {"annotations": {"gpuward.io/override": "true"}}})
    wait_for(cluster, name, [THEIR_TAINT], "True")
    cluster.patch_node(name, {"metadata": {"annotations": {"gpuward.io/override": None}}})
    wait_for(cluster, name, [THEIR_TAINT, XID_79], "True")
