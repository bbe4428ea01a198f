"""The readings that come in batches: NVML's field values, and GPU Performance Monitoring (GPM)."""

from typing import NamedTuple

import pynvml as nv

from gpuward.model.metrics import FEC_BINS, slot
from gpuward.sources.units import KIBI, MEBI, MILLI, NANO, PERCENT, SAME, Scale


class NvmlField(NamedTuple):
    """One of NVML's field values, and the slot that it goes to."""

    id: int
    slot: int
    scale: Scale = SAME
    scope: int = 0  # The link, for a field that each link has.
    needs: int | None = None  # Asked for only while this slot has a value.
    always_unsigned: bool = False  # Ignore the type that the driver gives its value.
    only: int | None = None  # The slot is 1 while the field has this value, and otherwise absent.


EVERY_CYCLE = [
    # Some drivers tag this one with the wrong type.
    NvmlField(
        nv.NVML_FI_DEV_MEMORY_TEMP, slot("temperature_celsius", "memory"), always_unsigned=True
    ),
    NvmlField(nv.NVML_FI_DEV_ECC_SBE_VOL_TOTAL, slot("ecc_errors_total", "corrected")),
    NvmlField(nv.NVML_FI_DEV_ECC_DBE_VOL_TOTAL, slot("ecc_errors_total", "uncorrected")),
    NvmlField(nv.NVML_FI_DEV_GET_GPU_RECOVERY_ACTION, slot("recovery_action")),
    NvmlField(nv.NVML_FI_DEV_POWER_INSTANT, slot("power_watts"), MILLI),
]

INSTANT_POWER = [NvmlField(nv.NVML_FI_DEV_POWER_INSTANT, slot("power_instant_watts"), MILLI)]

MEMORY_REPAIR = [
    NvmlField(nv.NVML_FI_DEV_REMAPPED_COR, slot("remapped_rows", "corrected")),
    NvmlField(nv.NVML_FI_DEV_REMAPPED_UNC, slot("remapped_rows", "uncorrected")),
    NvmlField(nv.NVML_FI_DEV_REMAPPED_PENDING, slot("row_remap_pending")),
    NvmlField(nv.NVML_FI_DEV_REMAPPED_FAILURE, slot("row_remap_failed")),
    NvmlField(nv.NVML_FI_DEV_RETIRED_SBE, slot("retired_pages", "corrected")),
    NvmlField(nv.NVML_FI_DEV_RETIRED_DBE, slot("retired_pages", "uncorrected")),
    NvmlField(nv.NVML_FI_DEV_RETIRED_PENDING, slot("page_retirement_pending")),
]
REPLAYS = [NvmlField(nv.NVML_FI_DEV_PCIE_REPLAY_COUNTER, slot("pcie_replays_total"))]
ENERGY = [NvmlField(nv.NVML_FI_DEV_TOTAL_ENERGY_CONSUMPTION, slot("energy_joules_total"), MILLI)]
LIFETIME_ECC = [
    NvmlField(nv.NVML_FI_DEV_ECC_SBE_AGG_TOTAL, slot("ecc_lifetime_errors_total", "corrected")),
    NvmlField(nv.NVML_FI_DEV_ECC_DBE_AGG_TOTAL, slot("ecc_lifetime_errors_total", "uncorrected")),
]

PENDING_BANK_REMAPPING = 307  # The oldest pynvml that we support has no name for it.
# Newer than most drivers, so it is asked for alone: a refusal then costs no other field.
BANK_REPAIR = [NvmlField(PENDING_BANK_REMAPPING, slot("repair_pending", "bank"))]

MARGIN_LIMITS = [
    NvmlField(field, slot("temperature_margin_limit_celsius", sensor, limit))
    for field, sensor, limit in (
        (nv.NVML_FI_DEV_TEMPERATURE_SHUTDOWN_TLIMIT, "gpu", "shutdown"),
        (nv.NVML_FI_DEV_TEMPERATURE_SLOWDOWN_TLIMIT, "gpu", "slowdown"),
        (nv.NVML_FI_DEV_TEMPERATURE_GPU_MAX_TLIMIT, "gpu", "max_operating"),
        (nv.NVML_FI_DEV_TEMPERATURE_MEM_MAX_TLIMIT, "memory", "max_operating"),
    )
]

# The headers of CUDA 12.9 and 13.0.0 give the last three ids below to power smoothing.
# They have meant time throttled since 13.0 update 1, whose driver this is.
FIRST_DRIVER_WITH_SETTLED_IDS = (580, 82)


def time_throttled(version: tuple[int, ...]) -> list[NvmlField]:
    reasons = {
        "sw_power_cap": nv.NVML_FI_DEV_PERF_POLICY_POWER,
        "thermal": nv.NVML_FI_DEV_PERF_POLICY_THERMAL,
        "sync_boost": nv.NVML_FI_DEV_PERF_POLICY_SYNC_BOOST,
        "board_limit": nv.NVML_FI_DEV_PERF_POLICY_BOARD_LIMIT,
        "low_utilization": nv.NVML_FI_DEV_PERF_POLICY_LOW_UTILIZATION,
        "reliability": nv.NVML_FI_DEV_PERF_POLICY_RELIABILITY,
    }
    if version >= FIRST_DRIVER_WITH_SETTLED_IDS:
        reasons |= {
            "sw_thermal": nv.NVML_FI_DEV_CLOCKS_EVENT_REASON_SW_THERM_SLOWDOWN,
            "hw_thermal": nv.NVML_FI_DEV_CLOCKS_EVENT_REASON_HW_THERM_SLOWDOWN,
            "hw_power_brake": nv.NVML_FI_DEV_CLOCKS_EVENT_REASON_HW_POWER_BRAKE_SLOWDOWN,
        }
    return [
        NvmlField(id_, slot("throttle_seconds_total", name), NANO) for name, id_ in reasons.items()
    ]


ALL_LINKS = [
    NvmlField(field, slot("nvlink_device_errors_total", kind))
    for field, kind in (
        (nv.NVML_FI_DEV_NVLINK_CRC_FLIT_ERROR_COUNT_TOTAL, "crc_flit"),
        (nv.NVML_FI_DEV_NVLINK_CRC_DATA_ERROR_COUNT_TOTAL, "crc_data"),
        (nv.NVML_FI_DEV_NVLINK_REPLAY_ERROR_COUNT_TOTAL, "replay"),
        (nv.NVML_FI_DEV_NVLINK_RECOVERY_ERROR_COUNT_TOTAL, "recovery"),
    )
]

# DCGM names no link when it asks for these, so NVML answers for link 0.
FIRST_LINK = [
    NvmlField(
        nv.NVML_FI_DEV_NVLINK_ERROR_DL_REPLAY, slot("nvlink_first_link_errors_total", "replay")
    ),
    NvmlField(
        nv.NVML_FI_DEV_NVLINK_ERROR_DL_RECOVERY, slot("nvlink_first_link_errors_total", "recovery")
    ),
    NvmlField(nv.NVML_FI_DEV_NVLINK_ERROR_DL_CRC, slot("nvlink_first_link_errors_total", "crc")),
]

EVERY_LINK = 2**32 - 1  # The scope in which the driver itself combines the links.
_NVLINK5_TOTALS = {
    "nvlink_device_packets_total": {
        "transmit": nv.NVML_FI_DEV_NVLINK_COUNT_XMIT_PACKETS,
        "receive": nv.NVML_FI_DEV_NVLINK_COUNT_RCV_PACKETS,
    },
    "nvlink_device_bytes_total": {
        "transmit": nv.NVML_FI_DEV_NVLINK_COUNT_XMIT_BYTES,
        "receive": nv.NVML_FI_DEV_NVLINK_COUNT_RCV_BYTES,
    },
    "nvlink_device_events_total": {
        "malformed": nv.NVML_FI_DEV_NVLINK_COUNT_MALFORMED_PACKET_ERRORS,
        "overrun": nv.NVML_FI_DEV_NVLINK_COUNT_BUFFER_OVERRUN_ERRORS,
        "receive": nv.NVML_FI_DEV_NVLINK_COUNT_RCV_ERRORS,
        "remote": nv.NVML_FI_DEV_NVLINK_COUNT_RCV_REMOTE_ERRORS,
        "general": nv.NVML_FI_DEV_NVLINK_COUNT_RCV_GENERAL_ERRORS,
        "integrity": nv.NVML_FI_DEV_NVLINK_COUNT_LOCAL_LINK_INTEGRITY_ERRORS,
        "discard": nv.NVML_FI_DEV_NVLINK_COUNT_XMIT_DISCARDS,
        "recovery_succeeded": nv.NVML_FI_DEV_NVLINK_COUNT_LINK_RECOVERY_SUCCESSFUL_EVENTS,
        "recovery_failed": nv.NVML_FI_DEV_NVLINK_COUNT_LINK_RECOVERY_FAILED_EVENTS,
        "recovery": nv.NVML_FI_DEV_NVLINK_COUNT_LINK_RECOVERY_EVENTS,
        "symbol": nv.NVML_FI_DEV_NVLINK_COUNT_SYMBOL_ERRORS,
        "effective": nv.NVML_FI_DEV_NVLINK_COUNT_EFFECTIVE_ERRORS,
    },
    "nvlink_device_fec_total": {
        str(n): nv.NVML_FI_DEV_NVLINK_COUNT_FEC_HISTORY_0 + n for n in range(FEC_BINS)
    },
    "nvlink_device_ber_code": {
        "symbol": nv.NVML_FI_DEV_NVLINK_COUNT_SYMBOL_BER,
        "effective": nv.NVML_FI_DEV_NVLINK_COUNT_EFFECTIVE_BER,
    },
}
# A batch for each reading, so that only those which an output asks for are read.
NVLINK5_TOTALS = [
    [NvmlField(id_, slot(metric, label), scope=EVERY_LINK) for label, id_ in ids.items()]
    for metric, ids in _NVLINK5_TOTALS.items()
]

LinkCounters = tuple[tuple[int, str, str, Scale], ...]
LINK_TRAFFIC: LinkCounters = (
    (nv.NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX, "nvlink_bytes_total", "transmit", KIBI),
    (nv.NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX, "nvlink_bytes_total", "receive", KIBI),
)
LINK_ERRORS: LinkCounters = (
    (nv.NVML_FI_DEV_NVLINK_ERROR_DL_REPLAY, "nvlink_errors_total", "replay", SAME),
    (nv.NVML_FI_DEV_NVLINK_ERROR_DL_RECOVERY, "nvlink_errors_total", "recovery", SAME),
    (nv.NVML_FI_DEV_NVLINK_ERROR_DL_CRC, "nvlink_errors_total", "crc", SAME),
)
NVLINK5_TRAFFIC: LinkCounters = (
    (nv.NVML_FI_DEV_NVLINK_COUNT_XMIT_BYTES, "nvlink_bytes_total", "transmit", SAME),
    (nv.NVML_FI_DEV_NVLINK_COUNT_RCV_BYTES, "nvlink_bytes_total", "receive", SAME),
)
NVLINK5_ERRORS: LinkCounters = (
    (nv.NVML_FI_DEV_NVLINK_COUNT_LINK_RECOVERY_EVENTS, "nvlink_errors_total", "recovery", SAME),
    (nv.NVML_FI_DEV_NVLINK_COUNT_RCV_ERRORS, "nvlink_errors_total", "receive", SAME),
    (nv.NVML_FI_DEV_NVLINK_COUNT_SYMBOL_ERRORS, "nvlink_errors_total", "symbol", SAME),
)


def of_links(table: LinkCounters, links: int) -> list[NvmlField]:
    return [
        NvmlField(
            field, slot(metric, link, label), scale, scope=link, needs=slot("nvlink_up", link)
        )
        for link in range(links)
        for field, metric, label, scale in table
    ]


def sleeping_links(links: int) -> list[NvmlField]:
    state, asleep = nv.NVML_FI_DEV_NVLINK_GET_STATE, nv.NVML_NVLINK_STATE_SLEEP
    return [
        NvmlField(state, slot("nvlink_asleep", n), scope=n, needs=slot("nvlink_up", n), only=asleep)
        for n in range(links)
    ]


class GpmMetric(NamedTuple):
    """One of GPM's metrics, and the slot that it goes to."""

    id: int
    slot: int
    scale: Scale
    total: int | None = None  # The slot in which this rate is added up over time.


GPM_UNITS = {
    "graphics": nv.NVML_GPM_METRIC_GRAPHICS_UTIL,
    "sm": nv.NVML_GPM_METRIC_SM_UTIL,
    "sm_occupancy": nv.NVML_GPM_METRIC_SM_OCCUPANCY,
    "tensor": nv.NVML_GPM_METRIC_ANY_TENSOR_UTIL,
    "dram": nv.NVML_GPM_METRIC_DRAM_BW_UTIL,
    "fp64": nv.NVML_GPM_METRIC_FP64_UTIL,
    "fp32": nv.NVML_GPM_METRIC_FP32_UTIL,
    "fp16": nv.NVML_GPM_METRIC_FP16_UTIL,
    "integer": nv.NVML_GPM_METRIC_INTEGER_UTIL,
    "tensor_dfma": nv.NVML_GPM_METRIC_DFMA_TENSOR_UTIL,
    "tensor_hmma": nv.NVML_GPM_METRIC_HMMA_TENSOR_UTIL,
    "tensor_imma": nv.NVML_GPM_METRIC_IMMA_TENSOR_UTIL,
}
# Fields 197 and 198 count PCIe bytes too, but in 32 bits: a busy H100 wraps them every 0.1 s.
GPM_PCIE = {
    "transmit": nv.NVML_GPM_METRIC_PCIE_TX_PER_SEC,
    "receive": nv.NVML_GPM_METRIC_PCIE_RX_PER_SEC,
}
GPM_NVLINK = {
    "transmit": nv.NVML_GPM_METRIC_NVLINK_TOTAL_TX_PER_SEC,
    "receive": nv.NVML_GPM_METRIC_NVLINK_TOTAL_RX_PER_SEC,
}
GPM_OF_DEVICE = [
    *(GpmMetric(id_, slot("activity_ratio", unit), PERCENT) for unit, id_ in GPM_UNITS.items()),
    *(
        GpmMetric(
            id_, slot("pcie_throughput_bytes_per_second", way), MEBI, slot("pcie_bytes_total", way)
        )
        for way, id_ in GPM_PCIE.items()
    ),
    *(
        GpmMetric(id_, slot("nvlink_throughput_bytes_per_second", way), MEBI)
        for way, id_ in GPM_NVLINK.items()
    ),
]


def gpm_of_instance(position: int) -> list[GpmMetric]:
    return [
        GpmMetric(id_, slot("mig_activity_ratio", position, unit), PERCENT)
        for unit, id_ in GPM_UNITS.items()
    ]
