"""The verdicts of the site's rules."""

from array import array
from math import nan

import pytest

from gpuward.config.rules import read_rules
from gpuward.health.debounce import Evidence
from gpuward.model.demand import FAMILIES, FAMILY_NUMBERS
from gpuward.model.rules import component_of_rule
from gpuward.sources.kernel_log.log_rules import LogRules
from tests.support.bench import Bench

HEAT = "temperature_celsius memory"
HEAT_READ_AT = 2 * FAMILIES["temperature_celsius"]
HOT = {"reason": "hot", "reading": "temperature_celsius{sensor=memory}", "above": "90"}
PATTERN = {"reason": "evicted", "log": "was evicted"}
COMMAND = {"reason": "scratch", "command": "check", "severity": "failed"}
GONE = Evidence("gone")


class RuleBench(Bench):
    def __init__(self, *rules):
        super().__init__(2, 1)
        self.use(*rules)
        self.run(5)

    def use(self, *rules):
        self.reconfigure(rules=read_rules(list(rules)))

    def log(self, historic=False):
        rules = LogRules(self.policy.catalogue.rules.values())
        self.signal(*rules.in_message("This client was evicted", historic))
        return self.run(1)

    def results(self, *findings):
        for finding in findings:
            self.find({component_of_rule("scratch"): {"scratch": finding}}, "scratch")
            self.run(1)
        return self


@pytest.mark.parametrize("index", [0, 2], ids=["GPU", "DCU"])
def test_a_limit_is_debounced_on_its_own_card_however_calm_the_node(index):
    bench = RuleBench({**HOT, "raise_after": "2m", "clear_after": "1m"})
    card = bench.cards[index]
    card[HEAT] = 90
    assert bench.run(300).state.calm.until == float("inf")
    card[HEAT] = 90.5
    assert bench.run(120).faults == []
    assert (bench.run(1).faults, bench.health.index("degraded")) == (["hot"], index)
    card[HEAT] = nan
    assert bench.run(300).faults == ["hot"]
    card[HEAT] = 70
    assert bench.run(60).faults == ["hot"]
    assert bench.run(1).faults == []


def test_a_reading_that_is_taken_seldom_counts_once_however_many_cycles_show_it():
    bench = RuleBench({**HOT, "severity": "failed"})
    card = bench.cards[0]
    freshness = card.sample.freshness = array("d", [0]) * (2 * FAMILY_NUMBERS)

    def faults_after(heat):
        card[HEAT] = heat
        freshness[HEAT_READ_AT] = bench.now.uptime + 0.5
        return bench.run(5).faults

    assert [faults_after(heat) for heat in (95, 70, 95)] == [[], [], []]
    assert [faults_after(heat) for heat in (95, 70, 95, 70)] == [["hot"]] * 4
    assert faults_after(70) == []


def test_a_new_reading_of_another_series_does_not_confirm_an_odd_one():
    bench = RuleBench({**HOT, "severity": "failed"})
    card = bench.cards[0]
    freshness = card.sample.freshness = array("d", [0]) * (2 * FAMILY_NUMBERS)
    card[HEAT], odd_one_read_at = 95, bench.now.uptime + 0.5
    freshness[HEAT_READ_AT] = odd_one_read_at - 3  # It is the oldest series' time.
    bench.run(2)
    freshness[HEAT_READ_AT] = odd_one_read_at
    assert bench.run(3).faults == []
    freshness[HEAT_READ_AT] = bench.now.uptime
    assert bench.run(1).faults == ["hot"]


def test_an_absent_reading_is_below_no_limit():
    bench = RuleBench({**HOT, "below": "5"})
    assert bench.run(30).events == []
    bench.cards[1][HEAT] = 4
    assert bench.run(2).verdict.faults[0].evidence.endswith("is 4, which is below 5")


def test_a_changed_limit_applies_to_readings_that_have_not_changed():
    bench = RuleBench(HOT)
    bench.cards[0][HEAT] = 85
    bench.run(30).use({**HOT, "above": "80"})
    assert bench.run(2).health[0] == "degraded"
    bench.use({**HOT, "above": "80", "severity": "failed"})
    assert bench.run(2).health[0] == "failed"
    bench.use(HOT)
    assert bench.run(2).faults == []


def test_a_pattern_is_one_incident_until_a_reboot():
    bench = RuleBench(PATTERN).log().log()
    bench.restart()
    assert (bench.run(4000, 10).raised, bench.incidents) == (["evicted"], [("evicted", "inspect")])
    assert (bench.verdict.node, set(bench.health)) == ("degraded", {"healthy"})
    bench.reboot()
    assert bench.run(3).faults == []


def test_a_pattern_can_wait_for_repeats_and_clear_when_they_stop():
    bench = RuleBench({**PATTERN, "repeats": "3", "clear_after": "5m"})
    assert bench.log().log().run(301).log().log().faults == []
    assert bench.log().run(290).faults == ["evicted"]
    assert bench.run(11).faults == []


@pytest.mark.parametrize(("keys", "health"), [({}, "degraded"), ({"clear_after": "5m"}, "healthy")])
def test_a_line_from_before_the_first_start_never_fails_the_node(keys, health):
    bench = RuleBench({**PATTERN, "severity": "failed", **keys}).log(historic=True)
    assert bench.run(5).verdict.node == health


@pytest.mark.parametrize("instead", [[], [{**COMMAND, "reason": "evicted"}]])
def test_a_fault_goes_with_its_rule(instead):
    bench = RuleBench(PATTERN).log()
    bench.use(*instead)
    assert (bench.raised, bench.faults) == (["evicted"], [])


def test_a_command_that_cannot_tell_neither_raises_nor_clears():
    bench = RuleBench(COMMAND)
    assert bench.results(GONE, None, GONE, False, None, None).faults == []
    assert bench.results(GONE, GONE, None, None, False, None, False).faults == ["scratch"]
    bench.reboot()
    assert bench.results(None, None, None).faults == ["scratch"]
    assert bench.results(False, False).faults == []


@pytest.mark.parametrize(
    ("results", "stage"),
    [
        ([], "pending"),
        ([GONE], "pending"),
        ([GONE] * 2, "failed"),
        ([False], "passed"),
        ([None], "passed"),
    ],
)
def test_after_a_reboot_validation_waits_for_a_command_that_can_fail_the_node(results, stage):
    bench = RuleBench(COMMAND).results(False)
    bench.reboot()
    assert bench.run(5).results(*results).stage == stage


@pytest.mark.parametrize(
    ("results", "raised", "stage"),
    [([], [], "pending"), ([False], [], "passed"), ([GONE], ["scratch"], "failed")],
)
def test_a_result_from_during_maintenance_decides_nothing_at_its_end(results, raised, stage):
    bench = RuleBench(COMMAND)
    bench.start_maintenance()
    bench.results(GONE, GONE).end_maintenance()
    assert (bench.run(5).results(*results).raised, bench.stage) == (raised, stage)


def test_a_node_that_has_passed_waits_for_no_command():
    bench = RuleBench()
    bench.use(COMMAND)
    bench.restart()
    assert bench.run(5).stage == "passed"


def test_a_command_that_only_degrades_holds_up_no_validation():
    bench = RuleBench({**COMMAND, "severity": "degraded"})
    bench.reboot()
    assert bench.run(5).stage == "passed"
