"""Says when cycles need no judging, and which changes would end that.

A full pass that changed nothing, and left nothing waiting on the clock, would do the same again. So
after two such passes health sets *tripwires* on the readings, and cycles are skipped until one is
tripped, the scene's outline changes, or a deadline comes.
"""

from array import array
from functools import cache
from math import inf

from gpuward.health import baselines, rates, silences, stragglers, tally, thresholds
from gpuward.health.checks.registry import checks_for
from gpuward.health.host import occurrences
from gpuward.health.state import Calm, HealthState, Scene, Watch
from gpuward.health.transition import Transition
from gpuward.model.metrics import slot
from gpuward.model.moments import Moment
from gpuward.model.readings import Sample
from gpuward.model.tripwires import DeviceWires, Wires
from gpuward.model.vendors import Vendor

# A fault may rest on a rate, and a wait for devices on the grace. Time alone ends those.
RECHECK_SECONDS = 10.0
READ_BY_VALIDATION = slot("confidential_compute_ready")


def outline_of(scene: Scene) -> object:
    """All of a scene but its readings. A change of any of it needs a full pass."""
    devices = [(sample.device, sample.status, sample.code) for sample in scene.samples.values()]
    return devices, scene.bus, dict(scene.drivers)


def has_timer_by(state: HealthState, then: Moment) -> bool:
    """Whether a silence or an incident's count needs a step by then. Both go by the wall clock."""
    return not silences.are_current(state, then) or tally.is_due(state, then)


def may_skip(state: HealthState, scene: Scene, now: Moment) -> bool:
    is_calm = state.calm is not None and now.uptime < state.calm.until
    return is_calm and _is_unchanged(state, scene) and not has_timer_by(state, now)


def _is_unchanged(state: HealthState, scene: Scene) -> bool:
    return scene.is_steady and state.calm is not None and state.calm.outline == outline_of(scene)


def after_full_pass(before: HealthState, transition: Transition, scene: Scene) -> Calm:
    state, now = transition.state, transition.now.uptime
    if _is_waiting(transition):
        return Calm(outline_of(scene), None, until=now)
    # What is learnt from two cycles has been learnt only if each device has had another.
    is_a_repeat = _is_unchanged(before, scene) and all(
        key in before.watches and watch.cycles > before.watches[key].cycles
        for key, watch in state.watches.items()
    )
    until = now
    if is_a_repeat and transition.memory == before.memory:
        is_timed = transition.faults or not state.counted
        ends = map(_next_window_end, state.watches.values())
        until = min(
            now + RECHECK_SECONDS if is_timed else inf, occurrences.next_end(transition), *ends
        )
    devices = tuple(_wires_of(transition, scene.samples[key]) for key in state.watches)
    return Calm(outline_of(scene), Wires(devices, stragglers.LIMITS, baselines.ENERGY), until)


def _next_window_end(watch: Watch) -> float:
    """A window with errors in it must end on time, or they would pass for the last minute's."""
    return min(
        rates.next_change(watch.replay_window, watch.replays),
        rates.next_change(watch.link_error_window, watch.link_errors.serious),
        rates.next_change(watch.crc_error_window, watch.link_errors.crc),
    )


def _is_waiting(transition: Transition) -> bool:
    state, memory = transition.state, transition.memory
    return bool(
        state.tracks
        or state.under_load  # The tripwires would take such a device for the others' sibling.
        or memory.deferred
        or memory.unpaired
        or memory.unconfirmed
        or memory.repeats
        or transition.now.uptime < state.relinking_until
        or any(
            fault.drill or fault.reason in stragglers.REASONS
            for fault in transition.faults.values()
        )
    )


@cache
def _steady_slots(vendor: Vendor) -> "array[int]":
    checked = {position for check in checks_for(vendor) for position in check.reads}
    return array("H", sorted({*checked, READ_BY_VALIDATION}))


def _wires_of(transition: Transition, sample: Sample) -> DeviceWires:
    device = sample.device
    baseline = transition.memory.baselines[device.key]
    levels = thresholds.levels(transition.policy.catalogue.thresholds, device)
    for check in checks_for(device.vendor):
        if check.gauges:
            levels += check.levels(sample.values, baseline)
    steady = _steady_slots(device.vendor)
    return DeviceWires(device.key, device.model, steady, tuple(levels), baseline.busy_clock)
