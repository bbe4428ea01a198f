"""The checks of a device's PCIe link: its replays and its width."""

from array import array
from math import ceil

from gpuward.health import baselines, rates
from gpuward.health.checks.check import Check, DeviceCycle
from gpuward.health.debounce import Evidence, Finding
from gpuward.health.state import Baseline
from gpuward.model.metrics import slot
from gpuward.model.tripwires import Level

MAX_WIDTH = slot("pcie_link_max_width")
MAX_GENERATION = slot("pcie_link_max_generation")
GIGATRANSFERS = {1: 2.5, 2: 5, 3: 8, 4: 16, 5: 32, 6: 64}  # A second and lane, by generation.
REPLAYS_PER_GIGATRANSFER = 0.06
LOAD, UNDER_LOAD = (baselines.UTILIZATION, baselines.GRAPHICS_ACTIVITY), 0.5


def pcie_replays(cycle: DeviceCycle) -> Finding:
    window = cycle.watch.replay_window
    if window is None:
        return None
    rate = rates.per_minute(window, cycle.watch.replays, cycle.now.uptime)
    if rate <= 0:
        return False
    generation, lanes = cycle.values[MAX_GENERATION], cycle.values[MAX_WIDTH]
    if not (generation > 0 and lanes > 0):
        return None
    speed = GIGATRANSFERS.get(int(generation), 2**generation)  # It doubles with each generation.
    limit = ceil(speed * REPLAYS_PER_GIGATRANSFER * lanes)
    text = f"{rate:.0f} PCIe replays in a minute, where {limit} are tolerated"
    return Evidence(text) if rate > limit else False


def _can_tell_width(cycle: DeviceCycle) -> bool:
    """Idle links narrow to save power."""
    return cycle.values[baselines.WIDTH] > 0 and baselines.load_of(cycle.values) >= UNDER_LOAD


def _load_levels(values: "array[float]", baseline: Baseline) -> list[Level]:
    """The load matters only while the link is narrow."""
    width = values[baselines.WIDTH]
    if not width > 0 or width >= max(values[MAX_WIDTH], baseline.widest):
        return []
    deciding = LOAD[:1] if values[baselines.UTILIZATION] >= 0 else LOAD
    return [(position, UNDER_LOAD) for position in deciding]


def narrower_than_before(cycle: DeviceCycle) -> Finding:
    width, widest = cycle.values[baselines.WIDTH], cycle.baseline.widest
    if width >= max(cycle.values[MAX_WIDTH], widest):
        return False
    if not _can_tell_width(cycle):
        return None
    text = f"{width:.0f} PCIe lanes under load, where it has had {widest:.0f}"
    return Evidence(text) if widest > width else False


def never_at_full_width(cycle: DeviceCycle) -> Finding:
    width, most, baseline = cycle.values[baselines.WIDTH], cycle.values[MAX_WIDTH], cycle.baseline
    if width >= max(most, baseline.widest) or width >= baseline.accepted_width > 0:
        return False
    if not _can_tell_width(cycle):
        return None
    text = f"{width:.0f} of {most:.0f} PCIe lanes under load"
    return Evidence(text) if baseline.widest <= width < most else False


CHECKS = [
    Check(
        reason="pcie-replays",
        evaluate=pcie_replays,
        vendors=None,
        reads=(baselines.REPLAYS, MAX_GENERATION, MAX_WIDTH),
    ),
    Check(
        reason="pcie-width",
        evaluate=narrower_than_before,
        vendors=None,
        reads=(baselines.WIDTH, MAX_WIDTH),
        gauges=LOAD,
        levels=_load_levels,
    ),
    Check(
        reason="pcie-width-limited",
        evaluate=never_at_full_width,
        vendors=None,
        reads=(baselines.WIDTH, MAX_WIDTH),
        gauges=LOAD,
        levels=_load_levels,
    ),
]
