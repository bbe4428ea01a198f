"""Validation's state, and what changes it from outside: a restart, a result or a clear."""

from msgspec import Struct
from msgspec.structs import replace

from gpuward.health.catalogue import COMMAND_FAILED
from gpuward.health.command_runs import Failure, Run, Runs
from gpuward.health.state import HealthState
from gpuward.model.faults import NODE, fault_key
from gpuward.model.load_test import Result
from gpuward.model.validation import Provisions, Stage, Validation


class ValidationPolicy(Struct, frozen=True):
    """The settings that validation goes by. Times are seconds."""

    settle: float  # How long a device must stay well.
    timeout: float  # How long a check may stay unmet before it counts as failed.
    unseen_timeout: float = 120  # How long a device may be silent before its pass is withdrawn.
    skip: frozenset[str] = frozenset()
    commands: frozenset[str] = frozenset()  # A digest of each, which shows when one is added.
    load_test: str = "none"

    @property
    def settle_seconds(self) -> float:
        return 0 if "settle" in self.skip else self.settle

    @property
    def commands_in_force(self) -> frozenset[str]:
        return frozenset() if "commands" in self.skip else self.commands


class LoadRun(Struct, frozen=True):
    """The load test that validation wants. A device that leaves `subjects` is called off."""

    number: int = 0
    subjects: frozenset[str] = frozenset()


class Progress(Struct, frozen=True):
    """How far validation has come. Only `record` is stored. Times are uptimes."""

    record: Validation
    began: float
    well_since: dict[str, float] = {}
    runs: Runs = Runs()
    unseen_since: float | None = None  # Set while a device is silent or unaccounted for.
    abandoned_since: float | None = None  # Set while nothing installed would meet an unmet check.
    last_cleared: frozenset[str] = frozenset()  # The keys of the faults that the last `clear` met.
    # What a node has that has long been taking work, though it lacks some of `record.had`.
    in_service_with: Provisions | None = None
    load_run: LoadRun = LoadRun()


def start(record: Validation | None, boot_id: str, now: float) -> Progress:
    record = record or Validation()
    if record.boot_id != boot_id:
        record = Validation(
            boot_id=boot_id,
            node_uid=record.node_uid,
            had=record.had,
            may_be_empty=record.may_be_empty,
            # A test that takes the machine down must not be tried at every boot.
            load_tests={key: one for key, one in record.load_tests.items() if one.result is None},
        )
    return retry_load_tests(Progress(record, now), Result.COULD_NOT_TEST)


def with_record(progress: Progress, **changes: object) -> Progress:
    return replace(progress, record=replace(progress.record, **changes))


def restart(
    progress: Progress,
    subjects: frozenset[str] | None,
    now: float,
    *,
    keeps_load_tests_of: frozenset[str] = frozenset(),
) -> Progress:
    """Withdraw these devices' passes, or with None every device's."""
    record, run = progress.record, progress.runs.current
    doubted = subjects if subjects is not None else {*record.passed, *progress.well_since}
    load_tests = {
        key: proof
        for key, proof in record.load_tests.items()
        if key in keeps_load_tests_of or (subjects is not None and key not in subjects)
    }
    load_run = progress.load_run
    return Progress(
        replace(
            record,
            stage=Stage.PENDING,
            passed=record.passed - doubted,
            untested=record.untested - doubted,
            excused=False,
            load_tests=load_tests,
        ),
        now,
        {key: since for key, since in progress.well_since.items() if key not in doubted},
        Runs(run if run and run.subjects.isdisjoint(doubted) else None, progress.runs.started),
        progress.unseen_since,
        last_cleared=progress.last_cleared,
        load_run=replace(load_run, subjects=load_run.subjects.intersection(load_tests)),
    )


def retry_load_tests(progress: Progress, *results: Result) -> Progress:
    """Tests with one of these results are tried again, where they hold a device up."""
    proofs = {
        key: replace(proof, tries=0) if proof.result in results else proof
        for key, proof in progress.record.load_tests.items()
    }
    return with_record(progress, load_tests=proofs)


def retry_commands(progress: Progress) -> Progress:
    return replace(progress, runs=replace(progress.runs, failures={}))


def commands_ended(progress: Progress, run: Run, error: str | None, now: float) -> Progress:
    """A result counts only for the run that it began in."""
    if run != progress.runs.current:
        return progress
    record, failures = progress.record, dict(progress.runs.failures)
    progress = with_record(progress, untested=record.untested - run.subjects)
    if error:
        failures[run.vendor] = Failure(error, now)
        failed, passed = record.failed_commands | run.subjects, record.passed - run.subjects
        progress = with_record(progress, failed_commands=failed, passed=passed)
    else:
        failures.pop(run.vendor, None)
        progress = with_record(progress, passed=record.passed | run.subjects)
    return replace(progress, runs=Runs(None, progress.runs.started, failures))


def is_command_fault_over(record: Validation, health: HealthState) -> bool:
    """The fault is active, though the devices on which a command failed have since passed."""
    if fault_key(NODE, COMMAND_FAILED) not in health.memory.faults or not health.verdict.devices:
        return False
    devices = health.verdict.devices.keys()
    return (devices & record.failed_commands or devices) <= record.passed


def note_clear(progress: Progress, before: HealthState, after: HealthState) -> Progress:
    """An operator has run `clear`. With no fault left to clear, that says to stop waiting."""
    holds_a_fault = before.verdict.failed or fault_key(NODE, COMMAND_FAILED) in before.memory.faults
    silenced = (fault for fault in before.verdict.notices if fault.silenced_severity)
    active = frozenset(fault.key for fault in (*before.verdict.faults, *silenced))
    cleared = active - after.memory.faults.keys()
    # A lesser fault whose reading stays bad comes back after each `clear`, and so does not count.
    has_cleared_one = bool(cleared - progress.last_cleared)
    progress = replace(with_record(progress, may_be_empty=True), last_cleared=cleared)
    if holds_a_fault or has_cleared_one or progress.record.stage is Stage.PASSED:
        return progress
    return with_record(progress, excused=True, had=None)
