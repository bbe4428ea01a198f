"""A shortcut for the usual cycle, in which nothing that the checks depend on has changed.

A full pass that changed nothing, and left nothing waiting on the clock, would do the same again.
"""

from collections.abc import Callable
from functools import cache
from operator import itemgetter

from msgspec.structs import replace

from gpuward.health import baselines, stragglers, thresholds
from gpuward.health.checks.check import UNDER_LOAD
from gpuward.health.checks.registry import checks_for
from gpuward.health.host import occurrences
from gpuward.health.state import Calm, HealthState, Policy, Scene
from gpuward.health.transition import Transition
from gpuward.model.moments import Moment
from gpuward.model.vendors import Vendor

# A fault may rest on a rate, and a wait for devices on the grace. Time alone ends those.
RECHECK_SECONDS = 10.0


@cache
def _checked_readings(
    vendor: Vendor,
) -> Callable[["memoryview[int]"], tuple["memoryview[int]", ...]]:
    """Picks from a device's values all that its checks read, in as few slices as it can."""
    positions = {position for check in checks_for(vendor) for position in check.reads}
    starts = sorted(at for at in positions if at - 1 not in positions)
    ends = sorted(at + 1 for at in positions if at + 1 not in positions)
    # With the empty slice it returns a tuple even where there is only one other.
    return itemgetter(slice(0), *map(slice, starts, ends))


def signature(scene: Scene, policy: Policy) -> object:
    """All of a scene that the checks depend on, to be compared with the last one's."""
    devices = [
        (
            sample.device,
            sample.status,
            sample.code,
            baselines.load_of(sample.values) >= UNDER_LOAD,
            b"".join(_checked_readings(sample.device.vendor)(memoryview(sample.values))),
        )
        for sample in scene.samples.values()
    ]
    limits = [
        thresholds.is_breached(rule, sample)
        for rule in policy.catalogue.thresholds
        for sample in scene.samples.values()
    ]
    return devices, limits, scene.bus, dict(scene.drivers)


def skip_full_pass(
    state: HealthState, scene: Scene, seen: object, now: Moment
) -> HealthState | None:
    """The next state, or None if a full pass is needed."""
    calm, known = state.calm, state.memory.baselines
    if calm is None or now.uptime >= calm.until or calm.signature != seen:
        return None
    watches, answering = {}, []
    for key, watch in state.watches.items():
        sample = scene.samples[key]
        values = sample.values
        is_a_new_best = values[baselines.CLOCK] > baselines.CLEARLY_FASTER * known[key].busy_clock
        was_reloaded = values[baselines.ENERGY] < watch.energy
        if was_reloaded or (is_a_new_best and baselines.load_of(values) >= baselines.BUSY):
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
        or memory.unconfirmed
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
    until = now + RECHECK_SECONDS if is_timed else float("inf")
    return Calm(seen, until=min(until, occurrences.next_end(transition)))
