"""A shortcut for the usual cycle, in which nothing that health judges has changed.

A full pass that changed nothing, and left nothing waiting on the clock, would do the same again.
"""

from operator import itemgetter

from msgspec.structs import replace

from gpuward.health import baselines, stragglers
from gpuward.health.checks.memory import DCU_SENSORS, HW_SLOWDOWN, SLOWDOWN_CAUSES, UNDER_LOAD
from gpuward.health.coverage import JUDGED_BY
from gpuward.health.state import Calm, HealthState, Scene
from gpuward.health.transition import Transition
from gpuward.model.metrics import SLOTS
from gpuward.model.moments import Moment
from gpuward.model.vendors import Vendor

# A fault may rest on a rate, and a doubt on the grace. Time alone ends those.
RECHECK_SECONDS = 10.0
# These change all the time. What the checks make of them is compared instead.
_MOVING = ("utilization_ratio", "activity_ratio", "temperature_celsius", "clock_hertz")


def _runs(positions: set[int]) -> list[slice]:
    starts = sorted(at for at in positions if at - 1 not in positions)
    ends = sorted(at + 1 for at in positions if at + 1 not in positions)
    return list(map(slice, starts, ends))


_STEADY = {HW_SLOWDOWN, *SLOWDOWN_CAUSES} | {
    position
    for position, (metric, _) in enumerate(SLOTS)
    if metric.name in JUDGED_BY and metric.name not in (*_MOVING, "throttle_active")
}
_JUDGED = {
    Vendor.NVIDIA: itemgetter(*_runs(_STEADY)),
    Vendor.HYGON: itemgetter(*_runs(_STEADY | {heat for heat, _ in DCU_SENSORS.values()})),
}


def signature(scene: Scene) -> object:
    devices = [
        (
            sample.device,
            sample.status,
            sample.code,
            baselines.load_of(sample.values) >= UNDER_LOAD,
            b"".join(_JUDGED[sample.device.vendor](memoryview(sample.values))),
        )
        for sample in scene.samples.values()
    ]
    return devices, scene.bus, dict(scene.drivers)


def pass_over(state: HealthState, scene: Scene, seen: object, now: Moment) -> HealthState | None:
    """The next state, if it takes no full pass."""
    calm, known = state.calm, state.memory.baselines
    if calm is None or now.uptime >= calm.until or calm.signature != seen:
        return None
    watches, answering = {}, []
    for key, watch in state.watches.items():
        sample = scene.samples[key]
        values = sample.values
        is_a_new_best = values[baselines.CLOCK] > baselines.CLEARLY_FASTER * known[key].busy_clock
        if values[baselines.ENERGY] < watch.energy or (
            is_a_new_best and baselines.load_of(values) >= baselines.BUSY
        ):
            return None
        watches[key] = replace(watch, energy=values[baselines.ENERGY], read_at=sample.read_at)
        answering.append(sample)
    return None if stragglers.find(answering, known) else replace(state, watches=watches)


def after_full_pass(before: HealthState, transition: Transition, seen: object) -> Calm:
    state, memory, now = transition.state, transition.memory, transition.now.uptime
    is_waiting = (
        state.tracks
        or memory.deferred
        or memory.unpaired
        or memory.hearsay
        or memory.repeats
        or now < state.relinking_until
        or any(
            fault.drill or fault.reason in stragglers.REASONS
            for fault in transition.faults.values()
        )
    )
    # What is learnt from two cycles has been learnt only if each device has had another.
    is_a_repeat = (
        before.calm is not None
        and before.calm.signature == seen
        and all(
            key in before.watches and watch.cycles > before.watches[key].cycles
            for key, watch in state.watches.items()
        )
    )
    if is_waiting or not is_a_repeat or memory != before.memory:
        return Calm(seen, until=now)
    is_timed = transition.faults or not state.counted
    return Calm(seen, until=now + RECHECK_SECONDS if is_timed else float("inf"))
