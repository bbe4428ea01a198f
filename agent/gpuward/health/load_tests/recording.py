"""What a round of load tests leaves behind: faults, and entries in the cards' records."""

from msgspec.structs import replace

from gpuward.health import lifecycle
from gpuward.health.catalogue import LOAD_TEST_SLOW
from gpuward.health.load_tests.judging import Judged
from gpuward.health.state import CardRecord
from gpuward.health.transition import Transition
from gpuward.model.faults import fault_key
from gpuward.model.load_test import LoadRecord, Outcome, Result

# Only its first speeds are kept, so that a slow decline cannot become what is normal.
SPEEDS_KEPT, MOST_CONDITIONS, MOST_OUTCOMES = 3, 64, 32


def record(transition: Transition, judged: list[Judged], present: frozenset[str]) -> None:
    """`present` are the UUIDs of the devices and MIG instances that the node has now."""
    cards = transition.memory.cards
    for one in judged:
        card = transition.card_at(one.outcome.subject)
        if card is None or one.outcome.uuid not in present:
            continue  # It has been swapped meanwhile, and the result is not its successor's.
        before = cards.get(card.id, CardRecord())
        load = _with_outcome(before.load or LoadRecord(), one, present)
        cards[card.id] = replace(before, load=load)
        _raise_and_clear(transition, one, load)


def _with_outcome(load: LoadRecord, judged: Judged, present: frozenset[str]) -> LoadRecord:
    outcome, speeds = judged.outcome, dict(load.speeds)
    for figure in judged.good:
        speeds[figure.conditions] = (*speeds.pop(figure.conditions, ()), figure.speed)[:SPEEDS_KEPT]
    slow = {(uuid, name) for uuid, name in load.slow if uuid in present}
    slow -= {(outcome.uuid, figure.part.name) for figure in judged.good}
    slow |= {(outcome.uuid, name) for name in judged.slow}
    kept = [old for old in load.outcomes if _is_worth_keeping(old, outcome, present)]
    return LoadRecord(
        (*kept, outcome)[-MOST_OUTCOMES:],
        dict(list(speeds.items())[-MOST_CONDITIONS:]),
        frozenset(slow),
    )


def _is_worth_keeping(old: Outcome, new: Outcome, present: frozenset[str]) -> bool:
    if (old.uuid, old.result) == (new.uuid, new.result):
        return False
    return old.uuid in present or old.result is Result.FAILED


def _raise_and_clear(transition: Transition, judged: Judged, load: LoadRecord) -> None:
    outcome = judged.outcome
    slow = transition.faults.get(fault_key(outcome.subject, LOAD_TEST_SLOW))
    if judged.charge:
        lifecycle.raise_fault(transition, *judged.charge)
    elif outcome.result is Result.SLOW:
        entry = transition.policy.catalogue[LOAD_TEST_SLOW]
        lifecycle.raise_fault(transition, outcome.subject, entry, outcome.detail)
    elif outcome.result is Result.PASSED and slow and not load.slow:
        lifecycle.clear(transition, slow, "a later load test has passed")
