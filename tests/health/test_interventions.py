"""Silences and maintenance, and changes of policy while faults are active."""

import pytest
from msgspec.structs import replace

from gpuward.cluster import node_view
from gpuward.health import handover, machine, silences
from gpuward.model.drivers import DriverState
from gpuward.model.interventions import Intervention
from gpuward.model.readings import SampleStatus
from gpuward.model.validation import Provisions
from tests.support.bench import Bench
from tests.support.host_bench import HostBench

HOUR, GRACE = 3600, 600


@pytest.fixture
def bench():
    return Bench().run(5)


def break_card(bench, index):
    bench.cards[index]["row_remap_failed"] = 1
    return bench.run(3)


def pull_card(bench, index):
    bench.cards[index].listed = bench.cards[index].on_bus = False


def test_a_silence_covers_one_fault_on_one_card(bench):
    bench.silence("row-remap-failed", 0)
    assert (break_card(bench, 0).verdict.node, bench.stage) == ("healthy", "passed")
    assert (bench.raised, bench.notices, bench.incidents) == ([], ["row-remap-failed"], [])
    assert break_card(bench, 1).health == ["healthy", "failed", "healthy"]
    bench.xid(0, 48)
    assert bench.health == ["failed", "failed", "healthy"]


def test_silencing_an_active_fault_lets_the_node_return(bench):
    assert break_card(bench, 0).stage == "failed"
    bench.silence("row-remap-failed", 0)
    assert (bench.run(3).verdict.node, bench.stage) == ("healthy", "passed")


@pytest.mark.parametrize("cause", ["a reading", "a line"])
@pytest.mark.parametrize("ending", ["time", "an operator"])
def test_what_still_holds_at_its_end_is_the_same_incident_again(bench, cause, ending):
    if cause == "a line":
        bench.xid(0, 48)
    else:
        break_card(bench, 0)
    (incident,) = bench.verdict.incidents
    silence = bench.silence(index=0)
    assert bench.run(HOUR - 10, 10).faults == []
    if ending == "time":
        bench.run(10)
    else:
        bench.change(machine.end_silences, [silence])
    assert [one.id for one in bench.verdict.incidents] == [incident.id]
    assert (bench.stage, bench.verdict.silences, bench.failures) == ("failed", (), [1, 0, 0])


def test_what_was_mended_meanwhile_does_not_come_back(bench):
    bench.silence("xid-48", 0)
    bench.xid(0, 48)
    bench.reboot()
    assert bench.run(HOUR, 10).raised == []


def test_a_silence_survives_a_restart_and_a_reboot_and_follows_its_card(bench):
    bench.silence("row-remap-failed", 0)
    break_card(bench, 0).restart()
    first, second = (card.device.pci for card in bench.cards[:2])
    bench.cards[0].become(pci=second)
    bench.cards[1].become(pci=first)
    bench.reboot()
    assert (bench.run(30).raised, bench.stage) == ([], "passed")
    assert break_card(bench, 1).health == ["healthy", "failed", "healthy"]


def test_a_silence_does_not_cover_its_cards_replacement(bench):
    bench.silence("row-remap-failed", 0)
    bench.replace_card(0)
    bench.reboot()
    assert break_card(bench.run(5), 0).health[0] == "failed"


def test_a_card_with_no_uuid_is_told_from_its_replacement_by_its_serial():
    bench = Bench()
    for card in bench.cards:
        card.become(uuid="")
    bench.run(5).silence("row-remap-failed", 0)
    assert break_card(bench, 0).faults == []
    bench.cards[0].become(serial="another")
    bench.reboot()
    assert bench.run(5).health[0] == "failed"


def test_a_silence_covers_one_port_of_one_nic():
    bench = HostBench()
    for number, nic in enumerate(bench.nics):
        nic.become(guid=f"guid-{number}")
    bench.run(10).silence("rdma-port-down", subject=bench.nics[0].port.id)
    bench.nics[0].go_down()
    bench.nics[1].go_down()
    assert bench.run(90).found == [("rdma-port-down", "mlx5_1/1", "degraded")]
    bench.nics[0].become(guid="a new NIC")
    bench.nics[0].come_up()
    bench.run(400).nics[0].go_down()
    assert ("rdma-port-down", "mlx5_0/1", "degraded") in bench.run(90).found


def jump_clock(bench, seconds):
    bench.now = bench.now._replace(wall=bench.now.wall + seconds)


@pytest.mark.parametrize("days", [-40, 40])
@pytest.mark.parametrize("restarts", [False, True])
def test_a_silence_keeps_its_length_when_the_clock_jumps(bench, days, restarts):
    bench.silence()
    jump_clock(bench.run(600, 10), days * 86400)
    if restarts:
        bench.restart()
    (silence,) = bench.run(600, 10).verdict.silences
    assert silence.until == bench.now.wall + HOUR - 1200
    assert bench.run(HOUR - 1210, 10).verdict.silences
    assert not bench.run(10).verdict.silences


def test_after_a_reboot_a_clock_that_is_behind_cannot_make_a_silence_endless(bench):
    bench.silence()
    jump_clock(bench, -40 * 86400)
    bench.reboot()
    assert bench.run(HOUR - 10, 10).verdict.silences
    assert not bench.run(10).verdict.silences


def test_a_silence_ends_while_the_agent_is_paused(bench):
    break_card(bench, 0).silence(index=0)
    bench.report(DriverState.PAUSED)
    for card in bench.cards:
        card.status = SampleStatus.UNWATCHED
    assert bench.run(HOUR - 10, 10).faults == []
    assert bench.run(10).faults == ["row-remap-failed"]


def test_a_node_goes_on_without_a_lost_card_that_is_silenced(bench):
    bench.cards[0].status = SampleStatus.LOST
    assert bench.run(10).stage == "failed"
    bench.silence(index=0)
    assert (bench.run(10).stage, bench.faults) == ("passed", [])
    assert bench.health[0] != "healthy"


@pytest.mark.parametrize("status", [SampleStatus.STALLED, SampleStatus.CRASHED])
def test_a_silence_for_another_fault_does_not_hide_that_its_card_stops_answering(bench, status):
    bench.silence("xid-48", 0)
    bench.xid(0, 48)
    bench.cards[0].status = status
    assert bench.run(30).verdict.node == "unknown"


def test_silences_are_limited_and_the_same_one_again_replaces_itself(bench):
    for code in range(silences.MOST_SILENCES):
        bench.silence(f"xid-{code}")
    bench.silence("xid-0", seconds=5)
    with pytest.raises(ValueError, match="at most 64 silences"):
        bench.silence("xid-999")
    assert len(bench.run(6).verdict.silences) == silences.MOST_SILENCES - 1


def test_a_card_that_is_pulled_and_replaced_in_maintenance_is_no_incident(bench):
    bench.start_maintenance()
    bench.xid(1, 79, "GPU has fallen off the bus.")
    pull_card(bench, 1)
    assert (bench.run(2 * GRACE, 10).verdict.node, bench.stage) == ("unknown", "pending")
    bench.replace_card(1)
    bench.reboot()
    assert bench.run(2 * GRACE, 10).progress.record.check == "maintenance"
    bench.end_maintenance()
    assert (bench.run(3).raised, bench.stage, bench.failures) == ([], "passed", [0, 0, 0])


@pytest.mark.parametrize("is_replaced", [False, True])
@pytest.mark.parametrize("between", ["a pause", "a restart", "a reboot"])
def test_a_maintenance_that_ends_before_the_cards_are_read_waits_for_them(
    bench, between, is_replaced
):
    bench.start_maintenance()
    break_card(bench, 1)
    if between == "a pause":
        bench.report(DriverState.PAUSED)
    else:
        bench.report(DriverState.OPENING if between == "a restart" else DriverState.REFUSING)
        (bench.restart if between == "a restart" else bench.reboot)()
    for card in bench.cards:
        card.listed = False
    bench.run(3).end_maintenance()
    assert (bench.run(3).raised, bench.verdict.node, bench.stage) == ([], "unknown", "pending")
    if is_replaced:
        bench.replace_card(1)
    bench.report(DriverState.OPEN)
    for card in bench.cards:
        card.listed = True
    outcome = ([], "passed") if is_replaced else (["row-remap-failed"], "failed")
    assert (bench.run(5).raised, bench.stage) == outcome


def test_a_card_that_was_pulled_and_not_put_back_is_missing_at_the_end(bench):
    bench.start_maintenance()
    pull_card(bench, 1)
    bench.run(5).reboot()
    bench.run(2 * GRACE, 10).end_maintenance()
    assert (bench.raised, bench.stage) == (["device-missing"], "failed")


@pytest.mark.parametrize("is_silenced", [False, True])
def test_cards_that_left_together_meanwhile_are_one_incident_at_the_end(bench, is_silenced):
    if is_silenced:
        bench.silence(seconds=30)
    else:
        bench.start_maintenance()
    for index in range(3):
        pull_card(bench, index)
    bench.run(40).end_maintenance()
    assert bench.run(3).faults == ["device-missing"] * 3
    assert (len(bench.incidents), bench.failures) == (1, [0, 0, 0])


def test_what_maintenance_leaves_broken_is_raised_at_its_end(bench):
    bench.start_maintenance()
    assert break_card(bench, 2).health == ["healthy", "healthy", "unknown"]
    bench.end_maintenance()
    assert (bench.raised, bench.stage) == (["row-remap-failed"], "failed")


def test_a_fault_from_before_the_maintenance_stands(bench):
    break_card(bench, 2).start_maintenance()
    assert bench.run(10).faults == ["row-remap-failed"]


@pytest.mark.parametrize("is_older", [False, True])
def test_a_run_that_lost_its_state_takes_back_what_it_raised_in_maintenance(bench, is_older):
    class Wiped(Bench):
        has_a_node = True

    if is_older:
        break_card(bench, 0)
    bench.start_maintenance()
    break_card(bench, 0)
    record = handover.record_for_node(bench.state.memory, bench.progress.record, unsaved=False)
    wiped = break_card(Wiped(), 0)
    assert wiped.faults == ["row-remap-failed"]
    wiped.change(machine.recall, list(bench.verdict.faults), record)
    assert (wiped.run(3).faults, wiped.incidents) == (bench.faults, bench.incidents)
    assert bool(wiped.state.memory.tallied) == is_older
    wiped.end_maintenance()
    assert wiped.run(3).faults == ["row-remap-failed"]


@pytest.mark.parametrize("is_found_first", [False, True])
@pytest.mark.parametrize("is_silence_over", [False, True])
@pytest.mark.parametrize("unsaved", [False, True], ids=["state lost", "disk full"])
def test_a_silenced_incident_that_only_the_node_knows_is_not_counted_again(
    bench, unsaved, is_silence_over, is_found_first
):
    class Restarted(Bench):
        has_a_node = True

    [incident] = break_card(bench, 0).verdict.incidents
    bench.silence("row-remap-failed", 0)
    record = handover.record_for_node(bench.state.memory, bench.progress.record, unsaved=unsaved)
    if is_silence_over:
        record = replace(record, silences=())
    restarted = Restarted()
    if is_found_first:
        break_card(restarted, 0)
    restarted.change(machine.recall, [], record)
    break_card(restarted, 0).change(machine.end_silences, list(record.silences))
    assert [one.id for one in restarted.run(3).verdict.incidents] == [incident.id]
    assert list(restarted.state.memory.tallied) == [incident.id]
    assert restarted.state.memory.totals == (bench.state.memory.totals if unsaved else {})


def test_the_node_learns_of_a_silenced_fault_while_no_card_answers(bench):
    bench.xid(0, 79)
    [incident] = bench.verdict.incidents
    bench.silence("xid-79", 0)
    node = {"metadata": {"uid": "1"}}
    record = node_view.record_for(node, node_view.Desired(bench.verdict, bench.progress.record))
    assert [fault.incident for fault in record.silenced] == [incident.id]
    assert record.silences == bench.verdict.silences
    later = replace(bench.progress.record, boot_id="another")  # This may be a cloned disk.
    assert node_view.record_for(node, node_view.Desired(bench.verdict, later)) is None


def test_the_end_of_a_silence_does_not_revive_what_was_cleared_while_the_disk_was_full(bench):
    bench.xid(0, 48)
    bench.silence("xid-48", 0)
    saved = replace(bench.state.memory, silences=())
    bench.clear()
    record = handover.record_for_node(bench.state.memory, bench.progress.record, unsaved=True)
    record = replace(record, silences=())
    state = machine.start(saved, saved.boot_id, bench.policy, bench.now, has_a_node=True).state
    assert state.verdict.failed
    assert not machine.recall(state, [], record, bench.policy, bench.now).state.verdict.faults


def test_an_incident_that_awaits_its_cause_is_counted_after_a_restart_on_a_full_disk(bench):
    class Restarted(Bench):
        has_a_node = True

    bench.xid(0, 154, "GPU recovery action changed from 0x0 (None) to 0x2 (Node Reboot Required)")
    assert (len(bench.verdict.incidents), bench.state.memory.totals) == (1, {})
    record = handover.record_for_node(bench.state.memory, bench.progress.record, unsaved=True)
    restarted = Restarted()
    restarted.change(machine.recall, list(bench.verdict.faults), record)
    assert restarted.run(15).state.memory.totals == {"other": 1}


def test_a_fault_that_grows_graver_in_maintenance_is_raised_only_at_its_end():
    bench = Bench(overrides={"xid-48": {"severity": "degraded"}}).run(3)
    bench.xid(0, 48)
    bench.start_maintenance()
    bench.events.clear()
    bench.reconfigure({"xid-48": {"severity": "failed"}})
    assert (bench.run(3).raised, bench.verdict.failed, bench.health[0]) == ([], [], "unknown")
    bench.end_maintenance()
    assert (bench.raised, bench.health[0]) == (["xid-48"], "failed")


def test_cables_that_were_reseated_in_maintenance_raise_nothing_at_its_end():
    bench = HostBench().run(10)
    bench.start_maintenance()
    for nic, outages in zip(bench.nics, (3, 2, 1), strict=False):
        for _ in range(outages):
            nic.go_down()
            bench.run(70)
            nic.come_up()
            bench.run(10)
    bench.nics[3].go_down()
    bench.run(70).end_maintenance()
    bench.run(400).nics[1].go_down()
    bench.run(10).nics[1].come_up()
    assert bench.run(HOUR, 10).raised == ["rdma-port-down"]
    assert bench.found == [("rdma-port-down", "mlx5_3/1", "degraded")]


def test_clearing_a_fault_in_maintenance_does_not_excuse_the_node_from_validation(bench):
    had = Provisions(capacity={"nvidia.com/gpu": 3})
    bench.start_maintenance()
    bench.progress = replace(bench.progress, record=replace(bench.progress.record, had=had))
    bench.xid(0, 48)
    bench.clear()
    assert (bench.verdict.notices, bench.progress.record.had) == ((), had)


def test_the_commands_run_again_at_the_end_of_maintenance_and_not_during_it(bench):
    bench.pass_with_a_command()
    bench.start_maintenance()
    assert bench.run(10).progress.runs.current is None
    bench.end_maintenance()
    run = bench.run(3).progress.runs.current
    assert (len(run.subjects), bench.stage) == (3, "pending")
    bench.end_commands(run)
    assert bench.stage == "passed"


def test_a_node_that_returns_while_paused_says_that_it_waits_for_that(bench):
    bench.start_maintenance()
    bench.report(DriverState.PAUSED)
    for card in bench.cards:
        card.status = SampleStatus.UNWATCHED
    bench.run(3).end_maintenance()
    assert "gpuward resume" in bench.run(3).progress.record.way_out


def test_a_pause_survives_a_restart_but_not_a_reboot(bench):
    bench.change(machine.set_pause, Intervention(since=bench.now.wall))
    bench.restart()
    assert bench.state.memory.pause
    bench.reboot()
    assert bench.state.memory.pause is None


@pytest.mark.parametrize("restarts", [False, True])
def test_a_new_override_applies_to_a_fault_that_is_active(bench, restarts):
    bench.xid(0, 48)
    for severity, health in [("degraded",) * 2, ("failed",) * 2, ("notice", "healthy")]:
        bench.reconfigure({"xid-48": {"severity": severity}})
        if restarts:
            bench.restart()
        assert bench.run(3).health[0] == health
    assert (bench.stage, bench.failures) == ("passed", [1, 0, 0])


def test_taking_an_override_back_raises_what_a_check_still_sees():
    bench = Bench(overrides={"row-remap-failed": {"severity": "notice"}}).run(3)
    assert break_card(bench, 0).faults == []
    bench.reconfigure()
    assert bench.run(3).health[0] == "failed"


def test_nothing_is_rated_anew_before_the_nodes_pool_is_known(bench):
    bench.xid(0, 48)
    bench.reconfigure({"xid-48": {"severity": "notice"}}, is_settled=False)
    assert bench.run(3).faults == ["xid-48"]


def test_what_a_first_run_raised_before_its_pool_was_known_is_rated_by_that_pool():
    bench = break_card(Bench(is_settled=False).run(5), 0)
    bench.xid(1, 48)
    milder = {"xid-48": {"severity": "notice"}, "row-remap-failed": {"severity": "degraded"}}
    bench.reconfigure(milder, is_settled=True)
    assert bench.run(3).health == ["degraded", "healthy", "healthy"]


@pytest.mark.parametrize("error", [None, "it found a bad bit"])
def test_a_new_command_runs_once_the_devices_are_idle_and_only_a_failure_counts(bench, error):
    bench.cards[0].sample.processes = (object(),)
    commands = {"commands": frozenset({"burn"})}
    bench.validation_policy = replace(bench.validation_policy, **commands)
    run = bench.run(3).progress.runs.current
    assert (run.subjects, bench.stage) == ({card.key for card in bench.cards[1:]}, "passed")
    bench.end_commands(run)
    bench.restart()
    assert bench.run(3).progress.record.status.untested == (bench.cards[0].key,)
    bench.cards[0].sample.processes = ()
    bench.end_commands(bench.run(3).progress.runs.current, error)
    assert bench.faults == (["validation-command-failed"] if error else [])
    assert (bench.stage == "passed", bench.progress.record.untested) == (not error, frozenset())


def test_skipping_the_commands_ends_their_run_and_taking_that_back_starts_one(bench):
    policy = replace(bench.validation_policy, commands=frozenset({"burn"}))
    for skip in ([], ["commands"], []):
        bench.validation_policy = replace(policy, skip=frozenset(skip))
        progress = bench.run(2).progress
        assert bool(progress.runs.current) == bool(progress.record.untested) == (not skip)
        assert bench.stage == "passed"
