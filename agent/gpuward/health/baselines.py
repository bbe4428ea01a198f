"""What checks compare a device with: its own past. A change is learnt from two cycles."""

from array import array
from math import isnan, nan

from msgspec.structs import replace

from gpuward.health import rates, recovery
from gpuward.health.lifecycle import has_been_repaired
from gpuward.health.state import Baseline, LinkErrors, Scene, Watch
from gpuward.health.transition import Transition
from gpuward.model.faults import fault_key
from gpuward.model.metrics import slot
from gpuward.model.readings import Sample
from gpuward.model.vendors import Vendor

UNCORRECTED = slot("ecc_errors_total", "uncorrected")
UTILIZATION, GRAPHICS_ACTIVITY = slot("utilization_ratio"), slot("activity_ratio", "graphics")
CLOCK, ENERGY = slot("clock_hertz", "sm"), slot("energy_joules_total")
FIRST_LINK = {Vendor.NVIDIA: slot("nvlink_up", 0), Vendor.HYGON: slot("hylink_state", 0)}
MIG = slot("mig_enabled")
WIDTH = slot("pcie_link_width")
REPLAYS = slot("pcie_replays_total")
RECOVERY_ACTION, RESET_REQUIRED = slot("recovery_action"), slot("reset_required")
REMAP_PENDING, RETIREMENT_PENDING = slot("row_remap_pending"), slot("page_retirement_pending")
RETIRED_UNCORRECTED = slot("retired_pages", "uncorrected")
FABRIC_STATE, FABRIC_STATUS = slot("fabric_state"), slot("fabric_status")
FABRIC_HEALTH = slot("fabric_health")
FIRST_LINK_ERROR = slot("nvlink_errors_total", 0, "replay")
LINK_ERROR_TYPES = slot("nvlink_errors_total", 1, "replay") - FIRST_LINK_ERROR
CRC_OFFSET = slot("nvlink_errors_total", 0, "crc") - FIRST_LINK_ERROR
OLDER_CRC = [slot("nvlink_device_errors_total", kind) for kind in ("crc_flit", "crc_data")]
OLDER_SERIOUS = [slot("nvlink_device_errors_total", kind) for kind in ("replay", "recovery")]

FABRIC_COMPLETED = 3
RESET_ACTION = 1  # The recovery action that asks for a reset.
ECC_REASONS = {Vendor.NVIDIA: "ecc-uncorrected", Vendor.HYGON: "dcu-ecc-uncorrected"}
RETIREMENTS_KEPT = 4
BUSY = 0.7  # The load from which a device's clock is expected to be at its best.
# Each new best is saved, so a better clock must be clearly better.
CLEARLY_FASTER = 1.05
# Longer than the slow readings take to show a link that has gone down.
RELINK_SECONDS = 30.0


def load_of(values: "array[float]") -> float:
    load = values[UTILIZATION]
    return load if load >= 0 else values[GRAPHICS_ACTIVITY]


def has_joined_fabric(state: float, status: float) -> bool:
    """From the readings `fabric_state` and `fabric_status`: its registration has succeeded."""
    return state == FABRIC_COMPLETED and status == 0


def links_at(sample: Sample, value: int, first: int) -> int:
    """A bit for each link whose reading is `value`."""
    states = sample.values[first : first + sample.device.links]
    count = states.count(value)
    if count in (0, len(states)):
        return (1 << count) - 1
    return sum(1 << link for link, found in enumerate(states) if found == value)


def links_up(sample: Sample) -> int:
    first = FIRST_LINK.get(sample.device.vendor)
    if first is None:
        return 0
    if sample.device.vendor is Vendor.NVIDIA:
        return links_at(sample, 1, first)
    return sum(1 << link for link in range(sample.device.links) if sample.values[first + link] > 0)


def _recovery_action(values: "array[float]", baseline: Baseline) -> float:
    """Older drivers have no such field, but answer calls with "reset required"."""
    action, refusing = values[RECOVERY_ACTION], values[RESET_REQUIRED]
    if refusing == 1 and not action > 0:
        return RESET_ACTION
    return refusing if isnan(action) and not baseline.reports_recovery else action


def learn(transition: Transition, key: str, sample: Sample, energy: float | None) -> None:
    """Take in an answering device's cycle, if it is a new one. See `Scene` for `energy`."""
    values, now = sample.values, transition.now.uptime
    baseline = transition.memory.baselines.setdefault(key, Baseline())
    last = transition.state.watches.get(key)
    if last and last.read_at == sample.read_at:
        return
    # The energy counts from the driver's start.
    if last is None or values[ENERGY] < (last.energy if energy is None else energy):
        last = Watch(now)
    watch = transition.state.watches[key] = _next_watch(last, baseline, sample, now)
    if key in transition.state.under_load:  # Its clock under our load is no measure for a job's.
        watch = transition.state.watches[key] = replace(watch, busy_clock=nan)
        last = replace(last, busy_clock=nan)
    learnt = _next_baseline(transition, baseline, sample, last, watch)
    if learnt != baseline:
        transition.memory.baselines[key] = learnt
        if baseline.recovery_action and not learnt.recovery_action:
            recovery.action_returned_to_none(transition, key, baseline.recovery_action)
        if baseline.repair_pending and not learnt.repair_pending:
            recovery.pending_repair_was_made(transition, key)
    if transition.faults and watch.recovery_action == last.recovery_action == 0:
        recovery.no_action_is_requested(transition, key)
    if last.retired == watch.retired:
        _note_retirements(transition, key, watch.retired)


def _next_baseline(
    transition: Transition, baseline: Baseline, sample: Sample, last: Watch, watch: Watch
) -> Baseline:
    values = sample.values
    is_relinking = transition.now.uptime < transition.state.relinking_until
    steady_links = 0 if is_relinking else watch.links & last.links
    has_links = values[MIG] != 1  # MIG takes the NVLinks down. Without it they train anew.
    clock = min(watch.busy_clock, last.busy_clock) if last.busy_clock > 0 else nan
    return Baseline(
        links=baseline.links | steady_links if has_links else 0,
        widest=max(baseline.widest, watch.width) if watch.width == last.width else baseline.widest,
        accepted_width=baseline.accepted_width,
        links_this_boot=baseline.links_this_boot | steady_links if has_links else 0,
        uncorrected=_old_ecc_errors(transition, sample, baseline, last.uncorrected),
        recovery_action=_steady(
            baseline.recovery_action, last.recovery_action, watch.recovery_action
        ),
        reports_recovery=baseline.reports_recovery or values[RECOVERY_ACTION] >= 0,
        repair_pending=bool(
            _steady(baseline.repair_pending, last.repair_pending, watch.repair_pending)
        ),
        rates_fabric=baseline.rates_fabric or values[FABRIC_HEALTH] > 0,
        licensed=baseline.licensed or bool(sample.device.vgpu_licensed),
        busy_clock=clock if clock > CLEARLY_FASTER * baseline.busy_clock else baseline.busy_clock,
    )


def _steady(known: float, previous: float, present: float) -> float:
    """A new value counts once two cycles agree on it."""
    return present if present == previous else known


def _next_watch(last: Watch, baseline: Baseline, sample: Sample, now: float) -> Watch:
    values, links = sample.values, links_up(sample)
    errors, before = _link_errors(last.link_errors, sample), last.link_errors
    if errors.counters != before.counters:  # Sums of different counters cannot be compared.
        before = LinkErrors()
    remap, retirement = values[REMAP_PENDING], values[RETIREMENT_PENDING]
    joined = has_joined_fabric(values[FABRIC_STATE], values[FABRIC_STATUS])
    return Watch(
        since=last.since,
        cycles=last.cycles + 1,
        read_at=sample.read_at,
        energy=values[ENERGY],
        uncorrected=values[UNCORRECTED],
        links=links,
        width=values[WIDTH],
        busy_clock=values[CLOCK] if load_of(values) >= BUSY else nan,
        recovery_action=_recovery_action(values, baseline),
        repair_pending=retirement if isnan(remap) or retirement == 1 else remap,
        retired=values[RETIRED_UNCORRECTED],
        replays=values[REPLAYS],
        replay_window=rates.advance(last.replay_window, last.replays, values[REPLAYS], now),
        link_errors=errors,
        link_error_window=rates.advance(
            last.link_error_window, before.serious, errors.serious, now
        ),
        crc_error_window=rates.advance(last.crc_error_window, before.crc, errors.crc, now),
        links_trained=0 if values[MIG] == 1 else last.links_trained | links & last.links,
        fabric_joined=last.fabric_joined or joined,
    )


def _link_errors(last: LinkErrors, sample: Sample) -> LinkErrors:
    """From each link's counters, or else from the older ones for all links together."""
    values, end = sample.values, FIRST_LINK_ERROR + LINK_ERROR_TYPES * sample.device.links
    each = values[FIRST_LINK_ERROR:end]
    raw = each.tobytes() + values[OLDER_CRC[0] : OLDER_SERIOUS[-1] + 1].tobytes()
    if raw == last.raw:
        return last
    # For each counter that can be read: whether it counts CRC errors, and its value.
    known = [(at % LINK_ERROR_TYPES == CRC_OFFSET, n) for at, n in enumerate(each) if n >= 0]
    if not known:
        older = (*OLDER_CRC, *OLDER_SERIOUS)
        known = [(at in OLDER_CRC, values[at]) for at in older if values[at] >= 0]
    if not known:
        return LinkErrors(raw)
    crc = sum(count for is_crc, count in known if is_crc)
    return LinkErrors(raw, len(known), sum(count for _, count in known) - crc, crc)


def _old_ecc_errors(
    transition: Transition, sample: Sample, baseline: Baseline, previous: float
) -> float | None:
    """How many errors a fault has already reported. Those there at the start count as new."""
    count, known = sample.values[UNCORRECTED], baseline.uncorrected
    if known is None and count == 0:
        return 0
    if isnan(count) or isnan(previous):
        return known
    reason = ECC_REASONS.get(sample.device.vendor)
    if reason and count > (known or 0):
        fault = transition.faults.get(fault_key(sample.device.key, reason))
        # A fault that is only a guess must not hide a rise that is seen.
        covers_it = fault and (
            known is None or fault.severity is transition.policy.catalogue[reason].severity
        )
        if fault and covers_it and not has_been_repaired(transition, fault):
            return max(known or 0, min(count, previous))
    # A driver reload starts the count again.
    return known and min(known, max(count, previous))


def _note_retirements(transition: Transition, key: str, count: float) -> None:
    name = transition.memory.inventory[key].id
    record = transition.memory.cards.get(name)
    if record and (not record.retired or record.retired[-1][1] != count):
        marks = (*record.retired, (transition.now.wall, count))[-RETIREMENTS_KEPT:]
        transition.memory.cards[name] = replace(record, retired=marks)


def could_lead_to(sample: Sample | None, link: int, subject: str) -> bool:
    """Could that link end at that card? Behind NVSwitches, which form a fabric, none does."""
    if sample is None:
        return True
    ends = sample.device.link_ends
    if link < len(ends) and ends[link]:
        return ends[link] == subject
    return not sample.values[FABRIC_STATE] > 0


def note_unlinked(transition: Transition, scene: Scene) -> None:
    """A GPU that turns to MIG, or goes to a virtual machine, takes its peers' links down."""
    before, bus = transition.memory.unlinked, scene.bus or {}
    unlinked = set()
    for key in transition.memory.inventory:
        sample = scene.samples.get(key)
        mig = sample.values[MIG] if sample and sample.up else nan
        if (key in bus and bus[key].is_handed_over) or mig == 1 or (isnan(mig) and key in before):
            unlinked.add(key)
        if sample and sample.up and isnan(mig) and not sample.device.mig_devices:
            unlinked.discard(key)
    transition.memory.unlinked = frozenset(unlinked)
    for key in unlinked - before:
        forget_links_to(transition, key, scene)


def forget_links_to(transition: Transition, subject: str, scene: Scene | None = None) -> None:
    """They are learnt again if they are still up a little later."""
    baselines = transition.memory.baselines
    for key, baseline in list(baselines.items()):
        sample = scene.samples.get(key) if scene else None
        links = range(baseline.links.bit_length())
        lost = sum(1 << link for link in links if could_lead_to(sample, link, subject))
        if baseline.links & lost:
            baselines[key] = replace(
                baseline,
                links=baseline.links & ~lost,
                links_this_boot=baseline.links_this_boot & ~lost,
            )
            transition.state.relinking_until = transition.now.uptime + RELINK_SECONDS
