"""Generated histories of a node, and proof that they catch mistakes. `make histories` runs more."""

import pytest
from msgspec.structs import replace

from gpuward.health import (
    baselines,
    clearing,
    identity,
    lifecycle,
    presence,
    provisions,
    quarantine,
    rerating,
    silences,
    tally,
)
from gpuward.health.card_records import sharing
from gpuward.health.host import ports
from gpuward.health.incidents import matching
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


def as_they_were(state, _now):
    return state.memory.silences


def as_the_cards_own(transition, fault, add=lifecycle.add):
    add(transition, replace(fault, origin=Origin.CARD))


def as_replaced(census, subject, card, keep=identity._Comparison._keep, **how):
    keep(census, subject, card, **how)
    if census._fates[subject] is identity.Fate.MISSING:
        census._fates[subject] = identity.Fate.REPLACED
        del census._inventory[census._subjects.pop(subject)]


def by_the_labels(had, surroundings, devices):
    is_missing = surroundings.promised_files and "plugin" not in surroundings.present.files
    return [provisions.UnmetCheck("operator", "plugin-ready", "")] if is_missing else []


def on_the_watchs_word(*given, decide=quarantine.decide):
    *rest, fleet, reported = given
    return decide(*rest, replace(fleet, switch=quarantine.Answer.YES), reported)


def as_a_newcomer(transition, subject, found, take=sharing._take_others):
    cards = transition.memory.inventory
    cards[subject] = replace(cards[subject], is_newcomer=True)
    take(transition, subject, found)


# Mistakes that the product once had, or easily could: where each goes, and the rule that it breaks.
MISTAKES = {
    "a machine is a count of cards": (
        identity._Comparison,
        "_is_foreign",
        nothing,
        "did not return",
    ),
    "an empty slot is a new card": (identity._Comparison, "_keep", as_replaced, "not failed"),
    "siblings are blamed": (lifecycle, "add", as_the_cards_own, "healthy card was failed"),
    "MIG fails its peers": (baselines, "note_unlinked", nothing, "healthy machine was failed"),
    "each symptom is a failure": (matching, "case_for", nothing, "several incidents"),
    "a full disk resets the count": (tally, "catch_up", nothing, "count of incidents fell"),
    "a hung driver is only unknown": (presence, "check_drivers", nothing, "not failed"),
    "a full disk undoes a clear": (clearing, "take_up", nothing, "healthy node was tainted"),
    "a label promises a file": (provisions, "lacking", by_the_labels, "did not return"),
    "only the devices count": (provisions, "lacking", lambda *_: [], "lifted early"),
    "the watch is believed": (quarantine, "decide", on_the_watchs_word, "against the switch"),
    "an uncabled port is judged": (ports, "is_expected", lambda *_: True, "healthy component"),
    "a removed rule keeps its fault": (rerating, "apply", nothing, "outlived its rule"),
    "a silence never ends": (silences, "in_force", as_they_were, "not failed"),
    "a record is not read": (sharing, "_with_verdicts", lambda record, _: record, "not failed"),
    "a new card does not wait": (sharing, "awaited", lambda _: {}, "before its lookup"),
    "any record is believed": (sharing, "_take_others", as_a_newcomer, "did not return"),
    "a full budget is no bar": (quarantine, "_refusal", nothing, "cap was broken"),
}
# Histories without these cannot show the mistake, and would only take time.
NEEDED_STEPS = {
    "MIG fails its peers": {"mig_is_switched"},
    "a removed rule keeps its fault": {"scratch_disk_goes", "rules_are_edited"},
    "a full disk undoes a clear": {"disk_fills_or_is_freed"},
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_an_old_mistake_is_caught_and_shrunk(monkeypatch, mistake):
    *where, rule = MISTAKES[mistake]
    monkeypatch.setattr(*where)
    is_of_records = where[0] is sharing  # Only every third history can show those.
    for seed in range(2, HISTORIES, 3) if is_of_records else range(HISTORIES):
        history = run.generate(seed, with_records=is_of_records, with_repairs=False)
        if not NEEDED_STEPS.get(mistake, set()) <= {step.name for step in history.steps}:
            continue
        if (error := run.broken_rule(history)) and rule in error.rule:
            shrunk, _ = run.shrink(history, error)
            assert len(shrunk.steps) <= len(history.steps)
            assert rule in run.broken_rule(shrunk).rule
            assert f"seed {history.seed}" in str(shrunk)
            return
    pytest.fail(f"no history says: {rule}")
