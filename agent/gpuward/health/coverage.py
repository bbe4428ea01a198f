"""For every reading that is exported: the faults that judge it, or why none does."""

from gpuward.health.xid_rules import RECOVERY_REASONS, UNKNOWN_RECOVERY

_STRAGGLERS = ("straggler-clock", "straggler-power", "straggler-thermal")
_FABRIC = ("fabric-failed", "fabric-limited")
_WIDTH = ("pcie-width", "pcie-width-limited")

# A reading is listed too where it only sets a check's limit, or tells when the check applies.
JUDGED_BY: dict[str, tuple[str, ...]] = {
    "utilization_ratio": (*_WIDTH, *_STRAGGLERS),
    "activity_ratio": (*_WIDTH, *_STRAGGLERS),
    "temperature_celsius": ("straggler-hot", "dcu-overheated"),
    "temperature_limit_celsius": ("dcu-overheated",),
    "clock_hertz": _STRAGGLERS,
    "throttle_active": ("thermal-slowdown", "power-brake", "hw-slowdown", *_STRAGGLERS),
    "ecc_errors_total": ("ecc-uncorrected", "dcu-ecc-uncorrected"),
    "ecc_sram_threshold_exceeded": ("sram-threshold",),
    "remapped_rows": ("remapped-rows-limit",),
    "row_remap_pending": ("row-remap-pending",),
    "row_remap_failed": ("row-remap-failed",),
    "retired_pages": ("retired-pages-limit",),
    "page_retirement_pending": ("page-retirement-pending",),
    "memory_unrepairable": ("memory-unrepairable",),
    "repair_pending": ("repair-pending",),
    "inforom_corrupt": ("inforom-corrupt",),
    "reset_required": ("recovery-reset",),
    "bad_pages": ("dcu-bad-pages",),
    "recovery_action": (*RECOVERY_REASONS.values(), UNKNOWN_RECOVERY),
    "pcie_link_max_generation": ("pcie-replays",),
    "pcie_link_width": _WIDTH,
    "pcie_link_max_width": ("pcie-replays", "pcie-width-limited"),
    "pcie_replays_total": ("pcie-replays",),
    "nvlink_up": ("nvlink-down",),
    "nvlink_asleep": ("nvlink-down",),
    "nvlink_errors_total": ("nvlink-errors",),
    "nvlink_device_errors_total": ("nvlink-errors",),
    "fabric_state": _FABRIC,
    "fabric_status": _FABRIC,
    "fabric_health": _FABRIC,
    "hylink_state": ("hylink-down",),
    "mig_enabled": ("nvlink-down", "fabric-failed"),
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
    "Errors of earlier boots have been remapped or retired, and those are judged.": (
        "ecc_lifetime_errors_total ecc_location_lifetime_errors_total"
    ),
    "Its bits are judged, in `throttle_active`.": "throttle_mask",
    "Its sum, `ecc_errors_total`, is judged.": "ecc_block_errors_total ecc_location_errors_total",
    "It is read only on request, and a verdict must not depend on a counters list.": (
        "nvlink_first_link_errors_total nvlink_device_events_total nvlink_device_fec_total "
        "nvlink_device_ber_code"
    ),
    "Healthy links change it to save power.": "pcie_link_generation",
    "Hygon publishes no limit, and no real error has been seen.": (
        "hylink_error_status hylink_errors_total"
    ),
    "Validation waits for it. The card is not at fault.": "confidential_compute_ready",
    "It is about the library. A device whose every call fails is judged as silent.": (
        "readings_dropped_total read_errors_total"
    ),
}
NOT_JUDGED = {name: why for why, names in _WHY_NOT.items() for name in names.split()}
