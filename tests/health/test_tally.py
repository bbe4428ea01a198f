"""Each incident is counted once, whatever is learnt of it later."""

import pytest
from msgspec.structs import replace

from gpuward.health import machine, tally
from gpuward.health.catalogue import Catalogue, listed_class, reasons
from gpuward.model.readings import SampleStatus
from gpuward.outputs import incident_series
from tests.health.test_components import DOWN, PORT, UP, Node
from tests.health.test_incidents import RECOVERY, fall_off_the_bus, heal_and_reboot
from tests.support.bench import Bench


@pytest.fixture
def bench():
    return Bench(4).run(3)


def totals(bench):
    return bench.state.memory.totals


def series(bench, name):
    found = incident_series.of_recent([card.device for card in bench.cards], bench.state)
    return [(labels, value) for metric, labels, value in found if metric.name == name]


def test_every_fault_that_can_make_an_incident_has_a_class():
    entries = [Catalogue()[reason] for reason in reasons()]
    grave = [entry.reason for entry in entries if entry.by_line or entry.severity != "notice"]
    assert [reason for reason in grave if not listed_class(reason)] == []


def test_an_incident_is_shown_until_an_hour_after_its_end_and_counted_for_good(bench):
    began = bench.now.wall
    fall_off_the_bus(bench, 1)
    ((labels, value),) = series(bench, "incident_info")
    assert value == began
    wanted = {"reason": "xid-79", "action": "reboot", "uuid": "U-G1", "serial": "G1", "gpu": "1"}
    assert wanted.items() <= labels.items()
    assert (len(series(bench, "incident_active")), totals(bench)) == (1, {"bus": 1})

    heal_and_reboot(bench)
    assert series(bench, "incident_info") == [(labels, began)]
    assert series(bench, "incident_active") == []
    ((_, ended),) = series(bench, "incident_end_timestamp_seconds")
    assert began + 300 < ended < bench.now.wall

    bench.now = bench.now._replace(wall=bench.now.wall + 86400)  # It was switched off for a day.
    bench.reboot()
    assert series(bench.run(600, step=60), "incident_info") == [(labels, began)]
    assert series(bench.run(600, step=60), "incident_info") == []
    assert totals(bench) == {"bus": 1}


def test_a_symptom_that_comes_first_is_counted_in_the_class_of_its_cause(bench):
    fall_off_the_bus(bench, 1, siblings_first=True)
    assert totals(bench.run(20)) == {"bus": 1}


def test_a_symptom_with_no_cause_is_counted_even_if_the_node_reboots_at_once(bench):
    bench.xid(0, 154, RECOVERY(2))
    assert totals(heal_and_reboot(bench)) == {"other": 1}


def test_a_graver_cause_leaves_the_incident_in_its_class(bench):
    bench.xid(0, 63)
    bench.run(30).xid(0, 119)
    ((labels, _),) = series(bench.run(30), "incident_info")
    assert (labels["reason"], labels["class"]) == ("xid-119", "memory")
    assert totals(bench) == {"memory": 1}


@pytest.mark.parametrize(("cards", "incidents"), [(1, 1), (2, 2), (3, 1), (4, 1)])
def test_cards_that_fall_one_after_another_are_never_counted_too_high(bench, cards, incidents):
    seen = set()
    for index in range(cards):
        bench.xid(index, 79)
        bench.cards[index].status = SampleStatus.LOST
        seen |= {labels["incident"] for labels, _ in series(bench.run(2), "incident_info")}
    seen |= {labels["incident"] for labels, _ in series(bench.run(20), "incident_info")}
    assert (len(seen), totals(bench)) == (incidents, {"bus": incidents})


def test_a_fault_that_comes_back_after_clear_or_a_silence_counts_once(bench):
    bench.cards[0]["row_remap_failed"] = 1
    bench.run(5).clear()
    bench.run(5).silence(seconds=7200)
    assert series(bench.run(7000, step=100), "incident_active") == []
    assert bench.run(400, step=100).faults == ["row-remap-failed"]
    assert (len(series(bench, "incident_info")), totals(bench)) == (1, {"memory": 1})


def test_a_fault_that_takes_a_minute_to_come_back_after_clear_counts_once(bench):
    bench.cards[0]["throttle_active hw_thermal"] = 1
    bench.run(70).clear()
    assert (bench.run(70).faults, totals(bench)) == (["thermal-slowdown"], {"heat": 1})


@pytest.mark.parametrize("severity", ["degraded", "failed"])
def test_a_port_that_is_still_down_after_clear_counts_once(severity):
    node = Node(severity=severity, raise_after=10)
    node.watch({PORT: DOWN}, 15).clear()
    assert node.run(5).watch({PORT: DOWN}, 15).faults == ["port-down"]
    node.clear()
    assert node.watch({PORT: UP}).state.memory.cases == {}
    assert totals(node) == {"other": 1}


def test_drills_notices_and_silenced_faults_do_not_count(bench):
    bench.inject("xid-79", 0, 60)
    bench.xid(1, 13)
    bench.silence("xid-119")
    bench.xid(2, 119)
    assert (series(bench.run(20), "incident_info"), totals(bench)) == ([], {})


@pytest.mark.parametrize("has_rebooted", [False, True])
@pytest.mark.parametrize("seconds_before_the_node", [0, 5])
def test_what_the_node_recalls_after_a_wipe_is_not_counted_again(
    bench, has_rebooted, seconds_before_the_node
):
    bench.cards[0]["row_remap_failed"] = 1
    ((before, _),) = series(bench.run(5), "incident_info")
    faults = list(bench.run(100).verdict.faults)
    boot_id = f"boot-{int(has_rebooted)}"
    bench.state = machine.start(None, boot_id, bench.policy, bench.now, has_a_node=True).state
    assert incident_series.totals_of(bench.run(seconds_before_the_node).state) is None
    bench.change(machine.recall, faults, None)
    ((after, _),) = series(bench.run(20), "incident_info")
    assert (after, incident_series.totals_of(bench.state)) == (before, {})
    assert bench.failures == [1, 0, 0, 0]


def test_a_node_that_cannot_be_read_holds_the_count_up_only_briefly(bench):
    bench.state = machine.start(None, "boot-0", bench.policy, bench.now, has_a_node=True).state
    bench.run(3).xid(0, 119)
    assert incident_series.totals_of(bench.run(tally.NODE_WAIT).state) == {"firmware": 1}


def test_a_cloned_disk_brings_no_incidents_along():
    bench = Bench(2, node="theirs").run(3)
    bench.xid(0, 119)
    bench.policy = replace(bench.policy, node="ours")
    for index in range(2):
        bench.replace_card(index)
    bench.reboot()
    assert (series(bench.run(20), "incident_info"), totals(bench)) == ([], {})


def test_a_clone_that_fails_before_any_card_answers_has_an_incident_of_its_own():
    bench = Bench(2, node="theirs").run(3)
    bench.xid(0, 79)
    bench.policy = replace(bench.policy, node="ours")
    bench.reboot()
    bench.xid(1, 154, "GPU recovery action changed from 0x0 (None) to 0x2 (Required)")
    assert len(bench.incidents) == 2
    for index in range(2):
        bench.replace_card(index)
    assert sum(totals(bench.run(20)).values()) == 1


def test_an_incident_keeps_its_device_while_a_new_card_takes_the_slot(bench):
    bench.cards[2]["row_remap_failed"] = 1
    slot = bench.run(3).cards[2].key
    bench.replace_card(2)
    bench.cards[3].status = SampleStatus.STARTING  # The old card may yet turn up there.
    bench.reboot()
    assert bench.run(2).faults == ["row-remap-failed"]
    assert [labels["device"] for labels, _ in series(bench, "incident_info")] == [slot]
