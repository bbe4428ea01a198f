"""What both routing files promise of incidents, and what the second one pages for."""

import uuid

import pytest

from tests.monitoring.test_alerting import SAMPLES, alert
from tests.support.alerting import alertmanager
from tests.support.tools import eventually

PAGE, TICKET = "platform-page", "platform-ticket"
BY_SEVERITY, BY_NEED = "alertmanager.yaml", "alertmanager-by-need.yaml"


@pytest.fixture(scope="module")
def managers(tmp_path_factory):
    """A group's later news never comes within a test, so only a group of its own is heard of."""
    with (
        alertmanager(tmp_path_factory.mktemp("severity"), BY_SEVERITY, interval="1h") as first,
        alertmanager(tmp_path_factory.mktemp("need"), BY_NEED, interval="1h") as second,
    ):
        yield {BY_SEVERITY: first, BY_NEED: second}


@pytest.mark.parametrize("routing", [BY_SEVERITY, BY_NEED])
def test_a_second_incident_of_the_same_node_and_wave_is_told_at_once(managers, routing):
    manager, here = managers[routing], uuid.uuid4().hex
    names = ("DeviceFailed", "DeviceDegraded", "NetworkFailed", "NetworkDegraded")

    def told():
        notes = [*manager.sent(PAGE, cluster=here), *manager.sent(TICKET, cluster=here)]
        return [[(one["status"], one["labels"]["incident"]) for one in n["alerts"]] for n in notes]

    wanted = []
    for turn in ("first", "second"):
        manager.fire([alert(name, here, node=name, incident=turn + name) for name in names])
        wanted += [[("firing", turn + name)] for name in names]
        eventually(lambda wanted=wanted: sorted(told()) == sorted(wanted))


@pytest.mark.parametrize("routing", [BY_SEVERITY, BY_NEED])
def test_each_stopped_repair_is_a_page_of_its_own(managers, routing):
    manager, here = managers[routing], uuid.uuid4().hex
    for count, node in enumerate("ab", 1):
        manager.fire([alert("RepairStopped", here, node=node)])
        eventually(lambda count=count: len(manager.sent(PAGE, cluster=here)) == count)


def test_only_what_needs_a_person_pages(managers):
    manager, here = managers[BY_NEED], uuid.uuid4().hex
    manager.fire([alert(name, f"{here}-{name}") for name in SAMPLES])
    paging = {
        name
        for name in SAMPLES
        if manager.alerts(cluster=f"{here}-{name}")[0]["receivers"] == [{"name": PAGE}]
    }
    assert paging == {
        *("QuarantineWithheld", "BudgetExhausted", "TaintMissing", "FleetUnwatched"),
        *("RepairStopped", "RepairLeaseHeld", "RepairsHalted"),
    }
    for name in paging:
        eventually(lambda name=name: manager.sent(PAGE, cluster=f"{here}-{name}"), name)


def active(manager, cluster):
    found = manager.alerts(cluster=cluster)
    return sorted(
        (one["labels"]["alertname"].removeprefix("Gpuward"), one["labels"].get("node", ""))
        for one in found
        if one["status"]["state"] == "active"
    )


def test_each_node_that_goes_untainted_is_a_page_and_the_budget_is_no_further_one(managers):
    manager, here = managers[BY_NEED], uuid.uuid4().hex
    manager.fire([alert("DeviceFailed", here, node=node) for node in "abc"])
    for count, (name, node) in enumerate(
        [("QuarantineWithheld", "a"), ("QuarantineWithheld", "b"), ("TaintMissing", "c")], 1
    ):
        manager.fire([alert(name, here, node=node, cause="budget")])
        eventually(lambda count=count: len(manager.sent(PAGE, cluster=here)) == count)
    manager.fire([alert("BudgetExhausted", here)])
    eventually(lambda: ("BudgetExhausted", "") not in active(manager, here))


@pytest.mark.parametrize("routing", [BY_SEVERITY, BY_NEED])
def test_many_nodes_are_one_notification_that_hides_no_other_kind_of_failure(managers, routing):
    manager, here, bus = managers[routing], uuid.uuid4().hex, {"class": "bus"}
    nodes = [f"n{number}" for number in range(200)]
    manager.fire(
        [
            alert("ManyFailed", here, needs_person="true", **bus),
            *(alert("DeviceFailed", here, node=node, incident=node, **bus) for node in nodes),
            *(alert("TaintMissing", here, node=node) for node in nodes),
            alert("DeviceFailed", here, node="worn", **{"class": "memory"}),
            alert("DeviceFailed", here, node="later", wave="later", **bus),
        ]
    )
    wanted = [("DeviceFailed", "later"), ("DeviceFailed", "worn"), ("ManyFailed", "")]
    eventually(lambda: active(manager, here) == wanted)
    eventually(lambda: manager.sent(PAGE, cluster=here, alertname="GpuwardManyFailed"))
