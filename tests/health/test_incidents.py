"""One cause is one incident, charged to the card that caused it."""

import re
import shlex

import pytest
from msgspec.structs import replace

from gpuward.health.lifecycle import MOST_FAULTS
from gpuward.model.events import fault_data
from gpuward.model.readings import SampleStatus
from tests.support.bench import Bench

DAY = 86400
RECOVERY = "GPU recovery action changed from 0x0 (None) to {:#x} (Required)".format


@pytest.fixture
def bench():
    return Bench(4).run(3)


def fall_off_the_bus(bench, index, *, siblings_first=False):
    """The driver then asks every GPU for a reboot."""
    steps = [
        lambda: (bench.xid(index, 79), setattr(bench.cards[index], "status", SampleStatus.LOST)),
        lambda: [
            (bench.xid(other, 154, RECOVERY(2)), card.__setitem__("recovery_action", 2))
            for other, card in enumerate(bench.cards)
        ],
    ]
    for step in reversed(steps) if siblings_first else steps:
        step()
        bench.run(3)


def heal_and_reboot(bench):
    for card in bench.cards:
        card.heal()
    bench.reboot()
    return bench.run(10)


@pytest.mark.parametrize("siblings_first", [False, True])
def test_a_lost_gpu_and_all_that_follows_is_one_incident(bench, siblings_first):
    fall_off_the_bus(bench, 2, siblings_first=siblings_first)
    (incident,) = bench.verdict.incidents
    assert (incident.reason, incident.uuid, incident.action) == ("xid-79", "U-G2", "reboot")
    assert (set(incident.faults), bench.failures) == (set(bench.verdict.faults), [0, 0, 1, 0])
    assert {fault_data(event, None)["incident"] for event in bench.events} == {incident.id}
    bench.restart()
    assert bench.run(3).verdict.incidents == (incident,)


def test_a_double_bit_error_is_one_incident_with_the_gravest_action_first(bench):
    card = bench.cards[0]
    for code in (48, 63, 95, 64, 79):
        bench.xid(0, code)
    bench.xid(0, 154, RECOVERY(1))
    for flag in ("ecc_errors_total uncorrected", "recovery_action", "row_remap_failed"):
        card[flag] = 1
    (incident,) = bench.run(3).verdict.incidents
    assert (incident.reason, incident.action, bench.failures[0]) == ("xid-48", "replace", 1)
    assert [fault.action for fault in incident.faults[:3]] == ["replace", "reboot", "reset"]
    assert incident.way_out.startswith("Replace the card.")
    data = fault_data(bench.events[-1], None)
    assert (data["incident_reason"], data["incident_action"]) == ("xid-48", "replace")
    assert "--gpu-reset" not in data["message"]


def test_two_cards_that_fail_together_are_two_incidents(bench):
    bench.xid(0, 48)
    fall_off_the_bus(bench, 2)
    assert bench.incidents == [("xid-48", "reboot"), ("xid-79", "reboot")]
    assert bench.failures == [1, 0, 1, 0]


def test_an_old_lesser_fault_does_not_swallow_later_failures(bench):
    bench.cards[0]["throttle_active hw_power_brake"] = 1
    for failures in (1, 2):
        bench.run(1000, step=10).xid(0, 119)
        assert (len(bench.incidents), bench.failures[0]) == (2, failures)
        bench.clear("xid-119")


def test_of_two_incidents_on_a_card_each_is_cleared_by_its_own_commands(bench):
    bench.cards[0]["throttle_active hw_power_brake"] = 1
    bench.run(1000, step=10).xid(0, 48)
    bench.xid(0, 95)
    grave, lesser = bench.verdict.incidents
    clears = re.compile(r"`gpuward clear (\S+) --device U-G0`")
    assert "clear --device" not in grave.way_out + lesser.way_out
    assert clears.findall(lesser.way_out) == [lesser.reason]
    assert set(clears.findall(grave.way_out)) == {"xid-48", "xid-95"}
    bench.clear("xid-48")
    bench.clear("xid-95")
    (left,) = bench.verdict.incidents
    assert (left.id, "`gpuward clear --device U-G0`" in left.way_out) == (lesser.id, True)


def test_a_request_for_a_reboot_is_nobodys_fault(bench):
    for _ in range(4):
        for card in bench.cards:
            card["recovery_action"] = 2
        assert bench.run(3).incidents == [("recovery-reboot", "reboot")]
        assert heal_and_reboot(bench).verdict.node == "healthy"
    assert bench.failures == [0] * 4


def test_only_the_card_that_keeps_falling_off_is_condemned(bench):
    for _ in range(3):
        fall_off_the_bus(bench, 3)
        heal_and_reboot(bench)
    assert (bench.health, bench.failures) == (["healthy"] * 3 + ["failed"], [0, 0, 0, 3])
    assert bench.incidents == [("xid-79", "replace")]
    bench.replace_card(3)
    assert heal_and_reboot(bench).verdict.node == "healthy"


def test_a_clear_that_mended_nothing_is_no_repair(bench):
    bench.cards[0]["recovery_action"] = 1
    (first,) = bench.run(3).verdict.incidents
    for _ in range(4):
        bench.clear()
        assert [(incident.id, incident.action) for incident in bench.run(5).verdict.incidents] == [
            (first.id, "reset")
        ]
    assert (bench.failures[0], bench.state.memory.cards["U-G0"].repairs) == (1, ())
    bench.cards[0].heal()
    assert (bench.run(5).faults, len(bench.state.memory.cards["U-G0"].repairs)) == ([], 1)


@pytest.mark.parametrize(("days_apart", "health"), [(5, "failed"), (20, "healthy")])
def test_a_card_that_keeps_coming_and_going_stays_out(bench, days_apart, health):
    card = bench.cards[1]
    for _ in range(3):
        bench.tick(days_apart * DAY)
        card.status = SampleStatus.LOST
        assert bench.run(5).health[1] == "failed"
        card.heal()
        bench.run(30)
    assert (bench.health[1], bench.failures[1]) == (health, 3)


def test_drills_are_incidents_of_their_own(bench):
    bench.inject("xid-79", 0, 60)
    bench.xid(0, 48)
    assert [(incident.reason, incident.drill) for incident in bench.verdict.incidents] == [
        ("xid-48", False),
        ("xid-79", True),
    ]


@pytest.mark.parametrize(("uuid", "name"), [("U-G1", "U-G1"), ("", "0000:11:00")])
def test_every_command_names_its_own_card(uuid, name):
    bench = Bench()
    bench.cards[1].become(uuid=uuid)
    bench.xid(1, 119)  # Before the card has said who it is.
    way_out = bench.run(3).verdict.incidents[0].way_out
    commands = [shlex.split(text) for text in re.findall("`(.*?)`", way_out)]
    assert ["nvidia-smi", "--gpu-reset", "-i", uuid or "0000:11:00.0"] in commands
    clears = [command for command in commands if "clear" in command]
    assert clears == [["gpuward", "clear", "--device", name]] * 2


def test_a_dcu_is_never_told_to_use_nvidias_tool():
    bench = Bench(0, 1, overrides={"dcu-ecc-uncorrected": {"action": "reset"}}).run(3)
    bench.cards[0]["ecc_errors_total uncorrected"] = 1
    assert "nvidia-smi" not in bench.run(3).verdict.faults[0].way_out


def test_lines_on_thousands_of_addresses_crowd_out_no_device(bench):
    for number in range(5000):
        bench.line(f"NVRM: Xid (PCI:{number // 256 + 1:04x}:{number % 256:02x}:00): 48, text")
    memory = bench.state.memory
    assert (len(memory.faults), len(memory.cases)) == (MOST_FAULTS, MOST_FAULTS)
    assert max(len(memory.counts), len(memory.unpaired)) <= 250
    bench.xid(1, 48)
    bench.line("nvidia-nvswitch0: SXid (PCI:0000:c4:00.0): 20034, Fatal, Link 1")
    assert (bench.health[1], bench.count(1, 48), bench.faults[-1]) == ("failed", 1, "sxid-20034")


def test_at_the_cap_a_graver_fault_takes_a_milder_ones_place():
    bench = Bench(overrides={f"xid-{code}": {"severity": "degraded"} for code in range(200, 300)})
    for code in (*range(200, 300), 79):
        bench.run(1).xid(0, code)
    assert (len(bench.faults), bench.health[0]) == (MOST_FAULTS, "failed")


def test_a_failed_switch_that_asks_every_gpu_for_a_reset_condemns_none(bench):
    for _ in range(3):
        bench.line("nvidia-nvswitch0: SXid (PCI:0000:c3:00.0): 20034, Fatal, Link 3 LTSSM Fault Up")
        for card in bench.cards:
            card["recovery_action"] = 1
        assert (len(bench.run(5).verdict.incidents), bench.failures) == (1, [0] * 4)
        assert heal_and_reboot(bench).faults == []


def test_cards_that_fall_off_the_bus_together_are_not_charged(bench):
    for _ in range(3):
        for index, card in enumerate(bench.cards):
            bench.xid(index, 79)
            card.status = SampleStatus.LOST
        assert (len(bench.run(5).verdict.incidents), bench.failures) == (1, [0] * 4)
        assert bench.health == ["failed"] * 4
        assert heal_and_reboot(bench).faults == []


def test_clearing_a_line_that_keeps_coming_condemns_nothing(bench):
    for _ in range(4):
        bench.xid(0, 119)
        assert bench.run(400).incidents == [("xid-119", "reset")]
        bench.clear()
        bench.run(400)
    assert bench.state.memory.cards["U-G0"].repairs == ()


def test_another_nodes_incident_takes_none_of_this_ones_faults():
    bench = Bench(2, node="theirs")
    bench.xid(0, 79)
    (theirs,) = bench.verdict.incidents
    bench.policy = replace(bench.policy, node="ours")
    bench.reboot()
    bench.xid(0, 79)
    (ours,) = bench.verdict.incidents
    assert ours.id != theirs.id


def test_a_new_card_is_not_charged_for_a_nameless_one_before_it():
    bench = Bench(3)
    bench.cards[0].become(uuid="", serial="")
    fall_off_the_bus(bench, 0)
    bench.cards[0] = Bench(1).cards[0]
    bench.reboot()
    assert bench.run(5).failures == [0, 0, 0]


def test_a_request_for_a_reboot_joins_this_boots_cause_before_a_doubted_one():
    bench = Bench(2).run(3)
    bench.cards[0].listed = False
    bench.reboot()
    bench.cards[1].listed = False
    bench.line(f"NVRM: GPU {bench.cards[0].key}.0: RmInitAdapter failed! (0x25:0x65:1457)")
    assert bench.run(60).faults == ["gpu-init-failed"]
    bench.cards[1].become(uuid="U-other")
    bench.cards[1].listed = True
    bench.reboot()
    bench.run(1).xid(1, 79)
    bench.xid(0, 154, RECOVERY(2))
    incidents = {fault.reason: fault.incident for fault in bench.verdict.faults}
    assert incidents["xid-154"] == incidents["xid-79"] != incidents["gpu-init-failed"]


@pytest.mark.parametrize(("has_restarted", "incidents"), [(True, 1), (False, 2)])
def test_a_links_far_end_that_a_restart_has_put_off_joins_its_incident(has_restarted, incidents):
    bench = Bench().run(5)
    bench.cards[0]["nvlink_up 2"] = 0
    assert bench.run(15).faults == ["nvlink-down"]
    if has_restarted:
        bench.restart()
    else:
        bench.run(600, 10)
    bench.cards[1]["nvlink_up 3"] = 0
    assert bench.run(640, 10).faults == ["nvlink-down"] * 2
    assert len(bench.incidents) == incidents


def test_a_links_far_end_whose_grace_ends_later_joins_its_incident():
    bench = Bench().run(5)
    bench.cards[0]["nvlink_up 2"] = bench.cards[1]["nvlink_up 3"] = 0
    bench.cards[1].status = SampleStatus.UNWATCHED
    bench.restart()
    bench.run(400, 10).cards[1].status = SampleStatus.ANSWERING
    assert bench.run(400, 10).faults == ["nvlink-down"]
    assert bench.run(400, 10).faults == ["nvlink-down"] * 2
    assert len(bench.incidents) == 1


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_both_ends_of_a_link_stay_one_incident_if_a_reboot_does_not_mend_it(order):
    bench = Bench().run(5)
    for index in order:
        bench.cards[index]["nvlink_up 2"] = 0
        bench.run(15)
    [incident] = bench.verdict.incidents
    bench.reboot()
    assert [one.id for one in bench.run(700, 10).verdict.incidents] == [incident.id]


@pytest.mark.parametrize("in_maintenance", [False, True])
def test_a_reboot_that_a_sibling_needs_does_not_bear_out_a_cards_old_line(in_maintenance):
    bench = Bench()
    if in_maintenance:
        bench.start_maintenance()
    bench.xid(0, 119, historic=True)
    bench.xid(1, 79)
    for card in bench.cards:
        card["recovery_action"] = 2
    bench.run(5).end_maintenance()
    assert "recovery-reboot" in bench.run(5).faults
    assert "xid-119" not in bench.faults


def test_a_failure_that_maintenance_hides_keeps_its_cards_incident_open(bench):
    bench.xid(0, 64)
    (first,) = bench.verdict.incidents
    bench.start_maintenance()
    bench.cards[0]["row_remap_failed"] = 1
    bench.run(5).reboot()
    bench.run(10).end_maintenance()
    assert [one.id for one in bench.run(5).verdict.incidents] == [first.id]
    assert (bench.failures[0], bench.state.memory.cards["U-G0"].repairs) == (1, ())
