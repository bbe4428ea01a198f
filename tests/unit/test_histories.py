"""Generated histories of a node, and proof that they catch mistakes. `make histories` runs more."""

import pytest
from msgspec.structs import replace

from gpuward.health import clearing, identity, incidents, learning, lifecycle, presence
from gpuward.model.faults import Origin
from tests.histories import run

HISTORIES, AT_A_TIME = 300, 25


@pytest.mark.parametrize("first", range(0, HISTORIES, AT_A_TIME))
def test_the_verdicts_hold(first):
    for seed in range(first, first + AT_A_TIME):
        failure = run.failure_of(seed)
        assert failure is None, failure


def nothing(*_, **__):
    return None


def as_the_cards_own(draft, fault, add=lifecycle.add):
    add(draft, replace(fault, origin=Origin.CARD))


def as_replaced(census, subject, card, keep=identity._Comparison._keep, **how):
    keep(census, subject, card, **how)
    if census._fates[subject] is identity.Fate.MISSING:
        census._fates[subject] = identity.Fate.REPLACED
        del census._inventory[census._subjects.pop(subject)]


# Each was once in the product: where it goes, and the rule that it must be caught by.
MISTAKES = {
    "a machine is a count of cards": (
        identity._Comparison,
        "_is_foreign",
        nothing,
        "did not return",
    ),
    "an empty slot is a new card": (identity._Comparison, "_keep", as_replaced, "not failed"),
    "siblings are blamed": (lifecycle, "add", as_the_cards_own, "healthy card was failed"),
    "MIG fails its peers": (learning, "note_unlinked", nothing, "healthy machine was failed"),
    "each symptom is a failure": (incidents, "_case_for", nothing, "several incidents"),
    "a hung driver is only unknown": (presence, "check_drivers", nothing, "not failed"),
    "a full disk undoes a clear": (clearing, "take_up", nothing, "healthy node was tainted"),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_an_old_mistake_is_caught_and_shrunk(monkeypatch, mistake):
    *where, rule = MISTAKES[mistake]
    monkeypatch.setattr(*where)
    for history in map(run.generate, range(HISTORIES)):
        if (error := run.judge(history)) and rule in error.rule:
            shrunk, _ = run.shrink(history, error)
            assert len(shrunk.steps) <= len(history.steps)
            assert rule in run.judge(shrunk).rule
            assert f"seed {history.seed}" in str(shrunk)
            return
    pytest.fail(f"no history says: {rule}")
