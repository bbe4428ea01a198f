"""From a fault back to work with no person, under the chart's RBAC and admission policies."""

import pytest

from tests.support.agent import RunningAgent
from tests.support.cluster import LEASES, THEIR_TAINT
from tests.support.fleet import for_each
from tests.support.repairing import (
    ACTING,
    NAMESPACE,
    Machine,
    cluster_with_the_chart,
    node_history,
    phase_of,
    repair_leases,
    set_fleet_size,
)
from tests.support.tools import eventually

TAINTED = [THEIR_TAINT, "gpuward.io/unhealthy=xid-48:NoSchedule"]
WITH_A_LOAD_TEST = "validation.load_test=required"


@pytest.fixture(scope="module")
def cluster():
    with cluster_with_the_chart() as running:
        yield running


@pytest.fixture
def machine(cluster, tmp_path):
    """Makes machines. Afterwards the cluster is empty, and has refused the agents nothing."""
    set_fleet_size(cluster, 3)
    since = len(cluster.audited(NAMESPACE, "gpuward"))
    made = []

    def make(name, *settings, **options):
        made.append(Machine(cluster, name, tmp_path, *settings, **options))
        return made[-1]

    yield make
    try:
        for_each(Machine.close, made)
    finally:
        print(*(one.log()[-8000:] for one in made), sep="\n")
        for path in ("/api/v1/nodes", LEASES(NAMESPACE)):
            cluster.request("DELETE", path)
    requests = cluster.audited(NAMESPACE, "gpuward")[since:]
    assert [
        one for one in requests if one.get("responseStatus", {}).get("code") in (403, 422)
    ] == []


def story(agent):
    kinds = ("fault.", "quarantine.", "repair.", "loadtest.")
    return [kind for kind, _ in agent.events() if kind.startswith(kinds)]


def test_a_fault_goes_through_taint_eviction_reset_load_test_and_return(cluster, machine):
    one = machine("busy", WITH_A_LOAD_TEST)
    one.add_kubelet()
    agent = one.switch_on().until_in_service().agent
    one.run_pod("trainer", gpu=0)
    one.run_pod("neighbour", gpu=1)
    one.run_pod("web")
    agent.until(lambda page: len(page.allocations()) == 2)
    before = len(story(agent))

    one.node.xid(0, 48)
    eventually(lambda: one.is_evicted("trainer"), "the eviction")
    assert (cluster.taints("busy"), repair_leases(cluster)) == (TAINTED, ["busy"])
    agent.let_pass(cycles=4)
    assert one.calls("reset") == [], "the pod has its grace, and still holds the card"
    one.end_pod("trainer")

    one.until_repaired().assert_nothing_is_left()
    (reset,) = one.node.repairs.calls("reset")
    assert (reset.card, reset.clients, one.calls("reboot")) == (one.uuid(0), 0, [])
    assert not one.is_evicted("neighbour")
    assert not one.is_evicted("web")
    told = story(agent)[before:]
    in_order = ["fault.raised", "repair.started", "loadtest.finished", "quarantine.lifted"]
    assert [kind for kind in told if kind in in_order] == in_order
    _, tested = agent.events("loadtest.")[-1]
    assert (tested["uuid"], tested["result"]) == (one.uuid(0), "passed")
    page = agent.scrape()
    acts = {labels["act"]: count for labels, count in page.select("repair_acts_total")}
    assert acts == {"evict": 1, "reset": 1, "reboot": 0}
    assert page.value("repair_outcomes_total", outcome="repaired") == 1


@pytest.mark.parametrize("loses_state", [False, True], ids=["state kept", "state lost"])
def test_a_failed_reset_leads_to_exactly_one_reboot(cluster, machine, loses_state):
    one = machine("diskless" if loses_state else "stubborn").switch_on().until_in_service()
    one.node.repairs.set_behaviour("reset", "fails")
    one.run_pod("cache")
    one.node.xid(0, 48)

    eventually(lambda: one.is_evicted("cache"), "the eviction of every pod")
    assert (one.calls("reset"), one.calls("reboot")) == ([one.uuid(0)], [])
    one.end_pod("cache")
    eventually(lambda: one.calls("reboot"), "the reboot command")
    assert (cluster.taints(one.name), repair_leases(cluster)) == (TAINTED, [one.name])
    one.reboot(loses_state=loses_state)

    one.until_repaired().assert_nothing_is_left()
    assert (len(one.calls("reset")), len(one.calls("reboot"))) == (1, 1)
    assert one.agent.scrape().value("repair_acts_total", act="reboot") == 1


def test_a_standby_that_takes_over_repeats_no_act_of_the_last_writers(cluster, machine, tmp_path):
    one = machine("shared").switch_on().until_in_service()
    standby = RunningAgent(tmp_path / "standby.log", [*one.settings, f"state_dir={tmp_path}/other"])
    one.callback(standby.stop)
    standby.wait_until_ready()
    one.node.repairs.set_behaviour("reset", "fails")
    one.node.xid(0, 48)
    eventually(lambda: one.calls("reboot"), "the reboot command")
    assert standby.events("repair.") == []

    one.switch_off()
    # Removing the claim only saves the wait for its answer.
    cluster.patch_node("shared", {"metadata": {"annotations": {"gpuward.io/writer": None}}})
    eventually(lambda: standby.json("/api/v1/status")["repair"], "the takeover")
    standby.let_pass(cycles=4)
    assert (one.phase(), repair_leases(cluster)) == ("rebooting", ["shared"])
    assert (len(one.calls("reset")), len(one.calls("reboot"))) == (1, 1)


def test_a_card_that_fails_its_load_test_ends_at_the_hand_over(cluster, machine):
    one = machine("worn", WITH_A_LOAD_TEST).switch_on().until_in_service()
    one.driver.under_load(0).flip_bit()
    one.node.xid(0, 48)

    eventually(lambda: cluster.conditions("worn").get("GPUReplacementNeeded") == "True")
    eventually(lambda: repair_leases(cluster) == [], "the Lease to be given back")
    one.agent.let_pass(cycles=8)
    assert (one.phase(), one.calls("reset"), one.calls("reboot")) == (
        "handed-over",
        [one.uuid(0)],
        [],
    )
    assert cluster.taints("worn")[-1].startswith("gpuward.io/unhealthy=")
    page = one.agent.scrape()
    assert ("0", "load-test-failed") in page.faults()
    assert page.value("repair_replacement_needed") == 1

    one.switch_off()
    one.driver.replace_card(0)
    one.driver.under_load(0).mend()
    one.node.power_cycle()
    one.switch_on().until_in_service().assert_nothing_is_left()


def test_the_one_failed_node_of_a_cluster_of_three_is_repaired(cluster, machine):
    """Its taint uses up the whole budget, which is no sign of a shared cause."""
    for name in ("second", "third"):
        cluster.create_node(name, labels={"gpuward.io/health": "healthy"})
    one = machine("first").switch_on().until_in_service()
    one.node.xid(1, 48)
    one.until_repaired().assert_nothing_is_left()
    assert (one.calls("reset"), one.calls("reboot")) == ([one.uuid(1)], [])


def test_when_20_of_50_nodes_fail_at_once_all_are_repaired_a_few_at_a_time(cluster, machine):
    """The default budget taints only 5 at first, and the others take the slots that they free."""
    most = 3
    set_fleet_size(cluster, 50)
    for number in range(20, 50):
        cluster.create_node(f"gpu-{number}", labels={"gpuward.io/health": "healthy"})
    settings = (f"repair.max_nodes={most}", "sampling.interval=500ms")
    failing = [machine(f"gpu-{number:02}", *settings, gpus=1) for number in range(20)]
    for_each(lambda one: one.switch_on().until_in_service(), failing)

    def phases():
        return [phase_of(node) for node in cluster.items("/api/v1/nodes")]

    with node_history(cluster) as versions:
        for one in failing:
            one.node.repairs.set_behaviour("reset", "hangs")
        for one in failing:
            one.node.xid(0, 48)
        eventually(lambda: phases().count("resetting") == most and "queued" in phases(), pause=0.2)
        eventually(lambda: sum(len(one.calls("reset")) for one in failing) >= most)
        assert [one.name for one in failing if one.calls("reset")] == repair_leases(cluster)
        for one in failing:
            one.node.repairs.set_behaviour("reset", "works")
        for one in failing:
            one.until_repaired(timeout=200)

    now, at_once, repaired = {}, set(), set()
    for node in versions:
        now[node["metadata"]["name"]] = phase_of(node)
        acting = {name for name, phase in now.items() if phase in ACTING}
        at_once.add(len(acting))
        repaired |= acting
    assert (max(at_once), repaired) == (most, {one.name for one in failing})
    for one in failing:
        one.assert_nothing_is_left()
        assert (one.calls("reset"), one.calls("reboot")) == ([one.uuid(0)], [])
    assert cluster.leases(NAMESPACE) == []
