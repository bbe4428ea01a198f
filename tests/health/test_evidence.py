"""Only direct evidence fails a card, a guess degrades it, and what is by design does neither."""

from math import nan

import pytest

from gpuward.health import coverage
from gpuward.health.catalogue import reasons
from gpuward.health.checks.registry import CHECKS
from gpuward.model.drivers import DriverState
from gpuward.model.metrics import READINGS
from gpuward.model.readings import SampleStatus
from gpuward.model.return_codes import RETURN_CODES, Meaning
from gpuward.model.signals import Kind, Signal
from gpuward.model.vendors import Vendor
from tests.support.bench import LINKS, Bench

GRACE, HANG = 600, 120
INIT_FAILED = "NVRM: GPU {}: RmInitAdapter failed! (0x25:0x65:1457)".format
NO_LINK = "NVRM: knvlinkUpdatePostRxDetectLinkMask_IMPL: Failed to update Rx Detect Link mask!"


def directly_linked(gpus=4, **options):
    bench = Bench(gpus, model="V100-SXM2", **options)
    for card in bench.cards:
        card["fabric_state"] = card["fabric_status"] = card["fabric_health"] = nan
    return bench


def set_links(card, value, links=range(LINKS)):
    for link in links:
        card[f"nvlink_up {link}"] = value


def test_every_reading_is_checked_or_says_why_not():
    assert {
        metric.name for metric in READINGS
    } == coverage.CHECKED_BY.keys() ^ coverage.NOT_CHECKED.keys()
    named = {reason for found in coverage.CHECKED_BY.values() for reason in found}
    polled = {check.reason for check in CHECKS}
    assert polled - {"vgpu-unlicensed"} <= named <= set(reasons())


def test_part_of_a_board_has_links_that_lead_nowhere():
    bench = directly_linked()
    for card, unused in zip(bench.cards, (2, 2, 1, 1), strict=True):
        set_links(card, 0, range(unused))
    assert (bench.run(2 * GRACE).events, bench.verdict.node) == ([], "healthy")


@pytest.mark.parametrize("tells_ends", [False, True])
def test_mig_on_one_gpu_excuses_only_the_links_to_it(tells_ends):
    bench = directly_linked()
    for card in bench.cards[1:] if tells_ends else ():
        card.become(link_ends=(bench.cards[0].key, "0000:ee:00", "0000:ee:00", "0000:ee:00"))
    bench.run(3).cards[0]["mig_enabled"] = 1
    set_links(bench.cards[0], 0)
    bench.run(4)  # Its peers' links are read a little later.
    for card in bench.cards[1:]:
        set_links(card, 0, [0])
    assert (bench.run(2 * GRACE).events, bench.verdict.node) == ([], "healthy")
    bench.restart()
    set_links(bench.run(3).cards[2], 0, [3])
    assert bench.run(15).health == ["healthy", "healthy", "failed", "healthy"]


def test_a_link_that_is_still_down_after_a_reboot_is_not_the_new_normal():
    bench = directly_linked(2).run(3)
    for card in bench.cards:
        set_links(card, 0, [1])
    bench.reboot()
    assert bench.run(GRACE + 5).health == ["failed"] * 2
    assert (len(bench.incidents), bench.failures) == (1, [0, 0])


def test_links_that_are_all_off_after_a_reboot_may_be_a_setting():
    bench = directly_linked(2).run(3)
    for card in bench.cards:
        set_links(card, 0)
    bench.reboot()
    assert bench.run(GRACE + 5).health == ["degraded"] * 2


def test_the_card_that_lost_most_links_is_the_cause():
    bench = directly_linked().run(3)
    set_links(bench.cards[2], 0)
    for index in (0, 1, 3):
        set_links(bench.cards[index], 0, [0])
    assert (len(bench.run(15).incidents), bench.failures) == (1, [0, 0, 1, 0])


def test_a_dead_cards_peers_are_not_blamed_for_their_links_to_it():
    bench = directly_linked().run(3)
    bench.cards[0].status = SampleStatus.LOST
    for card in bench.cards[1:]:
        set_links(card, 0, [0])
    assert bench.run(GRACE + 5).health == ["failed", "healthy", "healthy", "healthy"]


@pytest.mark.parametrize(
    ("setting", "detected", "health"),
    [
        ("auto", True, "healthy"),
        ("auto", False, "failed"),
        ("partitioned", False, "healthy"),
        ("full", True, "failed"),
    ],
)
def test_idle_gpus_of_a_partitioned_fabric(setting, detected, health):
    bench = Bench(fabric=setting)
    bench.report(partitioned_fabric=detected)
    for card in bench.run(3).cards:
        card["fabric_state"], card["fabric_status"], card["fabric_health"] = 2, nan, nan
        set_links(card, 0)
    assert bench.run(GRACE + 5).verdict.node == health


def test_registration_is_suspended_under_mig():
    bench = Bench()
    card = bench.cards[0]
    card["fabric_state"], card["fabric_status"], card["mig_enabled"] = 2, nan, 1
    assert bench.run(GRACE + 5).verdict.node == "healthy"


@pytest.mark.parametrize("sign", ["the library reopens", "the energy count falls"])
def test_a_reload_between_two_samples_starts_the_grace_again(sign):
    bench = Bench()
    for card in bench.cards:
        card["energy_joules_total"] = 5000
    for card in bench.run(2 * GRACE, step=10).cards:
        set_links(card, 0)
        card["energy_joules_total"] = 5 if "energy" in sign else 5000
    bench.report(openings=int("reopens" in sign))
    assert bench.run(GRACE - 20, step=10).faults == []
    assert bench.run(40, step=10).verdict.node == "failed"


def test_a_dcu_driver_that_unloads_slowly_is_unknown():
    bench = Bench(0, 8).run(3)
    for card in bench.cards:
        card.status = SampleStatus.VANISHED
        bench.run(2.5, step=0.5)
        card.bound_to = ""
    assert (bench.run(2 * GRACE).events, bench.verdict.node) == ([], "unknown")


def test_a_card_with_no_driver_is_only_a_guess_unless_it_has_worked():
    bench = Bench()
    bench.cards[0].listed, bench.cards[0].bound_to = False, ""
    bench.run(3).cards[1].status, bench.cards[1].bound_to = SampleStatus.MISSING, ""
    assert bench.run(GRACE - 5).faults == []
    assert [fault.severity for fault in bench.run(10).verdict.faults] == ["degraded", "failed"]


VERDICTS = {  # Of one GPU among siblings that answer, and of all of them.
    Meaning.UNSUPPORTED: ("unknown", "unknown"),
    Meaning.NO_ACCESS: ("unknown", "unknown"),
    Meaning.TRANSIENT: ("degraded", "unknown"),
    Meaning.UNRECOGNISED: ("degraded", "degraded"),
    Meaning.ERROR: ("failed", "unknown"),
    Meaning.BROKEN: ("failed", "failed"),
    Meaning.RESET_REQUIRED: ("failed", "failed"),
}
CODES = {code: found.meaning for code, found in RETURN_CODES[Vendor.NVIDIA].items()}
CODES = {code: meaning for code, meaning in CODES.items() if meaning in VERDICTS}


@pytest.mark.parametrize(("code", "meaning"), [*CODES.items(), (77, Meaning.UNRECOGNISED)])
def test_a_gpu_that_answers_every_call_with_one_code(code, meaning):
    for count, expected in zip((1, 3), VERDICTS[meaning], strict=True):
        bench = Bench()
        for card in bench.cards[:count]:
            card.refuse(code)
        assert bench.run(HANG + 20, step=10).verdict.node == expected
        assert bench.stage != "passed"


def test_error_999_from_the_only_gpu_counts_with_a_line_to_back_it():
    bench = Bench(1)
    bench.cards[0].refuse(999)
    bench.xid(0, 79, historic=True)
    assert bench.run(HANG - 5).faults == []
    assert bench.run(10).incidents == [("xid-79", "reboot")]


@pytest.mark.parametrize("calls", ["some", "all"])
def test_error_16_asks_for_a_reset_and_its_end_shows_one(calls):
    bench = Bench()
    card = bench.cards[0]
    card["recovery_action"] = nan
    bench.run(3).xid(0, 119)
    card["reset_required"] = 1
    if calls == "all":
        card.refuse(16)
    assert bench.run(3).faults == ["xid-119", "recovery-reset"]
    card.status, card["reset_required"] = SampleStatus.ANSWERING, 0
    assert bench.run(3).verdict.node == "healthy"


@pytest.mark.parametrize("gpus", [1, 4])
@pytest.mark.parametrize("historic", [False, True])
def test_gpus_that_fail_to_start(gpus, historic):
    bench = Bench(gpus)
    bench.report(DriverState.EMPTY)
    for card in bench.cards:
        card.listed = False
        bench.line(INIT_FAILED(card.device.pci), historic)
    subjects = [fault.subject for fault in bench.run(15).verdict.faults]
    assert (subjects, bench.stage) == ([card.key for card in bench.cards], "failed")
    assert bench.incidents == [("gpu-init-failed", "reboot")]
    bench.reboot()
    assert bench.run(GRACE + 15).verdict.node == "failed"
    bench.report()
    for card in bench.cards:
        card.listed = True
    assert bench.run(10).verdict.node == "healthy"


def test_a_failed_start_that_the_driver_gets_over_is_only_a_notice():
    bench = Bench(1)
    bench.line(INIT_FAILED(bench.cards[0].device.pci))
    bench.run(3).cards[0].status = SampleStatus.UNWATCHED
    bench.report(DriverState.REFUSING, code=999)
    assert (bench.run(2 * GRACE).faults, bench.notices) == ([], ["gpu-init-failed"])


@pytest.mark.parametrize(
    ("state", "code", "bound_to", "faults"),
    [
        (DriverState.EMPTY, 0, "nvidia", ["gpu-init-failed"]),
        (DriverState.REFUSING, 28, "nvidia", ["gpu-init-failed"]),
        (DriverState.EMPTY, 0, "", []),
        (DriverState.EMPTY, 0, "vfio-pci", []),
        *((DriverState.REFUSING, code, "nvidia", []) for code in (4, 9, 17, 18, 999)),
        (DriverState.UNUSABLE, 0, "nvidia", []),
        (DriverState.PAUSED, 0, "nvidia", []),
    ],
)
def test_a_driver_that_lists_nothing_and_logs_nothing(state, code, bound_to, faults):
    bench = Bench(1)
    bench.cards[0].listed, bench.cards[0].bound_to = False, bound_to
    bench.report(state, code=code)
    assert bench.run(GRACE - 10, step=10).faults == []
    assert bench.run(30, step=10).faults == faults
    assert bench.stage != "passed"


@pytest.mark.parametrize("a_fresh_process_hangs", [False, True])
def test_a_driver_that_hangs_as_a_whole(a_fresh_process_hangs):
    bench = Bench(2).run(3)
    for card in bench.cards:
        card.status = SampleStatus.STALLED
    bench.report(hung=a_fresh_process_hangs)
    assert (bench.run(HANG - 5).stage, bench.run(10).stage) == ("passed", "pending")
    assert bench.run(GRACE - HANG - 10).faults == []
    assert bench.run(10).faults == (["driver-unresponsive"] if a_fresh_process_hangs else [])
    bench.report()
    for card in bench.cards:
        card.heal()
    assert (bench.run(10).verdict.node, bench.stage, bench.failures) == (
        "healthy",
        "passed",
        [0, 0],
    )


@pytest.mark.parametrize(
    ("state", "stage"), [(DriverState.PAUSED, "passed"), (DriverState.REFUSING, "pending")]
)
def test_a_pass_outlasts_a_pause_but_not_lost_access(state, stage):
    bench = Bench(1).run(3)
    bench.restart()
    bench.cards[0].listed = False
    bench.report(state, code=18)
    assert bench.run(HANG + 5).stage == stage


@pytest.mark.parametrize(
    ("counter", "each_second", "health"),
    [
        ("nvlink_errors_total 1 replay", 250, "degraded"),
        ("nvlink_errors_total 1 recovery", 0.05, "degraded"),
        ("nvlink_errors_total 1 crc", 250, "degraded"),
        ("nvlink_errors_total 1 crc", 90, "healthy"),
        ("nvlink_errors_total 1 replay", 0, "healthy"),
        ("nvlink_device_errors_total replay", 250, "degraded"),
    ],
)
def test_nvlink_errors(counter, each_second, health):
    bench = Bench(2)
    for second in range(200):
        bench.cards[0][counter] = 10_000 + int(second * each_second)
        bench.tick()
    assert bench.health == [health, "healthy"]
    assert bench.run(500).health == ["healthy"] * 2


def test_a_counter_that_drops_out_and_returns_is_no_rise():
    bench = Bench(1)
    bench.cards[0]["nvlink_errors_total 0 replay"] = 0
    for value in (900, nan, 900):
        bench.cards[0]["nvlink_errors_total 1 replay"] = value
        bench.run(100)
    assert bench.events == []


def test_heat_explains_a_hardware_slowdown():
    bench = Bench(1)
    bench.cards[0]["throttle_active hw_slowdown"] = bench.cards[0]["throttle_active hw_thermal"] = 1
    assert bench.run(100).faults == ["thermal-slowdown"]


def test_a_vgpu_without_a_licence():
    bench = Bench(2)
    guest = bench.cards[0]
    bench.cards[1].become(vgpu_licensed=False)  # As a card that needs none says.
    guest.become(needs_licence=True, vgpu_licensed=False)
    assert bench.run(GRACE - 5).faults == []
    for licensed, health in ((True, "healthy"), (False, "degraded"), (True, "healthy")):
        guest.become(vgpu_licensed=licensed)
        assert bench.run(3).health == [health, "healthy"]


def test_validation_waits_for_confidential_computing():
    bench = Bench().run(3)
    bench.cards[0]["confidential_compute_ready"] = 0
    assert (bench.run(2 * GRACE).stage, bench.verdict.node) == ("pending", "healthy")
    assert "confidential computing" in bench.progress.record.detail
    bench.cards[0]["confidential_compute_ready"] = 1
    assert bench.run(3).stage == "passed"


def test_a_slot_that_has_always_been_narrow_is_a_notice_that_can_be_accepted():
    bench = Bench(2)
    bench.cards[1]["pcie_link_width"] = 4
    assert (bench.run(100).faults, bench.notices) == ([], ["pcie-width-limited"])
    bench.clear()
    bench.reboot()
    assert (bench.run(100).verdict.notices, bench.notices) == ((), ["pcie-width-limited"])
    bench.cards[1]["pcie_link_width"] = 2
    bench.reboot()
    assert bench.run(100).health == ["healthy", "degraded"]
    bench.clear()
    assert bench.run(100).faults == []


@pytest.mark.parametrize(("reason", "notices"), [("idle", 0), ("sw_power_cap", 1)])
def test_the_only_gpu_is_compared_with_its_own_past(reason, notices):
    bench = Bench(1).run(3)
    bench.cards[0]["clock_hertz sm"] = 8e8
    bench.cards[0][f"throttle_active {reason}"] = notices
    assert bench.run(400).notices == ([] if notices else ["straggler-clock"])
    assert bench.health == ["healthy"]


def test_a_hylink_that_goes_down():
    bench = Bench(0, 2)
    card = bench.cards[0]
    card.become(links=2)
    card["hylink_state 0"], card["hylink_state 1"] = 0, 2
    assert bench.run(100).faults == []
    card["hylink_state 1"] = 0
    assert (bench.run(15).faults, bench.health) == (["hylink-down"], ["degraded", "healthy"])


def test_lifetime_errors_alone_are_healthy():
    bench = Bench(1)
    bench.cards[0]["ecc_lifetime_errors_total uncorrected"] = 4
    assert bench.run(10).health == ["healthy"]


@pytest.mark.parametrize(
    ("recovery_action", "rebooted", "health"),
    [(nan, False, "degraded"), (0, False, "healthy"), (nan, True, "healthy")],
)
def test_an_old_line_that_asked_for_a_reset(recovery_action, rebooted, health):
    bench = Bench(1)
    bench.cards[0]["recovery_action"] = recovery_action
    bench.xid(0, 95, "pid=1, Uncontained: FBHUB. RST: Yes, D-RST: No", historic=True)
    if rebooted:
        bench.signal(Signal(Kind.BOOT, None, "node", "Linux version 6", historic=True))
    assert (bench.run(10).health, bench.notices) == ([health], ["xid-95"])


def test_a_failed_remap_that_mig_hides():
    bench = Bench().run(3)
    card = bench.cards[0]
    card["mig_enabled"], card["row_remap_failed"] = 1, nan
    bench.xid(0, 64)
    way_out = bench.run(3).verdict.incidents[0].way_out
    assert "cannot tell" in way_out
    assert "`nvidia-smi -q -d ROW_REMAPPER -i U-G0`" in way_out
    bench.reboot()
    assert bench.run(100).faults == ["xid-64"]
    card["row_remap_failed"] = 0
    assert bench.run(3).faults == []


@pytest.mark.parametrize("flag", ["row_remap_pending", "page_retirement_pending"])
def test_a_pending_repair_that_is_made_shows_a_reset(flag):
    bench = Bench().run(3)
    card = bench.cards[0]
    card["recovery_action"], card[flag] = nan, 1
    for code in (48, 63):
        bench.xid(0, code)
    bench.run(3).cards[0].status = SampleStatus.UNWATCHED
    bench.run(3).xid(0, 119)  # It may have come after the reset.
    card.status, card[flag] = SampleStatus.ANSWERING, 0
    assert bench.run(5).faults == ["xid-119"]


def test_lines_that_are_no_xid():
    bench = Bench().run(3)
    bench.line("NVRM: nvAssertOkFailedNoLog: Assertion failed: Reset required "
               "[NV_ERR_RESET_REQUIRED] (0x00000062) returned from status @ a.c:1")  # fmt: skip
    for _ in range(2):
        bench.line(NO_LINK)
    assert (bench.run(3).faults, bench.notices) == ([], ["reset-required", "nvlink-detection"])
    bench.line(NO_LINK)
    assert bench.run(590).verdict.node == "degraded"
    assert bench.run(20).verdict.node == "healthy"
    bench.line(
        f"nvidia {bench.cards[1].device.pci}: AER: can't recover (no error_detected callback)"
    )
    assert bench.health == ["healthy", "degraded", "healthy"]


@pytest.mark.parametrize(("code", "health"), [(999, "failed"), (8, "failed"), (4, "unknown")])
def test_a_gpu_that_gives_only_its_memory_is_not_healthy(code, health):
    bench = Bench(2).run(3)
    card = bench.cards[0]
    for name in ("utilization_ratio", "temperature_celsius gpu", "clock_hertz sm"):
        card[name] = nan
    card["memory_total_bytes"], card.sample.code = 80e9, code
    assert bench.run(HANG + 10).health == [health, "healthy"]


def test_a_dcus_old_errors_do_not_hide_new_ones():
    bench = Bench(0, 2)
    bench.cards[0]["ecc_errors_total uncorrected"] = 2
    assert bench.run(10).health == ["degraded", "healthy"]
    bench.cards[0]["ecc_errors_total uncorrected"] = 3
    assert bench.run(10).health == ["failed", "healthy"]


def test_another_vendors_card_with_no_driver_is_not_waited_for():
    bench = Bench(2, 1)
    bench.cards[2].listed, bench.cards[2].bound_to = False, ""
    bench.report(DriverState.REFUSING, Vendor.HYGON, code=8)
    assert (bench.run(GRACE + 30).verdict.counted, bench.faults) == (True, [])


@pytest.mark.parametrize("driver", ["nouveau", "nova-core", "vfio-pci"])
def test_a_gpu_on_another_driver_is_not_judged(driver):
    bench = Bench(2)
    bench.cards[1].listed, bench.cards[1].bound_to = False, driver
    assert (bench.run(2 * GRACE).verdict.node, bench.faults) == ("healthy", [])


def test_an_old_line_that_only_a_reboot_ends():
    bench = Bench(2)
    bench.xid(0, 54, historic=True)
    assert bench.run(10).health == ["degraded", "healthy"]
    bench.reboot()
    assert bench.run(10).health == ["healthy", "healthy"]


def test_a_card_may_leave_the_bus_during_a_pause():
    bench = Bench(2).run(3)
    bench.report(DriverState.PAUSED)
    for card in bench.cards:
        card.listed = False
    bench.cards[0].on_bus = False
    assert bench.run(60).faults == []
    bench.report()
    bench.cards[1].listed = True
    assert bench.run(GRACE + 30).faults == ["device-missing"]
