"""The ladder starts at the rung that an incident names, climbs on failure, and never loops."""

import pytest
from msgspec.structs import replace

from gpuward.health import repair
from gpuward.health.debounce import Evidence
from gpuward.health.repair import acts
from gpuward.health.repair.acts import Result
from gpuward.model.components import Component
from gpuward.model.moments import Moment
from gpuward.model.quarantine import Mode
from gpuward.model.readings import SampleStatus
from gpuward.model.repair import Rung
from tests.support.repair_bench import RepairBench, kill

HOUR, DAY = 3600, 86400


def needs_reset(bench):
    bench.xid(0, 48)


def needs_reboot(bench):
    bench.xid(0, 79)


def needs_replacing(bench):
    bench.cards[0]["row_remap_failed"] = 1


def asks_for_a_reset_for_ever(bench):
    bench.cards[0]["recovery_action"] = 1


@pytest.mark.parametrize(
    ("fail", "up_to", "made", "standing"),
    [
        (needs_reset, "none", [], None),
        (needs_reset, "reset", ["Reset"], None),
        (needs_reset, "replace", ["Reset"], None),
        (needs_reboot, "reset", [], ("stopped", "up-to")),
        (needs_reboot, "reboot", ["Reboot"], ("rebooting", "")),
        (needs_replacing, "reboot", [], ("stopped", "up-to")),
        (needs_replacing, "replace", [], ("handed-over", "")),
        (asks_for_a_reset_for_ever, "reset", ["Reset"], ("stopped", "reset-failed")),
        (asks_for_a_reset_for_ever, "reboot", ["Reset", "Reboot"], ("rebooting", "")),
    ],
)
def test_it_starts_at_the_incidents_rung_and_keeps_below_up_to(fail, up_to, made, standing):
    bench = RepairBench(up_to)
    fail(bench)
    bench.run(20)
    assert (bench.made, bench.standing) == (made, standing)
    assert bench.status is None or list(Rung).index(bench.status.rung) <= list(Rung).index(up_to)
    assert bench.ladder.replacement_needed == (standing == ("handed-over", ""))
    assert bench.is_tidy == (standing != ("rebooting", ""))


def test_a_reset_is_counted_saved_and_looked_at_before_it_is_made():
    bench = RepairBench()
    bench.during[acts.Look] = lambda: seen.extend(bench.on_node.attempts)
    seen = []
    needs_reset(bench)
    bench.run(10)
    assert [type(act).__name__ for act in bench.acts] == [
        *("TakeLease", "NoteReset", "Save", "Look", "Reset", "NoteReset", "GiveBackLease")
    ]
    assert [attempt.rung for attempt in seen] == ["reset"]
    assert (bench.told, bench.faults, bench.stage) == (["started", "repaired"], [], "passed")
    assert (bench.ladder.acts, bench.ladder.outcomes) == ({"reset": 1}, {"repaired": 1})


def test_the_lease_is_kept_across_a_reboot_until_the_node_has_passed():
    bench = RepairBench()
    bench.validation_policy = replace(bench.validation_policy, settle=30)
    needs_reboot(bench)
    bench.run(5)
    bench.reboot()
    bench.run(10)
    assert (bench.standing, bench.cluster.has_lease) == (("proving", ""), True)
    bench.run(30)
    assert (bench.told, bench.is_tidy) == (["started", "repaired"], True)


@pytest.mark.parametrize("loses_ladder", [False, True])
@pytest.mark.parametrize(("up_to", "end"), [("reboot", "stopped"), ("replace", "handed-over")])
def test_a_fault_that_nothing_mends_gets_one_reset_and_one_reboot(up_to, end, loses_ladder):
    bench = RepairBench(up_to)
    asks_for_a_reset_for_ever(bench)
    for _ in range(3):
        bench.run(15)
        bench.restart(loses_ladder=loses_ladder)
        bench.run(2)
        bench.reboot()
        bench.run(15).run(2 * DAY, step=DAY / 2)
    assert (bench.made, bench.status.phase, bench.is_tidy) == (["Reset", "Reboot"], end, True)


@pytest.mark.parametrize(
    "act", [acts.TakeLease, acts.PauseOperands, acts.NoteReset, acts.Save, acts.Look, acts.Reset]
)
@pytest.mark.parametrize("up_to", ["reset", "reboot"])
def test_a_kill_at_any_act_repeats_nothing_and_leaves_nothing(act, up_to):
    bench = RepairBench(up_to, reboot_timeout=20)
    bench.hold(0, operand="dcgm")
    bench.during[act] = kill
    needs_reset(bench)
    bench.run(70)
    assert bench.made.count("Reset") <= 1
    assert bench.made.count("Reboot") <= 1
    assert bench.is_tidy
    assert bench.status is None or bench.status.phase == "stopped"
    assert bench.state.memory.own_reset.is_over


def test_a_kill_between_the_reset_and_its_being_noted_loses_nothing():
    bench = RepairBench()
    bench.during[acts.Reset] = lambda: bench.during.update({acts.NoteReset: kill})
    needs_reset(bench)
    bench.run(10)
    assert (bench.made, bench.told, bench.faults) == (["Reset"], ["started", "repaired"], [])


def test_an_interrupted_reset_that_the_driver_shows_needs_no_reboot():
    bench = RepairBench()
    bench.persistent = frozenset([bench.cards[0].key])
    bench.during[acts.Reset] = lambda: (bench.cards[0].heal(), kill())
    asks_for_a_reset_for_ever(bench)
    bench.run(60)
    assert (bench.made, bench.told) == (["Reset"], ["started", "repaired"])
    assert any(isinstance(act, acts.RestorePersistence) for act in bench.acts)
    assert (bench.ladder.acts, bench.ladder.persistence_off) == ({"reset": 1}, ())


def off_the_bus(bench):
    bench.cards[0].status = SampleStatus.LOST


def failed_host_part(bench):
    for _ in range(2):
        bench.find({Component("disk", "sda"): {"disk-failed": Evidence("I/O errors")}})
        bench.run(1)


def dcu_error(bench):
    bench.cards[-1]["ecc_errors_total uncorrected"] = 1


RESET = {"severity": "failed", "action": "reset"}


@pytest.mark.parametrize(
    ("node", "fail", "why"),
    [
        ({"model": "Tesla V100-SXM2-32GB"}, needs_reset, "without its peers"),
        ({"overrides": {"device-lost": RESET}}, off_the_bus, "off the bus"),
        ({"overrides": {"disk-failed": RESET}}, failed_host_part, "not a card"),
        ({"dcus": 2, "overrides": {"dcu-ecc-uncorrected": RESET}}, dcu_error, "reset_command"),
    ],
)
def test_a_reset_that_cannot_work_is_skipped(node, fail, why):
    bench = RepairBench("reset", **node)
    fail(bench)
    bench.run(5)
    assert (bench.made, bench.standing) == ([], ("stopped", "cannot-reset"))
    assert why in bench.status.detail
    bench.allow(up_to=Rung.REBOOT)
    assert bench.run(2).made == ["Reboot"]


def test_a_reset_command_resets_a_dcu():
    overrides = {"dcu-ecc-uncorrected": RESET}
    bench = RepairBench("reset", dcus=2, overrides=overrides, has_reset_command=True)
    dcu_error(bench)
    bench.during[acts.Reset] = bench.cards[-1].heal
    assert (bench.run(10).made, bench.told) == (["Reset"], ["started", "repaired"])


@pytest.mark.parametrize(
    ("up_to", "command", "is_control_plane", "result", "standing"),
    [
        ("reboot", False, False, None, ("stopped", "cannot-reboot")),
        ("replace", False, False, None, ("handed-over", "")),
        ("replace", True, True, None, ("stopped", "control-plane")),
        ("reboot", True, False, Result.FAILED, ("stopped", "reboot-failed")),
        ("replace", True, False, Result.FAILED, ("handed-over", "")),
        ("reboot", True, False, Result.UNKNOWN, ("rebooting", "")),
    ],
)
def test_reboots_that_cannot_be_made(up_to, command, is_control_plane, result, standing):
    bench = RepairBench(up_to, has_reboot_command=command)
    bench.set(is_control_plane=is_control_plane)
    bench.results[acts.Reboot] = result
    needs_reboot(bench)
    assert (bench.run(30).made, bench.standing) == (["Reboot"] if result else [], standing)


def test_a_reboot_that_never_comes_frees_the_lease_and_is_still_proved_if_it_does():
    bench = RepairBench("replace", reboot_timeout=20, reboot_file="/run/reboot")
    needs_reboot(bench)
    assert (bench.run(10).files, bench.cluster.has_lease) == ({"/run/reboot"}, True)
    assert (bench.run(20).standing, bench.is_tidy) == (("stopped", "reboot-overdue"), True)
    bench.reboot()
    assert (bench.run(10).made, bench.told) == (["Reboot"], ["started", "stopped", "repaired"])


def test_a_lease_that_is_lost_before_the_reboot_is_taken_again_or_kured_is_called_off():
    bench = RepairBench(reboot_file="/run/reboot")
    needs_reboot(bench)
    bench.run(10).set(has_lease=False)
    assert (bench.run(2).cluster.has_lease, bench.files) == (True, {"/run/reboot"})
    bench.set(has_lease=False, is_lease_free=False)
    assert (bench.run(2).standing, bench.is_tidy) == (("stopped", "reboot-overdue"), True)


def test_only_a_person_hands_over_a_node_whose_reboot_is_overdue():
    bench = RepairBench("reboot", reboot_timeout=5)
    needs_reboot(bench)
    bench.run(10).ask("replace")
    assert (bench.made, bench.standing) == (["Reboot"], ("handed-over", ""))


@pytest.mark.parametrize("file", ["", "/run/reboot"])
def test_a_clear_takes_back_kureds_file_but_not_a_command(file):
    bench = RepairBench(reboot_file=file)
    needs_reboot(bench)
    bench.run(3).clear()
    bench.run(10)
    assert bench.is_tidy == bool(file)
    assert bench.ladder.needs_whole_node == (not file)


def test_a_card_that_is_still_gone_after_the_reboot_is_handed_over_at_once():
    bench = RepairBench("replace")
    bench.cards[0].listed = bench.cards[0].on_bus = False
    bench.run(15).reboot()
    assert (bench.run(10).made, bench.standing) == (["Reboot"], ("handed-over", ""))


def test_cards_that_fail_apart_are_reset_apart_and_a_graver_fault_takes_over():
    bench = RepairBench()
    bench.add_pod("train", card=0)
    bench.xid(0, 48)
    bench.xid(1, 48)
    bench.run(5)
    resets = [act.cards[0].uuid for act in bench.acts if isinstance(act, acts.Reset)]
    assert (resets, bench.standing) == (["U-G1"], ("waiting", "work"))
    bench.xid(2, 79)
    bench.end_pods("train")
    bench.run(3).reboot()
    assert (bench.run(5).made, bench.told) == (["Reset", "Reboot"], ["started", "repaired"])


def test_a_card_is_reset_beside_one_that_needs_a_person():
    bench = RepairBench("reset")
    needs_replacing(bench)
    bench.run(3).xid(1, 48)
    assert (bench.run(5).made, bench.faults) == (["Reset"], ["row-remap-failed"])
    assert (bench.standing, bench.is_tidy) == (("stopped", "up-to"), True)


def test_a_hand_over_is_stable_until_the_node_is_well():
    bench = RepairBench("replace")
    bench.validation_policy = replace(bench.validation_policy, settle=10)
    needs_replacing(bench)
    bench.run(3)
    changes = (
        lambda: bench.xid(1, 79),
        lambda: bench.replace_card(0),
        bench.restart,
        bench.clear,
    )
    for change in changes:
        change()
        assert bench.run(3).ladder.replacement_needed
    assert not bench.run(15).ladder.replacement_needed
    assert (bench.made, bench.told) == ([], ["started", "handed-over", "called-off"])


def test_a_silence_that_ends_brings_no_second_reset():
    bench = RepairBench("reset")
    bench.results[acts.Reset] = Result.FAILED
    needs_reset(bench)
    bench.run(3).silence(index=0, seconds=3 * DAY)
    assert bench.run(5).status is None
    bench.run(4 * DAY, step=DAY / 2).run(3)
    assert (bench.made, bench.standing) == (["Reset"], ("stopped", "reset-failed"))


def test_a_fault_that_keeps_coming_back_condemns_its_card():
    bench = RepairBench("replace")
    for _ in range(4):
        needs_reset(bench)
        bench.run(10).run(HOUR, step=HOUR)
    assert (bench.made, bench.standing) == (["Reset", "Reset"], ("handed-over", ""))


def test_a_fault_that_no_card_is_blamed_for_does_not_loop_either():
    bench = RepairBench("reboot")
    for _ in range(4):
        bench.cards[0]["recovery_action"] = 2
        bench.run(5).cards[0].heal()
        if bench.standing == ("rebooting", ""):
            bench.reboot()
        bench.run(10).run(HOUR, step=HOUR)
    bench.run(3 * DAY, step=DAY / 2)
    assert (bench.made, bench.standing) == (["Reboot", "Reboot"], ("stopped", "recurring"))


@pytest.mark.parametrize("step", [-3 * DAY, 0, 3 * DAY])
def test_the_daily_cap_holds_whatever_the_wall_clock_does(step):
    bench = RepairBench(max_per_day=2)
    for card in range(2):
        bench.xid(card, 48)
        bench.run(10)
    bench.now = Moment(bench.now.uptime, bench.now.wall + step)
    bench.reboot()
    bench.restart(loses_ladder=True)
    bench.run(3).xid(2, 48)
    bench.run(23 * HOUR, step=HOUR)
    assert (bench.made, bench.standing) == (["Reset"] * 2, ("stopped", "daily-cap"))
    assert bench.run(2 * HOUR, step=HOUR).run(5).made == ["Reset"] * 3
    assert bench.run(25 * HOUR, step=HOUR).on_node is None


def test_a_validation_command_that_fails_after_a_reset_climbs_one_rung():
    bench = RepairBench("replace")
    bench.pass_with_a_command()
    for card in bench.cards:
        card["utilization_ratio"] = 0
    needs_reset(bench)
    bench.run(10).end_commands(bench.progress.runs.current, "exit 1")
    assert bench.run(2).made == ["Reset", "Reboot"]
    bench.reboot()
    assert bench.run(10).standing == ("proving", "")
    bench.end_commands(bench.progress.runs.current, "exit 1")
    assert bench.run(2).standing == ("handed-over", "")


def test_a_proof_that_only_takes_too_long_stops_and_climbs_nothing():
    bench = RepairBench("replace", prove_timeout=20)
    bench.during[acts.Reset] = lambda: setattr(bench.cards[0], "status", SampleStatus.UNWATCHED)
    needs_reset(bench)
    assert (bench.run(30).standing, bench.is_tidy) == (("stopped", "not-proven"), True)
    bench.cards[0].heal()
    assert (bench.run(5).made, bench.told[-1]) == (["Reset"], "repaired")


@pytest.mark.parametrize(("has_acted", "end"), [(True, ("stopped", "not-proven")), (False, None)])
def test_the_proof_has_its_deadline_in_observe_mode_too(has_acted, end):
    bench = RepairBench("reset", prove_timeout=20)
    asks_for_a_reset_for_ever(bench)
    if has_acted:
        assert bench.run(60).standing == ("stopped", "reset-failed")
    bench.set(mode=Mode.OBSERVE)
    assert bench.run(20).status.dry_run
    for card in bench.cards:
        card.status = SampleStatus.UNWATCHED
    bench.reboot()
    assert bench.run(10).standing == ("proving", "")
    assert bench.run(20).standing == end


@pytest.mark.parametrize(
    ("scope", "standing"), [("node", ("stopped", "not-proven")), ("device", None)]
)
def test_a_failure_to_inspect_stops_the_proof_at_once_if_it_bars_the_card(scope, standing):
    to_inspect = {"severity": "failed", "action": "inspect", "scope": scope, "clears": ["reboot"]}
    bench = RepairBench("replace", overrides={"xid-62": to_inspect})
    bench.during[acts.Reset] = lambda: bench.xid(1, 62)
    needs_reset(bench)
    assert (bench.run(20).standing, bench.is_tidy, bench.made) == (standing, True, ["Reset"])
    bench.clear()
    assert bench.run(20).told[-1] == "repaired"


def test_a_ladder_from_another_nodes_disk_is_dropped():
    bench = RepairBench()
    needs_reboot(bench)
    assert repair.merge(bench.run(3).ladder, None, "n2") == repair.Ladder(node="n2")


def test_a_card_whose_uuid_is_not_its_own_is_reset_by_its_address():
    bench = RepairBench("reset")
    for card in bench.cards:
        card.become(uuid="GPU-twin")
    needs_reset(bench.run(3))
    [reset] = [act for act in bench.run(5).acts if isinstance(act, acts.Reset)]
    assert [(card.uuid, card.pci) for card in reset.cards] == [("", bench.cards[0].device.pci)]


def test_a_card_that_has_never_said_who_it_is_is_not_reset():
    bench = RepairBench("reset")
    bench.cards[0].become(uuid="", pci="")
    bench.cards[0].status = SampleStatus.STALLED
    bench.run(200)
    troubles = [one for one in bench.facts().health.troubles if one.subject == bench.cards[0].key]
    assert ["neither its UUID nor its address" in one.no_reset for one in troubles] == [True]
    assert "Reset" not in bench.made


def test_kureds_file_is_removed_from_a_disk_that_was_cloned_to_another_node():
    bench = RepairBench("reboot")
    bench.files = {"/reboot-required"}
    cloned = repair.Ladder(node="other", reboot_file="/reboot-required")
    bench.ladder = repair.merge(cloned, None, "n1")
    assert (bench.run(2).files, bench.made) == (set(), [])


def test_a_card_that_has_hung_since_an_earlier_run_keeps_the_uuid_that_its_taint_has():
    bench = RepairBench("none")
    card, uuid = bench.cards[0], bench.cards[0].device.uuid
    needs_reset(bench)
    card.status = SampleStatus.STALLED
    card.become(uuid="")
    bench.restart()
    troubles = bench.run(3).facts().health.troubles
    assert [one.uuid for trouble in troubles for one in trouble.cards] == [uuid]
