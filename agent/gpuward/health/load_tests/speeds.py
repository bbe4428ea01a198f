"""Whether a part of a load test was slow, beside like siblings and the card's own record.

There is no table of what a model should reach. Two speeds are compared only if they were measured
under the same `conditions`, so a card that differs by design is held against its own past alone.
"""

from collections.abc import Iterable, Iterator
from math import isfinite
from statistics import median
from typing import NamedTuple

from gpuward.health.baselines import FABRIC_STATE
from gpuward.health.checks.pcie import MAX_GENERATION, MAX_WIDTH
from gpuward.health.load_tests.access import LoadScene, Unit, units_of
from gpuward.health.state import Baseline
from gpuward.model.load_test import LoadRecord, Measured, Part
from gpuward.model.metrics import slot
from gpuward.model.readings import Sample

HOST_LINK = "host-link"
POWER_LIMIT = slot("power_limit_watts")
SLOWER = 0.75
# A sound card's copies from the host vary with the socket and the switch that it is behind.
SLOWER_HOST_LINK = 0.45


class Figure(NamedTuple):
    """One speed, with what it can be compared to."""

    unit: Unit
    part: Part
    speed: float
    conditions: str


def figures_of(unit: Unit, measured: Measured, scene: LoadScene) -> Iterator[Figure]:
    sample = scene.sample_of(unit)
    for part in measured.parts:
        speed = part.speed or 0
        if sample and isfinite(speed) and speed > 0 and not (part.skipped or part.wrong):
            yield Figure(unit, part, speed, _conditions(unit, measured, part, sample, scene))


def _conditions(
    unit: Unit, measured: Measured, part: Part, sample: Sample, scene: LoadScene
) -> str:
    values, device = sample.values, unit.device
    if part.peer:
        route = _route(sample, part.peer, scene)
    elif part.name == HOST_LINK:  # The lanes that it has had, since it may have lost some.
        lanes = scene.health.memory.baselines.get(unit.subject, Baseline()).widest
        route = f"gen {values[MAX_GENERATION]:g} x{lanes or values[MAX_WIDTH]:g}"
    else:
        route = f"{measured.sms} SMs at {values[POWER_LIMIT]:.0f} W"
    # Instances share their GPU's power, and the compute instances of one its memory too.
    layout = sorted(mig.profile for mig in device.mig_devices)
    size = f" {unit.mig.profile} of {'+'.join(layout)}" if unit.mig else ""
    return f"{part.name}: {device.model}{size}, {route}"


def _route(sample: Sample, peer: str, scene: LoadScene) -> str:
    """Over PCIe, or links with unknown ends, each pair has a speed of its own."""
    cards = {one.device.key: one.device.uuid for one in scene.samples}
    ends = sample.device.link_ends
    if direct := sum(cards.get(end) == peer for end in ends):
        return f"{direct} links"
    if sample.values[FABRIC_STATE] > 0 or (any(ends) and cards.keys().isdisjoint(ends)):
        return "switched"
    return f"{sample.device.pci} to {peer}"


def record_of(unit: Unit, scene: LoadScene) -> LoadRecord:
    memory = scene.health.memory
    card = memory.inventory.get(unit.subject)
    record = memory.cards.get(card.id) if card else None
    return (record and record.load) or LoadRecord()


def why_slow(figure: Figure, everyone: Iterable[Figure], scene: LoadScene) -> str:
    """Empty if it is not. `everyone` are the figures of the same round."""
    own = record_of(figure.unit, scene).speeds.get(figure.conditions, ())
    share = SLOWER_HOST_LINK if figure.part.name == HOST_LINK else SLOWER
    others = _of_siblings(figure, everyone, scene)
    for speeds, whose in ((others, "its siblings'"), (own, "its own earlier")):
        if speeds and figure.speed < share * (usual := median(speeds)):
            to = f" to {figure.part.peer}" if figure.part.peer else ""
            return f"{figure.part.name}{to} ran at {figure.speed / usual:.0%} of {whose} speed"
    return ""


def _of_siblings(figure: Figure, everyone: Iterable[Figure], scene: LoadScene) -> list[float]:
    """A sibling that was not in this round counts with its record."""
    alike = [other for other in everyone if other.conditions == figure.conditions]
    ends = {figure.unit.uuid, figure.part.peer}
    speeds = [other.speed for other in alike if {other.unit.uuid, other.part.peer} != ends]
    seen = {other.unit.subject for other in alike}
    for unit in units_of(sample.device for sample in scene.samples):
        if unit.subject not in seen:
            seen.add(unit.subject)
            if past := record_of(unit, scene).speeds.get(figure.conditions):
                speeds.append(median(past))
    return speeds
