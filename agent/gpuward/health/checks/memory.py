"""The polled checks. Each looks at one cycle; `debounce` adds persistence.

An absent reading is NaN, which fails every comparison, so a check that lacks one says None.
"""

from math import ceil

from gpuward.health import baselines, rates
from gpuward.health.checks import links as link_checks
from gpuward.health.checks.check import Check, Look
from gpuward.health.debounce import Evidence, Finding
from gpuward.health.xid_rules import RECOVERY_REASONS, UNKNOWN_RECOVERY
from gpuward.model.metrics import slot
from gpuward.model.vendors import Vendor

MAX_WIDTH, MAX_GENERATION = slot("pcie_link_max_width"), slot("pcie_link_max_generation")
RETIRED_CORRECTED = slot("retired_pages", "corrected")
REMAPPED_UNCORRECTED = slot("remapped_rows", "uncorrected")
HW_SLOWDOWN = slot("throttle_active", "hw_slowdown")
SLOWDOWN_CAUSES = slot("throttle_active", "hw_thermal"), slot("throttle_active", "hw_power_brake")
PENDING_REPAIRS = {part: slot("repair_pending", part) for part in ("channel", "tpc", "bank")}
UNUSABLE_PAGES = slot("bad_pages", "pending"), slot("bad_pages", "unreservable")
DCU_SENSORS = {
    sensor: (
        slot("temperature_celsius", sensor),
        slot("temperature_limit_celsius", sensor, "critical"),
    )
    for sensor in ("gpu", "hotspot", "memory")
}

UNDER_LOAD = 0.5
GIGATRANSFERS = {1: 2.5, 2: 5, 3: 8, 4: 16, 5: 32, 6: 64}
REPLAYS_PER_GIGATRANSFER = 0.06
MOST_RETIRED_PAGES, MOST_DOUBLE_BIT_PAGES, WEEK = 63, 15, 7 * 86400
MOST_REMAPPED_ROWS = 512
DCU_EDGE_LIMIT, DCU_COOLING = 90, 5


def _flag(name: str, *labels: str, text: str = "the driver's flag is set") -> Check:
    position, evidence = slot(name, *labels), Evidence(text)

    def check(look: Look) -> Finding:
        value = look.values[position]
        return False if value == 0 else evidence if value > 0 else None

    return check


def _recovery_action(action: int) -> Check:
    def check(look: Look) -> Finding:
        value = look.watch.recovery_action
        if value != action:
            return False if value == 0 else None
        if look.values[baselines.RECOVERY_ACTION] != action:
            return Evidence("NVML answers calls with error 16, reset required")
        return Evidence(f"recovery action {action}")

    return check


def unknown_recovery_action(look: Look) -> Finding:
    value = look.watch.recovery_action
    if value > 0 and value not in RECOVERY_REASONS:
        return Evidence(f"recovery action {value:.0f}")
    return False if value >= 0 else None


def uncorrected_errors(look: Look) -> Finding:
    count, known = look.values[baselines.UNCORRECTED], look.baseline.uncorrected
    if not count > (known or 0):
        return None  # A count of zero proves no repair: a driver reload resets it.
    if known is None:
        return Evidence(f"{count:.0f} uncorrected ECC errors when it was first read", guess=True)
    return Evidence(f"uncorrected ECC errors rose from {known:.0f} to {count:.0f}")


def retired_pages(look: Look) -> Finding:
    double_bit = look.values[baselines.RETIRED_UNCORRECTED]
    total = double_bit + look.values[RETIRED_CORRECTED]
    if total >= MOST_RETIRED_PAGES:
        return Evidence(f"{total:.0f} pages are retired")
    if double_bit > MOST_DOUBLE_BIT_PAGES and look.card and look.card.retired:
        marks = look.card.retired
        older = [count for at, count in marks if look.now.wall - at >= WEEK] or [marks[0][1]]
        if (new := double_bit - older[-1]) > 1:
            return Evidence(
                f"{double_bit:.0f} pages are retired for double-bit errors, {new:.0f} in a week"
            )
    return False if double_bit <= MOST_DOUBLE_BIT_PAGES else None


def remapped_rows(look: Look) -> Finding:
    rows = look.values[REMAPPED_UNCORRECTED]
    if rows >= MOST_REMAPPED_ROWS:
        return Evidence(f"{rows:.0f} rows are remapped for uncorrectable errors")
    return False if rows >= 0 else None


def pending_repairs(look: Look) -> Finding:
    flags = {part: look.values[position] for part, position in PENDING_REPAIRS.items()}
    if 1 in flags.values():
        return Evidence(f"pending: {', '.join(part for part in flags if flags[part] == 1)}")
    return False if 0 in flags.values() else None


def hardware_slowdown(look: Look) -> Finding:
    """Heat and the power brake set this reason too, and have faults of their own."""
    active = look.values[HW_SLOWDOWN]
    if active == 1 and not any(look.values[cause] == 1 for cause in SLOWDOWN_CAUSES):
        return Evidence("hardware slowdown")
    return False if active >= 0 else None


def licence(look: Look) -> Finding:
    device = look.sample.device
    if device.needs_licence and device.vgpu_licensed is False:
        return Evidence(
            "the driver says that it is unlicensed", coming_up=not look.baseline.licensed
        )
    return None if device.vgpu_licensed is None else False


def pcie_replays(look: Look) -> Finding:
    window = look.watch.replay_window
    if window is None:
        return None
    rate = rates.per_minute(window, look.watch.replays, look.now.uptime)
    if rate <= 0:
        return False
    generation, lanes = look.values[MAX_GENERATION], look.values[MAX_WIDTH]
    if not (generation > 0 and lanes > 0):
        return None
    speed = GIGATRANSFERS.get(int(generation), 2**generation)  # It doubles with each generation.
    limit = ceil(speed * REPLAYS_PER_GIGATRANSFER * lanes)
    text = f"{rate:.0f} PCIe replays in a minute, where {limit} are tolerated"
    return rate > limit and Evidence(text)


def _pcie_width(*, has_been_wider: bool) -> Check:
    def check(look: Look) -> Finding:
        width, most = look.values[baselines.WIDTH], look.values[MAX_WIDTH]
        widest, accepted = look.baseline.widest, look.baseline.accepted_width
        if width >= max(most, widest) or (width >= accepted > 0 and not has_been_wider):
            return False
        if not (width > 0 and baselines.load_of(look.values) >= UNDER_LOAD):
            return None  # Idle links narrow to save power.
        if has_been_wider:
            text = f"{width:.0f} PCIe lanes under load, where it has had {widest:.0f}"
            return widest > width and Evidence(text)
        text = f"{width:.0f} of {most:.0f} PCIe lanes under load"
        return widest <= width < most and Evidence(text)

    return check


def dcu_bad_pages(look: Look) -> Finding:
    pending, unreservable = (look.values[position] for position in UNUSABLE_PAGES)
    if pending + unreservable > 0:
        return Evidence(
            f"{pending:.0f} bad pages are pending, and {unreservable:.0f} cannot be reserved"
        )
    return False if pending + unreservable == 0 else None


def dcu_heat(look: Look) -> Finding:
    margins = []
    for sensor, (reading, critical) in DCU_SENSORS.items():
        heat, limit = look.values[reading], look.values[critical]
        if sensor == "gpu" and not limit > 0:
            limit = DCU_EDGE_LIMIT
        if heat >= limit:
            return Evidence(
                f"the {sensor} sensor reads {heat:.0f} °C, and its limit is {limit:.0f} °C"
            )
        if heat < limit:
            margins.append(limit - heat)
    return False if margins and min(margins) >= DCU_COOLING else None


_PCIE = {
    "pcie-replays": pcie_replays,
    "pcie-width": _pcie_width(has_been_wider=True),
    "pcie-width-limited": _pcie_width(has_been_wider=False),
}
CHECKS: dict[Vendor, dict[str, Check]] = {
    Vendor.NVIDIA: {
        "ecc-uncorrected": uncorrected_errors,
        "row-remap-pending": _flag("row_remap_pending"),
        "row-remap-failed": _flag("row_remap_failed"),
        "remapped-rows-limit": remapped_rows,
        "page-retirement-pending": _flag("page_retirement_pending"),
        "retired-pages-limit": retired_pages,
        "sram-threshold": _flag("ecc_sram_threshold_exceeded"),
        "memory-unrepairable": _flag("memory_unrepairable"),
        "repair-pending": pending_repairs,
        "inforom-corrupt": _flag("inforom_corrupt", text="NVML's check of the InfoROM fails"),
        **{reason: _recovery_action(action) for action, reason in RECOVERY_REASONS.items()},
        UNKNOWN_RECOVERY: unknown_recovery_action,
        "thermal-slowdown": _flag(
            "throttle_active", "hw_thermal", text="hardware thermal slowdown"
        ),
        "power-brake": _flag("throttle_active", "hw_power_brake", text="hardware power brake"),
        "hw-slowdown": hardware_slowdown,
        "vgpu-unlicensed": licence,
        **_PCIE,
        "nvlink-down": link_checks.links,
        "nvlink-errors": link_checks.nvlink_errors,
        "fabric-failed": link_checks.fabric,
        "fabric-limited": link_checks.fabric_capacity,
    },
    Vendor.HYGON: {
        "dcu-ecc-uncorrected": uncorrected_errors,
        "dcu-bad-pages": dcu_bad_pages,
        "dcu-overheated": dcu_heat,
        **_PCIE,
        "hylink-down": link_checks.links,
    },
}
