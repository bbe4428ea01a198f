"""The validation state machine: a device must pass anew after each reason to doubt it."""

from collections.abc import Callable
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from gpuward.health.state import HealthState, suspects_in
from gpuward.model.events import EventType, HealthEvent
from gpuward.model.faults import Fault, Scope, Severity
from gpuward.model.metrics import slot
from gpuward.model.readings import Sample
from gpuward.model.validation import Stage, Validation

COMMAND_RETRY = 300.0
CONFIDENTIAL_READY = slot("confidential_compute_ready")
NOT_READY = "confidential computing is on, and the GPUs are not set ready: attest them"


class Obstacle(NamedTuple):
    check: str
    detail: str


class Terms(Struct, frozen=True):
    """`patience`: how long a check may stay unmet before it counts as failed.

    `blind_patience`: how long a node that has passed may go unseen before it is in doubt.
    """

    settle: float
    patience: float
    has_commands: bool = False
    blind_patience: float = 120


class Progress(Struct, frozen=True):
    """Only `record` is stored. `testing` holds the devices that the commands should run for."""

    record: Validation
    began: float
    well_since: dict[str, float] = {}
    testing: frozenset[str] = frozenset()
    command_failure: tuple[str, float] | None = None
    blind_since: float | None = None


def start(record: Validation | None, boot_id: str, now: float) -> Progress:
    same_boot = record is not None and record.boot_id == boot_id
    return Progress(record if record and same_boot else Validation(boot_id=boot_id), now)


def restart(progress: Progress, subjects: frozenset[str] | None, now: float) -> Progress:
    """Doubt these devices, or with None all of them."""
    record = progress.record
    doubted = subjects if subjects is not None else {*record.passed, *progress.well_since}
    return Progress(
        replace(record, stage=Stage.PENDING, passed=record.passed - doubted),
        now,
        {key: since for key, since in progress.well_since.items() if key not in doubted},
        progress.testing - doubted,
        blind_since=progress.blind_since,
    )


def commands_ended(
    progress: Progress, subjects: frozenset[str], error: str | None, now: float
) -> Progress:
    """A result counts only for the devices that stayed well while the commands ran."""
    tested, record = subjects & progress.testing, progress.record
    if error:
        return replace(progress, testing=frozenset(), command_failure=(error, now))
    record = replace(record, passed=record.passed | tested)
    return replace(progress, record=record, testing=frozenset(), command_failure=None)


def advance(
    progress: Progress,
    health: HealthState,
    events: list[HealthEvent],
    samples: list[Sample],
    find_obstacles: Callable[[], list[Obstacle]],
    terms: Terms,
    now: float,
) -> Progress:
    """Obstacles are the unmet checks outside the devices: the GPU Operator's, and the Node's."""
    progress = _take_doubts(progress, health, events, samples, now)
    progress = _doubt_the_unseen(progress, health, terms, now)
    is_locked = any(sample.values[CONFIDENTIAL_READY] == 0 for sample in samples)
    record, verdict = progress.record, health.verdict
    failed = [fault for fault in verdict.faults if fault.severity is Severity.FAILED]
    is_in_doubt = failed or is_locked or not verdict.devices.keys() <= record.passed
    if record.stage is Stage.PASSED and not is_in_doubt:
        return progress
    if record.stage is Stage.PASSED:  # The wait starts now, not when the last one did.
        progress = replace(progress, began=now, well_since={})
    unwell, obstacles = _unwell(health, failed), find_obstacles()
    well_since = {
        key: progress.well_since.get(key, now) for key in verdict.devices if key not in unwell
    }
    passed = record.passed - {key for fault in failed for key in _concerned(fault, health)}
    settled = {key for key, since in well_since.items() if now - since >= terms.settle} - passed
    busy = sorted({sample.device.key for sample in samples if sample.processes} & settled)
    testing, failure = progress.testing & well_since.keys(), progress.command_failure
    if obstacles or is_locked:
        testing = frozenset()
    elif not terms.has_commands:
        passed |= settled
    elif not testing and (failure is None or now - failure[1] >= COMMAND_RETRY):
        testing = frozenset(settled - set(busy))
    waiting = sorted(verdict.devices.keys() - passed)

    stage, check, detail = (
        Stage.PENDING,
        "settle",
        f"the devices must stay well for {terms.settle:g} s",
    )
    overdue = (
        Stage.FAILED if now - progress.began > terms.patience + terms.settle else Stage.PENDING
    )
    if failed:
        stage, check, detail = Stage.FAILED, "faults", f"{failed[0].reason} on {failed[0].subject}"
    elif not verdict.devices:
        stage = Stage.PENDING if verdict.counted else overdue
        check, detail = "devices", "no device has answered yet"
    elif unwell or not verdict.counted:
        doubtful = ", ".join(sorted(unwell)) or "one that should be here"
        stage, check, detail = overdue, "devices", f"not answering, or still suspect: {doubtful}"
    elif is_locked:
        check, detail = "confidential-computing", NOT_READY
    elif obstacles:
        stage, (check, detail) = overdue, obstacles[0]
    elif not waiting:
        stage, check, detail = Stage.PASSED, "", ""
    elif failure:
        stage, check, detail = Stage.FAILED, "commands", failure[0]
    elif testing or busy:
        check = "commands"
        detail = "they are running" if testing else f"processes are running on {', '.join(busy)}"
    record = replace(record, stage=stage, check=check, detail=detail, passed=passed)
    return Progress(record, progress.began, well_since, testing, failure, progress.blind_since)


def _doubt_the_unseen(
    progress: Progress, health: HealthState, terms: Terms, now: float
) -> Progress:
    """A pass says nothing about devices that have long been out of sight, unless we let them go."""
    silent = frozenset(key for key, up in health.answering.items() if not up)
    is_blind = bool(silent or not health.answering or not health.counted) and not health.is_paused
    since = (progress.blind_since or now) if is_blind else None
    if since != progress.blind_since:
        progress = replace(progress, blind_since=since)
    has_passed = progress.record.stage is Stage.PASSED
    if has_passed and since is not None and now - since >= terms.blind_patience:
        return restart(progress, silent if health.answering else None, now)
    return progress


def _concerned(fault: Fault, health: HealthState) -> frozenset[str]:
    if fault.scope is Scope.DEVICE and fault.subject in health.answering:
        return frozenset([fault.subject])
    return frozenset(health.answering) | {fault.subject}


def _unwell(health: HealthState, failed: list[Fault]) -> set[str]:
    suspects = suspects_in(health.tracks)
    silent = {key for key, up in health.answering.items() if not up}
    return suspects | silent | {key for fault in failed for key in _concerned(fault, health)}


def _take_doubts(
    progress: Progress,
    health: HealthState,
    events: list[HealthEvent],
    samples: list[Sample],
    now: float,
) -> Progress:
    for event in events:
        if event.type is EventType.CLEARED:
            progress = restart(progress, _concerned(event.fault, health), now)
    drivers = progress.record.drivers
    for sample in samples:
        vendor, version = sample.device.vendor.value, sample.device.driver
        if sample.up and version and drivers.get(vendor) != version:
            progress = restart(progress, None, now) if vendor in drivers else progress
            drivers = {**drivers, vendor: version}
            progress = replace(progress, record=replace(progress.record, drivers=drivers))
    return progress
