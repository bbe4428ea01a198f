"""What health makes of a reset that the agent itself carries out."""

from math import nan

import pytest

from gpuward.health import machine
from gpuward.model.metrics import slot
from gpuward.model.repair import OwnReset
from tests.support.bench import Bench

LINK_ERROR = "NVLink: fatal error detected on link 1(0x10, 0x0, 0x1)"


def reset(bench, during=lambda: None, *, succeeds=True):
    subjects = (bench.cards[0].key,)
    bench.change(machine.note_reset, OwnReset("r", subjects))
    bench.run(1)
    during()
    bench.change(machine.note_reset, OwnReset("r", subjects, True, succeeds))


@pytest.mark.parametrize(
    ("xid", "overrides", "succeeds", "left"),
    [
        (48, None, True, []),
        (109, None, True, []),
        (48, None, False, ["xid-48"]),
        (79, None, True, ["xid-79"]),
        (54, None, True, ["xid-54"]),
        (54, {"xid-54": {"action": "reset"}}, True, []),
        (48, {"xid-48": {"action": "reboot"}}, True, ["xid-48"]),
    ],
)
def test_it_clears_what_a_reset_is_for_even_on_an_old_driver(xid, overrides, succeeds, left):
    bench = Bench(overrides=overrides)
    bench.cards[0]["recovery_action"] = nan
    bench.run(3).xid(0, xid)
    reset(bench, succeeds=succeeds)
    assert bench.faults  # Not before the readings have been seen.
    assert bench.run(3).faults == left


def test_the_record_counts_the_repair_and_other_cards_keep_their_faults():
    bench = Bench().run(3)
    bench.xid(0, 48)
    bench.xid(1, 48)
    reset(bench)
    bench.run(3)
    assert bench.health == ["healthy", "failed", "healthy"]
    assert [repair.reason for repair in bench.state.memory.cards["U-G0"].repairs] == ["xid-48"]
    assert "gpuward has reset" in bench.events[-1].note


def test_a_reading_that_stays_bad_keeps_the_card_failed_throughout():
    bench = Bench().run(3)
    bench.cards[0]["recovery_action"] = 1
    reset(bench.run(3))
    assert {bench.run(1).health[0] for _ in range(10)} == {"failed"}


@pytest.mark.parametrize("xid", [48, 119, 74])
def test_a_fault_that_is_reported_during_the_reset_outlasts_it(xid):
    bench = Bench().run(3)
    bench.xid(0, 48)
    bench.xid(0, 74, LINK_ERROR)
    reset(bench, lambda: bench.xid(0, xid, LINK_ERROR))
    assert bench.run(30).faults == [f"xid-{xid}"]


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("stays_down", [False, True])
def test_a_peers_link_error_is_a_fault_only_if_the_link_stays_down(stays_down, restarts):
    bench = Bench(startup_grace=20)
    for card in bench.cards:
        card["recovery_action"] = nan
    bench.run(3).xid(0, 48)

    def links_drop():
        bench.cards[1]["nvlink_up 1"] = 0
        bench.xid(1, 74, LINK_ERROR)
        bench.line("nvidia-nvswitch0: SXid (PCI:0000:c1:00.0): 20034, Fatal, Link 3 LTSSM Fault Up")

    reset(bench, links_drop)
    if restarts:
        bench.restart()
    bench.run(5).cards[1]["nvlink_up 1"] = not stays_down
    bench.run(40)
    assert {"xid-74", "sxid-20034"} <= set(bench.notices)
    assert set(bench.faults) == ({"nvlink-down", "xid-74", "sxid-20034"} if stays_down else set())
    assert stays_down or bench.raised == ["xid-48"]


def test_a_peers_own_trouble_during_the_reset_and_link_errors_after_it_are_faults():
    bench = Bench().run(3)
    bench.xid(0, 48)
    reset(bench, lambda: bench.xid(1, 48))
    bench.run(15).xid(2, 74, LINK_ERROR)
    assert bench.health == ["healthy", "failed", "failed"]


@pytest.mark.parametrize("reading", [("row_remap_pending",), ("ecc_errors_total", "uncorrected")])
def test_a_reset_that_only_says_so_does_not_clear_a_memory_error(reading):
    bench = Bench()
    bench.cards[0]["recovery_action"] = nan
    bench.cards[0].sample.values[slot(*reading)] = 1
    bench.run(3).xid(0, 48)
    [incident] = bench.verdict.incidents
    reset(bench)
    assert {bench.run(1).health[0] for _ in range(10)} == {"failed"}
    assert [one.id for one in bench.verdict.incidents] == [incident.id]
    assert "after the reset" in bench.verdict.failed[0].evidence
