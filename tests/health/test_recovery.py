"""Each fault clears by its stated rule, and no other way."""

import pytest
from msgspec.structs import replace

from gpuward.model.readings import SampleStatus
from tests.support.bench import Bench

DAY = 86400


def wait(bench):
    bench.run(40 * DAY, step=DAY)


def reload_driver(bench):
    for status in (SampleStatus.UNWATCHED, SampleStatus.ANSWERING):
        for card in bench.cards:
            card.status = status
        bench.run(30)


def set_recovery_actions(*actions):
    def change(bench):
        for action in actions:
            bench.cards[0]["recovery_action"] = action
            bench.run(3)

    return change


WAYS = {
    "time": wait,
    "restart": Bench.restart,
    "driver reload": reload_driver,
    "drained peers": set_recovery_actions(3, 0),
    "reset": set_recovery_actions(1, 0),
    "reset in the log": lambda bench: bench.xid(
        0, 154, "GPU recovery action changed from 0x4 (Drain and Reset) to 0x0 (None)"
    ),
    "reboot": Bench.reboot,
    "new card": lambda bench: bench.replace_card(0),
    "another new card": lambda bench: bench.replace_card(1),
    "clear": Bench.clear,
    "clear another": lambda bench: bench.clear("xid-62"),
}
ALWAYS = {"new card", "clear"}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    ("reason", "ways_out"),
    [
        ("xid-48", {"reset", "reset in the log", "reboot"}),
        ("xid-79", {"reboot"}),
        ("row-remap-failed", set()),
    ],
)
def test_ways_out(reason, ways_out, way):
    bench = Bench().run(3)
    if reason == "row-remap-failed":
        bench.cards[0]["row_remap_failed"] = 1
        bench.run(3).cards[0].heal()
    else:
        bench.xid(0, int(reason[4:]))
    WAYS[way](bench)
    assert bench.run(5).faults == ([] if way in ways_out | ALWAYS else [reason])


def test_a_reset_that_cannot_be_seen_has_its_steps_spelt_out():
    bench = Bench().run(1)
    bench.xid(0, 48)
    way_out = bench.verdict.faults[0].way_out
    places = [way_out.index(word) for word in ("pause", "--gpu-reset", "resume", "clear")]
    assert places == sorted(places)


def test_a_reboot_clears_nothing_until_the_device_is_seen_well():
    bench = Bench().run(3)
    bench.xid(0, 79)
    bench.reboot()
    bench.cards[0].status = SampleStatus.UNWATCHED
    assert bench.run(1000).faults == ["xid-79"]
    bench.cards[0].heal()
    bench.cards[0]["fabric_state"] = 2
    assert bench.run(100).faults == ["xid-79"]
    bench.cards[0].heal()
    assert bench.run(3).health == ["healthy"] * 3


def test_a_gpu_that_does_not_come_back_from_the_reboot_is_never_healthy():
    bench = Bench().run(3)
    bench.xid(2, 79)
    bench.cards.pop()
    bench.reboot()
    for _ in range(700):
        assert bench.run(1).verdict.node == "failed"
    assert bench.faults == ["xid-79", "device-missing"]


def test_a_fault_follows_its_card_to_another_slot():
    bench = Bench().run(3)
    bench.cards[0]["ecc_sram_threshold_exceeded"] = 1
    bench.run(3).cards[0].heal()
    first, second = (card.device for card in bench.cards[:2])
    bench.cards[0].device = replace(first, uuid=second.uuid, serial=second.serial)
    bench.cards[1].device = replace(second, uuid=first.uuid, serial=first.serial)
    bench.reboot()
    assert bench.run(5).health == ["healthy", "failed", "healthy"]


def test_a_gpu_lost_before_it_said_who_it_was_still_recovers():
    bench = Bench()
    card, known = bench.cards[1], bench.cards[1].device
    card.device, card.status = replace(known, uuid="", pci="", serial=""), SampleStatus.LOST
    assert bench.run(1000).faults == ["device-lost"]
    card.device, card.status = known, SampleStatus.ANSWERING
    assert bench.run(10).faults == []


@pytest.mark.parametrize(("days_apart", "action"), [(10, "replace"), (31, "reboot")])
def test_a_card_that_fails_the_same_way_after_two_repairs_stays_out(days_apart, action):
    bench = Bench().run(3)
    for _ in range(2):
        bench.xid(0, 79)
        bench.reboot()
        assert bench.run(3).faults == []
        bench.tick(days_apart * DAY)
    bench.reboot()
    bench.xid(0, 79)  # Before the sampler has said which card is there.
    bench.xid(1, 79)
    assert [fault.action for fault in bench.run(3).verdict.faults] == [action, "reboot"]
    bench.reboot()
    assert bench.run(3).health[:2] == ["failed" if action == "replace" else "healthy", "healthy"]
    bench.replace_card(0)
    assert bench.run(3).faults == []


def test_a_drill_expires_hides_nothing_and_leaves_no_record():
    bench = Bench().run(3)
    for _ in range(3):
        bench.inject("xid-79", 0, 60)
        bench.restart()
        assert bench.run(59).health[0] == "failed"
        assert bench.run(2).health[0] == "healthy"
    assert all(event.fault.drill for event in bench.events)
    assert (bench.state.memory.cards["U-G0"].failures, bench.count(0, 79)) == (0, 0)
    bench.inject("xid-79", 0, 60)
    bench.xid(0, 79)
    (fault,) = bench.run(100).verdict.faults
    assert (fault.drill, fault.action) == (False, "reboot")


def test_clearing_what_is_still_wrong_never_shows_healthy():
    bench = Bench().run(3)
    bench.cards[0]["row_remap_failed"] = 1
    bench.run(3).clear()
    assert [bench.health[0], bench.run(1).health[0], bench.run(1).health[0]] == [
        "unknown",
        "unknown",
        "failed",
    ]
