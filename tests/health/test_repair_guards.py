"""What keeps the ladder from acting, what it says then, and how it goes on."""

from pathlib import Path

import pytest

from gpuward.health import machine
from gpuward.health.debounce import Evidence
from gpuward.health.repair import RefusedError, acts
from gpuward.health.repair.acts import Result
from gpuward.health.repair.causes import WAYS_OUT, Cause
from gpuward.model.components import Component
from gpuward.model.drivers import DriverState
from gpuward.model.interventions import Intervention
from gpuward.model.quarantine import Mode
from gpuward.model.readings import SampleStatus
from gpuward.model.repair import Rung
from tests.support.repair_bench import RepairBench


def in_cluster(**changes):
    def change(bench):
        before = {name: getattr(bench.cluster, name) for name in changes}
        bench.set(**changes)
        return lambda: bench.set(**before)

    return change


def on_bench(name, value):
    def change(bench):
        before = getattr(bench, name)
        setattr(bench, name, value)
        return lambda: setattr(bench, name, before)

    return change


def maintenance(bench):
    bench.start_maintenance()
    return bench.end_maintenance


def pause(bench):
    bench.change(machine.set_pause, Intervention(since=bench.now.wall))
    return lambda: bench.change(machine.set_pause, None)


def held(**traits):
    def change(bench):
        bench.hold(0, **traits)
        return lambda: setattr(bench, "holders", ())

    return change


def work(**traits):
    def change(bench):
        bench.add_pod("train", card=0, **traits)
        return lambda: bench.end_pods("train")

    return change


OBSTACLES = [
    ("no-api", on_bench("is_reachable", False)),
    ("switch", in_cluster(mode=Mode.OFF)),
    ("override", in_cluster(is_overridden=True)),
    ("maintenance", maintenance),
    ("pause", pause),
    ("upgrade", in_cluster(upgrade="the driver is being upgraded")),
    ("no-taint", in_cluster(has_slot=False)),
    ("no-taint", in_cluster(is_node_tainted=False, tainted_cards=frozenset(["U-G2"]))),
    ("pool-failing", in_cluster(pool_size=5, pool_failed=3)),
    ("holders-unknown", on_bench("holders", None)),
    ("host-process", held(name="python (pid 7)")),
    ("work", held(pod="uid-of-a-deleted-pod")),
    ("work", work()),
    ("work", work(is_terminating=True)),
]


@pytest.mark.parametrize("at_the_last_look", [False, True])
@pytest.mark.parametrize(("xid", "act"), [(48, "Reset"), (79, "Reboot")])
@pytest.mark.parametrize(("cause", "obstruct"), OBSTACLES)
def test_an_obstacle_waits_then_stops_and_uses_up_nothing(
    cause, obstruct, xid, act, at_the_last_look
):
    bench, ways_out = RepairBench(wait_timeout=40), []
    bench.xid(0, xid)
    if at_the_last_look:
        bench.during[acts.Look] = lambda: ways_out.append(obstruct(bench))
    else:
        ways_out.append(obstruct(bench))
    assert bench.run(3).standing == ("waiting", cause)
    assert bench.run(45, step=5).standing == ("stopped", cause)
    assert (bench.made, bench.told, bench.ladder.attempts) == ([], ["started", "stopped"], ())
    assert bench.status.way_out in bench.reports[-1].message
    assert not (bench.cluster.has_lease and bench.is_reachable)
    ways_out[0]()
    assert bench.run(3).made == [act]


@pytest.mark.parametrize(("act", "cause"), [(acts.Save, "not-saved"), (acts.Look, "no-api")])
def test_no_act_without_a_confirmed_save_and_a_fresh_look(act, cause):
    bench = RepairBench()
    bench.results[act] = Result.FAILED
    bench.xid(0, 48)
    assert (bench.run(40).made, bench.standing, bench.is_tidy) == ([], ("waiting", cause), True)
    assert bench.acts.count(acts.TakeLease()) == 1
    bench.results.clear()
    assert (bench.run(15).made, bench.told) == (["Reset"], ["started", "repaired"])


def test_a_reset_that_met_a_holder_at_the_last_moment_is_not_counted():
    bench = RepairBench()
    bench.results[acts.Reset] = Result.NOT_DONE
    bench.xid(0, 48)
    assert (bench.run(6).ladder.attempts, bench.is_tidy) == ((), True)
    assert bench.acts.count(acts.TakeLease()) == 1
    bench.results.clear()
    assert (bench.run(25).ladder.acts, bench.told[-1]) == ({"reset": 1}, "repaired")


def test_a_card_that_cannot_be_read_is_not_rebooted_for_want_of_a_reset():
    bench = RepairBench("replace")
    bench.xid(0, 48)
    bench.report(DriverState.UNUSABLE)
    for card in bench.cards:
        card.listed = False
    bench.restart()
    assert (bench.run(60, step=5).acts, bench.standing) == ([], ("waiting", "unknown"))


@pytest.mark.parametrize("by_reboot", [False, True])
def test_what_a_person_has_mended_while_the_agent_was_away_is_not_acted_on(by_reboot):
    bench, card = RepairBench(), 0
    bench.set(has_slot=False)
    if by_reboot:
        bench.cards[card].listed = bench.cards[card].on_bus = False
    else:
        bench.cards[card]["recovery_action"] = 1
    assert bench.run(15).standing == ("waiting", "no-taint")
    bench.cards[card].heal()
    bench.cards[card].listed = bench.cards[card].on_bus = True
    bench.set(has_slot=True)
    (bench.reboot if by_reboot else bench.restart)()
    assert (bench.run(15).made, bench.told) == ([], ["started", "called-off"])


def drill(bench):
    bench.inject("xid-79", 0, 600)


def silenced(bench):
    bench.silence(index=0)
    bench.xid(0, 48)


def unknown(bench):
    bench.cards[0].status = SampleStatus.UNWATCHED


def fabric(bench):
    bench.cards[0]["fabric_health"] = 2


def behind_a_dead_switch(bench):
    bench.reconfigure({"rdma-port-down": {"severity": "failed", "action": "reboot"}})
    for _ in range(3):
        bench.find({Component("port", "mlx5_0"): {"rdma-port-down": Evidence("down")}})
        bench.run(40, step=20)
    assert bench.verdict.failed


def from_a_boot_with_no_card_to_show_the_machine(bench):
    bench.allow(up_to=Rung.NONE)
    bench.cards[0]["row_remap_failed"] = 1
    bench.run(3)
    for card in bench.cards:
        card.listed = False
    bench.reboot()
    bench.allow(up_to=Rung.REPLACE)
    assert bench.verdict.doubted


@pytest.mark.parametrize(
    "happen",
    [
        drill,
        silenced,
        unknown,
        fabric,
        behind_a_dead_switch,
        from_a_boot_with_no_card_to_show_the_machine,
        lambda bench: bench.xid(0, 13),
        lambda bench: bench.xid(0, 109),
    ],
)
def test_only_a_real_failure_of_this_node_is_repaired(happen):
    bench = RepairBench("replace")
    happen(bench)
    assert (bench.run(60, step=5).acts, bench.told, bench.on_node) == ([], [], None)
    assert bench.plan().steps == ()
    with pytest.raises(RefusedError, match="no failed incident"):
        bench.ask()


@pytest.mark.parametrize(
    ("failed", "size", "is_repaired"),
    [(1, 1, True), (1, 3, True), (2, 3, True), (3, 3, False), (3, 6, True), (20, 50, True)],
)
def test_a_pool_that_has_mostly_failed_is_left_to_a_person(failed, size, is_repaired):
    bench = RepairBench()
    bench.set(pool_failed=failed, pool_size=size)
    bench.xid(0, 48)
    assert bench.run(3).made == ["Reset"] * is_repaired
    if not is_repaired:
        bench.ask()
        assert bench.made == ["Reset"]


@pytest.mark.parametrize(("xid", "evicted"), [(48, ["train"]), (79, ["other", "train", "web"])])
def test_who_is_evicted_and_when(xid, evicted):
    bench = RepairBench(evict_after=20)
    bench.add_pod("train", card=0)
    bench.add_pod("other", card=1)
    bench.add_pod("web")
    bench.add_pod("logs", is_daemon=True)
    bench.hold(1, name="nv-hostengine (pid 9)", is_service=True)
    bench.xid(0, xid)
    assert (bench.run(15).acts, bench.standing) == ([], ("waiting", "work"))
    bench.run(10)
    pods = [pod.name for act in bench.acts if isinstance(act, acts.Evict) for pod in act.pods]
    assert (pods, bench.ladder.acts["evict"], len(bench.made)) == (evicted, len(evicted), 2)


@pytest.mark.parametrize(
    ("obstruct", "cause"),
    [
        (work(opts_out=True), "opt-out"),
        (work(is_daemon=True), "host-process"),
        (held(name="nv-hostengine (pid 9)", is_service=True), "host-process"),
        (in_cluster(is_lease_free=False), "lease"),
    ],
)
def test_nobody_is_evicted_for_a_reset_that_could_not_follow(obstruct, cause):
    bench = RepairBench(evict_after=0)
    bench.add_pod("first", card=0)
    obstruct(bench)
    bench.xid(0, 48)
    assert (bench.run(10).acts, bench.status.cause) == ([], cause)


def test_a_refused_eviction_stops_frees_the_lease_and_is_tried_again_much_later():
    bench = RepairBench(evict_after=0, evict_timeout=20, wait_timeout=300)
    bench.add_pod("train", card=0)
    bench.results[acts.Evict] = Result.FAILED
    bench.xid(0, 48)
    assert (bench.run(10).standing, bench.made) == (("evicting", ""), ["Evict"] * 2)
    assert (bench.run(200, step=5).standing, bench.is_tidy) == (("stopped", "eviction"), True)
    assert "team/train: it was refused" in bench.status.detail
    bench.results.clear()
    assert (bench.run(150, step=5).told, bench.ladder.acts["evict"]) == (
        ["started", "stopped", "repaired"],
        1,
    )


def test_a_reboot_waits_for_the_whole_node_to_be_tainted():
    bench = RepairBench()
    bench.set(is_node_tainted=False)
    bench.results[acts.Reset] = Result.FAILED
    bench.xid(0, 48)
    assert (bench.run(40).made, bench.ladder.needs_whole_node) == (["Reset"], True)
    assert not bench.cluster.has_lease
    bench.set(is_node_tainted=True)
    assert bench.run(2).made == ["Reset", "Reboot"]


ENDS = {
    "the reset works": lambda bench: None,
    "the reset fails": lambda bench: bench.results.update({acts.Reset: Result.FAILED}),
    "a clear": lambda bench: bench.clear(),
    "a silence": lambda bench: bench.silence(index=0),
    "a new card": lambda bench: (bench.replace_card(0), bench.hold(0, name="x")),
    "the override": lambda bench: bench.set(is_overridden=True),
    "observe mode": lambda bench: bench.set(mode=Mode.OBSERVE),
    "repairs turned off": lambda bench: bench.allow(up_to=Rung.NONE),
    "an operand that stays": lambda bench: bench.hold(0, operand="other"),
}


@pytest.mark.parametrize("end", ENDS)
def test_operands_are_restored_on_every_path(end):
    bench = RepairBench("reset", reset_timeout=4)
    bench.hold(0, operand="dcgm")
    bench.hold(1, operand="device-plugin")
    bench.during[acts.PauseOperands] = lambda: ENDS[end](bench)
    bench.xid(0, 48)
    bench.run(15)
    assert acts.PauseOperands(("dcgm",)) in bench.acts
    assert ("Reset" in bench.made) == end.startswith("the reset")
    assert bench.is_tidy


def test_observe_mode_and_the_dry_run_say_what_enforcing_then_does():
    bench = RepairBench("replace", evict_after=0)
    bench.set(mode=Mode.OBSERVE)
    bench.add_pod("train", card=0)
    bench.hold(0, operand="dcgm")
    bench.xid(0, 48)
    bench.run(3 * 86400, step=86400)
    plan = bench.plan()
    assert plan.steps == (
        *("evict team/train", "pause the GPU Operator's dcgm", "reset U-G0", "validate"),
        *("if that fails, reboot the node", "validate", "if that fails, set GPUReplacementNeeded"),
    )
    assert (bench.status.dry_run, bench.status.detail) == (True, plan.summary)
    assert (bench.acts, bench.on_node, bench.told) == ([], None, ["started"])
    with pytest.raises(RefusedError, match="observe"):
        bench.ask()
    bench.set(mode=Mode.ENFORCE)
    assert bench.run(5).made == ["Evict", "PauseOperands", "Reset"]


def test_without_an_api_server_it_refuses_and_still_says_what_it_would_do():
    bench = RepairBench("none")
    bench.is_reachable = False
    bench.hold(0, name="python (pid 7)")
    bench.xid(0, 48)
    plan = bench.run(2).plan()
    assert (plan.rung, plan.steps) == ("reset", ("reset U-G0", "validate"))
    assert ["API server" in plan.blockers[0], "pid 7" in plan.blockers[1]] == [True, True]
    with pytest.raises(RefusedError, match="API server"):
        bench.ask()


def test_a_persons_word_sets_the_limit_for_that_incident_alone():
    bench = RepairBench("none", evict_after=3600)
    bench.add_pod("train", card=0)
    bench.results[acts.Reset] = Result.FAILED
    bench.xid(0, 48)
    bench.ask()
    assert (bench.made, bench.standing) == (["Evict", "Reset"], ("stopped", "reset-failed"))
    bench.run(2).ask()
    bench.xid(1, 48)
    assert bench.run(15).made == ["Evict", "Reset"]
    bench.ask("reboot")
    bench.run(2).reboot()
    assert (bench.run(5).made[2:], bench.told[-1]) == (["Reboot"], "repaired")
    bench.xid(2, 48)
    assert bench.run(5).status is None


def test_asking_evicts_nobody_where_eviction_is_off():
    bench = RepairBench("none")
    bench.add_pod("train", card=0)
    bench.xid(0, 48)
    bench.ask()
    assert (bench.run(5).acts, bench.standing) == ([], ("waiting", "work"))


def test_a_wait_in_which_nothing_changes_writes_nothing():
    bench = RepairBench()
    bench.add_pod("train", card=0)
    bench.xid(0, 48)
    revision = bench.run(3).ladder.revision
    assert bench.run(3000, step=100).ladder.revision == revision


@pytest.mark.parametrize("cause", Cause)
def test_each_cause_has_a_way_out_and_is_in_the_manual(cause):
    assert WAYS_OUT[cause]
    assert f"`{cause}`" in (Path(__file__).parents[2] / "docs/repair-ladder.md").read_text()
