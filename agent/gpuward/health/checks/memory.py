"""The checks of a device's memory: ECC errors, and what has been retired or remapped."""

from gpuward.health import baselines
from gpuward.health.checks.check import (
    HYGON_ONLY,
    NVIDIA_ONLY,
    Check,
    DeviceCycle,
    flag_check,
    slots_of,
)
from gpuward.health.debounce import Evidence, Finding
from gpuward.model.metrics import slot
from gpuward.model.vendors import Vendor

RETIRED_CORRECTED = slot("retired_pages", "corrected")
REMAPPED_UNCORRECTED = slot("remapped_rows", "uncorrected")
PENDING_REPAIRS = {part: slot("repair_pending", part) for part in ("channel", "tpc", "bank")}
UNUSABLE_PAGES = slot("bad_pages", "pending"), slot("bad_pages", "unreservable")

MOST_RETIRED_PAGES = 63
MOST_DOUBLE_BIT_PAGES = 15
MOST_REMAPPED_ROWS = 512
WEEK = 7 * 86400


def uncorrected_errors(cycle: DeviceCycle) -> Finding:
    count, known = cycle.values[baselines.UNCORRECTED], cycle.baseline.uncorrected
    if not count > (known or 0):
        return None  # A count of zero proves no repair: a driver reload resets it.
    if known is None:
        return Evidence(f"{count:.0f} uncorrected ECC errors when it was first read", guess=True)
    return Evidence(f"uncorrected ECC errors rose from {known:.0f} to {count:.0f}")


def retired_pages(cycle: DeviceCycle) -> Finding:
    double_bit = cycle.values[baselines.RETIRED_UNCORRECTED]
    total = double_bit + cycle.values[RETIRED_CORRECTED]
    if total >= MOST_RETIRED_PAGES:
        return Evidence(f"{total:.0f} pages are retired")
    if double_bit > MOST_DOUBLE_BIT_PAGES and cycle.card and cycle.card.retired:
        marks = cycle.card.retired
        older = [count for at, count in marks if cycle.now.wall - at >= WEEK] or [marks[0][1]]
        if (new := double_bit - older[-1]) > 1:
            return Evidence(
                f"{double_bit:.0f} pages are retired for double-bit errors, {new:.0f} in a week"
            )
    return False if double_bit <= MOST_DOUBLE_BIT_PAGES else None


def remapped_rows(cycle: DeviceCycle) -> Finding:
    rows = cycle.values[REMAPPED_UNCORRECTED]
    if rows >= MOST_REMAPPED_ROWS:
        return Evidence(f"{rows:.0f} rows are remapped for uncorrectable errors")
    return False if rows >= 0 else None


def pending_repairs(cycle: DeviceCycle) -> Finding:
    flags = {part: cycle.values[position] for part, position in PENDING_REPAIRS.items()}
    if 1 in flags.values():
        return Evidence(f"pending: {', '.join(part for part in flags if flags[part] == 1)}")
    return False if 0 in flags.values() else None


def dcu_bad_pages(cycle: DeviceCycle) -> Finding:
    pending, unreservable = (cycle.values[position] for position in UNUSABLE_PAGES)
    if pending + unreservable > 0:
        return Evidence(
            f"{pending:.0f} bad pages are pending, and {unreservable:.0f} cannot be reserved"
        )
    return False if pending + unreservable == 0 else None


CHECKS = [
    Check(
        reason=baselines.ECC_REASONS[Vendor.NVIDIA],
        evaluate=uncorrected_errors,
        vendors=NVIDIA_ONLY,
        reads=slots_of("ecc_errors_total"),
    ),
    flag_check("row-remap-pending", NVIDIA_ONLY, "row_remap_pending"),
    flag_check("row-remap-failed", NVIDIA_ONLY, "row_remap_failed"),
    Check(
        reason="remapped-rows-limit",
        evaluate=remapped_rows,
        vendors=NVIDIA_ONLY,
        reads=slots_of("remapped_rows"),
    ),
    flag_check("page-retirement-pending", NVIDIA_ONLY, "page_retirement_pending"),
    Check(
        reason="retired-pages-limit",
        evaluate=retired_pages,
        vendors=NVIDIA_ONLY,
        reads=slots_of("retired_pages"),
    ),
    flag_check("sram-threshold", NVIDIA_ONLY, "ecc_sram_threshold_exceeded"),
    flag_check("memory-unrepairable", NVIDIA_ONLY, "memory_unrepairable"),
    Check(
        reason="repair-pending",
        evaluate=pending_repairs,
        vendors=NVIDIA_ONLY,
        reads=slots_of("repair_pending"),
    ),
    flag_check(
        "inforom-corrupt", NVIDIA_ONLY, "inforom_corrupt", text="NVML's check of the InfoROM fails"
    ),
    Check(
        reason=baselines.ECC_REASONS[Vendor.HYGON],
        evaluate=uncorrected_errors,
        vendors=HYGON_ONLY,
        reads=slots_of("ecc_errors_total"),
    ),
    Check(
        reason="dcu-bad-pages",
        evaluate=dcu_bad_pages,
        vendors=HYGON_ONLY,
        reads=slots_of("bad_pages"),
    ),
]
