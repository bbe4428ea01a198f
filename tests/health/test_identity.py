"""A card is its UUID, and a machine is its set of cards."""

import pytest
from msgspec.structs import replace

from gpuward.health import handover, machine
from gpuward.model.cards import NodeRecord
from gpuward.model.drivers import DriverState
from gpuward.model.readings import SampleStatus
from gpuward.model.vendors import Vendor
from gpuward.outputs.measurements import of_health
from tests.support.bench import Bench, Card

PAST_THE_GRACE = 700


def other_cards(count):
    return [Card(Vendor.NVIDIA, index, "H100", f"X{index}") for index in range(count)]


def exported(bench):
    listed = [card.device for card in bench.cards if card.listed]
    series = of_health(listed, bench.state)
    return [labels for metric, labels, _ in series if metric.name == "fault_active"]


def without_a_card(index=3):
    bench = Bench(8).run(3)
    bench.xid(index, 79)
    del bench.cards[index]
    bench.reboot()
    return bench.run(PAST_THE_GRACE)


def lose_the_state(bench, record):
    faults = list(bench.verdict.faults)
    bench._start(None)
    bench._adopt(machine.recall(bench.state, faults, record, bench.policy, bench.now))


@pytest.mark.parametrize("count", [1, 4, 12])
def test_a_machine_with_none_of_the_same_cards_is_another(count):
    bench = Bench(8).run(3)
    bench.cards[6]["row_remap_failed"] = 1
    bench.run(3).cards = other_cards(count)
    bench.reboot()
    assert bench.run(3).verdict.node == "healthy"
    assert bench.run(PAST_THE_GRACE).faults == []


def test_nothing_is_forgiven_or_trusted_until_a_card_answers():
    bench = Bench(2).run(3)
    bench.cards[1]["row_remap_failed"] = 1
    bench.run(3).reboot()
    for card in bench.cards:
        card.listed = False
    bench.report(DriverState.REFUSING, code=9)
    assert bench.run(PAST_THE_GRACE).verdict.doubted == {bench.verdict.faults[0].key}
    bench.cards[0].listed = True
    assert (bench.run(1).faults, bench.verdict.doubted) == (["row-remap-failed"], set())


def test_a_new_card_that_answers_first_does_not_make_it_another_machine():
    bench = Bench(3).run(3)
    bench.cards[2]["row_remap_failed"] = 1
    bench.run(3).replace_card(0)
    bench.reboot()
    bench.cards[1].listed = bench.cards[2].listed = False
    bench.report(listed=3)
    assert bench.run(5).faults == ["row-remap-failed"]
    bench.cards[1].listed = bench.cards[2].listed = True
    assert bench.run(5).health == ["healthy", "healthy", "failed"]


def test_a_missing_card_is_named():
    fault = without_a_card().verdict.faults[-1]
    assert (fault.reason, fault.subject) == ("device-missing", "0000:13:00")
    assert (fault.uuid, fault.serial) == ("U-G3", "G3")
    assert all(name in fault.evidence for name in ("0000:13:00", "U-G3", "serial G3"))


def test_clearing_one_card_touches_no_other():
    bench = without_a_card()
    bench.xid(0, 48)
    bench.clear(subject=bench.cards[0].key)
    assert bench.run(PAST_THE_GRACE).faults == ["xid-79", "device-missing"]
    bench.clear(subject="0000:13:00")
    assert bench.run(PAST_THE_GRACE).verdict.node == "healthy"


def test_a_missing_card_whose_address_went_to_a_sibling_is_still_itself():
    bench = Bench(3).run(3)
    bench.cards[2].become(pci=bench.cards.pop(1).device.pci)
    bench.reboot()
    assert bench.run(PAST_THE_GRACE).health == ["healthy"] * 2
    assert [(labels["uuid"], labels["pci"]) for labels in exported(bench)] == [
        ("U-G1", "0000:11:00")
    ]


@pytest.mark.parametrize("has_a_record", [True, False])
def test_an_empty_slot_stays_failed_without_the_state_file(has_a_record):
    bench = without_a_card()
    record = handover.record_for_node(bench.state.memory, bench.progress.record, unsaved=False)
    lose_the_state(bench, record if has_a_record else NodeRecord())
    for _ in range(PAST_THE_GRACE // 10):
        assert bench.run(10).verdict.node == "failed"
    bench.cards.append(Card(Vendor.NVIDIA, 3, "H100", "NEW"))
    assert bench.run(10).verdict.node == "healthy"


def test_the_nodes_record_tells_a_resize_from_a_loss_without_the_state_file():
    bench = without_a_card(7)
    record, bench.cards = (
        handover.record_for_node(bench.state.memory, bench.progress.record, unsaved=False),
        other_cards(4),
    )
    bench.boots += 1
    lose_the_state(bench, record)
    assert bench.run(3).verdict.node == "healthy"


def test_a_swapped_cards_fault_is_never_shown_on_the_new_one():
    bench = Bench().run(3)
    bench.cards[0]["row_remap_failed"] = 1
    bench.run(3).replace_card(0)
    bench.reboot()
    bench.cards[1].status = SampleStatus.STARTING
    for _ in range(3):
        assert [labels["uuid"] for labels in exported(bench)] == ["U-G0"]
        assert bench.run(1).health[0] == "healthy"
    bench.cards[1].heal()
    assert bench.run(1).faults == []


def test_a_new_cards_first_line_is_not_taken_for_the_old_ones():
    bench = Bench().run(3)
    bench.replace_card(0)
    bench.reboot()
    bench.xid(0, 48)
    assert ([fault.uuid for fault in bench.run(3).verdict.faults], bench.failures) == (
        ["U-G0+"],
        [1, 0, 0],
    )


def test_a_new_cards_line_is_not_swallowed_by_the_condemned_one_before_it():
    bench = Bench().run(3)
    for _ in range(3):
        bench.xid(0, 48)
        bench.reboot()
        bench.run(3)
    assert bench.incidents == [("xid-48", "replace")]
    bench.replace_card(0)
    bench.reboot()
    bench.xid(0, 48)
    assert [(incident.uuid, incident.action) for incident in bench.run(5).verdict.incidents] == [
        ("U-G0+", "reset")
    ]


def test_a_dcu_that_the_driver_does_not_list_has_its_own_vendor():
    bench = Bench(1, 2)
    bench.cards[2].listed = False
    assert [labels["vendor"] for labels in exported(bench.run(PAST_THE_GRACE))] == ["hygon"]


@pytest.mark.parametrize("uuid", ["GPU-1234", "DCU-0000000000000000", ""])
def test_an_identity_that_is_shared_or_blank_is_none(uuid):
    bench = Bench()
    for card in bench.cards:
        card.become(uuid=uuid, serial="")
    bench.run(3).cards[0]["row_remap_failed"] = 1
    assert bench.run(30).health == ["failed", "healthy", "healthy"]
    assert [(fault.uuid, fault.subject) for fault in bench.verdict.faults] == [("", "0000:10:00")]
    assert (len(bench.events), bench.state.memory.cards["0000:10:00.0"].failures) == (1, 1)
    bench.cards[0].heal()
    bench.policy = replace(bench.policy, node="here")
    bench.restart()
    bench.policy = replace(bench.policy, node="elsewhere")
    bench.reboot()
    assert (bench.faults, bench.state.memory.cards) == ([], {})


def test_a_shared_identity_is_not_believed_again_when_the_state_is_lost():
    bench = Bench()
    for card in bench.cards:
        card.become(uuid="GPU-1234", serial="")
    record = handover.record_for_node(
        bench.run(3).state.memory, bench.progress.record, unsaved=True
    )
    lose_the_state(bench, record)
    bench.cards[1].listed = bench.cards[2].listed = False
    assert [card.uuid for card in bench.run(1).state.memory.inventory.values()] == [""] * 3


@pytest.mark.parametrize("is_another", [False, True])
def test_a_silence_that_ends_over_a_reboot_raises_nothing_of_another_machine(is_another):
    bench = Bench().run(3)
    bench.silence(index=0, seconds=60)
    bench.cards[0]["row_remap_failed"] = 1
    bench.run(3)
    if is_another:
        bench.cards = other_cards(3)
    bench.reboot()
    assert bench.raised == []
    assert bench.run(3).raised == ([] if is_another else ["row-remap-failed"])


@pytest.mark.parametrize(("age", "faults"), [(0, []), (60, ["xid-119"])])
def test_a_reset_that_only_the_node_recalls_clears_the_fault_that_it_was_for(age, faults):
    bench = Bench().run(3)
    bench.xid(0, 119)
    on_node = [replace(one, was_reset=True, since=one.since - age) for one in bench.verdict.faults]
    bench.restart()
    bench.change(machine.recall, on_node, NodeRecord())
    assert bench.run(5).faults == faults


def test_a_fault_that_was_reset_bears_out_no_old_line_when_the_state_is_lost():
    bench = Bench().run(3)
    bench.xid(0, 119)
    bench.cards[0]["recovery_action"] = 1
    bench.run(3).cards[0].heal()
    on_node = [replace(fault, was_reset=True) for fault in bench.verdict.faults]
    bench._start(None)
    bench.xid(0, 119, historic=True)
    bench.change(machine.recall, on_node, NodeRecord())
    assert sorted(bench.faults) == ["recovery-reset", "xid-119"]
    assert bench.run(10).faults == []


def test_a_vendor_that_is_no_longer_watched_is_not_missed():
    bench = Bench(1, 1).run(3)
    del bench.cards[1], bench.drivers[Vendor.HYGON]
    bench.reboot()
    assert bench.run(PAST_THE_GRACE).verdict.node == "healthy"


@pytest.mark.parametrize(("record", "health"), [(None, "unknown"), (NodeRecord(), "failed")])
def test_an_empty_bus_is_a_loss_only_where_the_node_has_had_cards(record, health):
    bench = Bench(1).run(3)
    bench.cards.clear()
    bench.reboot()
    bench._adopt(machine.recall(bench.state, [], record, bench.policy, bench.now))
    assert (bench.run(PAST_THE_GRACE).verdict.node, bench.verdict.doubted) == (health, set())


def test_a_slot_given_to_a_virtual_machine_does_not_make_a_clone_the_same_machine():
    bench = Bench(4).run(3)
    bench.cards[1]["row_remap_failed"] = 1
    bench.run(3).cards = other_cards(2)
    bench.cards[1].listed, bench.cards[1].bound_to = False, "vfio-pci"
    bench.reboot()
    assert bench.run(PAST_THE_GRACE).faults == []
