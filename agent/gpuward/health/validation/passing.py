"""Decides which devices have passed, and plans the commands for those that are due."""

from typing import NamedTuple

from msgspec.structs import replace

from gpuward.health import command_runs, provisions
from gpuward.health.provisions import Surroundings, UnmetCheck
from gpuward.health.state import HealthState, suspects_in
from gpuward.health.validation.devices import devices_in_doubt, is_command_fault, silent_devices
from gpuward.health.validation.progress import (
    Progress,
    ValidationPolicy,
    with_record,
)
from gpuward.model.faults import Fault
from gpuward.model.metrics import slot
from gpuward.model.readings import Sample

# An upgrade may delete a DaemonSet and make it again, so its absence must last to count.
ABANDON_SECONDS = 20.0
CONFIDENTIAL_READY = slot("confidential_compute_ready")
_RECORD_UNREAD = UnmetCheck(
    "card-records",
    "a card's record",
    "the record of a card that is new here has not been read from the API server",
    "If it cannot be read, the node goes on without it within a few minutes.",
)


class Blockers(NamedTuple):
    """All that keeps devices from passing at this moment."""

    faults: list[Fault]  # The failures, other than a validation command's.
    unwell: set[str]  # The devices that have failed, are suspect or do not answer.
    is_locked: bool  # Confidential computing is on, and the GPUs are not set ready.
    unmet: list[UnmetCheck]  # The unmet checks outside the devices.
    untested: set[str]  # The devices that wait for nothing but the commands.
    load_test: UnmetCheck | None = None  # What a load test keeps devices waiting for.


def is_locked(samples: list[Sample], policy: ValidationPolicy) -> bool:
    if "confidential-computing" in policy.skip:
        return False
    return any(sample.values[CONFIDENTIAL_READY] == 0 for sample in samples)


def decide(
    progress: Progress,
    health: HealthState,
    samples: list[Sample],
    surroundings: Surroundings,
    policy: ValidationPolicy,
    now: float,
) -> tuple[Progress, Blockers]:
    # A command's own fault must not keep the command from running again.
    faults = [fault for fault in health.verdict.failed if not is_command_fault(fault)]
    broken = {key for fault in faults for key in devices_in_doubt(fault, health)}
    unwell = broken | suspects_in(health.tracks) | silent_devices(health)
    well_since = {
        key: progress.well_since.get(key, now)
        for key in health.verdict.devices
        if key not in unwell
    }
    progress = replace(progress, well_since=well_since)
    progress, unmet = _unmet_checks(progress, samples, surroundings, policy, now)
    if health.errands.held and not unmet:
        unmet = [_RECORD_UNREAD]
    locked = is_locked(samples, policy)
    passed = progress.record.passed - broken
    progress = with_record(progress, untested=progress.record.untested & passed)
    due: set[str] = set()
    if not (unmet or locked):
        due = {key for key, since in well_since.items() if now - since >= policy.settle_seconds}
        due -= passed
    load_test = None
    if policy.load_test != "none" or progress.load_run.subjects or health.under_load:
        from gpuward.health.validation import load_tests

        progress, due, load_test = load_tests.plan(
            progress, due, health, samples, surroundings, policy, now
        )
    untested: set[str] = set()
    if policy.commands_in_force:
        untested = due - _excused(progress, health, samples)
        runs = command_runs.plan(progress.runs, untested, health, samples, now)
        progress = replace(progress, runs=runs)
    progress = with_record(progress, passed=passed | (due - untested))
    return progress, Blockers(faults, unwell, locked, unmet, untested, load_test)


def _excused(progress: Progress, health: HealthState, samples: list[Sample]) -> set[str]:
    """The devices that pass without the commands, as work that an operator accepts is on them."""
    if not progress.record.excused:
        return set()
    run = progress.runs.current
    busy = command_runs.in_use(samples).difference(run.subjects if run else ())
    return (busy | command_runs.allocated(health)) - progress.record.failed_commands


def _unmet_checks(
    progress: Progress,
    samples: list[Sample],
    surroundings: Surroundings,
    policy: ValidationPolicy,
    now: float,
) -> tuple[Progress, list[UnmetCheck]]:
    """The unmet checks outside the devices."""
    found = [surroundings.unread] if surroundings.unread else []
    if not (found or progress.record.excused):
        devices = [sample.device for sample in samples if sample.device.key in progress.well_since]
        found = provisions.lacking(progress.record.had, surroundings, devices)
        found = [unmet for unmet in found if unmet.check not in policy.skip]
    if not (progress.well_since and any(unmet.is_abandoned for unmet in found)):
        return replace(progress, abandoned_since=None), found
    since = now if progress.abandoned_since is None else progress.abandoned_since
    if now - since >= ABANDON_SECONDS:
        found = [unmet for unmet in found if not unmet.is_abandoned]
    return replace(progress, abandoned_since=since), found
