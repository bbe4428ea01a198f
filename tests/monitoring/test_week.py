"""A week on call with a known truth, on a real control plane, Prometheus and Alertmanager.

It has 9 failures, 4 of them Xid 79, and is played once, with days of a few seconds. The report,
the answer about the job and the notifications must each tell exactly that.
"""

import contextlib
import json
import time
from collections import Counter

import pytest
from click.testing import CliRunner

from gpuward.cli import tool
from gpuward.daemon.admin.protocol import Clear, send
from gpuward.sim.state import Fault
from tests.support import jobs, tools
from tests.support.agent import gpuward
from tests.support.alerting import RULE_FILES, alertmanager
from tests.support.commands import prose
from tests.support.fleet import for_each
from tests.support.prometheus import prometheus
from tests.support.tools import eventually
from tests.support.week import GPUS, NAMESPACE, Machine, Week

pytestmark = pytest.mark.timeout(900)

CAUSES = {
    "xid-79": 4,
    "xid-48": 1,
    "xid-95": 1,
    "xid-119": 1,
    "row-remap-failed": 1,
    "card-condemned": 1,
}
NODES = ("gpu-01", "gpu-02", "gpu-03", "gpu-04")
PEERS_XIDS = [("gpu-01", 0, 31), ("gpu-01", 1, 43), ("gpu-03", 2, 45)]
ROUNDING = 0.01  # Of times, which are exported in milliseconds.


def together(*steps):
    for_each(lambda step: step(), steps)


def told_to_owners(week):
    notes = week.alertmanager.sent("workload-owners")
    return {alert["annotations"]["summary"] for note in notes for alert in note["alerts"]}


def monday(week, one, two, three, four):
    """A job on three nodes, of which one is capped, dies when a card falls off the bus."""
    workers = one, two, three
    for rank, machine in enumerate(workers):
        machine.run_pod(pod := f"train-worker-{rank}")
        jobs.create_pod(
            week.cluster, f"default/{pod}", machine.name, owner=("PyTorchJob", "train"), gpus=GPUS
        )
    for device in three.driver.devices:
        device.power_limit, device.power, device.core_clock = 400_000, 399_000, 1167
    four.driver.devices[3].utilization = 0  # Nobody uses it all week.
    for_each(Machine.switch_on, (*workers, four))
    for_each(Machine.until_in_service, (*workers, four))
    week.began = time.time()
    at_work = "count_over_time(gpuward_allocation_info[5m]) > 5"
    eventually(lambda: len(week.prometheus(at_work)) == len(workers) * GPUS, pause=0.2)

    with two.failing("xid-79", 3):
        two.node.xid(3, 79)
        two.driver.set_fault(3, Fault.LOST)
        for name, gpu, code in PEERS_XIDS:
            week.machines[name].node.xid(gpu, code)
    two.until('fault_active{reason="device-lost"}')
    eventually(lambda: len(told_to_owners(week)) == len(PEERS_XIDS), "word to the job's owner")
    for machine in workers:
        machine.run_pod(None)
    eventually(lambda: week.prometheus("gpuward_allocation_info") == [], pause=0.2)
    two.repair()


def tuesday_to_thursday(week, one, two, three, four):
    """Each node has troubles of its own, at the same time as the others."""

    def one_card_fails_twice():
        for code in (48, 79):
            one.xid(1, code)
            one.repair()

    def another_card_fails():
        two.xid(0, 95)
        two.repair()

    def a_drill_and_then_the_real_thing():
        state = f"state_dir={three.node.folder / 'state'}"
        assert gpuward("inject", "xid-79", "--device", 1, "--set", state).returncode == 0
        three.until("quarantine_applied")
        eventually(lambda: week.alertmanager.sent("drills"), "word of the drill")
        send(three.node.folder / "state", Clear())
        three.until("quarantine_applied", 0)
        three.xid(0, 79)
        three.repair()

    def three_different_cards_fail():
        for gpu, code in enumerate((79, 119)):
            four.xid(gpu, code)
            four.repair()
        with four.failing("row-remap-failed", 2):
            four.driver.devices[2].remap_failed = 1

    together(
        one_card_fails_twice,
        another_card_fails,
        a_drill_and_then_the_real_thing,
        three_different_cards_fail,
    )


def friday(week, one, two, three, four):
    """The condemned card is replaced, and a technician tries it in another node."""
    week.condemned = uuid, serial = four.card(2)

    def take_it_out():
        four.driver.replace_card(2, generation=9)
        four.driver.devices[2].remap_failed = 0

    def put_it_in():  # There it shows nothing wrong, so only its record can tell.
        device = one.driver.devices[2]
        device.uuid, device.serial = uuid.encode(), serial.encode()

    four.repair(take_it_out)
    with one.failing("card-condemned", 2):
        one.reboot(put_it_in)


@pytest.fixture(scope="module")
def week(cluster, tmp_path_factory):
    folder, ports = tmp_path_factory.mktemp("week"), tools.free_ports(len(NODES))
    with contextlib.ExitStack() as stack:
        manager = stack.enter_context(alertmanager(folder))
        alerting = {"alertmanagers": [{"static_configs": [{"targets": [manager.address]}]}]}
        targets = dict(zip(NODES, ports, strict=True))
        server = stack.enter_context(
            prometheus(folder, nodes=targets, rule_files=RULE_FILES, alerting=alerting)
        )
        cluster.create("/api/v1/namespaces", {"metadata": {"name": NAMESPACE}})
        week = Week(stack, cluster, server, manager)
        week.machines = {
            name: Machine(name, number, port, folder, week)
            for number, (name, port) in enumerate(targets.items(), 1)
        }
        for days in (monday, tuesday_to_thursday, friday):
            days(week, *week.machines.values())
        assert Counter(one.reason for one in week.failures) == CAUSES
        yield week


def fleet(week, *words, kubeconfig=None):
    where = [f"--kubeconfig={kubeconfig or week.cluster.kubeconfig}", f"--namespace={NAMESPACE}"]
    variables = {"GPUWARD_PROMETHEUS": week.prometheus.url}
    result = CliRunner().invoke(
        tool.gpuward, ["fleet", *words, *where], env=variables, catch_exceptions=False
    )
    print(result.stdout)
    return json.loads(result.stdout) if "--json" in words else prose(result.stdout)


def in_order(week):
    return sorted(week.failures, key=lambda one: (one.node, one.began_after))


def test_the_report_has_each_failure_once_and_what_it_cost(week):
    report = fleet(week, "report", f"--since={week.began}", "--json")
    assert {cause["reason"]: cause["failures"] for cause in report["causes"]} == CAUSES
    totals = report["totals"]
    counts = [totals[name] for name in ("incidents", "failures", "repairs", "still_open")]
    assert (counts, report["nodes"], report["devices"]) == ([9, 9, 8, 1], 4, 4 * GPUS)
    assert week.prometheus("sum(gpuward_incidents_total)") == [9]
    # All four may have been rebooting at once.
    unwatched = sum(gap["end"] - gap["start"] for gap in report["gaps"] if gap["start"])
    watched = report["end"] - report["start"] - unwatched
    assert totals["seconds_between_failures"] == pytest.approx(watched / 9, abs=ROUNDING)

    found = sorted(report["incidents"], key=lambda one: (one["node"], one["start"]))
    for told, truth in zip(found, in_order(week), strict=True):
        named = [told[name] for name in ("node", "reason", "uuid", "serial")]
        assert named == [truth.node, truth.reason, truth.uuid, truth.serial]
        assert truth.began_after - ROUNDING <= told["start"] <= truth.tainted_by
        if truth.ended_after:
            assert truth.ended_after <= told["end"] <= truth.returned_by
        else:
            assert (told["state"], told["end"]) == ("open", None)
        least = (truth.ended_after or report["end"]) - truth.tainted_by
        most = (truth.returned_by or report["end"]) - truth.began_after
        assert least <= told["device_hours_lost"] * 3600 / GPUS <= most + ROUNDING
    hit = [(one["node"], one["pods"]) for one in found if one["pods"]]
    assert hit == [("gpu-02", ["default/train-worker-1"])]


def test_the_report_names_the_offenders_and_the_card_to_return(week, tmp_path):
    report = fleet(week, "report", "--json")
    twice = week.machines["gpu-01"].card(1)
    assert [(one["uuid"], one["serial"], one["failures"]) for one in report["repeat_cards"]] == [
        (*twice, 2)
    ]
    assert [
        (one["node"], one["failures"], one["is_suspect"]) for one in report["repeat_nodes"]
    ] == [
        ("gpu-04", 3, True),
        ("gpu-01", 3, False),
        ("gpu-02", 2, False),
    ]
    assert [(one["node"], one["gpu"]) for one in report["idle"]["unused_devices"]] == [
        ("gpu-04", "3")
    ]
    assert "before-data" in {gap["kind"] for gap in report["gaps"]}

    def to_return(report):
        names = ("uuid", "serial", "reason", "condemned_on", "now_in", "sources")
        return [[card[name] for name in names] for card in report["cards_to_return"]]

    card = [*week.condemned, "row-remap-failed", "gpu-04", "gpu-01"]
    assert to_return(report) == [[*card, ["prometheus", "records"]]]
    alone = fleet(week, "report", "--json", kubeconfig=tmp_path / "none")
    assert to_return(alone) == [[*card, ["prometheus"]]]
    text = fleet(week, "report")
    assert "Failures 9 (9 incidents in all, 1 still open)" in text
    assert "xid-79 bus 4 4" in text


def test_the_job_died_of_one_card_and_one_node_held_it_back(week):
    answer, truth = fleet(week, "job", "default/train", "--json"), week.failures[0]
    assert (answer["verdict"], answer["nodes"]) == ("hardware", list(NODES[:3]))
    cause = [answer["cause"][name] for name in ("node", "gpu", "reason", "uuid", "serial")]
    assert cause == ["gpu-02", "3", "xid-79", truth.uuid, truth.serial]
    followed = {(one["node"], one["gpu"], one["reason"]) for one in answer["consequences"]}
    peers = {(node, str(gpu), f"xid-{code}") for node, gpu, code in PEERS_XIDS}
    assert followed == {*peers, ("gpu-02", "3", "device-lost")}
    (slow,) = answer["speeds"]["slow_nodes"]
    assert (slow["node"], slow["clock_hertz"], slow["power_limit_watts"]) == ("gpu-03", 1167e6, 400)
    told = {pod for pod, _ in jobs.pod_events(week.cluster, "default")}
    assert told == {f"train-worker-{rank}" for rank in range(3)}


def test_each_failure_paged_once_and_the_drill_paged_nobody(week):
    sent = week.alertmanager.sent
    pages = sorted(sent("platform-page"), key=lambda page: page["commonLabels"]["node"])
    firing = [page for page in pages if page["status"] == "firing"]
    for page, truth in zip(firing, in_order(week), strict=True):
        (alert,) = page["alerts"]
        about = alert["annotations"]
        assert about["summary"] == f"{truth.node}: GPU {truth.gpu} has failed: {truth.reason}"
        assert f"serial {truth.serial}" in about["description"]
        assert ("Job: default/train-worker-1" in about["description"]) == (
            truth is week.failures[0]
        )
        assert alert["labels"]["needs_person"] == "false"
    assert len(pages) - len(firing) == 8
    incidents = {one["id"] for one in fleet(week, "report", "--json")["incidents"]}
    assert {page["commonLabels"]["incident"] for page in pages} == incidents
    drills = [(note["status"], note["commonAnnotations"]["summary"]) for note in sent("drills")]
    assert drills == [
        (status, "gpu-03: GPU 1 is in a drill: xid-79") for status in ("firing", "resolved")
    ]
    assert sent("platform-ticket") == []
    assert told_to_owners(week) == {
        f"{node}: GPU {gpu} had Xid {code} while default/train-worker-{NODES.index(node)} held it"
        for node, gpu, code in PEERS_XIDS
    }
