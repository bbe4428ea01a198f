"""What a load test's measurements mean, where it may run, and when validation wants one."""

import pytest
from msgspec.structs import replace

from gpuward.health import machine, validation
from gpuward.health.load_tests import access, judging
from gpuward.health.load_tests.judging import Trial
from gpuward.health.provisions import Surroundings, UnmetCheck
from gpuward.health.validation import ValidationPolicy, load_tests
from gpuward.model.devices import MigDevice
from gpuward.model.drivers import DriverState
from gpuward.model.load_test import LOST_COPIES, Measured, Part, Result
from gpuward.model.readings import Process, SampleStatus
from gpuward.model.rules import Rule
from gpuward.model.vendors import Vendor
from gpuward.model.workloads import Tenancy, Workload
from tests.support.bench import Bench

GOOD = (
    Part(name="memory", bytes_covered=900, speed=100),
    Part(name="fp32", sms_covered=8, speed=100),
    Part(name="tensor-fp8", skipped="it has none", is_inapplicable=True),
    Part(name="host-link", bytes_covered=64, speed=100),
)
POD = (Workload("default", "train", "main"),)
OPEN, CLOSED = Surroundings("uid"), Surroundings("uid", is_closed=True)
INSTANCES = (MigDevice(1, 0, "1g.10gb", "MIG-a"), MigDevice(2, 0, "3g.40gb", "MIG-b"))


class LoadBench(Bench):
    """It plays the daemon's part, with measurements that the test makes up."""

    @property
    def units(self):
        return access.units_of(card.device for card in self.cards)

    @property
    def view(self):
        return access.LoadScene(self.state, [card.sample for card in self.cards], self.surroundings)

    def trial(self, index, *changed, peers=None, **fields):
        """`changed` parts replace the good ones. `peers` has each copy's fields, by index."""
        unit, parts = self.units[index], {part.name: part for part in (*GOOD, *changed)}
        copies = (
            Part(name="peer", peer=self.units[peer].uuid, **{"speed": 100, **found})
            for peer, found in (peers or {}).items()
        )
        fields = {"parts": (*parts.values(), *copies), "memory_bytes": 1000, "sms": 8, **fields}
        return Trial(unit, Measured(target=unit.target(), **fields))

    def finish(self, *trials):
        judged = judging.judge(list(trials), self.view, self.policy, self.now.wall)
        run, policy = self.progress.load_run.number, self.validation_policy
        self.progress = load_tests.ended(self.progress, run, judged, policy, self.now.uptime)
        self.change(machine.on_load_tests, judged, frozenset(one.uuid for one in self.units))
        self.outcomes = [one.outcome for one in judged]
        return [outcome.result for outcome in self.outcomes]

    def finish_all(self, **fields):
        return self.finish(*(self.trial(index, **fields) for index in range(len(self.units))))

    def mesh(self, copy):
        """Every card copies to every other, and `copy(from, to)` says how that went."""
        cards = range(len(self.cards))
        trials = (self.trial(a, peers={b: copy(a, b) for b in cards if b != a}) for a in cards)
        return self.finish(*trials)

    def load(self, *indexes):
        self._adopt(machine.set_load(self.state, frozenset(self.cards[n].key for n in indexes)))

    def hold(self, **tenancy):
        self.state = replace(self.state, tenancy=Tenancy(asked_at=1, **tenancy))

    @property
    def wanted(self):
        return [
            n for n, card in enumerate(self.cards) if card.key in self.progress.load_run.subjects
        ]

    @property
    def record(self):
        return self.progress.record


@pytest.fixture
def bench():
    return LoadBench().run(3)


def slower(name, speed):
    return replace(next(part for part in GOOD if part.name == name), speed=speed)


WRONG = Part(name="fp32", wrong=2, bad_sms=(5,), evidence="a hash differs", sms_covered=8)


def test_wrong_bits_condemn_a_card_whatever_follows(bench):
    assert bench.finish(bench.trial(0, WRONG, error="it hung"), bench.trial(1)) == [
        "failed",
        "passed",
    ]
    assert "from SM 5" in bench.verdict.faults[0].evidence
    assert bench.finish_all() == ["passed"] * 3
    bench.reboot()
    assert bench.run(5).incidents == [("load-test-failed", "replace")]
    record = bench.state.memory.cards["U-G0"]
    assert record.condemnations
    assert [outcome.result for outcome in record.load.outcomes] == ["failed", "passed"]


def test_a_hardware_error_fails_a_card_but_only_wrong_bits_condemn_it(bench):
    ecc = Part(name="fp32", skipped="error 214", evidence="error 214")
    assert bench.finish(bench.trial(0, ecc, error="error 214")) == ["failed"]
    assert bench.run(3).incidents == [("load-test-failed", "reset")]
    assert not bench.state.memory.cards["U-G0"].condemnations
    (fault,) = bench.state.verdict.faults
    assert "a hardware error" in fault.evidence
    assert "wrong" not in fault.summary + fault.evidence
    bench.reboot()
    assert bench.run(600).faults == []
    bench.finish(bench.trial(0, ecc))
    bench.finish(bench.trial(0, WRONG))
    assert bench.run(3).incidents == [("load-test-failed", "replace")]


@pytest.mark.parametrize(
    ("changed", "fields"),
    [
        ((), {"error": "its process crashed"}),
        ((), {"parts": ()}),
        ((), {"parts": GOOD[:2]}),
        ((), {"memory_bytes": 0}),
        ((Part(name="memory", bytes_covered=100),), {}),
        ((Part(name="fp32", sms_covered=1),), {}),
        ((Part(name="tensor-fp16", skipped="bad PTX"),), {}),
    ],
)
def test_a_test_with_gaps_is_neither_a_pass_nor_a_fault(bench, changed, fields):
    assert bench.finish(bench.trial(0, *changed, **fields)) == ["could-not-test"]
    assert bench.outcomes[0].detail
    assert (bench.faults, bench.notices) == ([], [])


def test_a_card_whose_copies_reach_no_peer_does_not_pass(bench):
    lost = {"skipped": LOST_COPIES}
    results = bench.mesh(lambda a, b: lost if 0 in (a, b) else {})
    assert (results, bench.faults) == (["could-not-test", "passed", "passed"], [])


def test_a_result_is_not_held_against_the_next_card_in_the_slot(bench):
    trial = bench.trial(0, WRONG)
    bench.replace_card(0)
    bench.run(3).finish(trial)
    assert bench.faults == []
    assert not any(card.load for card in bench.state.memory.cards.values())


def test_a_dcu_fails_only_where_the_site_says_so():
    bad = Part(name="memory", wrong=1, bytes_covered=900)
    pinned = {"load-test-failed": {"severity": "failed"}}
    for overrides, faults in ((None, []), (pinned, ["load-test-failed"])):
        bench = LoadBench(0, 2, overrides=overrides).run(3)
        copies_only = bench.trial(1, parts=(GOOD[0], GOOD[3]), sms=0)
        assert bench.finish(bench.trial(0, bad), copies_only) == ["failed", "passed"]
        assert bench.faults == faults


def test_what_is_found_in_maintenance_is_a_fault_at_its_end(bench):
    bench.start_maintenance()
    bench.finish(bench.trial(0, WRONG), bench.trial(1, slower("fp32", 10)), bench.trial(2))
    assert bench.run(5).raised == []
    bench.restart()
    bench.run(3).end_maintenance()
    assert bench.run(3).faults == ["load-test-failed", "load-test-slow"]


def test_slow_degrades_until_that_part_has_run_well(bench):
    trials = bench.trial(0, slower("fp32", 60)), bench.trial(1), bench.trial(2)
    assert bench.finish(*trials) == ["slow", "passed", "passed"]
    assert bench.health == ["degraded", "healthy", "healthy"]
    assert bench.finish(trials[0]) == ["slow"]  # Beside its siblings' records.
    bench.finish(bench.trial(0, error="it hung"))
    bench.finish(bench.trial(0, slower("fp32", None)))
    assert bench.faults == ["load-test-slow"]
    bench.finish(bench.trial(0))
    assert bench.faults == []


def test_a_slow_decline_does_not_become_normal_until_it_is_cleared():
    bench = LoadBench(1).run(3)
    speeds = (100, 100, 100, 90, 80, 78, 70)
    results = [bench.finish(bench.trial(0, slower("memory", speed)))[0] for speed in speeds]
    assert results == ["passed"] * 6 + ["slow"]
    bench.clear()
    assert bench.finish(bench.trial(0, slower("memory", 70))) == ["passed"]


@pytest.mark.parametrize(
    ("part", "differ"),
    [
        ("fp32", lambda card: card.__setitem__("power_limit_watts", 200)),
        ("fp32", lambda card: card.become(model="L4")),
        ("fp32", lambda card: card.become(mig_devices=INSTANCES[:1])),
        ("host-link", lambda card: card.__setitem__("pcie_link_width", 4)),
        ("host-link", lambda card: card.__setitem__("pcie_link_max_generation", 2)),
    ],
)
def test_a_card_that_differs_by_design_is_not_slow(part, differ):
    bench = LoadBench()
    differ(bench.cards[0])
    trials = bench.run(3).trial(0, slower(part, 25)), bench.trial(1), bench.trial(2)
    assert bench.finish(*trials) == ["passed"] * 3


def test_a_card_that_has_lost_lanes_is_slow(bench):
    bench.cards[0]["pcie_link_width"] = 4
    assert bench.run(3).finish(bench.trial(0, slower("host-link", 25)), bench.trial(1))[0] == "slow"


def test_a_slow_card_does_not_make_its_peers_slow():
    bench = LoadBench(5).run(3)
    results = bench.mesh(lambda *ends: {"speed": 30} if 1 in ends else {})
    assert results == ["passed", "slow", "passed", "passed", "passed"]


def test_pairs_that_are_wired_differently_are_not_compared():
    bench = LoadBench(4)
    for index, card in enumerate(bench.cards):
        card["fabric_state"] = 0
        card.become(link_ends=(bench.cards[index ^ 1].key,) * 4)
    speeds = {1: 100, 2: 20, 3: 8}
    assert bench.run(3).mesh(lambda a, b: {"speed": speeds[a ^ b]}) == ["passed"] * 4


def test_wrong_copies_condemn_only_the_card_that_they_have_in_common(bench):
    assert bench.mesh(lambda *ends: {"wrong": 1} if 2 in ends else {}) == [
        "passed",
        "passed",
        "failed",
    ]
    assert bench.failures == [0, 0, 1]


@pytest.mark.parametrize("is_bad", [lambda *ends: 2 not in ends, lambda *_: True])
def test_wrong_copies_that_point_to_no_card_fail_the_node_and_condemn_none(bench, is_bad):
    assert bench.mesh(lambda *ends: {"wrong": int(is_bad(*ends))})[:2] == ["failed"] * 2
    assert (bench.verdict.node, bench.failures) == ("failed", [0, 0, 0])
    assert bench.incidents == [("load-test-failed", "inspect")]
    assert not any(card.condemnations for card in bench.state.memory.cards.values())


def test_a_peer_that_may_have_spoilt_a_copy_is_tested_too(bench):
    first = bench.trial(0, peers={1: {"wrong": 1}, 2: {}})
    assert judging.untested_suspects([first]) == {"U-G1"}
    assert bench.finish(first, bench.trial(1, WRONG)) == ["passed", "failed"]
    assert bench.outcomes[0].wrong_results == 0


def test_a_failed_card_is_not_condemned_for_a_peer_that_is_wrong_by_itself(bench):
    bench.xid(0, 48)
    failed = bench.trial(0, peers={1: {"wrong": 1}})
    bench.finish(failed, bench.trial(1, Part(name="memory", bytes_covered=900, wrong=1)))
    condemned = [one.subject for one in bench.verdict.failed if one.reason == "load-test-failed"]
    assert condemned == [bench.cards[1].key]


def test_a_peer_that_fails_meanwhile_explains_a_wrong_copy(bench):
    bench.xid(1, 48)
    assert bench.finish(bench.trial(0, peers={1: {"wrong": 1}})) == ["passed"]
    assert bench.finish(bench.trial(1, peers={0: {"wrong": 1}})) == ["failed"]
    assert bench.health[0] == "healthy"


def test_our_load_makes_no_straggler_and_sets_no_record_but_faults_still_show():
    bench = LoadBench(4)
    rules = [Rule("greedy", reading="utilization_ratio", above=0.95)]
    bench.run(3).reconfigure(rules=rules)
    bench.load(0, 1, 2)
    for card, clock in zip(bench.cards, (3e9, 3e9, 1e9), strict=False):
        card["clock_hertz sm"], card["utilization_ratio"] = clock, 1
    bench.run(400, step=10)
    assert (bench.faults, bench.notices) == ([], [])
    assert bench.state.memory.baselines[bench.cards[0].key].busy_clock == 1.9e9
    bench.cards[0]["ecc_errors_total uncorrected"] = 1
    assert bench.run(3).faults == ["ecc-uncorrected"]


def hindrances(bench):
    found = (access.obstacle(unit, bench.tick() or bench.view) for unit in bench.units)
    return [obstacle and obstacle.hindrance for obstacle in found]


def test_where_a_test_may_run(bench):
    assert hindrances(bench) == [None] * 3  # With no cluster and no kubelet.
    bench.hold()
    assert hindrances(bench) == ["schedulable"] * 3
    bench.start_maintenance()
    assert hindrances(bench) == [None] * 3
    for surroundings in (OPEN, replace(CLOSED, unread=UnmetCheck("node", "", "unread"))):
        bench.surroundings = surroundings
        assert hindrances(bench) == ["schedulable"] * 3
    bench.surroundings = replace(OPEN, closed_cards=frozenset(["U-G1"]))
    assert hindrances(bench) == ["schedulable", None, "schedulable"]
    bench.surroundings = CLOSED
    bench.hold(known=False)
    assert hindrances(bench) == ["kubelet"] * 3
    bench.hold(unplaced=frozenset([Vendor.NVIDIA]))
    assert hindrances(bench) == ["held"] * 3
    bench.hold(holders={bench.cards[0].key: POD})
    bench.cards[1].sample.processes = (Process(7, -1, 0, 0, 0),)
    bench.cards[2].status = SampleStatus.LOST
    assert hindrances(bench) == ["held", "busy", "unseen"]
    bench.report(DriverState.PAUSED)
    assert hindrances(bench) == ["paused"] * 3


def test_a_mig_instance_may_be_tested_beside_one_that_works():
    bench = LoadBench(2)
    bench.surroundings, key = CLOSED, bench.cards[0].key
    bench.cards[0].become(mig_devices=INSTANCES)
    bench.cards[1]["mig_enabled"] = 1
    bench.cards[0].sample.processes = (Process(7, 1, 0, 0, 0),)
    bench.hold(holders={key: POD}, parts={key: frozenset([1])})
    assert hindrances(bench) == ["held", None, "no-instance"]


def validating(mode, surroundings=CLOSED):
    bench = LoadBench()
    bench.validation_policy = ValidationPolicy(settle=10, timeout=600, load_test=mode)
    bench.surroundings = surroundings
    return bench.run(15)


@pytest.mark.parametrize("mode", ["auto", "required"])
def test_devices_are_tested_once_for_each_grave_doubt(mode):
    bench = validating(mode)
    assert (bench.wanted, bench.stage, bench.record.check) == ([0, 1, 2], "pending", "load-test")
    bench.finish_all()
    assert (bench.stage, bench.record.detail) == ("passed", "")
    bench.restart()
    assert (bench.run(60).wanted, bench.stage) == ([], "passed")

    bench.cards[0]["throttle_active hw_thermal"] = 1
    assert bench.run(120).faults == ["thermal-slowdown"]
    bench.cards[0].heal()
    assert (bench.run(600, step=5).wanted, bench.stage) == ([], "passed")

    bench.xid(1, 48)
    bench.run(5).clear()
    assert bench.run(15).wanted == [1]
    bench.finish(bench.trial(1, slower("fp32", 10)))
    assert (bench.stage, bench.verdict.node) == ("passed", "degraded")
    bench.reboot()
    assert bench.run(15).wanted == [0, 1, 2]


def test_auto_goes_on_where_it_cannot_test_and_says_so():
    bench = validating("auto")
    bench.finish_all(error="there is no libcuda")
    assert (bench.run(900, step=30).stage, bench.wanted) == ("passed", [])
    assert "no load test has passed" in bench.record.detail
    assert "there is no libcuda" in bench.record.detail


def test_required_holds_and_tries_only_a_few_times_unasked():
    bench, tries = validating("required"), 0
    for _ in range(10):
        if bench.wanted:
            bench.finish_all(error="there is no libcuda")
            tries += 1
        bench.run(300, step=50)
    assert (tries, bench.stage, bench.faults) == (3, "pending", [])
    assert "there is no libcuda" in bench.record.detail
    assert "`gpuward clear`" in bench.record.way_out
    bench.progress = validation.retry_load_tests(bench.progress, *Result)
    assert bench.run(1).wanted == [0, 1, 2]
    bench.clear()
    assert (bench.run(1).stage, bench.wanted) == ("passed", [])


def test_required_waits_until_no_pod_can_have_the_device():
    bench = validating("required", OPEN)
    assert (bench.run(900, step=30).wanted, bench.stage) == ([], "pending")
    assert "gpuward maintenance start" in bench.record.way_out
    bench.surroundings = CLOSED
    bench.hold(holders={bench.cards[0].key: POD})
    assert bench.run(1).wanted == [1, 2]
    bench.finish(bench.trial(1), bench.trial(2))
    assert "default/train" in bench.record.detail


def test_a_fault_that_comes_and_goes_with_the_load_makes_no_loop():
    bench = validating("auto")
    bench.reconfigure({"thermal-slowdown": {"severity": "failed"}})
    bench.cards[0]["throttle_active hw_thermal"] = 1
    faults = tuple(access.faults_of(bench.units[0], bench.run(120).state))
    trials = bench.trial(0)._replace(faults=faults), bench.trial(1), bench.trial(2)
    assert bench.finish(*trials) == ["failed", "passed", "passed"]
    bench.cards[0].heal()
    assert (bench.run(900, step=10).faults, bench.wanted, bench.stage) == ([], [], "failed")
    assert bench.record.failed_load_tests == {bench.cards[0].key}
    assert "`gpuward validate`" in bench.record.way_out


def test_a_silence_lets_a_card_that_fails_its_test_go_on():
    bench = validating("required")
    bench.silence("load-test-failed", 0)
    bench.finish(bench.trial(0, WRONG), bench.trial(1), bench.trial(2))
    assert (bench.run(5).stage, bench.wanted) == ("passed", [])


@pytest.mark.parametrize("crash", [Bench.restart, Bench.reboot])
def test_a_test_that_ends_the_agent_or_the_machine_is_given_up(crash):
    bench = validating("auto")
    for _ in range(3):
        assert bench.wanted
        crash(bench)
        bench.run(15)
    assert (bench.wanted, bench.stage) == ([], "passed")
    assert "stopped during each of 3 tries" in bench.record.detail


def test_a_pause_costs_no_try_and_maintenance_voids_the_run():
    bench = validating("auto")
    paused = access.Obstacle("paused", "paused")
    bench.finish(*(bench.trial(index)._replace(obstacle=paused) for index in range(3)))
    assert bench.run(1).wanted == [0, 1, 2]
    bench.start_maintenance()
    assert bench.wanted == []
    bench.finish_all()
    bench.end_maintenance()
    assert (bench.run(15).wanted, bench.stage) == ([0, 1, 2], "pending")


def test_no_taint_is_lifted_under_an_operators_test(bench):
    bench.start_maintenance()
    bench.load(0)
    bench.end_maintenance()
    assert (bench.run(5).stage, bench.record.check) == ("pending", "load-test")
    bench.finish(bench.trial(0))
    assert bench.stage == "passed"


def test_a_new_card_does_not_inherit_the_pass_of_its_slot():
    bench = validating("required")
    bench.finish_all()
    bench.replace_card(1)
    assert (bench.run(15).wanted, bench.stage) == ([1], "pending")
    bench.finish(bench.trial(1))
    assert (bench.run(60).wanted, bench.stage) == ([], "passed")
