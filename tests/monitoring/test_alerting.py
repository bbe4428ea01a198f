"""The shipped routing on a real Alertmanager, and the whole way from a fault to its page."""

import contextlib
import uuid

import pytest

from gpuward.sim.state import Fault
from tests.support.agent import gpuward
from tests.support.alerting import RULE_FILES, alertmanager, expectations
from tests.support.kubelet import devices, message, pod
from tests.support.prometheus import prometheus
from tests.support.tools import eventually

# Each alert with the labels that its rule really gives it, as the promtool tests hold.
SAMPLES = {
    name.removeprefix("Gpuward"): {"alertname": name, **expected[0]["exp_labels"]}
    for name, expected in reversed(expectations())
    if expected
}
# The first cases of these two are about components, and most tests here are about a GPU.
for name in ("DeviceFailed", "DeviceDegraded"):
    SAMPLES[name] |= {"device": "0000:3b:00", "component": None, "component_kind": None}
DISK = {"device": None, "component": "nvme0", "component_kind": "disk"}
RULE = {"device": None, "component": "node", "component_kind": "rule"}
SLOT, OTHER_SLOT = "0000:3b:00", "0000:3c:00"
RECEIVERS = {
    "DeviceFailed": "platform-page",
    "ManyFailed": "platform-page",
    "NetworkFailed": "platform-page",
    "FleetUnwatched": "platform-page",
    "RepairStopped": "platform-page",
    "RepairLeaseHeld": "platform-page",
    "RepairsHalted": "platform-page",
    "Drill": "drills",
    "ApplicationXid": "workload-owners",
    "DeviceIdle": "workload-owners",
}


@pytest.fixture(scope="module")
def manager(tmp_path_factory):
    with alertmanager(tmp_path_factory.mktemp("alertmanager")) as running:
        yield running


@pytest.fixture
def here():
    """A `cluster` label, which keeps each test's alerts apart."""
    return uuid.uuid4().hex


def alert(name, cluster, **changes):
    labels = SAMPLES[name] | {"cluster": cluster} | changes
    return {label: value for label, value in labels.items() if value}


def test_each_alert_reaches_its_receiver_and_no_other(manager, here):
    cases = [(name, {}, RECEIVERS.get(name, "platform-ticket")) for name in SAMPLES]
    cases.append(("ApplicationXid", {"namespace": None}, "platform-ticket"))
    manager.fire(
        [alert(name, f"{here}-{n}", **changes) for n, (name, changes, _) in enumerate(cases)]
    )
    for n, (name, _, receiver) in enumerate(cases):
        cluster = f"{here}-{n}"
        (found,) = manager.alerts(cluster=cluster)
        assert found["receivers"] == [{"name": receiver}], name
        eventually(lambda to=receiver, of=cluster: manager.sent(to, cluster=of), name)


def test_each_namespace_gets_its_own_notification(manager, here):
    manager.fire([alert("ApplicationXid", here, node="x", namespace=team) for team in "ab"])

    def sent(receiver):
        return manager.sent(receiver, cluster=here)

    eventually(lambda: len(sent("workload-owners")) == 2)
    assert {note["groupLabels"]["namespace"] for note in sent("workload-owners")} == {"a", "b"}


def test_a_switchs_reboot_is_one_page_and_a_gpu_that_fails_meanwhile_another(manager, here):
    manager.fire([alert("NetworkFailed", here, node=f"node-{n}") for n in range(200)])
    manager.fire([alert("DeviceFailed", here)])

    def pages():
        found = manager.sent("platform-page", cluster=here)
        return {page["groupKey"]: len(page["alerts"]) for page in found}

    eventually(lambda: sorted(pages().values()) == [1, 200])


def test_a_later_failure_is_a_page_of_its_own_and_does_not_repeat_the_first(manager, here):
    def pages():
        found = manager.sent("platform-page", cluster=here)
        return {
            (page["groupKey"], *(a["labels"]["node"] for a in page["alerts"])) for page in found
        }

    for count, name in enumerate(("first", "later"), 1):
        manager.fire([alert("DeviceFailed", here, node=name, wave=name)])
        eventually(lambda count=count: len(pages()) == count)
    assert sorted(nodes for _, *nodes in pages()) == [["first"], ["later"]]
    assert len({incident for incident, *_ in pages()}) == 2


LESSER = ["DeviceDegraded", "DeviceHot", "CorrectedEccRising", "DeviceIdle", "ApplicationXid"]


@pytest.mark.parametrize(
    ("source", "quieted", "spared"),
    [
        (
            ("DeviceFailed", {}),
            [*((name, {"device": SLOT}) for name in LESSER), ("AgentDown", {})],
            [
                ("DeviceHot", {"device": OTHER_SLOT}),
                ("DeviceHot", {"node": "b"}),
                ("DeviceFailed", {"device": "0000:3d:00"}),
                ("QuarantineWithheld", {}),
                ("Drill", {}),
                ("RepairStopped", {}),
                ("RepairLeaseHeld", {}),
                ("ReplacementNeeded", {}),
            ],
        ),
        (
            ("DeviceFailed", {"device": None}),
            [("AgentPaused", {})],
            [("QuarantineWithheld", {}), ("SinkFailing", {}), ("DeviceHot", {})],
        ),
        (
            ("DeviceFailed", DISK),
            [("DeviceDegraded", DISK)],
            [("DeviceDegraded", DISK | {"component": "nvme1"}), ("DeviceDegraded", {})],
        ),
        (("DeviceFailed", RULE), [("AgentDown", {})], [("DeviceDegraded", RULE)]),
        (
            ("NetworkFailed", {}),
            [("TaintMissing", {"node": "a"})],
            [("NetworkDegraded", {}), ("DeviceFailed", {"node": "b"})],
        ),
        (("ManyDegraded", {}), [("DeviceDegraded", {})], [("DeviceDegraded", {"class": "heat"})]),
        (("DeviceDegraded", {}), [("DeviceHot", {})], [("ApplicationXid", {}), ("Drill", {})]),
        (
            ("AgentStale", {"vendor": "nvidia"}),
            [("DeviceUnknown", {}), ("ValidationFailed", {})],
            [("DeviceUnknown", {"vendor": "hygon"}), ("ValidationFailed", {"node": "b"})],
        ),
        (
            ("BudgetExhausted", {}),
            [("QuarantineWithheld", {"cause": "budget"})],
            [("QuarantineWithheld", {"cause": "unchecked"}), ("DeviceFailed", {})],
        ),
        (
            ("LoadTestCannotRun", {}),
            [("TaintHeld", {"node": "a"}), ("ValidationStuck", {"node": "a"})],
            [("TaintHeld", {"node": "b"}), ("RepairStopped", {})],
        ),
        (("RepairLeaseHeld", {}), [("RepairsHalted", {})], [("RepairStopped", {})]),
        (("FleetUnwatched", {}), [("AgentDown", {})], [("DeviceFailed", {})]),
        (
            ("SinkFailing", {"sink": "otlp"}),
            [("SinkDropping", {"sink": "otlp"})],
            [("SinkDropping", {})],
        ),
    ],
)
def test_inhibition(manager, here, source, quieted, spared):
    for fate, cases in (("suppressed", quieted), ("active", [source, *spared])):
        manager.fire([alert(name, here, fate=fate, **changes) for name, changes in cases])
    manager.fire([alert(quieted[0][0], f"{here}-elsewhere", fate="active", **quieted[0][1])])

    def in_the_wrong_state():
        found = [*manager.alerts(cluster=here), *manager.alerts(cluster=f"{here}-elsewhere")]
        assert len(found) == len(quieted) + len(spared) + 2
        return [seen for seen in found if seen["status"]["state"] != seen["labels"]["fate"]]

    eventually(lambda: not in_the_wrong_state(), "only the lesser alerts to be inhibited")


def command(node, *words):
    result = gpuward(*words, "--set", f"state_dir={node.folder / 'state'}")
    assert result.returncode == 0, result.stderr


@contextlib.contextmanager
def watched(agent, manager, cluster, folder):
    """A Prometheus that runs the shipped rules on this agent, and tells the Alertmanager."""
    alerting = {
        "alertmanagers": [{"static_configs": [{"targets": [manager.address]}]}],
        "alert_relabel_configs": [{"target_label": "cluster", "replacement": cluster}],
    }
    with prometheus(folder, agent.port, rule_files=RULE_FILES, alerting=alerting) as query:
        eventually(lambda: query("count_over_time(gpuward:device:xids[1m]) > 1"), pause=0.2)
        eventually(lambda: query.api("alertmanagers")["activeAlertmanagers"])
        yield query


def test_from_a_fault_to_its_page_and_its_resolution(
    manager, here, node, start_agent, kubelet_says, tmp_path
):
    gpus = node.add("h100", 3)
    trainer = pod("trainer", devices("nvidia.com/gpu", gpus.devices[0].uuid.decode()))
    victim = pod("victim", devices("nvidia.com/gpu", gpus.devices[1].uuid.decode()))
    agent = start_agent(kubelet_says({"List": message(trainer, victim)}))
    agent.until(lambda page: page.allocations() and page.health() == ["healthy"] * 3)

    def sent(receiver):
        return manager.sent(receiver, cluster=here)

    def summaries(receiver):
        (first, *_) = eventually(lambda: sent(receiver), receiver)
        return [fired["annotations"]["summary"] for fired in first["alerts"]]

    with watched(agent, manager, here, tmp_path) as query:
        node.xid(0, 31)
        command(node, "inject", "xid-79", "--device", 2)
        assert summaries("workload-owners") == [
            "test-node: GPU 0 had Xid 31 while default/trainer held it"
        ]
        assert sent("workload-owners")[0]["groupLabels"]["namespace"] == "default"
        assert summaries("drills") == ["test-node: GPU 2 is in a drill: xid-79"]
        assert sent("platform-page") == []

        node.xid(1, 79)
        assert summaries("platform-page") == ["test-node: GPU 1 has failed: xid-79"]
        story = sent("platform-page")[0]["alerts"][0]["annotations"]["description"]
        card = gpus.devices[1]
        assert story.startswith(
            f"The GPU fell off the bus. Action: reboot. Card: serial {card.serial.decode()}, "
            f"{card.uuid.decode()}. Job: default/victim. Evidence: ["
        )
        gpus.set_fault(1, Fault.LOST)
        eventually(lambda: query('gpuward:fault{reason="device-lost"}'), pause=0.2)

        # With no `node` on `up`, the rules still know whose agent is down, and keep its alert.
        agent.stop()
        eventually(lambda: query('gpuward:agent:up{node="test-node"}') == [0], pause=0.2)
        assert query('ALERTS{alertname="GpuwardDeviceFailed"}') == [1]

        gpus.set_fault(1, Fault.NONE)
        node.reboot()
        start_agent(f"http.listen=127.0.0.1:{agent.port}")
        eventually(lambda: sent("platform-page")[-1]["status"] == "resolved", "the resolution")
        assert [page["status"] for page in sent("platform-page")] == ["firing", "resolved"]
        rules = [rule for group in query.api("rules")["groups"] for rule in group["rules"]]
        assert {rule["health"] for rule in rules} == {"ok"}


def test_a_silence_and_a_maintenance_tell_nobody_and_another_cards_fault_pages(
    manager, here, node, start_agent, tmp_path
):
    gpus = node.add("h100", 4)
    agent = start_agent("health.startup_grace=1s")
    agent.until(lambda page: page.value("validation_state", state="passed"))
    again = (f"http.listen=127.0.0.1:{agent.port}", "health.startup_grace=1s")

    def quiet_once(expression):
        """Only the reminder even counts down, in an evaluation that has seen this."""
        eventually(lambda: query(expression), expression, pause=0.2)
        (seen,) = query("vector(time())")
        eventually(lambda: query(f"timestamp(gpuward:agent:up) > {seen} + 1"), pause=0.2)
        assert query.rows('ALERTS{alertname!="GpuwardMaintenanceLong"}') == []

    def pull(index):
        gpus.set_fault(index, Fault.LOST)
        node.unplug(gpus, index)
        node.xid(index, 79)

    with watched(agent, manager, here, tmp_path) as query:
        command(node, "silence", "--device", 0, "--for", "1h", "--why", "its riser is on order")
        pull(0)
        quiet_once('gpuward_fault_silenced{reason="device-lost"}')

        command(node, "maintenance", "start", "--why", "new risers")
        pull(1)
        quiet_once('count(gpuward_fault_silenced{reason="device-lost"}) == 2')
        agent.stop()
        quiet_once("gpuward:agent:up == 0")

        for index in (0, 1):
            gpus.set_fault(index, Fault.NONE)
            node.plug(gpus, index)
        node.reboot()
        agent = start_agent(*again, "validation.settle=1h")
        command(node, "maintenance", "end")
        quiet_once('gpuward_validation_awaited{check="settle"}')
        assert query("last_over_time(ALERTS{alertstate='firing'}[1h])") == []

        node.xid(0, 79)
        node.xid(2, 79)
        (page, *_) = eventually(lambda: manager.sent("platform-page", cluster=here), "the page")
        assert [fired["annotations"]["summary"] for fired in page["alerts"]] == [
            "test-node: GPU 2 has failed: xid-79"
        ]
