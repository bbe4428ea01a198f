"""Devices that are clearly slower or hotter than their equally loaded siblings."""

from statistics import median

from gpuward.health.checks import load_of
from gpuward.model.metrics import slot
from gpuward.model.readings import Sample

CLOCK, HEAT = slot("clock_hertz", "sm"), slot("temperature_celsius", "gpu")
CAUSES = {
    "straggler-thermal": [slot("throttle_active", name) for name in ("sw_thermal", "hw_thermal")],
    "straggler-power": [
        slot("throttle_active", name) for name in ("sw_power_cap", "hw_power_brake")
    ],
}
REASONS = (*CAUSES, "straggler-clock", "straggler-hot")

BUSY, EQUAL_LOAD = 0.7, 0.1
SLOWER, HOTTER = 0.85, 15
FEWEST_SIBLINGS = 2


def find(peers: list[Sample]) -> dict[tuple[str, str], str]:
    """{(subject, reason): evidence} among the answering devices of one model."""
    busy = [(peer, load) for peer in peers if (load := load_of(peer.values)) >= BUSY]
    if len(busy) <= FEWEST_SIBLINGS:
        return {}
    clocks = [clock for peer, _ in busy if (clock := peer.values[CLOCK]) > 0]
    heats = [heat for peer, _ in busy if (heat := peer.values[HEAT]) > 0]
    slow, hot = SLOWER * max(clocks, default=0), HOTTER + min(heats, default=0)
    found: dict[tuple[str, str], str] = {}
    for sample, load in busy:
        if sample.values[CLOCK] < slow or sample.values[HEAT] > hot:
            siblings = [
                peer
                for peer, other in busy
                if peer is not sample and abs(other - load) <= EQUAL_LOAD
            ]
            found |= _against(sample, siblings)
    return found


def _usual(siblings: list[Sample], position: int) -> float:
    values = [value for sibling in siblings if (value := sibling.values[position]) > 0]
    return median(values) if len(values) >= FEWEST_SIBLINGS else float("nan")


def _against(sample: Sample, siblings: list[Sample]) -> dict[tuple[str, str], str]:
    found, values, key = {}, sample.values, sample.device.key
    if values[CLOCK] < SLOWER * (usual := _usual(siblings, CLOCK)):
        causes = (reason for reason, flags in CAUSES.items() if any(values[f] == 1 for f in flags))
        evidence = f"{values[CLOCK] / 1e6:.0f} MHz, where its siblings run at {usual / 1e6:.0f} MHz"
        found[key, next(causes, "straggler-clock")] = evidence
    if values[HEAT] > HOTTER + (usual := _usual(siblings, HEAT)):
        evidence = f"{values[HEAT]:.0f} °C, where its siblings are at {usual:.0f} °C"
        found[key, "straggler-hot"] = evidence
    return found
