"""Gives the node its stage, and says what it is waiting for and what an operator can do."""

from gpuward.health import command_runs
from gpuward.health.provisions import Surroundings, UnmetCheck
from gpuward.health.state import HealthState
from gpuward.health.validation.passing import Blockers
from gpuward.health.validation.progress import (
    Progress,
    ValidationPolicy,
    restart,
    with_record,
)
from gpuward.model.faults import Fault
from gpuward.model.load_test import Result
from gpuward.model.validation import Stage, Validation

_LOCKED = UnmetCheck(
    "confidential-computing",
    "attestation",
    "confidential computing is on, and the GPUs are not set ready",
    "Attest them, or add confidential-computing to validation.skip.",
)
_ASK_THE_DOCTOR = "`gpuward doctor` says why."
_TRUST_IT = "Its next reading decides. To go on without one, run `gpuward clear`."
_NONE_ANSWERS = UnmetCheck("devices", "any device", "no device has answered yet", _ASK_THE_DOCTOR)
_NOTHING_TO_WATCH = _NONE_ANSWERS._replace(
    way_out=f"{_ASK_THE_DOCTOR} If the node is meant to have none to watch, run `gpuward clear`."
)
_PAUSED = UnmetCheck(
    "devices",
    "the end of the pause",
    "the agent is paused, and cannot read its devices",
    "If an operator has paused it, run `gpuward resume`.",
)
_DRIVER_KEPT_OUT = UnmetCheck(
    "devices",
    "the driver's pod",
    "no device can answer, as our taint keeps the driver's pod off this node",
    "Let its DaemonSet tolerate our taints, or run `gpuward clear` to lift them unvalidated.",
)


def hold_for_maintenance(
    progress: Progress, health: HealthState, surroundings: Surroundings, now: float
) -> Progress:
    """Nothing passes or fails meanwhile, and at the end every device must pass anew."""
    is_empty = health.verdict.has_nothing_to_watch and not (
        surroundings.unread or surroundings.is_new
    )
    return with_record(
        restart(progress, None, now),
        check="maintenance",
        awaited="the end of maintenance",
        detail="the node is in maintenance",
        way_out="Run `gpuward maintenance end` when the work is done.",
        driver_kept_out=False,
        may_be_empty=is_empty or progress.record.may_be_empty,  # Or its taint would never lift.
    )


def explain(
    progress: Progress,
    health: HealthState,
    blockers: Blockers,
    surroundings: Surroundings,
    policy: ValidationPolicy,
    now: float,
) -> Progress:
    driver_kept_out = surroundings.is_driver_kept_out and not any(health.answering.values())
    is_late = now - progress.began > policy.timeout + policy.settle_seconds
    overdue_or_not = Stage.FAILED if is_late else Stage.PENDING
    if blockers.faults:
        stage = Stage.FAILED
        unmet = _as_unmet_check(blockers.faults[0], driver_kept_out=driver_kept_out)
    elif driver_kept_out:
        stage, unmet = overdue_or_not, _DRIVER_KEPT_OUT
    elif doubt := _doubt_about_the_hardware(progress.record, health, blockers):
        stage, unmet = overdue_or_not, _PAUSED if health.is_paused else doubt
    elif health.verdict.has_nothing_to_watch:
        stage, unmet = _with_no_devices(progress.record, surroundings)
    elif blockers.is_locked:
        stage, unmet = Stage.PENDING, _LOCKED
    elif blockers.unmet:
        stage, unmet = overdue_or_not, blockers.unmet[0]
    elif blockers.load_test:
        has_failed = progress.record.failed_load_tests and not progress.load_run.subjects
        stage, unmet = Stage.FAILED if has_failed else Stage.PENDING, blockers.load_test
    else:
        stage, unmet = _with_all_else_met(progress, health, blockers, policy)
    return with_record(
        progress,
        stage=stage,
        check=unmet.check,
        awaited=unmet.awaited,
        detail=unmet.detail,
        way_out=unmet.way_out,
        driver_kept_out=driver_kept_out,
    )


def _doubt_about_the_hardware(
    record: Validation, health: HealthState, blockers: Blockers
) -> UnmetCheck | None:
    verdict = health.verdict
    if not (verdict.devices or verdict.counted):
        return _NONE_ANSWERS
    doubtful = set(blockers.unwell) if verdict.devices else set()
    if not record.excused:  # A source that has gone silent must not hold the node for ever.
        doubtful |= health.suspect_components
    if verdict.counted and not doubtful:
        return None
    names = ", ".join(sorted(doubtful)) or "one that should be here"
    detail = f"not answering, or still suspect: {names}"
    is_only_components = bool(doubtful) and doubtful <= health.suspect_components
    return UnmetCheck(
        "devices", names, detail, _TRUST_IT if is_only_components else _ASK_THE_DOCTOR
    )


def _with_no_devices(record: Validation, surroundings: Surroundings) -> tuple[Stage, UnmetCheck]:
    if record.may_be_empty and not surroundings.unread:
        return Stage.PASSED, UnmetCheck("", "", "there is no device to watch")
    return Stage.PENDING, _NOTHING_TO_WATCH


def _with_all_else_met(
    progress: Progress, health: HealthState, blockers: Blockers, policy: ValidationPolicy
) -> tuple[Stage, UnmetCheck]:
    """Only the time to settle and the commands can be left."""
    waiting = health.verdict.devices.keys() - progress.record.passed
    if not waiting:
        return Stage.PASSED, UnmetCheck("", "", _what_was_not_proved(progress.record))
    vendors = {health.vendors.get(key) for key in waiting}
    for vendor, failure in progress.runs.failures.items():
        if vendor in vendors:
            advice = command_runs.FAILED_ADVICE
            return Stage.FAILED, UnmetCheck("commands", "a success", failure.error, advice)
    if blockers.untested:
        return Stage.PENDING, command_runs.why_waiting(progress.runs, blockers.untested, health)
    detail = f"the devices must stay well for {policy.settle_seconds:g} s"
    return Stage.PENDING, UnmetCheck("settle", "validation.settle", detail)


def _what_was_not_proved(record: Validation) -> str:
    subjects: dict[str, list[str]] = {}
    for key, proof in sorted(record.load_tests.items()):
        if proof.detail and proof.result not in (Result.PASSED, Result.SLOW):
            subjects.setdefault(proof.detail, []).append(key)
    return "; ".join(
        f"no load test has passed on {', '.join(keys)}: {why}" for why, keys in subjects.items()
    )


def _as_unmet_check(fault: Fault, *, driver_kept_out: bool) -> UnmetCheck:
    way_out = ""  # As a rule, the fault's own says it all.
    if driver_kept_out:
        way_out = f"No repair can be seen: {_DRIVER_KEPT_OUT.detail}. {_DRIVER_KEPT_OUT.way_out}"
    return UnmetCheck("faults", fault.reason, f"{fault.reason} on {fault.where}", way_out)
