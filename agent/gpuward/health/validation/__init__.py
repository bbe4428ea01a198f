"""The validation state machine: a device must pass anew after each reason to doubt it.

A device passes when it has stayed well for a while, the node has all that it had before
(`provisions`), it has had its load test (`load_tests`), and the site's commands have succeeded on
it (`command_runs`). The node passes when every device has.

`advance` is one step: `restarts` withdraws passes, `passing` grants them, `awaited` explains what
is left, and once the node has passed, `expectations` notes what it has. `new_commands` runs
a command that was added after the pass.
"""

from msgspec.structs import replace

from gpuward.health.provisions import Surroundings
from gpuward.health.state import HealthState
from gpuward.health.validation import awaited, expectations, new_commands, passing, restarts
from gpuward.health.validation.progress import (
    LoadRun,
    Progress,
    ValidationPolicy,
    commands_ended,
    is_command_fault_over,
    note_clear,
    restart,
    retry_commands,
    retry_load_tests,
    start,
)
from gpuward.model.events import HealthEvent
from gpuward.model.readings import Sample
from gpuward.model.validation import Stage

__all__ = [
    "LoadRun",
    "Progress",
    "ValidationPolicy",
    "advance",
    "commands_ended",
    "is_at_rest",
    "is_command_fault_over",
    "note_clear",
    "restart",
    "retry_commands",
    "retry_load_tests",
    "start",
]


def is_at_rest(progress: Progress, health: HealthState) -> bool:
    """Whether the node has passed and waits for nothing, so that time alone changes nothing."""
    record, verdict = progress.record, health.verdict
    is_in_doubt = verdict.failed or verdict.maintenance or verdict.devices.keys() - record.passed
    is_testing = record.untested or progress.runs.current or health.under_load
    is_waiting = is_in_doubt or is_testing or progress.unseen_since is not None
    return record.stage is Stage.PASSED and not is_waiting


def advance(
    progress: Progress,
    health: HealthState,
    events: list[HealthEvent],
    samples: list[Sample],
    surroundings: Surroundings,
    policy: ValidationPolicy,
    now: float,
) -> Progress:
    progress = restarts.apply(progress, health, events, samples, surroundings, policy, now)
    if not surroundings.unread:  # Until then the Node's pool, and so its commands, may be others.
        progress = new_commands.note_change(progress, policy)
    if health.verdict.maintenance:
        return awaited.hold_for_maintenance(progress, health, surroundings, now)
    record, verdict = progress.record, health.verdict
    have_all_passed = verdict.devices.keys() <= record.passed
    is_in_doubt = verdict.failed or not have_all_passed or passing.is_locked(samples, policy)
    if record.stage is Stage.PASSED and is_in_doubt:  # The wait starts now.
        progress = replace(progress, began=now, well_since={})
    if record.stage is not Stage.PASSED or is_in_doubt:
        progress = expectations.lower_to_last_service(
            progress, health, samples, surroundings, policy, now
        )
        progress, blockers = passing.decide(progress, health, samples, surroundings, policy, now)
        progress = awaited.explain(progress, health, blockers, surroundings, policy, now)
    if progress.record.stage is Stage.PASSED:
        progress = expectations.remember(progress, health, samples, surroundings)
        if not surroundings.unread:
            progress = new_commands.plan(progress, health, samples, now)
    return progress
