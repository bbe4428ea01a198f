"""What checks compare a device with: its own past. A change is learnt from two cycles."""

from math import isnan

from msgspec.structs import replace

from gpuward.health import recovery
from gpuward.health.draft import Draft
from gpuward.health.state import Baseline, ReplayWindow, Watch
from gpuward.model.devices import Vendor
from gpuward.model.faults import fault_key
from gpuward.model.metrics import slot
from gpuward.model.readings import Sample

UNCORRECTED = slot("ecc_errors_total", "uncorrected")
FIRST_LINK = slot("nvlink_up", 0)
MIG = slot("mig_enabled")
WIDTH = slot("pcie_link_width")
REPLAYS = slot("pcie_replays_total")
RECOVERY_ACTION = slot("recovery_action")
RETIRED_UNCORRECTED = slot("retired_pages", "uncorrected")
FABRIC_STATE, FABRIC_STATUS = slot("fabric_state"), slot("fabric_status")
FABRIC_HEALTH = slot("fabric_health")
FABRIC_COMPLETED = 3
ECC_REASONS = {Vendor.NVIDIA: "ecc-uncorrected", Vendor.HYGON: "dcu-ecc-uncorrected"}
WINDOW_SECONDS = 60.0
RETIREMENTS_KEPT = 4


def links_in_state(sample: Sample, state: int, first: int = FIRST_LINK) -> int:
    """A bit for each NVLink."""
    states = sample.values[first : first + sample.device.links]
    count = states.count(state)
    if count in (0, len(states)):
        return (1 << count) - 1
    return sum(1 << link for link, found in enumerate(states) if found == state)


def replays_a_minute(window: ReplayWindow, count: float, now: float) -> float:
    return (count - window.replays) * WINDOW_SECONDS / max(now - window.began, WINDOW_SECONDS)


def learn(draft: Draft, key: str, sample: Sample) -> None:
    """Take in an answering device's cycle, if it is a new one."""
    device, values, now = sample.device, sample.values, draft.now.uptime
    baseline = draft.baselines.get(key)
    if baseline is None or (device.uuid and baseline.uuid != device.uuid):
        baseline = draft.baselines[key] = Baseline(device.vendor, device.uuid)
        draft.watches.pop(key, None)
        recovery.register(draft, device)
    last = draft.watches.get(key) or Watch(now)
    if last.read_at == sample.read_at:
        return
    links, width, action = links_in_state(sample, 1), values[WIDTH], values[RECOVERY_ACTION]
    joined = values[FABRIC_STATE] == FABRIC_COMPLETED and values[FABRIC_STATUS] == 0
    draft.watches[key] = Watch(
        since=last.since,
        cycles=last.cycles + 1,
        read_at=sample.read_at,
        uncorrected=values[UNCORRECTED],
        links=links,
        width=width,
        recovery_action=action,
        replays=values[REPLAYS],
        retired=values[RETIRED_UNCORRECTED],
        window=_next_window(last, values[REPLAYS], now),
        # Turning MIG on takes the NVLinks down, and turning it off trains them anew.
        links_trained=0 if values[MIG] == 1 else last.links_trained | links & last.links,
        fabric_joined=last.fabric_joined or joined,
    )
    learnt = Baseline(
        baseline.vendor,
        baseline.uuid,
        baseline.on_bus,
        _next_ecc_baseline(draft, key, baseline, last.uncorrected, values[UNCORRECTED]),
        0 if values[MIG] == 1 else baseline.links | links & last.links,
        max(baseline.widest, width) if width == last.width else baseline.widest,
        action if action == last.recovery_action else baseline.recovery_action,
        baseline.rates_fabric or values[FABRIC_HEALTH] > 0,
    )
    if learnt != baseline:
        draft.baselines[key] = learnt
        if baseline.recovery_action and not learnt.recovery_action:
            recovery.action_returned_to_none(draft, key, baseline.recovery_action)
    if last.retired == values[RETIRED_UNCORRECTED] and device.uuid:
        _note_retirements(draft, device.uuid, last.retired)


def _next_ecc_baseline(
    draft: Draft, key: str, baseline: Baseline, previous: float, count: float
) -> float | None:
    """The errors that are old news: those first seen, and those that a fault already stands for."""
    if baseline.uncorrected is None:
        return None if isnan(count) else count
    if isnan(count) or isnan(previous):
        return baseline.uncorrected
    if count > baseline.uncorrected:
        standing = draft.faults.get(fault_key(key, ECC_REASONS[baseline.vendor]))
        if standing and not draft.has_been_repaired(standing):
            return max(baseline.uncorrected, min(count, previous))
    # A driver reload starts the count again.
    return min(baseline.uncorrected, max(count, previous))


def _next_window(last: Watch, count: float, now: float) -> ReplayWindow | None:
    if isnan(count) or isnan(last.replays):
        return None
    window = last.window
    if window is None or max(count, last.replays) < window.replays:
        return ReplayWindow(now, max(count, last.replays), 0)
    if now - window.began < WINDOW_SECONDS:
        return window
    rate = replays_a_minute(window, min(count, last.replays), now)
    return ReplayWindow(now, max(window.replays, min(count, last.replays)), rate)


def _note_retirements(draft: Draft, uuid: str, count: float) -> None:
    card = draft.cards.get(uuid)
    if card and (not card.retired or card.retired[-1][1] != count):
        marks = (*card.retired, (draft.now.wall, count))[-RETIREMENTS_KEPT:]
        draft.cards[uuid] = replace(card, retired=marks)
