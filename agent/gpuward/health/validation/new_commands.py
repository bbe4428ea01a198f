"""Runs a command that was added after a device passed, once that device is next idle.

The node keeps its pass meanwhile. Only a failure takes it away.
"""

from msgspec.structs import replace

from gpuward.health import command_runs
from gpuward.health.command_runs import Runs
from gpuward.health.state import HealthState, suspects_in
from gpuward.health.validation.progress import Progress, ValidationPolicy, with_record
from gpuward.model.readings import Sample


def note_change(progress: Progress, policy: ValidationPolicy) -> Progress:
    record, commands = progress.record, policy.commands_in_force
    if record.commands == commands:
        return progress
    if record.commands is None:  # Just booted, or stored by a release that did not record them.
        return with_record(progress, commands=commands)
    untested = record.passed if commands - record.commands else record.untested
    progress = replace(progress, runs=Runs(None, progress.runs.started))
    return with_record(progress, commands=commands, untested=untested if commands else frozenset())


def plan(progress: Progress, health: HealthState, samples: list[Sample], now: float) -> Progress:
    """For a node that has passed."""
    if not (progress.record.untested or progress.runs.current):
        return progress
    answering = {key for key, is_up in health.answering.items() if is_up}
    due = (answering & progress.record.untested) - suspects_in(health.tracks)
    return replace(progress, runs=command_runs.plan(progress.runs, due, health, samples, now))
