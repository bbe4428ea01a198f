"""`validation.load_test`: which devices are yet to be proved under load, and what holds them up.

A device is tested once after each grave reason for doubt. With `auto` that one try is all, whatever
stood in its way. With `required` the test waits until it may run, and only a pass will do.
"""

from collections.abc import Collection

from msgspec.structs import replace

from gpuward.health.load_tests import access
from gpuward.health.load_tests.judging import Judged
from gpuward.health.provisions import Surroundings, UnmetCheck
from gpuward.health.state import HealthState
from gpuward.health.validation.progress import LoadRun, Progress, ValidationPolicy, with_record
from gpuward.model.faults import Clears, Fault, Severity
from gpuward.model.load_test import Hindrance, Proof, Result
from gpuward.model.readings import Sample
from gpuward.model.validation import LOAD_TEST_CHECK

MOST_TRIES, RETRY_SECONDS = 3, 300.0
# Devices that settle within this time of each other are tested together, as siblings and peers.
TOGETHER_SECONDS = 5.0
_WORST_FIRST = (Result.FAILED, Result.COULD_NOT_TEST, Result.SLOW, Result.PASSED)
# These end by themselves, so a try that they cut short is not counted.
_INTERRUPTIONS = (Hindrance.PAUSED, Hindrance.STOPPED)
_AWAITED = (*_INTERRUPTIONS, Hindrance.HELD, Hindrance.SCHEDULABLE, Hindrance.KUBELET)
_CUT_SHORT = f"the agent or the machine stopped during each of {MOST_TRIES} tries"
_GO_WITHOUT = "To go on without the test, run `gpuward clear`."
_TRY_AGAIN = f"Mend the cause, and run `gpuward validate` to test again. {_GO_WITHOUT}"


def plan(
    progress: Progress,
    due: set[str],
    health: HealthState,
    samples: list[Sample],
    surroundings: Surroundings,
    policy: ValidationPolicy,
    now: float,
) -> tuple[Progress, set[str], UnmetCheck | None]:
    """`due` have met every earlier check. Returns those that may go on, and why others may not."""
    run, is_required = progress.load_run, policy.load_test == "required"
    unmet = None
    if policy.load_test == "none" or progress.record.excused:
        progress = replace(progress, load_run=LoadRun(run.number))
        if progress.record.excused and policy.load_test != "none":
            progress = _waive(progress, due, health, "an operator has said to go on without one")
    else:
        progress = _give_up_on_crashes(progress, health, now)
        proofs = {key: _proof_of(progress, key, health) for key in due}
        owed = {key: one for key, one in proofs.items() if not _is_met(one, is_required)}
        ready = {key for key, proof in owed.items() if _may_try(proof, now)}
        blocked = _obstacles(ready, health, samples, surroundings) if is_required else {}
        ready -= blocked.keys()
        must_wait = run.subjects or health.is_paused or health.memory.pause
        if ready and not (must_wait or _is_one_settling(progress, ready, policy, now)):
            progress = _begin(progress, {key: owed[key] for key in ready})
        due = due - owed.keys()
        unmet = _why_waiting(progress, owed, ready, blocked)
    if not unmet and due & health.under_load:  # Its taint must stay on until the test has ended.
        detail = f"a load test is running on {_listed(health.under_load)}"
        way_out = "To end it, run `gpuward loadtest --stop`."
        unmet = UnmetCheck(LOAD_TEST_CHECK, "the load test", detail, way_out)
    return progress, due - health.under_load, unmet


def ended(
    progress: Progress, number: int, judged: list[Judged], policy: ValidationPolicy, now: float
) -> Progress:
    """A result counts only for the run that it began in, and a device still wanted in it."""
    run, proofs = progress.load_run, dict(progress.record.load_tests)
    if number != run.number:
        return progress
    uncounted = _AWAITED if policy.load_test == "required" else _INTERRUPTIONS
    for key in run.subjects:
        its_own = [one for one in judged if one.outcome.subject == key]
        worst = min(its_own, key=lambda one: _WORST_FIRST.index(one.outcome.result), default=None)
        if worst is None or worst.outcome.hindrance in uncounted:
            proofs[key] = replace(proofs[key], tries=max(proofs[key].tries - 1, 0))
            continue
        proofs[key] = replace(
            proofs[key],
            result=worst.outcome.result,
            detail=worst.outcome.detail,
            at=now,
            is_grave=any(one.is_grave for one in its_own),
            is_waived=worst.is_silenced,
        )
    return replace(with_record(progress, load_tests=proofs), load_run=LoadRun(number))


def outlasting(
    progress: Progress, fault: Fault, doubted: frozenset[str], health: HealthState
) -> tuple[Progress, frozenset[str]]:
    """Which devices keep their test, and so need no new one, now that this fault has cleared.

    A fault that our load brings on may clear as the load ends, and a new test would bring it back.
    """
    if fault.severity is not Severity.FAILED:
        untested = (doubted & progress.record.passed).difference(progress.record.load_tests)
        return _waive(progress, untested, health, ""), doubted
    if Clears.RECOVERY in fault.clears and not fault.was_reset:
        return progress, progress.record.failed_load_tests | progress.load_run.subjects
    return progress, frozenset()


def swapped(progress: Progress, health: HealthState) -> frozenset[str]:
    """The devices that have passed, but whose card is no longer the one that was tested."""
    return frozenset(
        key
        for key, proof in progress.record.load_tests.items()
        if key in progress.record.passed
        and proof.card
        and _card_at(key, health) not in ("", proof.card)
    )


def _card_at(subject: str, health: HealthState) -> str:
    card = health.memory.inventory.get(subject)
    return card.uuid if card else ""


def _proof_of(progress: Progress, subject: str, health: HealthState) -> Proof:
    card, proof = _card_at(subject, health), progress.record.load_tests.get(subject)
    return proof if proof and proof.card == card else Proof(card)


def _with_proofs(progress: Progress, proofs: dict[str, Proof]) -> Progress:
    return with_record(progress, load_tests=progress.record.load_tests | proofs)


def _waive(
    progress: Progress, subjects: Collection[str], health: HealthState, why: str
) -> Progress:
    proofs = {key: _proof_of(progress, key, health) for key in subjects}
    waived = {
        key: replace(proof, is_waived=True, detail=proof.detail or why)
        for key, proof in proofs.items()
        if not _is_met(proof, is_required=True)
    }
    return _with_proofs(progress, waived)


def _give_up_on_crashes(progress: Progress, health: HealthState, now: float) -> Progress:
    given_up = {
        key: replace(proof, result=Result.COULD_NOT_TEST, detail=_CUT_SHORT, at=now)
        for key, proof in progress.record.load_tests.items()
        if proof.result is None
        and proof.tries >= MOST_TRIES
        and key not in progress.load_run.subjects
        and health.answering.get(key)
    }
    return _with_proofs(progress, given_up)


def _is_met(proof: Proof, is_required: bool) -> bool:
    if proof.is_waived or proof.result in (Result.PASSED, Result.SLOW):
        return True
    return not (is_required or proof.result is None or proof.is_grave)


def _may_try(proof: Proof, now: float) -> bool:
    if proof.result is None or not proof.tries:
        return True
    has_waited = now - proof.at >= RETRY_SECONDS
    return proof.result is Result.COULD_NOT_TEST and proof.tries < MOST_TRIES and has_waited


def _obstacles(
    subjects: set[str], health: HealthState, samples: list[Sample], surroundings: Surroundings
) -> dict[str, access.Obstacle]:
    scene = access.LoadScene(health, samples, surroundings)
    return {
        unit.subject: obstacle
        for unit in access.units_of(sample.device for sample in samples)
        if unit.subject in subjects and (obstacle := access.obstacle(unit, scene))
    }


def _is_one_settling(
    progress: Progress, ready: set[str], policy: ValidationPolicy, now: float
) -> bool:
    first = min(progress.well_since[key] for key in ready)
    return any(
        now - since < policy.settle_seconds and since - first <= TOGETHER_SECONDS
        for key, since in progress.well_since.items()
        if key not in progress.record.passed
    )


def _begin(progress: Progress, proofs: dict[str, Proof]) -> Progress:
    """The try is counted now, in case it ends the agent."""
    begun = {key: replace(one, tries=one.tries + 1, result=None) for key, one in proofs.items()}
    run = LoadRun(progress.load_run.number + 1, frozenset(proofs))
    return replace(_with_proofs(progress, begun), load_run=run)


def _why_waiting(
    progress: Progress, owed: dict[str, Proof], ready: set[str], blocked: dict[str, access.Obstacle]
) -> UnmetCheck | None:
    if running := progress.load_run.subjects or ready:
        before = next((owed[key].detail for key in sorted(owed) if owed[key].detail), "")
        detail = f"the load test is running on {_listed(running)}"
        detail += f". Its last try: {before}" if before else ""
        return UnmetCheck(LOAD_TEST_CHECK, "the load test", detail)
    if not owed:
        return None
    key = min(owed, key=lambda key: (owed[key].result is not Result.FAILED, key))
    proof = owed[key]
    if obstacle := blocked.get(key):
        alike = _listed([other for other in blocked if blocked[other] == obstacle])
        detail = f"the load test is required, and cannot run on {alike}: {obstacle.detail}"
        way_out = f"{obstacle.way_out} {_GO_WITHOUT}".lstrip()
        return UnmetCheck(LOAD_TEST_CHECK, "a chance to run the load test", detail, way_out)
    alike = _listed([other for other in owed if owed[other].detail == proof.detail])
    what = "has failed" if proof.result is Result.FAILED else "is required, and could not run"
    detail = f"the load test {what} on {alike}: {proof.detail}"
    return UnmetCheck(LOAD_TEST_CHECK, "a load test that passes", detail, _TRY_AGAIN)


def _listed(subjects: Collection[str]) -> str:
    return ", ".join(sorted(subjects))
