"""Learning when readings are collected."""

import random
from math import floor

import pytest

from gpuward.model.demand import MOST_SCHEDULES
from gpuward.sources.collectors import Collectors

START = 1000.0


def every(period, count, start=START):
    return [start + period * number for number in range(count)]


def burst(start, seconds=0.5):
    return every(0.01, round(seconds * 100), start)


def demand_after(*arrivals, interval=1):
    collectors = Collectors(interval)
    for now in sorted(time for times in arrivals for time in times):
        collectors.note(now)
    return collectors.demand()


def ages_at(demand, now):
    """For each collector that is still awaited, how long before `now` it last wanted readings."""
    return sorted(
        now - (one.phase + floor((now - one.phase) / one.period) * one.period)
        for one in demand.schedules
        if now < one.until
    )


@pytest.mark.parametrize("period", [3, 15, 60, 300])
def test_three_scrapes_give_their_pace(period):
    demand = demand_after(every(period, 3))
    assert [one.period for one in demand.schedules] == [period]
    assert ages_at(demand, START + 3 * period) == [0.5]
    assert demand.fixed_until < START


@pytest.mark.parametrize("count", [1, 2])
def test_until_then_they_get_the_fixed_pace(count):
    demand = demand_after(every(30, count))
    assert demand.schedules == ()
    assert START + 30 * count < demand.fixed_until < START + 200


def test_where_nobody_collects_nothing_keeps_the_fixed_pace():
    assert demand_after().fixed_until < 0


@pytest.mark.parametrize("start", [37, 43.6, 44.8, 45.3])
def test_a_burst_changes_neither_the_pace_nor_what_the_next_scrapes_get(start):
    demand = demand_after(every(15, 4), burst(START + start))
    assert [one.period for one in demand.schedules] == [pytest.approx(15, abs=0.4)]
    assert demand.fixed_until < START
    assert 0.4 < ages_at(demand, START + 60)[0] < 3


def test_scrapes_that_are_each_a_burst_are_one_collector():
    demand = demand_after(*map(burst, every(15, 3)))
    assert [one.period for one in demand.schedules] == [15]


@pytest.mark.parametrize("period", [0.01, 1, 1.9])
def test_a_quick_collector_has_the_fixed_pace_for_as_long_as_it_comes(period):
    for seconds in (6, 9, 40):
        quick = every(period, round(seconds / period), START + 140)
        demand = demand_after(every(60, 3), quick)
        assert quick[-1] + period < demand.fixed_until < quick[-1] + 30


def test_two_replicas_and_an_exporter_are_each_served():
    arrivals = every(15, 20), every(15, 20, START + 4), every(60, 5, START + 10)
    demand = demand_after(*arrivals)
    assert sorted(one.period for one in demand.schedules) == [15, 15, 60]
    assert [ages_at(demand, START + 300 + later)[0] for later in (0, 4, 10)] == [0.5] * 3


def test_a_collector_that_is_not_punctual_gets_its_readings_early_enough():
    chance = random.Random(1)
    arrivals = [time + chance.uniform(-0.3, 0.3) for time in every(15, 60)]
    ages = [ages_at(demand_after(arrivals[:n]), arrivals[n])[0] for n in range(3, 60)]
    assert max(ages) < 3


@pytest.mark.parametrize("period", [5, 30, 40])
def test_a_new_pace_is_learnt(period):
    later = every(period, 8, START + 60 + period)
    demand = demand_after(every(15, 5), later)
    assert ages_at(demand, later[-1] + period)[0] == 0.5
    awaited = [one.period for one in demand.schedules if one.until > later[-1]]
    assert sum(1 / one for one in awaited) == pytest.approx(1 / period)


def test_a_collector_that_has_gone_is_no_longer_served():
    demand = demand_after(every(15, 5))
    assert ages_at(demand, START + 90)
    assert not ages_at(demand, START + 105)


def test_no_more_collectors_are_followed_than_a_sampler_has_room_for():
    crowd = [every(300, 40, START + 1200 * n + 3 * n * n) for n in range(MOST_SCHEDULES + 1)]
    demand = demand_after([time for one in crowd for time in one if time < crowd[0][-1]])
    assert len(demand.schedules) == MOST_SCHEDULES
