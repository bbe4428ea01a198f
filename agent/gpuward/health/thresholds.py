"""The site's rules that set a limit on one of a device's readings."""

import re
from collections.abc import Iterable
from functools import lru_cache
from math import isnan

from gpuward.health.debounce import Evidence, Finding, Timing
from gpuward.model.devices import MAX_DEVICES, Device
from gpuward.model.metrics import SLOTS, named_slots
from gpuward.model.readings import Sample
from gpuward.model.rules import Rule
from gpuward.model.tripwires import Level

# The readings that tell how hard a device is used, rather than how well it is.
_OF_USE = re.compile(r"utilization|activity|memory_(used|free)|^power_watts|^clock_|sw_power_cap")


def about_use(rules: Iterable[Rule]) -> list[str]:
    """The reasons of the rules that any heavy load can set off."""
    return [rule.reason for rule in rules if _OF_USE.search(rule.reading)]


@lru_cache(maxsize=MAX_DEVICES * 16)
def _slot_of(device: Device, reading: str) -> int | None:
    """A MIG instance's readings are named by its id, so a key's slot depends on the device."""
    name = reading.partition("{")[0]
    candidates = (position for position, (metric, _) in enumerate(SLOTS) if metric.name == name)
    return next((at for at, key in named_slots(device, candidates) if key == reading), None)


def is_breached(rule: Rule, sample: Sample) -> bool | None:
    """None while the reading is absent."""
    position = _slot_of(sample.device, rule.reading)
    if position is None:
        return False  # It was a MIG instance's or a vDCU's, which is gone.
    value = sample.values[position]
    if isnan(value):
        return None
    is_above = rule.above is not None and value > rule.above
    return is_above or (rule.below is not None and value < rule.below)


def levels(rules: Iterable[Rule], device: Device) -> list[Level]:
    """The rules' limits on this device."""
    return [
        (position, limit)
        for rule in rules
        if (position := _slot_of(device, rule.reading)) is not None
        for limit in (rule.above, rule.below)
        if limit is not None
    ]


def findings(rules: Iterable[Rule], sample: Sample) -> dict[str, Finding]:
    found: dict[str, Finding] = {}
    for rule in rules:
        breached = is_breached(rule, sample)
        found[rule.reason] = _evidence(rule, sample) if breached is True else breached
    return found


def timings(rules: Iterable[Rule], sample: Sample, of_cycle: Timing) -> dict[str, Timing]:
    """By reason. A reading that is taken seldom shows in many cycles, and must count only once."""
    return {
        rule.reason: of_cycle._replace(read_at=read_at)
        for rule in rules
        if not isnan(read_at := sample.time_of(rule.reading.partition("{")[0]))
    }


def _evidence(rule: Rule, sample: Sample) -> Evidence:
    value = sample.values[_slot_of(sample.device, rule.reading) or 0]
    is_above = rule.above is not None and value > rule.above
    limit = f"above {rule.above:g}" if is_above else f"below {rule.below:g}"
    return Evidence(f"{rule.reading} is {value:g}, which is {limit}")
