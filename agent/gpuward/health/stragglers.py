"""Devices that are clearly slower or hotter than their equally loaded siblings, or their past."""

from array import array
from collections.abc import Iterable
from statistics import median

from gpuward.health.baselines import (
    BUSY,
    CLEARLY_FASTER,
    CLOCK,
    GRAPHICS_ACTIVITY,
    UTILIZATION,
    load_of,
)
from gpuward.health.debounce import Evidence
from gpuward.health.state import Baseline
from gpuward.model.metrics import THROTTLE_REASONS, slot
from gpuward.model.readings import Sample
from gpuward.model.tripwires import Limits

HEAT = slot("temperature_celsius", "gpu")
THROTTLES = [slot("throttle_active", reason) for reason in THROTTLE_REASONS]
CAUSES = {
    "straggler-thermal": [slot("throttle_active", name) for name in ("sw_thermal", "hw_thermal")],
    "straggler-power": [
        slot("throttle_active", name) for name in ("sw_power_cap", "hw_power_brake")
    ],
}
# What each fault depends on, besides the load.
READS = {
    **dict.fromkeys((*CAUSES, "straggler-clock"), ("clock_hertz", "throttle_active")),
    "straggler-hot": ("temperature_celsius",),
}
REASONS = tuple(READS)

EQUAL_LOAD = 0.1  # Loads that differ by no more count as equal.
SLOWER = 0.85  # Of its siblings' median clock.
HOTTER = 15  # °C above their median.
# Its own best may be from lighter work, so it takes more than against siblings.
SLOWER_THAN_BEFORE = 0.7
FEWEST_SIBLINGS = 2
# The fast path looks for stragglers too, to know when to wake health. A test compares the two.
LIMITS = Limits(
    load=UTILIZATION,
    load_fallback=GRAPHICS_ACTIVITY,
    clock=CLOCK,
    heat=HEAT,
    throttles=array("H", THROTTLES),
    busy=BUSY,
    equal_load=EQUAL_LOAD,
    slower=SLOWER,
    hotter=HOTTER,
    slower_than_before=SLOWER_THAN_BEFORE,
    clearly_faster=CLEARLY_FASTER,
    fewest_siblings=FEWEST_SIBLINGS,
)

Found = dict[tuple[str, str], Evidence]


def find(answering: Iterable[Sample], baselines: dict[str, Baseline]) -> Found:
    """{(subject, reason): evidence}. Siblings are the devices of one model."""
    models: dict[str, list[Sample]] = {}
    for sample in answering:
        models.setdefault(sample.device.model, []).append(sample)
    found: Found = {}
    for peers in models.values():
        found |= _among(peers, baselines)
    return found


def _among(peers: list[Sample], baselines: dict[str, Baseline]) -> Found:
    busy = [(peer, load) for peer in peers if (load := load_of(peer.values)) >= BUSY]
    if len(busy) <= FEWEST_SIBLINGS:
        return _against_their_past([peer for peer, _ in busy], baselines)
    clocks = [clock for peer, _ in busy if (clock := peer.values[CLOCK]) > 0]
    heats = [heat for peer, _ in busy if (heat := peer.values[HEAT]) > 0]
    # Only a device beyond these can be a straggler, which saves taking medians for the others.
    slow = SLOWER * max(clocks, default=0)
    hot = HOTTER + min(heats, default=0)
    found: Found = {}
    for sample, load in busy:
        if sample.values[CLOCK] < slow or sample.values[HEAT] > hot:
            siblings = [
                peer
                for peer, other in busy
                if peer is not sample and abs(other - load) <= EQUAL_LOAD
            ]
            found |= _against(sample, siblings)
    return found


def _against_their_past(busy: list[Sample], baselines: dict[str, Baseline]) -> Found:
    found = {}
    for sample in busy:
        key, values = sample.device.key, sample.values
        clock, best = values[CLOCK], baselines[key].busy_clock
        if clock < SLOWER_THAN_BEFORE * best and not any(values[flag] == 1 for flag in THROTTLES):
            text = f"{clock / 1e6:.0f} MHz under load, where it has run at {best / 1e6:.0f} MHz"
            found[key, "straggler-clock"] = Evidence(text)
    return found


def _usual(siblings: list[Sample], position: int) -> float:
    values = [value for sibling in siblings if (value := sibling.values[position]) > 0]
    return median(values) if len(values) >= FEWEST_SIBLINGS else float("nan")


def _against(sample: Sample, siblings: list[Sample]) -> Found:
    found = {}
    values, key = sample.values, sample.device.key
    if values[CLOCK] < SLOWER * (usual := _usual(siblings, CLOCK)):
        causes = (reason for reason, flags in CAUSES.items() if any(values[f] == 1 for f in flags))
        evidence = f"{values[CLOCK] / 1e6:.0f} MHz, where its siblings run at {usual / 1e6:.0f} MHz"
        found[key, next(causes, "straggler-clock")] = Evidence(evidence)
    if values[HEAT] > HOTTER + (usual := _usual(siblings, HEAT)):
        evidence = f"{values[HEAT]:.0f} °C, where its siblings are at {usual:.0f} °C"
        found[key, "straggler-hot"] = Evidence(evidence)
    return found
