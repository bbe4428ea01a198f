"""Completes a step of the health machine with validation's, as every caller must."""

from math import inf
from typing import NamedTuple

from gpuward.health import calm, machine, validation
from gpuward.health.provisions import Surroundings
from gpuward.health.state import HealthState, Policy
from gpuward.health.transition import Step
from gpuward.health.validation import Progress, ValidationPolicy
from gpuward.model.events import HealthEvent
from gpuward.model.moments import Moment
from gpuward.model.readings import Sample

# Health takes a step this often even if nothing asks for one, as a safety net.
LONGEST_REST = 30.0


class NodeStep(NamedTuple):
    """The result of one step of health and validation together."""

    health: HealthState
    progress: Progress
    events: list[HealthEvent]


def complete(
    step: Step,
    progress: Progress,
    samples: list[Sample],
    surroundings: Surroundings,
    policy: Policy,
    validation_policy: ValidationPolicy,
    now: Moment,
) -> NodeStep:
    """Validation follows `step`. A pass can clear a failed command's fault, in a second step."""
    events: list[HealthEvent] = []
    while True:
        events += step.events
        progress = validation.advance(
            progress, step.state, step.events, samples, surroundings, validation_policy, now.uptime
        )
        if not validation.is_command_fault_over(progress.record, step.state):
            return NodeStep(step.state, progress, events)
        step = machine.on_command_result(step.state, None, policy, now)


def rest_until(
    health: HealthState, progress: Progress, now: Moment, longest: float = LONGEST_REST
) -> float:
    """The uptime before which a cycle that trips no wire needs no step at all."""
    if health.calm is None or not validation.is_at_rest(progress, health):
        return -inf
    seconds = min(health.calm.until - now.uptime, longest)
    then = Moment(now.uptime + seconds, now.wall + seconds)
    return then.uptime if seconds > 0 and not calm.has_timer_by(health, then) else -inf
