"""The polled checks of NVLinks, HyLinks and the NVLink fabric."""

import re

from gpuward.health import baselines, rates
from gpuward.health.checks.check import Look
from gpuward.health.debounce import Evidence, Finding
from gpuward.model.metrics import slot
from gpuward.model.readings import Sample

FIRST_ASLEEP = slot("nvlink_asleep", 0)
FABRIC_NOT_STARTED = 1
NOT_SUPPORTED = 3
FABRIC_UNHEALTHY, FABRIC_LIMITED = 2, 3
# DCGM's limits: any replay, recovery or bad packet, or 100 CRC errors a second.
CRC_ERRORS_A_MINUTE = 100 * 60
# Cards that are linked in pairs, by optional bridges: a peer's links say nothing about their own.
BRIDGED = re.compile(r"PCIE|NVL|RTX|QUADRO|TITAN|\bA[34]0\b", re.IGNORECASE)


def _down(sample: Sample) -> int:
    down = baselines.links_at(sample, 0, baselines.FIRST_LINK[sample.device.vendor])
    return down and down & ~baselines.links_at(sample, 1, FIRST_ASLEEP)


def _numbers(mask: int) -> list[int]:
    return [link for link in range(mask.bit_length()) if mask >> link & 1]


def _leading_to(look: Look, links: int, subjects: list[str]) -> int:
    return sum(
        1 << link
        for link in _numbers(links)
        if any(baselines.could_lead_to(look.sample, link, subject) for subject in subjects)
    )


def links(look: Look) -> Finding:
    neighbours = look.neighbours
    if look.values[baselines.MIG] == 1 or neighbours.partitioned:
        return False  # Its links are down by design.
    down = _down(look.sample)
    dropped = down & look.baseline.links
    if ours := dropped & ~_leading_to(look, dropped, neighbours.away):
        return _was_up(look, ours)
    working = look.watch.links | baselines.links_at(look.sample, 1, FIRST_ASLEEP)
    if look.baseline.links & ~working or not (working or down):
        return None  # It cannot be read, or its far end is a card that is lost or being reset.
    return bool(down) and _fewer_than_its_peers(look, down)


def _was_up(look: Look, dropped: int) -> Evidence:
    others = [one for one in look.neighbours.answering if one is not look.sample]
    known = look.neighbours.baselines
    worse = [
        one.device.key
        for one in others
        if (_down(one) & known[one.device.key].links).bit_count() > dropped.bit_count()
    ]
    in_this_boot = dropped & look.baseline.links_this_boot
    # No link on any card since the boot looks like a setting of the driver.
    is_turned_off = not (in_this_boot or look.watch.links or any(map(baselines.links_up, others)))
    when = "was up" if in_this_boot else "was up before the last reboot"
    return Evidence(
        f"{when}, and is down: link {', '.join(map(str, _numbers(dropped)))}",
        guess=is_turned_off,
        coming_up=not dropped & look.watch.links_trained,
        secondhand=_leading_to(look, dropped, worse) == dropped,
    )


def _fewer_than_its_peers(look: Look, down: int) -> Finding:
    """Part of a board has links that lead nowhere, so only fully linked peers say anything."""
    device, neighbours = look.sample.device, look.neighbours
    if BRIDGED.search(device.model):
        return False
    peers = [
        peer
        for peer in neighbours.answering
        if peer is not look.sample
        and peer.device.model == device.model
        and peer.values[baselines.MIG] != 1
    ]
    fully_linked = [peer for peer in peers if baselines.links_up(peer) and not _down(peer)]
    excused = _leading_to(look, down, [*neighbours.away, *neighbours.unlinked])
    if excused == down or 2 * len(fully_linked) <= len(peers):
        return False
    up = device.links - down.bit_count()
    text = f"{up} of its {device.links} links are up, where its peers have all theirs"
    return Evidence(text, guess=True, coming_up=True)


def nvlink_errors(look: Look) -> Finding:
    watch, now = look.watch, look.now.uptime
    if watch.link_error_window is None or watch.crc_error_window is None:
        return None
    serious = rates.per_minute(watch.link_error_window, watch.link_errors.serious, now)
    crc = rates.per_minute(watch.crc_error_window, watch.link_errors.crc, now)
    if serious < 1 and crc < CRC_ERRORS_A_MINUTE:
        return False
    neighbours = look.neighbours
    if neighbours.relinking or _leading_to(look, watch.links_trained, neighbours.away):
        return None
    return Evidence(
        f"in a minute, {serious:.0f} replays, recoveries or bad packets, and {crc:.0f} CRC errors"
    )


def fabric(look: Look) -> Finding:
    state, status = look.values[baselines.FABRIC_STATE], look.values[baselines.FABRIC_STATUS]
    health = look.values[baselines.FABRIC_HEALTH]
    if state < baselines.FABRIC_COMPLETED:
        # The driver suspends registration under MIG.
        if look.neighbours.partitioned or look.values[baselines.MIG] == 1:
            return False
        progress = "has not started" if state == FABRIC_NOT_STARTED else "is in progress"
        text = f"fabric registration {progress}"
    elif status > 0 and status != NOT_SUPPORTED:
        text = f"fabric registration failed with NVML error {status:.0f}"
    elif health == FABRIC_UNHEALTHY:
        text = "the driver calls the fabric unhealthy"
    else:
        is_rated = health > 0 or not look.baseline.rates_fabric
        return False if state > 0 and status >= 0 and is_rated else None
    return Evidence(text, coming_up=not look.watch.fabric_joined)


def fabric_capacity(look: Look) -> Finding:
    state, status = look.values[baselines.FABRIC_STATE], look.values[baselines.FABRIC_STATUS]
    health = look.values[baselines.FABRIC_HEALTH]
    if health == FABRIC_LIMITED:
        return Evidence("the driver says that the fabric's capacity is limited")
    if health > FABRIC_LIMITED or state > baselines.FABRIC_COMPLETED:
        which = f"health {health:.0f}" if health > FABRIC_LIMITED else f"state {state:.0f}"
        return Evidence(f"the driver gives the fabric {which}, which gpuward does not know")
    if status == NOT_SUPPORTED and look.values[baselines.MIG] != 1:
        return Evidence("registration ended as not supported, as it does for a degraded GPU")
    is_rated = health > 0 or not look.baseline.rates_fabric
    return False if state > 0 and status >= 0 and is_rated else None
