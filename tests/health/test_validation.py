"""When a node passes validation, and what it waits for until then."""

import pytest
from msgspec.structs import replace

from gpuward.health import command_runs
from gpuward.health.provisions import Surroundings
from gpuward.health.validation import ValidationPolicy, passing
from gpuward.model.devices import MigDevice
from gpuward.model.drivers import DriverState
from gpuward.model.readings import Process, SampleStatus
from gpuward.model.validation import Provisions
from gpuward.model.vendors import Vendor
from gpuward.model.workloads import Tenancy, Workload
from tests.support.bench import Bench

GPU = "nvidia.com/gpu"
HAD = Provisions(("driver",), {GPU: 3}, 0, ("gpu/plugin",), {f"{GPU}.replicas": "1"})
HAD = replace(HAD, other_resources=("example.com/dongle",))
WELL = Surroundings(
    "uid",
    present=HAD,
    resource_names=frozenset([GPU]),
    knows_daemon_sets=True,
    promised_files=frozenset(["driver"]),
)


@pytest.fixture
def bench():
    bench = Bench()
    bench.validation_policy = ValidationPolicy(settle=30, timeout=600)
    assert (bench.run(30).stage, bench.run(1).stage) == ("pending", "passed")
    return bench


def change_driver(bench):
    for version in ("570", "580"):
        for card in bench.cards:
            card.device = replace(card.device, driver=version)
        bench.tick()


def fail_and_clear(bench):
    bench.xid(0, 48)
    assert (bench.stage, bench.progress.record.check) == ("failed", "faults")
    bench.run(100).clear()


@pytest.mark.parametrize("doubt", [Bench.reboot, change_driver, fail_and_clear])
def test_each_doubt_needs_a_new_pass(bench, doubt):
    doubt(bench)
    assert (bench.run(25).stage, bench.run(10).stage) == ("pending", "passed")


def test_a_restart_or_a_blind_spell_is_no_doubt(bench):
    bench.restart()
    bench.cards[0].status = SampleStatus.STALLED
    assert bench.run(60).stage == "passed"


def test_a_suspect_check_restarts_the_settling(bench):
    bench.reboot()
    bench.run(20).cards[1]["row_remap_failed"] = 1
    bench.run(1).cards[1].heal()
    assert (bench.run(25).stage, bench.run(10).stage) == ("pending", "passed")


def having(**changes):
    return replace(WELL, present=replace(HAD, **changes))


@pytest.fixture
def rebooted(bench):
    """It had all that `WELL` has."""
    bench.surroundings = WELL
    bench.run(1).reboot()
    return bench


@pytest.mark.parametrize(
    ("surroundings", "check"),
    [
        (having(files=()), "operator"),
        (having(capacity={GPU: 2}), "capacity"),
        (having(capacity={}, plugin_labels={}), "capacity"),
        (having(capacity={"example.com/dongle": 6}), "capacity"),
        (having(capacity={}, plugins=("gpu/successor",)), "capacity"),
        (replace(having(capacity={}, plugins=()), knows_daemon_sets=False), "capacity"),
    ],
)
def test_what_it_lacks_fails_it_in_the_end_and_it_can_still_pass(rebooted, surroundings, check):
    rebooted.surroundings = surroundings
    assert (rebooted.run(600).stage, rebooted.run(40).stage) == ("pending", "failed")
    assert rebooted.progress.record.check == check
    rebooted.surroundings = WELL
    assert rebooted.run(1).stage == "passed"


@pytest.mark.parametrize(
    "surroundings",
    [
        replace(having(files=()), promised_files=frozenset()),
        having(capacity={}, plugins=()),
        replace(having(capacity={}), resource_names=frozenset()),
        having(capacity={f"{GPU}.shared": 12}),
        having(capacity={}, claimable=3),
        having(capacity={GPU: 1}, plugins=("gpu/successor",)),
        having(capacity={GPU: 2}, plugin_labels={f"{GPU}.replicas": "2"}),
        replace(having(files=(), capacity={}), is_stack_kept_out=True),
    ],
)
def test_it_does_not_wait_for_what_is_no_longer_offered(rebooted, surroundings):
    rebooted.surroundings = surroundings
    assert rebooted.run(35).stage == "passed"


def test_a_reboot_that_removes_mig_instances_is_no_new_layout(bench):
    def cut(*profiles):
        for card in bench.cards:
            card.become(mig_devices=tuple(MigDevice(1, 0, profile, "") for profile in profiles))

    cut("1g", "1g")
    bench.surroundings = having(capacity={GPU: 6})
    bench.run(1).reboot()
    cut()
    bench.surroundings = having(capacity={})
    assert bench.run(100).stage == "pending"
    cut("7g")
    assert bench.run(1).stage == "passed"


def test_a_plugin_need_not_count_a_card_that_a_virtual_machine_has(bench):
    bench.cards[2].listed, bench.cards[2].bound_to = False, "vfio-pci"
    bench.surroundings = WELL  # It has not restarted since, and still offers three.
    bench.run(40).reboot()
    bench.surroundings = having(capacity={GPU: 1})
    assert bench.run(100).stage == "pending"
    bench.surroundings = having(capacity={GPU: 2})
    assert bench.run(1).stage == "passed"


def test_what_a_failing_device_takes_with_it_is_not_forgotten(bench):
    bench.surroundings = WELL
    bench.run(1).cards[0].status = SampleStatus.STALLED
    bench.surroundings = having(capacity={GPU: 2})
    assert bench.run(200).faults == ["device-unresponsive"]
    bench.cards[0].heal()
    assert bench.run(100).progress.record.check == "capacity"


def test_only_a_clear_with_no_fault_left_ends_the_wait(bench):
    bench.surroundings = WELL
    bench.run(1).xid(0, 48)
    bench.surroundings = having(files=())
    bench.clear("xid-13")
    bench.clear()
    assert bench.run(100).progress.record.check == "operator"
    bench.clear()
    bench.restart()
    assert bench.run(35).stage == "passed"


def test_a_lesser_fault_that_keeps_coming_back_does_not_block_that_clear(bench):
    bench.surroundings = WELL
    bench.cards[1]["row_remap_pending"] = 1
    bench.run(5).xid(0, 48)
    bench.surroundings = having(files=())
    bench.clear()
    assert bench.run(100).faults == ["row-remap-pending"]
    assert bench.progress.record.check == "operator"
    bench.clear()
    assert bench.run(100).stage == "passed"


@pytest.mark.parametrize(("is_tainted", "stage"), [(False, "passed"), (True, "pending")])
def test_it_need_not_be_better_than_when_it_last_took_work(rebooted, is_tainted, stage):
    rebooted.surroundings = replace(having(capacity={GPU: 2}), is_tainted=is_tainted)
    assert rebooted.run(700).stage == "failed"
    fail_and_clear(rebooted)
    assert rebooted.run(100).stage == stage


def test_a_clear_never_passes_devices_that_cannot_be_seen(bench):
    bench.xid(0, 48)
    for card in bench.cards:
        card.listed = False
    for _ in range(3):
        bench.run(400, step=10).clear()
    assert bench.run(100).stage != "passed"


def test_a_drill_ends_on_a_node_with_no_device():
    bench = Bench(gpus=0).run(5)
    assert bench.stage == "pending"
    bench.inject("xid-79", None, 10)
    assert (bench.run(5).stage, bench.run(600).stage) == ("failed", "passed")


def test_a_device_passes_by_itself_while_another_has_failed(bench):
    bench.xid(0, 48)
    bench.xid(1, 48)
    bench.clear(subject=bench.cards[0].key)
    assert bench.run(35).stage == "failed"
    assert bench.progress.record.passed == {bench.cards[0].key, bench.cards[2].key}


def with_commands(**options):
    bench = Bench(**options)
    bench.validation_policy = ValidationPolicy(0, 600, commands=frozenset({"burn"}))
    return bench


def under_test(bench):
    run = bench.progress.runs.current
    return [n for n, card in enumerate(bench.cards) if run and card.key in run.subjects]


def test_commands_wait_for_idle_devices_and_a_stale_result_counts_for_nothing(bench):
    bench.validation_policy = ValidationPolicy(0, 600, commands=frozenset({"burn"}))
    for card in bench.cards:
        card.sample.processes = (Process(1, -1, 0, 0, 0),)
    fail_and_clear(bench)
    assert (bench.run(2000).stage, under_test(bench)) == ("pending", [])
    bench.cards[0].sample.processes = ()
    assert under_test(bench.run(1)) == [0]
    stale = bench.progress.runs.current
    bench.xid(0, 62)
    bench.clear()
    assert under_test(bench.run(3)) == [0]
    bench.end_commands(stale)
    assert bench.cards[0].key not in bench.progress.record.passed
    assert (bench.stage, under_test(bench)) == ("pending", [0])
    bench.end_commands(bench.progress.runs.current)
    assert bench.stage == "passed"


@pytest.mark.parametrize(
    ("tenancy", "tested"),
    [
        (Tenancy({"0000:10:00": (Workload("a", "b", "c"),)}), [1, 2]),
        (Tenancy(unplaced=frozenset([Vendor.NVIDIA])), [3]),
        (Tenancy(known=False, asked_at=1), []),
    ],
)
def test_commands_leave_what_is_or_may_be_allocated(tenancy, tested):
    bench = with_commands(dcus=1).run(3)
    assert under_test(bench) == [0, 1, 2]
    bench.state = replace(bench.state, tenancy=tenancy)
    assert under_test(bench.run(1)) == tested


def test_a_clear_lets_busy_devices_pass_untested():
    bench = with_commands()
    bench.cards[0].sample.processes = (Process(1, -1, 0, 0, 0),)
    bench.run(3).clear()
    assert (bench.run(1).stage, under_test(bench)) == ("pending", [1, 2])
    bench.end_commands(bench.progress.runs.current)
    assert bench.stage == "passed"


def test_a_device_that_has_failed_them_is_not_let_off_by_becoming_busy():
    bench, busy = with_commands(), (Process(1, -1, 0, 0, 0),)
    bench.cards[0].sample.processes = busy
    bench.run(3).clear()
    bench.run(1).end_commands(bench.progress.runs.current, "`check` ended with status 1")
    for card in bench.cards:
        card.sample.processes = busy
    assert (bench.run(10).faults, bench.stage) == (["validation-command-failed"], "failed")


@pytest.mark.parametrize("severity", ["degraded", "failed"])
def test_a_failed_command_is_a_fault_until_it_succeeds_there(severity):
    overrides = {"validation-command-failed": {"severity": severity}}
    bench = with_commands(dcus=1, overrides=overrides).run(3)
    bench.end_commands(bench.progress.runs.current, "`check` ended with status 1")
    assert under_test(bench) == [3]
    bench.end_commands(bench.progress.runs.current)
    assert (bench.verdict.node, bench.stage, under_test(bench)) == (severity, "failed", [])
    assert under_test(bench.run(command_runs.RETRY_SECONDS)) == [0, 1, 2]
    bench.end_commands(bench.progress.runs.current)
    assert (bench.faults, bench.stage, bench.failures) == ([], "passed", [0] * 4)


def test_taking_the_commands_away_ends_their_fault():
    bench = with_commands().run(3)
    bench.end_commands(bench.progress.runs.current, "`typo` cannot start")
    bench.validation_policy = ValidationPolicy(0, 600)
    bench.restart()
    assert (bench.run(3).faults, bench.stage) == ([], "passed")


def test_a_new_node_shows_all_anew(bench):
    bench.surroundings = WELL
    assert bench.run(1).stage == "passed"
    bench.surroundings = replace(
        WELL, node_uid="another", is_new=True, present=Provisions(("driver",))
    )
    assert bench.run(passing.ABANDON_SECONDS + 60).progress.record.check == "capacity"
    bench.surroundings = replace(bench.surroundings, present=Provisions(("driver",), claimable=1))
    assert bench.run(1).stage == "passed"


@pytest.mark.parametrize("skip", [frozenset(), frozenset(["commands"])])
def test_a_new_command_runs_after_a_restart_too_unless_commands_are_skipped(skip):
    bench = Bench().run(3)
    assert bench.stage == "passed"
    added = {"commands": frozenset(["new"]), "skip": skip}
    bench.validation_policy = replace(bench.validation_policy, **added)
    bench.restart()
    assert (bench.run(3).stage, bench.progress.runs.current is None) == ("passed", bool(skip))


def test_a_restart_costs_no_card_its_pass_while_the_failed_one_is_yet_to_answer():
    bench = Bench(2, 1).run(5)
    bench.cards[0]["ecc_sram_threshold_exceeded"] = 1
    passed = bench.run(5).progress.record.passed
    assert bench.cards[2].key in passed
    bench.restart()
    bench.validation_policy = replace(bench.validation_policy, settle=300)
    bench.report(DriverState.OPENING)
    for gpu in bench.cards[:2]:
        gpu.listed = False
    assert bench.run(3).progress.record.passed == passed
