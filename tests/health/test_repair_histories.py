"""Proof that the generated histories catch mistakes in repairs and in load tests."""

from functools import cache

import pytest
from msgspec.structs import replace

from gpuward.health import recovery, repair
from gpuward.health.load_tests import access, judging
from gpuward.health.repair import acts, guards, rungs, tidying
from gpuward.health.repair.causes import WAYS_OUT, Cause
from gpuward.health.repair.turn import Turn
from gpuward.model.repair import Rung
from tests.histories import run
from tests.histories.oracle import WrongVerdictError

SEEDS, MOST_PLAYED = 3000, 25


def nothing(*_, **__):
    return None


def without(cause, obstacles=guards.obstacles):
    return lambda *given: (one for one in obstacles(*given) if one.cause is not cause)


def never(kind, owed=tidying._owed):
    return lambda *given: (act for act in owed(*given) if not isinstance(act, kind))


def on_old_news(turn, purpose):
    is_saved = turn.facts.outcome and turn.facts.outcome == acts.Outcome(acts.Save(purpose))
    return None if is_saved else acts.Save(purpose)


def forgetting_attempts(*copies, merge=repair.merge):
    return replace(merge(*copies), attempts=())


def has(*names, **settings):
    """Only histories with one of these steps, and these settings, can show the mistake."""

    def fits(history):
        is_set = all(getattr(history.repairs, key) in values for key, values in settings.items())
        return is_set and (not names or any(step.name in names for step in history.steps))

    return fits


ON, REBOOTS = ("reset", "reboot", "replace"), ("reboot", "replace")
TESTS = ("auto", "required")
# Where each goes, the rule that it breaks, and the histories to look in.
MISTAKES = {
    "holders are ignored": (
        (guards, "work_in_the_way", lambda *_: guards.Work()),
        "under",
        has(up_to=ON, work=["endless jobs"]),
    ),
    "there is no fresh look": (
        (Turn, "check_before", on_old_news),
        "under",
        has("pod_tolerates_the_taint", "host_process_opens_a_card", up_to=ON),
    ),
    "up_to is no limit": (
        (Turn, "limit_for", lambda *_: Rung.REPLACE),
        "above up_to",
        has(up_to=["reset"], reset=["fails"]),
    ),
    "a failed reset is tried again": (
        (rungs, "_made_for", lambda *_: []),
        "second reset",
        has(up_to=ON, reset=["fails"], max_per_day=[4]),
    ),
    "a restart forgets what was tried": (
        (repair, "merge", forgetting_attempts),
        "second",
        has("state_is_lost_in_mid_repair", up_to=ON, reset=["fails"]),
    ),
    "there is no daily cap": (
        (guards, "obstacles", without(Cause.DAILY_CAP)),
        "daily cap",
        has(up_to=REBOOTS, reset=["fails"], max_per_day=[1]),
    ),
    "a failed pool is no bar": (
        (guards, "obstacles", without(Cause.POOL)),
        "most of the pool",
        has("pool_fails_or_recovers", up_to=ON),
    ),
    "a reset is taken at its word": (
        (recovery, "_why_our_reset_has_failed", nothing),
        "taint was lifted",
        has(up_to=ON, reset=["lies"]),
    ),
    "the Lease is kept": (
        (tidying, "_owed", never(acts.GiveBackLease)),
        "Lease was left",
        has(up_to=REBOOTS),
    ),
    "operands stay paused": (
        (tidying, "_owed", never(acts.RestoreOperands)),
        "operand was left",
        has(up_to=ON),
    ),
    "kured's file stays": (
        (tidying, "_owed", never(acts.RemoveRebootFile)),
        "kured's file",
        has(up_to=REBOOTS, reboot_by=["kured"]),
    ),
    "no card is ever reset": (
        (rungs, "_why_no_reset", lambda *_: guards.Obstacle(Cause.CANNOT_RESET, "never")),
        "was not mended",
        has(up_to=["reset"], reset=["works"]),
    ),
    "a load test ignores pods": (
        (access, "_holder", nothing),
        "under a holder",
        lambda one: has("pod_will_not_go")(one) and has("person_asks_for_a_load_test")(one),
    ),
    "a test that cannot run has passed": (
        (judging, "_coverage_gap", lambda _: ""),
        "misjudged",
        has("load_test_breaks_or_is_mended", load_test=TESTS),
    ),
}


@cache
def shortest_first():
    histories = [run.generate(seed) for seed in range(SEEDS) if run.has_repairs(seed)]
    return sorted(histories, key=lambda history: len(history.steps))


def is_caught(rule, fits):
    for history in list(filter(fits, shortest_first()))[:MOST_PLAYED]:
        try:
            run.play(history)
        except WrongVerdictError as error:
            if rule in error.rule:
                return True
    return False


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_is_caught(monkeypatch, mistake):
    where, rule, fits = MISTAKES[mistake]
    monkeypatch.setattr(*where)
    assert is_caught(rule, fits)


def test_a_stop_with_no_way_out_is_caught(monkeypatch):
    monkeypatch.setitem(WAYS_OUT, Cause.RESET_FAILED, "")
    assert is_caught("does not say why", has(up_to=["reset"], reset=["fails"]))
