"""The polled checks."""

from array import array
from math import nan

import pytest
from msgspec.structs import replace

from gpuward.health.checks import registry
from gpuward.health.checks.check import DeviceCycle, Neighbours
from gpuward.model.metrics import SLOTS, slot
from gpuward.model.readings import SampleStatus
from tests.support.bench import LINKS, Bench

GRACE = 600
# reading, bad value, reason, health, seconds to raise it, seconds to clear it (None: never)
CASES = [
    ("row_remap_failed", 1, "row-remap-failed", "failed", 2, None),
    ("ecc_sram_threshold_exceeded", 1, "sram-threshold", "failed", 2, None),
    ("retired_pages corrected", 63, "retired-pages-limit", "failed", 2, None),
    ("ecc_errors_total uncorrected", 1, "ecc-uncorrected", "degraded", 2, None),
    ("memory_unrepairable", 1, "memory-unrepairable", "failed", 2, None),
    ("remapped_rows uncorrected", 512, "remapped-rows-limit", "degraded", 2, None),
    ("repair_pending tpc", 1, "repair-pending", "degraded", 2, 2),
    ("recovery_action", 6, "recovery-bus-reset", "failed", 2, 2),
    ("recovery_action", 7, "recovery-system-reboot", "failed", 2, None),
    ("recovery_action", 42, "recovery-unknown", "degraded", 2, 2),
    ("throttle_active hw_slowdown", 1, "hw-slowdown", "degraded", 61, 61),
    ("fabric_status", 3, "fabric-limited", "degraded", 31, 31),
    ("fabric_health", 9, "fabric-limited", "degraded", 31, 31),
    ("fabric_state", 4, "fabric-limited", "degraded", 31, 31),
    ("row_remap_pending", 1, "row-remap-pending", "degraded", 2, 2),
    ("page_retirement_pending", 1, "page-retirement-pending", "degraded", 2, 2),
    ("recovery_action", 1, "recovery-reset", "failed", 2, 2),
    ("recovery_action", 2, "recovery-reboot", "failed", 2, None),
    ("recovery_action", 3, "recovery-drain-p2p", "degraded", 2, 2),
    ("recovery_action", 4, "recovery-drain-and-reset", "failed", 2, 2),
    ("recovery_action", 5, "recovery-imex", "degraded", 2, 2),
    ("throttle_active hw_thermal", 1, "thermal-slowdown", "degraded", 61, 61),
    ("throttle_active hw_power_brake", 1, "power-brake", "degraded", 61, 61),
    ("pcie_link_width", 8, "pcie-width", "degraded", 61, 61),
    ("nvlink_up 2", 0, "nvlink-down", "failed", 11, 31),
    ("fabric_state", 2, "fabric-failed", "failed", 31, 31),
    ("fabric_status", 999, "fabric-failed", "failed", 31, 31),
    ("fabric_health", 2, "fabric-failed", "failed", 31, 31),
    ("fabric_health", 3, "fabric-limited", "degraded", 31, 31),
    ("ecc_errors_total uncorrected", 1, "dcu-ecc-uncorrected", "failed", 2, None),
    ("bad_pages unreservable", 1, "dcu-bad-pages", "degraded", 2, 2),
    ("temperature_celsius gpu", 93, "dcu-overheated", "degraded", 61, 61),
]
every_case = pytest.mark.parametrize(
    ("reading", "bad", "reason", "health", "raise_after", "clear_after"), CASES
)


def test_a_corrupt_inforom_is_a_notice_while_it_lasts():
    bench = Bench().run(3)
    bench.cards[0]["inforom_corrupt"] = 1
    assert (bench.run(60).notices, bench.health[0]) == (["inforom-corrupt"], "healthy")
    bench.cards[0].heal()
    assert bench.run(2).verdict.notices == ()


def bench_for(reason):
    return (Bench(0, 2) if reason.startswith("dcu-") else Bench()).run(3)


@every_case
def test_persistence_and_hysteresis(reading, bad, reason, health, raise_after, clear_after):
    bench = bench_for(reason)
    card = bench.cards[0]
    card[reading] = bad
    assert bench.run(raise_after - 1).health[0] == "healthy"
    assert (bench.run(1).faults, bench.health[:2]) == ([reason], [health, "healthy"])
    card[reading] = nan
    assert bench.run(100).faults == [reason]
    card.heal()
    assert bench.run(clear_after - 1 if clear_after else 1000).faults == [reason]
    assert bench.run(1).faults == ([] if clear_after else [reason])


@every_case
def test_odd_samples_raise_nothing(reading, bad, reason, health, raise_after, clear_after):
    bench = bench_for(reason)
    for _ in range(100):
        bench.cards[0][reading] = bad
        bench.tick()
        bench.cards[0].heal()
        bench.tick()
    assert bench.events == []


def test_a_device_is_healthy_after_its_first_cycle_unless_a_flag_is_set():
    bench = Bench()
    bench.cards[0]["row_remap_failed"] = 1
    assert bench.run(1).health == ["unknown", "healthy", "healthy"]
    assert bench.run(1).health == ["failed", "healthy", "healthy"]


@pytest.mark.parametrize("dcus", [0, 1])
def test_cleared_ecc_errors_are_healthy_and_new_ones_are_seen_across_a_restart(dcus):
    bench = Bench(1 - dcus, dcus)
    card = bench.cards[0]
    card["ecc_errors_total uncorrected"] = 5
    assert bench.run(5).health == ["degraded"]
    bench.clear()
    bench.tick()
    card["ecc_errors_total uncorrected"] = 0  # One odd sample must not lower the baseline.
    bench.tick()
    card["ecc_errors_total uncorrected"] = 5
    assert bench.run(5).health == ["healthy"]
    bench.restart()
    card["ecc_errors_total uncorrected"] = 6
    assert bench.run(3).health == ["failed" if dcus else "degraded"]
    bench.clear()
    assert bench.run(5).health == ["healthy"]


def test_errors_after_a_driver_reload_are_new():
    bench = Bench(1)
    bench.cards[0]["ecc_errors_total uncorrected"] = 5
    bench.run(3).clear()
    for count in (5, 0, 1):
        bench.cards[0]["ecc_errors_total uncorrected"] = count
        bench.run(3)
    assert bench.faults == ["ecc-uncorrected"]


@pytest.mark.parametrize(("days_apart", "fails"), [(2, True), (8, False)])
def test_pages_that_keep_being_retired(days_apart, fails):
    bench = Bench(1)
    for count in (16, 17, 18):
        bench.cards[0]["retired_pages uncorrected"] = count
        bench.run(3).tick(days_apart * 86400)
    assert bench.faults == (["retired-pages-limit"] if fails else [])


@pytest.mark.parametrize(("generation", "limit"), [(3, 8), (4, 16), (5, 31)])
def test_pcie_replays(generation, limit):
    bench = Bench(2)
    for card, rate in zip(bench.cards, (limit - 1, limit + 2), strict=True):
        card["pcie_link_max_generation"], card.rate = generation, rate
    for second in range(300):
        for card in bench.cards:
            card["pcie_replays_total"] = 150 + second * card.rate // 60
        bench.tick()
    assert bench.health == ["healthy", "degraded"]
    assert bench.run(200).health[1] == "degraded"
    assert bench.run(300).health[1] == "healthy"


def test_a_narrow_link_counts_only_under_load_and_if_it_could_be_wider():
    bench = Bench(2).run(3)
    bench.cards[0]["pcie_link_width"], bench.cards[0]["utilization_ratio"] = 1, 0
    assert bench.run(300).events == []
    bench = Bench(1)
    bench.cards[0]["pcie_link_width"] = 8
    assert (bench.run(300).faults, bench.notices) == ([], ["pcie-width-limited"])


def take_links_down(*cards):
    for card in cards:
        for link in range(LINKS):
            card[f"nvlink_up {link}"] = 0


def test_one_gpu_without_links_among_linked_peers_is_degraded_after_the_grace():
    bench = Bench()
    take_links_down(bench.cards[1])
    assert bench.run(GRACE - 5).health == ["healthy", "unknown", "healthy"]
    assert (bench.run(10).faults, bench.health[1]) == (["nvlink-down"], "degraded")


@pytest.mark.parametrize(("model", "unlinked"), [("H100", 3), ("NVIDIA A100 80GB PCIe", 1)])
def test_links_that_were_never_expected_raise_nothing(model, unlinked):
    bench = Bench(model=model)
    take_links_down(*bench.cards[:unlinked])
    assert (bench.run(2 * GRACE).events, bench.health) == ([], ["healthy"] * 3)


def test_links_that_sleep_or_make_way_for_mig_raise_nothing():
    bench = Bench().run(3)
    take_links_down(*bench.cards[:2])
    bench.cards[0]["mig_enabled"] = 1
    for link in range(LINKS):
        bench.cards[1][f"nvlink_asleep {link}"] = 1
    assert bench.run(2 * GRACE).events == []


def test_the_fabric_has_the_grace_to_come_up():
    bench = Bench(2)
    for card in bench.cards:
        card["fabric_state"], card["fabric_status"] = 2, nan
    assert bench.run(GRACE - 5).health == ["unknown"] * 2
    bench.cards[0].heal()
    assert bench.run(10).health == ["healthy", "failed"]
    assert bench.verdict.faults[0].scope == "node"


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"clock_hertz sm": 1.2e9}, "straggler-clock"),
        ({"clock_hertz sm": 1.2e9, "throttle_active sw_power_cap": 1}, "straggler-power"),
        ({"clock_hertz sm": 1.2e9, "throttle_active sw_thermal": 1}, "straggler-thermal"),
        ({"temperature_celsius gpu": 80}, "straggler-hot"),
        ({"clock_hertz sm": 0.3e9, "utilization_ratio": 0.1}, None),
    ],
)
def test_stragglers(changes, reason):
    bench = Bench(4)
    for name, value in changes.items():
        bench.cards[2][name] = value
    assert bench.run(200).notices == []
    assert bench.run(200).notices == ([reason] if reason else [])
    assert bench.health == ["healthy"] * 4
    bench.cards[2].heal()
    assert bench.run(100).verdict.notices == ()


def test_a_gpu_that_hangs_while_its_siblings_answer_has_failed():
    bench = Bench().run(3)
    bench.cards[0].status = SampleStatus.STALLED
    assert bench.run(120).health == ["unknown", "healthy", "healthy"]
    assert bench.run(1).faults == ["device-unresponsive"]
    bench.cards[0].heal()
    assert bench.run(10).health == ["healthy"] * 3


@pytest.mark.parametrize(
    "status",
    [SampleStatus.STALLED, SampleStatus.ERRORING, SampleStatus.VANISHED, SampleStatus.UNWATCHED],
)
def test_all_devices_silent_is_unknown(status):
    bench = Bench(2, 2).run(3)
    for card in bench.cards:
        card.status = status
    assert bench.run(2 * GRACE).health == ["unknown"] * 4
    bench.cards[0].heal()  # The other's wait starts only now.
    assert bench.run(100).events == []


def test_a_dcu_fails_when_it_vanishes_but_not_when_it_hangs():
    bench = Bench(0, 3).run(3)
    bench.cards[0].status, bench.cards[1].status = SampleStatus.VANISHED, SampleStatus.STALLED
    assert bench.run(200).health == ["failed", "degraded", "healthy"]


def test_a_gpu_on_the_bus_that_the_driver_never_lists():
    bench = Bench()
    bench.cards[1].listed = False
    assert (bench.run(GRACE - 5).faults, bench.verdict.node) == ([], "unknown")
    (fault,) = bench.run(10).verdict.faults
    assert (fault.reason, fault.subject) == ("device-missing", bench.cards[1].key)
    bench.cards[1].listed = True
    assert bench.run(10).verdict.node == "healthy"


@pytest.mark.parametrize("bus_is_readable", [True, False])
def test_a_gpu_that_the_driver_stops_listing_needs_no_grace(bus_is_readable):
    bench = Bench()
    bench.bus_is_readable = bus_is_readable
    bench.run(3).cards[1].status = SampleStatus.MISSING
    assert bench.run(15).health == ["healthy", "failed", "healthy"]
    assert bench.faults == ["device-missing"]


def test_the_only_card_leaves_the_bus():
    bench = Bench(0, 1).run(3)
    bench.cards[0].status, bench.cards[0].on_bus = SampleStatus.VANISHED, False
    assert bench.run(15).faults == ["device-missing"]


def test_a_driver_reload_is_unknown_while_its_devices_come_back():
    bench = Bench().run(3)
    for card in bench.cards:
        card.status = SampleStatus.UNWATCHED
    assert bench.run(2 * GRACE).verdict.node == "unknown"
    for card in bench.cards:
        card.status = SampleStatus.MISSING
    for card in bench.cards:
        card.heal()
        bench.run(100)
    assert (bench.events, bench.verdict.node) == ([], "healthy")


@pytest.mark.parametrize("driver", ["vfio-pci", "nvgrace_gpu_vfio_pci"])
def test_a_gpu_given_to_a_virtual_machine_is_not_missing(driver):
    bench = Bench(expected_devices=3).run(3)
    bench.cards[1].status, bench.cards[1].bound_to = SampleStatus.MISSING, driver
    assert (bench.run(2 * GRACE).events, bench.verdict.node) == ([], "healthy")


def test_the_count_is_remembered_across_a_reboot_until_cleared():
    bench = Bench().run(3)
    bench.cards.pop()
    bench.reboot()
    assert bench.run(GRACE + 5).faults == ["device-missing"]
    bench.clear()
    assert (bench.run(2 * GRACE).faults, bench.verdict.node) == ([], "healthy")


def test_new_pci_addresses_after_a_reboot_are_no_loss():
    bench = Bench().run(3)
    for card in bench.cards:
        card.device = replace(card.device, pci=card.device.pci.replace("0000", "0001"))
    bench.reboot()
    assert bench.run(2 * GRACE).events == []


@pytest.mark.parametrize("gpus", [0, 3])
def test_fewer_devices_than_expected(gpus):
    bench = Bench(gpus, expected_devices=4)
    assert bench.run(GRACE - 5).faults == []
    assert f"{gpus} devices" in bench.run(10).verdict.faults[0].evidence


class NotingReads(array):
    """A device's values, which note the slots that are read."""

    def __getitem__(self, index):
        self.read.update(range(len(self))[index] if isinstance(index, slice) else [index])
        return super().__getitem__(index)


@pytest.mark.parametrize("check", registry.CHECKS, ids=lambda check: check.reason)
def test_a_check_declares_all_that_it_reads(check):
    """A change of any other reading would be missed on a calm node."""
    bench = Bench(1, 1).run(3)
    declared = {*check.reads, *check.gauges}
    if check.reason == "hylink-down":  # It shares its code with NVLink's, and no DCU has this.
        declared.add(slot("mig_enabled"))
    cards = [card for card in bench.cards if check in registry.checks_for(card.device.vendor)]
    for card in cards:
        baseline, watch = bench.state.memory.baselines[card.key], bench.state.watches[card.key]
        for readings in (card.values, *([value] * len(SLOTS) for value in (nan, 0, 1, 3, 1e12))):
            values = NotingReads("d", readings)
            values.read = set()
            sample = replace(card.sample, values=values)
            neighbours = Neighbours([sample], [], [], {}, partitioned=False, relinking=False)
            check.evaluate(
                DeviceCycle(sample, values, baseline, watch, None, neighbours, bench.now)
            )
            assert {SLOTS[position][0].name for position in values.read - declared} == set()
