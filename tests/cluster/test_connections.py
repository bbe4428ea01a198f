"""An API server that fails in part, connections that die, and two agents for one Node."""

import pytest

from tests.support.cluster import (
    RULES,
    THEIR_TAINT,
    THEIRS,
    XID_79,
    let_it_reconcile,
    wait_for,
    wait_for_label,
)
from tests.support.tools import eventually

XID_48 = "gpuward.io/unhealthy=xid-48:NoSchedule"


@pytest.fixture
def join_by_proxy(join, proxy):
    return lambda *more, **how: join(f"kubernetes.kubeconfig={proxy.kubeconfig}", *more, **how)


@pytest.mark.parametrize(
    "failing",
    ["resourceslices", "GET /apis/resource.k8s.io", "devicetaintrules", f"POST {RULES}"],
)
def test_a_failing_dra_api_holds_no_taint_back(
    node, cluster, name, join_by_proxy, proxy, command, failing
):
    cluster.offer(name, {"gpu-0": {"uuid": node.add("a100", 1).devices[0].uuid.decode()}})
    proxy.failing = failing
    agent = join_by_proxy()
    node.xid(0, 48)
    wait_for(cluster, name, [THEIR_TAINT, XID_48], "True")
    eventually(lambda: "HTTP 500" in agent.log)
    assert failing.startswith("POST") or agent.problem("HTTP 500")
    command("clear")
    wait_for(cluster, name, [THEIR_TAINT], "False")
    eventually(lambda: cluster.slots(name) == [])


def test_a_watch_survives_odd_lines_and_resumes(node, cluster, name, join_by_proxy, proxy):
    node.add("a100", 1)
    agent = join_by_proxy()
    wait_for_label(cluster, name, "validation", "passed")
    odd_lines = (None, b"<html>", b"[]", b'{"type": "MODIFIED", "object": {"kind": "Status"}}')
    for number, odd in enumerate(odd_lines):
        proxy.odd_lines["/api/v1/nodes"] = odd
        proxy.cause(None)
        cluster.label(name, {"gpuward.io/health": f"tampered-{number}"})
        wait_for_label(cluster, name, "health", "healthy")
    agent.until(lambda page: page.value("sink_up") and page.value("sink_errors_total") >= 3)
    lists = [path for _, path in proxy.requests if "/nodes?" in path and "watch=" not in path]
    assert len(lists) == 1


@pytest.mark.parametrize("trouble", ["failing", "empty"])
def test_it_polls_while_no_watch_works(node, cluster, name, join_by_proxy, proxy, command, trouble):
    node.add("a100", 2)
    cluster.set_capacity(name, {"nvidia.com/gpu": 2})
    agent = join_by_proxy()
    wait_for_label(cluster, name, "validation", "passed")
    node.xid(0, 79)
    wait_for(cluster, name, [THEIR_TAINT, XID_79], "True")
    proxy.failing = "watch=true" if trouble == "failing" else None
    proxy.cause(trouble)
    agent.until(lambda page: page.value("sink_up") == 0)
    cluster.set_capacity(name, {"nvidia.com/gpu": 0})
    agent.until(lambda page: not page.select("node_capacity_devices"))
    command("clear")
    agent.awaiting("capacity")
    assert (agent.scrape().value("sink_up"), cluster.taints(name)) == (0, [THEIR_TAINT, XID_79])
    cluster.set_capacity(name, {"nvidia.com/gpu": 2})
    wait_for(cluster, name, [THEIR_TAINT], "False")


def test_connections_that_fall_silent(node, cluster, name, join_by_proxy, proxy, command):
    gpu = node.add("a100", 2).devices[1]
    agent = join_by_proxy()
    wait_for_label(cluster, name, "validation", "passed")
    proxy.fall_silent()
    command("fleet", "observe")
    gpu.remap_pending = 1
    wait_for_label(cluster, name, "health", "degraded")
    node.xid(0, 79)
    wait_for(cluster, name, [THEIR_TAINT], "True")
    assert agent.scrape().select("quarantine_mode", mode="observe")
    cluster.label(name, {"nvidia.com/gpu-driver-upgrade-state": "pod-restart-required"})
    eventually(lambda: agent.scrape().value("paused"), timeout=120, pause=1)
    assert (agent.scrape().value("sink_errors_total") > 0, cluster.taints(name)) == (
        True,
        [THEIR_TAINT],
    )


def test_no_taint_is_added_while_the_switch_cannot_be_read(
    node, cluster, name, join_by_proxy, proxy
):
    node.add("a100", 2).devices[1].remap_pending = 1
    proxy.failing = "configmaps"
    agent = join_by_proxy()
    node.xid(0, 79)
    agent.until(lambda page: page.value("quarantine_withheld", cause="unchecked"))
    wait_for(cluster, name, [THEIR_TAINT], "True")
    assert agent.scrape().value("sink_up") == 0
    proxy.failing = None
    eventually(lambda: len(cluster.taints(name)) == 3)


def test_of_two_agents_one_writes_until_it_dies(node, cluster, name, join, proxy, tmp_path):
    node.add("a100", 1)
    first = join("host.kernel_log=none")
    wait_for_label(cluster, name, "validation", "passed")
    second = join(f"state_dir={tmp_path / 'other'}", f"kubernetes.kubeconfig={proxy.kubeconfig}")
    assert "does not write" in second.problem("Another agent")
    asked = proxy.writes
    let_it_reconcile(second, cluster, name)
    assert proxy.writes == asked  # They agree, so neither has anything to ask.
    node.xid(0, 79, event=False)
    second.until(lambda page: page.faults() and page.value("sink_up") == 0)
    eventually(lambda: len(proxy.writes) > len(asked), "its next question")
    assert cluster.node(name)["spec"]["taints"] == [THEIRS]
    assert first.json("/api/v1/status")["problems"] == []
    first.kill()
    wait_for(cluster, name, [THEIR_TAINT, XID_79], "True")
    second.until(lambda page: page.value("sink_up"))
    back = join("host.kernel_log=none", condition=None)
    back.problem("Another agent")
    assert cluster.taints(name) == [THEIR_TAINT, XID_79]


def test_a_takeover_keeps_what_only_the_dead_writer_saw(node, cluster, name, join, tmp_path):
    node.add("a100", 1)
    first = join()
    second = join(f"state_dir={tmp_path / 'other'}", "host.kernel_log=none")
    second.problem("Another agent")
    node.xid(0, 79, event=False)
    wait_for(cluster, name, [THEIR_TAINT, XID_79], "True")
    first.kill()
    second.until(lambda page: page.faults() and page.value("sink_up"))
    assert cluster.taints(name) == [THEIR_TAINT, XID_79]
