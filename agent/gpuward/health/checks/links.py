"""The polled checks of NVLinks, HyLinks and the NVLink fabric."""

import re

from gpuward.health import baselines, rates
from gpuward.health.checks.check import HYGON_ONLY, NVIDIA_ONLY, Check, DeviceCycle, slots_of
from gpuward.health.debounce import Evidence, Finding
from gpuward.model.metrics import slot
from gpuward.model.readings import Sample

FIRST_ASLEEP = slot("nvlink_asleep", 0)
FABRIC_NOT_STARTED = 1
NOT_SUPPORTED = 3
FABRIC_UNHEALTHY = 2
FABRIC_LIMITED = 3
# DCGM's limits: any replay, recovery or bad packet, or 100 CRC errors a second.
CRC_ERRORS_A_MINUTE = 100 * 60
# Cards that are linked in pairs, by optional bridges: a peer's links say nothing about their own.
BRIDGED = re.compile(r"PCIE|NVL|RTX|QUADRO|TITAN|\bA[34]0\b", re.IGNORECASE)


def _down(sample: Sample) -> int:
    """A bit for each link that is down, and not merely asleep."""
    down = baselines.links_at(sample, 0, baselines.FIRST_LINK[sample.device.vendor])
    return down and down & ~baselines.links_at(sample, 1, FIRST_ASLEEP)


def _numbers(mask: int) -> list[int]:
    return [link for link in range(mask.bit_length()) if mask >> link & 1]


def _leading_to(cycle: DeviceCycle, links: int, subjects: list[str]) -> int:
    """Those of `links` that could end at one of these cards."""
    return sum(
        1 << link
        for link in _numbers(links)
        if any(baselines.could_lead_to(cycle.sample, link, subject) for subject in subjects)
    )


def links(cycle: DeviceCycle) -> Finding:
    neighbours = cycle.neighbours
    if cycle.values[baselines.MIG] == 1 or neighbours.partitioned:
        return False  # Its links are down by design.
    down = _down(cycle.sample)
    dropped = down & cycle.baseline.links
    if ours := dropped & ~_leading_to(cycle, dropped, neighbours.away):
        return _was_up(cycle, ours)
    working = cycle.watch.links | baselines.links_at(cycle.sample, 1, FIRST_ASLEEP)
    if cycle.baseline.links & ~working or not (working or down):
        return None  # It cannot be read, or its far end is a card that is lost or being reset.
    return _fewer_than_its_peers(cycle, down) if down else False


def _was_up(cycle: DeviceCycle, dropped: int) -> Evidence:
    others = [peer for peer in cycle.neighbours.answering if peer is not cycle.sample]
    known = cycle.neighbours.baselines
    worse = [
        peer.device.key
        for peer in others
        if (_down(peer) & known[peer.device.key].links).bit_count() > dropped.bit_count()
    ]
    in_this_boot = dropped & cycle.baseline.links_this_boot
    # No link on any card since the boot looks like a setting of the driver.
    is_turned_off = not (in_this_boot or cycle.watch.links or any(map(baselines.links_up, others)))
    when = "was up" if in_this_boot else "was up before the last reboot"
    return Evidence(
        f"{when}, and is down: link {', '.join(map(str, _numbers(dropped)))}",
        guess=is_turned_off,
        coming_up=not dropped & cycle.watch.links_trained,
        secondhand=_leading_to(cycle, dropped, worse) == dropped,
    )


def _fewer_than_its_peers(cycle: DeviceCycle, down: int) -> Finding:
    """Part of a board has links that lead nowhere, so only fully linked peers say anything."""
    device, neighbours = cycle.sample.device, cycle.neighbours
    if BRIDGED.search(device.model):
        return False
    peers = [
        peer
        for peer in neighbours.answering
        if peer is not cycle.sample
        and peer.device.model == device.model
        and peer.values[baselines.MIG] != 1
    ]
    fully_linked = [peer for peer in peers if baselines.links_up(peer) and not _down(peer)]
    excused = _leading_to(cycle, down, [*neighbours.away, *neighbours.unlinked])
    if excused == down or 2 * len(fully_linked) <= len(peers):
        return False
    up = device.links - down.bit_count()
    text = f"{up} of its {device.links} links are up, where its peers have all theirs"
    return Evidence(text, guess=True, coming_up=True)


def nvlink_errors(cycle: DeviceCycle) -> Finding:
    watch, now = cycle.watch, cycle.now.uptime
    if watch.link_error_window is None or watch.crc_error_window is None:
        return None
    serious = rates.per_minute(watch.link_error_window, watch.link_errors.serious, now)
    crc = rates.per_minute(watch.crc_error_window, watch.link_errors.crc, now)
    if serious < 1 and crc < CRC_ERRORS_A_MINUTE:
        return False
    neighbours = cycle.neighbours
    if neighbours.relinking or _leading_to(cycle, watch.links_trained, neighbours.away):
        return None
    return Evidence(
        f"in a minute, {serious:.0f} replays, recoveries or bad packets, and {crc:.0f} CRC errors"
    )


def fabric(cycle: DeviceCycle) -> Finding:
    state, status = cycle.values[baselines.FABRIC_STATE], cycle.values[baselines.FABRIC_STATUS]
    health = cycle.values[baselines.FABRIC_HEALTH]
    if state < baselines.FABRIC_COMPLETED:
        # The driver suspends registration under MIG.
        if cycle.neighbours.partitioned or cycle.values[baselines.MIG] == 1:
            return False
        progress = "has not started" if state == FABRIC_NOT_STARTED else "is in progress"
        text = f"fabric registration {progress}"
    elif status > 0 and status != NOT_SUPPORTED:
        text = f"fabric registration failed with NVML error {status:.0f}"
    elif health == FABRIC_UNHEALTHY:
        text = "the driver calls the fabric unhealthy"
    else:
        return _well_if_readable(cycle)
    return Evidence(text, coming_up=not cycle.watch.fabric_joined)


def fabric_capacity(cycle: DeviceCycle) -> Finding:
    state, status = cycle.values[baselines.FABRIC_STATE], cycle.values[baselines.FABRIC_STATUS]
    health = cycle.values[baselines.FABRIC_HEALTH]
    if health == FABRIC_LIMITED:
        return Evidence("the driver says that the fabric's capacity is limited")
    if health > FABRIC_LIMITED or state > baselines.FABRIC_COMPLETED:
        which = f"health {health:.0f}" if health > FABRIC_LIMITED else f"state {state:.0f}"
        return Evidence(f"the driver gives the fabric {which}, which gpuward does not know")
    if status == NOT_SUPPORTED and cycle.values[baselines.MIG] != 1:
        return Evidence("registration ended as not supported, as it does for a degraded GPU")
    return _well_if_readable(cycle)


def _well_if_readable(cycle: DeviceCycle) -> Finding:
    """A driver that has given the fabric's health before must give it now too."""
    values = cycle.values
    is_rated = values[baselines.FABRIC_HEALTH] > 0 or not cycle.baseline.rates_fabric
    is_known = values[baselines.FABRIC_STATE] > 0 and values[baselines.FABRIC_STATUS] >= 0
    return False if is_known and is_rated else None


_FABRIC = slots_of("fabric_state", "fabric_status", "fabric_health", "mig_enabled")
CHECKS = [
    Check(
        reason="nvlink-down",
        evaluate=links,
        vendors=NVIDIA_ONLY,
        reads=slots_of("nvlink_up", "nvlink_asleep", "mig_enabled", "fabric_state"),
    ),
    Check(
        reason="nvlink-errors",
        evaluate=nvlink_errors,
        vendors=NVIDIA_ONLY,
        reads=slots_of("nvlink_errors_total", "nvlink_device_errors_total"),
    ),
    Check(reason="fabric-failed", evaluate=fabric, vendors=NVIDIA_ONLY, reads=_FABRIC),
    Check(reason="fabric-limited", evaluate=fabric_capacity, vendors=NVIDIA_ONLY, reads=_FABRIC),
    Check(reason="hylink-down", evaluate=links, vendors=HYGON_ONLY, reads=slots_of("hylink_state")),
]
