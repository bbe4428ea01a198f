"""For every reading that is exported: the faults that it bears on, or why there are none."""

from collections.abc import Iterable

from gpuward.health import stragglers
from gpuward.health.checks.registry import CHECKS, checks_for
from gpuward.model.metrics import SLOTS
from gpuward.model.rules import Rule
from gpuward.model.vendors import Vendor

_LOAD = ("utilization_ratio", "activity_ratio")


def _reasons_by_reading() -> dict[str, tuple[str, ...]]:
    """A reading counts too where it only sets a check's limit, or tells when the check applies."""
    found: dict[str, tuple[str, ...]] = {}
    for check in CHECKS:
        for name in {SLOTS[position][0].name for position in (*check.reads, *check.gauges)}:
            found[name] = (*found.get(name, ()), check.reason)
    for reason, readings in stragglers.READS.items():
        for name in (*_LOAD, *readings):
            found[name] = (*found.get(name, ()), reason)
    return found


CHECKED_BY = _reasons_by_reading()


def needed_readings(vendor: Vendor, thresholds: Iterable[Rule]) -> set[str]:
    """The readings that a verdict or a validation rests on, and that must therefore not be paced.

    Two more bear on them, and the sampler sees to both: it keeps `activity_ratio` fresh where that
    stands in for the utilisation, and reads the energy counter after each change that a check sees.
    """
    checked = (at for check in checks_for(vendor) for at in (*check.reads, *check.gauges))
    return {
        *{SLOTS[position][0].name for position in checked} - {"activity_ratio"},
        *(name for names in stragglers.READS.values() for name in names),
        *(rule.reading.partition("{")[0] for rule in thresholds),
        "confidential_compute_ready",
    }


_WHY_NOT = {
    "It shows the work, not the card.": (
        "utilization_peak_ratio memory_utilization_ratio video_utilization_ratio memory_used_bytes "
        "power_watts power_peak_watts performance_state pcie_bytes_total "
        "pcie_throughput_bytes_per_second nvlink_bytes_total nvlink_throughput_bytes_per_second "
        "mig_memory_used_bytes mig_activity_ratio vdcu_utilization_ratio vdcu_memory_used_bytes "
        "bar1_used_bytes bar1_free_bytes mig_bar1_used_bytes mig_bar1_free_bytes "
        "power_instant_watts video_clock_hertz nvlink_device_packets_total "
        "nvlink_device_bytes_total"
    ),
    "It is the model's or an admin's choice.": (
        "memory_total_bytes memory_reserved_bytes power_limit_watts power_limit_requested_watts "
        "clock_max_hertz mig_memory_total_bytes mig_memory_reserved_bytes compute_units "
        "unassigned_compute_units unassigned_memory_bytes vdcu_memory_total_bytes "
        "vdcu_compute_units bar1_total_bytes mig_bar1_total_bytes power_limit_min_watts "
        "power_limit_max_watts power_limit_default_watts video_clock_max_hertz "
        "application_clock_hertz persistence_enabled compute_mode ecc_enabled auto_boost_enabled "
        "confidential_compute_mode virtualization_mode"
    ),
    "The GPU says itself when heat or power slows it, in `throttle_active`.": (
        "temperature_margin_celsius temperature_margin_limit_celsius fan_speed_ratio "
        "throttle_seconds_total"
    ),
    "Only its fall counts, as the sign of a driver reload.": "energy_joules_total",
    "Errors of earlier boots have been remapped or retired, and those are checked.": (
        "ecc_lifetime_errors_total ecc_location_lifetime_errors_total"
    ),
    "Its bits are checked, in `throttle_active`.": "throttle_mask",
    "Its sum, `ecc_errors_total`, is checked.": "ecc_block_errors_total ecc_location_errors_total",
    "It is read only on request, and a verdict must not depend on a counters list.": (
        "nvlink_first_link_errors_total nvlink_device_events_total nvlink_device_fec_total "
        "nvlink_device_ber_code"
    ),
    "Healthy links change it to save power.": "pcie_link_generation",
    "Hygon publishes no limit, and no real error has been seen.": (
        "hylink_error_status hylink_errors_total"
    ),
    "Validation waits for it. The card is not at fault.": "confidential_compute_ready",
    "It is about the library. A device whose every call fails counts as silent.": (
        "readings_dropped_total read_errors_total"
    ),
}
# A new check takes its readings off this list by itself.
NOT_CHECKED = {
    name: why for why, names in _WHY_NOT.items() for name in names.split() if name not in CHECKED_BY
}
