"""The DCGM fields that we serve: each one's names, and how it is computed in DCGM's units."""

from collections.abc import Callable
from functools import cache
from importlib.resources import files
from math import isnan, nan
from typing import NamedTuple

from gpuward.model.metrics import DIRECTIONS, ECC_LOCATIONS, FEC_BINS, slot
from gpuward.model.readings import PEERS, VERSIONS, Sample

PREFIX = "DCGM_FI_"
MIB, MHZ = 2**20, 10**6
LINKS = range(18)
# NVML's number and DCGM's, for the two modes where they differ: prohibited, and one process.
COMPUTE_MODES: dict[float, float] = {2: 1, 3: 2}
FABRIC_COMPLETED, FABRIC_FAILED = 3, 4

# By link and direction, in DCGM's MB/s.
LinkRates = dict[tuple[int, str], float]
# A `Device.key`, and the id of one of its GPU instances or None for the whole GPU.
EntityKey = tuple[str, int | None]


class Entity(NamedTuple):
    """What DCGM gives a value for: a whole GPU, or one of its MIG GPU instances."""

    sample: Sample
    part: int | None  # The instance's position in `Device.gpu_instances`.
    gpu_count: int  # Of the whole node.
    link_rates: LinkRates

    @property
    def key(self) -> EntityKey:
        device = self.sample.device
        return device.key, None if self.part is None else device.gpu_instances[self.part]


Reader = Callable[[Entity], float | str]


class DcgmField(NamedTuple):
    """One DCGM field that gpuward can serve."""

    names: tuple[str, ...]  # Its names in DCGM's releases, with the best known first.
    read: Reader | None  # None for a field with several series, which the renderer makes.
    extras: tuple[str, ...] = ()  # What the sampler reads only while a list has this field.

    @property
    def needs_gpm(self) -> bool:
        return self.names[0].startswith(f"{PREFIX}PROF_")


def _field(names: str, read: Reader | None = None, *extras: str) -> DcgmField:
    """`names` are separated by spaces, and may leave out PREFIX."""
    full = (name if name.lower().startswith("dcgm_") else PREFIX + name for name in names.split())
    return DcgmField(tuple(full), read, extras)


def _plain(metric: str, *labels: str | int) -> Callable[[Entity], float]:
    position = slot(metric, *labels)
    return lambda entity: entity.sample.values[position]


def _rounded(factor: float, metric: str, *labels: str) -> Reader:
    """A reading times `factor`, rounded: that restores the whole number that the driver gave."""
    read = _plain(metric, *labels)
    return lambda entity: (read(entity) * factor + 0.5) // 1


def _of_gpu_or_instance(entity: Entity, name: str) -> float:
    if entity.part is None:
        return entity.sample.values[slot(name)]
    return entity.sample.values[slot(f"mig_{name}", entity.part)]


def _memory(entity: Entity, kind: str) -> float:
    return _of_gpu_or_instance(entity, f"memory_{kind}_bytes")


def _usable(entity: Entity) -> float:
    """Memory that is not reserved. A driver that does not report that part counts it as used."""
    reserved = _memory(entity, "reserved")
    return _memory(entity, "total") - (0 if isnan(reserved) else reserved)


def _activity(unit: str) -> Reader:
    return lambda entity: entity.sample.values[
        slot("activity_ratio", unit)
        if entity.part is None
        else slot("mig_activity_ratio", entity.part, unit)
    ]


def _pcie(way: str) -> Reader:
    """The rate that GPM measures, and never the 20 ms sample that older GPUs give instead.

    Only GPM has a running total as well, so that tells the two apart.
    """
    rate, total = _plain("pcie_throughput_bytes_per_second", way), _plain("pcie_bytes_total", way)
    return lambda entity: nan if isnan(total(entity)) else rate(entity) // 1


def throttle_mask(sample: Sample) -> float:
    return sample.values[slot("throttle_mask")]


def bus_id(sample: Sample) -> str:
    return sample.device.pci and sample.device.pci.upper().rjust(len("00000000:00:00.0"), "0")


def _link_rate(link: int, *ways: str) -> Reader:
    return lambda entity: sum(entity.link_rates.get((link, way), nan) for way in ways) // 1


def _all_links_rate(*ways: str) -> Reader:
    def read(entity: Entity) -> float:
        rates = [rate for (_, way), rate in entity.link_rates.items() if way in ways]
        return sum(rates) // 1 if rates else nan

    return read


def _extra(names: str, metric: str, *labels: str, floored_to: float | None = None) -> DcgmField:
    """A field that is one of the extra readings, in whole units of `floored_to` if given."""
    read = _plain(metric, *labels)
    return _field(names, (lambda e: read(e) // floored_to) if floored_to else read, metric)


def _bar1(names: str, kind: str, unit: int) -> DcgmField:
    name = f"bar1_{kind}_bytes"
    return _field(names, lambda e: _of_gpu_or_instance(e, name) // unit, name, f"mig_{name}")


def _version(names: str, attribute: str) -> DcgmField:
    def read(entity: Entity) -> float | str:
        return getattr(entity.sample.device.versions, attribute) or nan

    return _field(names, read, VERSIONS)


def _compute_capability(entity: Entity) -> float:
    capability = entity.sample.device.versions.compute_capability
    if capability is None:
        return nan
    major, minor = capability
    return major << 16 | minor


def _compute_mode(entity: Entity) -> float:
    mode = entity.sample.values[slot("compute_mode")]
    return COMPUTE_MODES.get(mode, mode)


def _fabric_manager_status(entity: Entity) -> float:
    """NVML's state, except that DCGM has its own value for a registration that failed."""
    state, status = (entity.sample.values[slot(name)] for name in ("fabric_state", "fabric_status"))
    if state < FABRIC_COMPLETED:
        return state
    if isnan(status):
        return nan
    return FABRIC_FAILED if status else FABRIC_COMPLETED


def _bit_error_rate(names: str, kind: str) -> DcgmField:
    packed = _plain("nvlink_device_ber_code", kind)

    def read(entity: Entity) -> float:
        if isnan(code := packed(entity)):
            return nan
        mantissa, exponent = int(code) >> 8 & 0xF, int(code) & 0xFF
        return mantissa * 10.0**-exponent

    return _field(names, read, "nvlink_device_ber_code")


def _licence(entity: Entity) -> float:
    licensed = entity.sample.device.vgpu_licensed
    return nan if licensed is None or not entity.sample.up else licensed


def _throttled(reason: str) -> Reader:
    return _rounded(1e9, "throttle_seconds_total", reason)


def _limit(sensor: str, limit: str) -> Reader:
    return _plain("temperature_limit_celsius", sensor, limit)


# fmt: off
LAST_XID = _field("DEV_XID_ERRORS DEV_XID_ERROR dcgm_xid_errors")
RECENT_XIDS, ALL_XIDS = _field("DCGM_EXP_XID_ERRORS_COUNT"), _field("DCGM_EXP_XID_ERRORS_TOTAL")
RECENT_CLOCK_EVENTS = _field("DCGM_EXP_CLOCK_EVENTS_COUNT")
ALL_CLOCK_EVENTS = _field("DCGM_EXP_CLOCK_EVENTS_TOTAL")
HEALTH_STATUS = _field("DCGM_EXP_GPU_HEALTH_STATUS")
P2P_STATUS = _field("DCGM_EXP_P2P_STATUS", None, PEERS)
# dcgm-exporter gives these for each whole GPU, whichever GPUs and instances are selected.
OF_EVERY_GPU = (HEALTH_STATUS, P2P_STATUS)
UTILIZATION = _field("DEV_GPU_UTIL DEV_GPU_UTIL_RATIO dcgm_gpu_utilization",
                     _rounded(100, "utilization_ratio"))
MEMORY_USED = _field("DEV_FB_USED dcgm_fb_used", lambda e: _memory(e, "used") // MIB)

_IDENTITY = {
    "DRIVER_VERSION SYSTEM_DRIVER_VERSION": "driver",
    "DEV_NAME DEV_GPU_NAME": "model",
    "DEV_BRAND DEV_GPU_BRAND": "brand",
    "DEV_SERIAL DEV_BOARD_SERIAL": "serial",
    "DEV_UUID DEV_GPU_UUID": "uuid",
    "DEV_VBIOS_VERSION": "firmware",
    "DEV_NVML_INDEX": "index",
    "DEV_MINOR_NUMBER DEV_GPU_MINOR_NUMBER": "minor",
}
_VERSIONS = {
    "NVML_VERSION SYSTEM_NVML_VERSION": "nvml",
    "CUDA_DRIVER_VERSION": "cuda",
    "DEV_INFOROM_IMAGE_VER DEV_INFOROM_IMAGE_VERSION": "inforom_image",
    **{f"DEV_{name}_INFOROM_VER DEV_INFOROM_{name}_VERSION": f"inforom_{name.lower()}"
       for name in ("OEM", "ECC", "POWER")},
}
_CLOCKS = {  # By their names in MHz and in Hz.
    ("DEV_VIDEO_CLOCK", "DEV_VIDEO_CLOCK_HERTZ"): ("video_clock_hertz",),
    ("DEV_MAX_VIDEO_CLOCK", "DEV_VIDEO_MAX_CLOCK_HERTZ"): ("video_clock_max_hertz",),
    ("DEV_APP_SM_CLOCK", "DEV_SM_APP_CLOCK_HERTZ"): ("application_clock_hertz", "graphics"),
    ("DEV_APP_MEM_CLOCK", "DEV_MEMORY_APP_CLOCK_HERTZ"): ("application_clock_hertz", "memory"),
}
_ACTIVITIES = {
    "PROF_GR_ENGINE_ACTIVE PROF_GR_ENGINE_UTIL_RATIO dcgm_fi_prof_gr_engine_active": "graphics",
    "PROF_SM_ACTIVE PROF_SM_UTIL_RATIO dcgm_fi_prof_sm_active": "sm",
    "PROF_SM_OCCUPANCY PROF_SM_OCCUPANCY_RATIO dcgm_fi_prof_sm_occupancy": "sm_occupancy",
    "PROF_PIPE_TENSOR_ACTIVE PROF_TENSOR_UTIL_RATIO dcgm_fi_prof_pipe_tensor_active": "tensor",
    "PROF_DRAM_ACTIVE PROF_DRAM_UTIL_RATIO dcgm_fi_prof_dram_active": "dram",
    "PROF_PIPE_INT_ACTIVE PROF_INT_UTIL_RATIO": "integer",
    **{f"PROF_PIPE_FP{bits}_ACTIVE PROF_FP{bits}_UTIL_RATIO": f"fp{bits}" for bits in (64, 32, 16)},
    **{f"PROF_PIPE_TENSOR_{kind}_ACTIVE PROF_{kind}_UTIL_RATIO": f"tensor_{kind.lower()}"
       for kind in ("DFMA", "HMMA", "IMMA")},
}
_VIOLATIONS = {
    "POWER": "sw_power_cap", "THERMAL": "thermal", "SYNC_BOOST": "sync_boost",
    "BOARD_LIMIT": "board_limit", "LOW_UTIL": "low_utilization", "RELIABILITY": "reliability",
}
_CLOCK_EVENTS = {
    "SW_POWER_CAP": "sw_power_cap", "SYNC_BOOST": "sync_boost", "SW_THERM_SLOWDOWN": "sw_thermal",
    "HW_THERM_SLOWDOWN": "hw_thermal", "HW_POWER_BRAKE_SLOWDOWN": "hw_power_brake",
}
_LINK_ERRORS = {
    "crc_flit": "flit_crc", "crc_data": "data_crc", "replay": "replay", "recovery": "recovery",
}
_LINK_EVENTS = {  # Their older and newer names.
    "malformed": ("RX_MALFORMED_PACKET_ERRORS", "RX_PACKET_MALFORMED"),
    "overrun": ("RX_BUFFER_OVERRUN_ERRORS", "RX_PACKET_DROPPED"),
    "receive": ("RX_ERRORS", "RX_ERROR"),
    "remote": ("RX_REMOTE_ERRORS", "RX_REMOTE_ERROR"),
    "general": ("RX_GENERAL_ERRORS", "RX_GENERAL_ERROR"),
    "integrity": ("LOCAL_LINK_INTEGRITY_ERRORS", "INTEGRITY_ERROR"),
    "discard": ("TX_DISCARDS", "TX_DISCARD"),
    "recovery_succeeded": ("LINK_RECOVERY_SUCCESSFUL_EVENTS", "RECOVERY_SUCCESSFUL"),
    "recovery_failed": ("LINK_RECOVERY_FAILED_EVENTS", "RECOVERY_FAILED"),
    "recovery": ("LINK_RECOVERY_EVENTS", "RECOVERY_EVENT"),
    "symbol": ("RX_SYMBOL_ERRORS", "RX_SYMBOL_ERROR"),
    "effective": ("EFFECTIVE_ERRORS", "EFFECTIVE_ERROR"),
}
_DATA_LINK_ERRORS = {"crc": "CRC_ERROR", "recovery": "RECOVERY", "replay": "REPLAY"}
_ECC = {"SBE": "corrected", "DBE": "uncorrected"}
_ECC_SPANS = {"VOL": "ecc_location_errors_total", "AGG": "ecc_location_lifetime_errors_total"}
_ECC_PLACES = ("L1", "L2", "DEV", "REG", "TEX", "SHM", "CBU", "SRM")
_WAYS = {"TX": "transmit", "RX": "receive"}


def _about_device(attribute: str) -> Reader:
    def read(entity: Entity) -> float | str:
        value: float | str | None = getattr(entity.sample.device, attribute)
        return nan if value is None else value

    return read


FIELDS = (
    LAST_XID, RECENT_XIDS, ALL_XIDS, RECENT_CLOCK_EVENTS, ALL_CLOCK_EVENTS,
    HEALTH_STATUS, P2P_STATUS, UTILIZATION, MEMORY_USED,
    *(_field(names, _about_device(attribute)) for names, attribute in _IDENTITY.items()),
    _field("DEV_PCI_BUSID DEV_PCI_BUS_ID", lambda e: bus_id(e.sample)),
    _field("DEV_COUNT SYSTEM_GPU_QUANTITY", lambda e: e.gpu_count),
    _field("DEV_VGPU_LICENSE_STATUS", _licence),
    _field("DEV_MIG_MODE", _plain("mig_enabled")),
    *(_version(names, attribute) for names, attribute in _VERSIONS.items()),
    _field("DEV_CUDA_COMPUTE_CAPABILITY CUDA_GPU_COMPUTE_CAPABILITY",
           _compute_capability, VERSIONS),
    _field("PROCESS_NAME SYSTEM_PROCESS_NAME", lambda _: "gpuward"),  # The exporter's own.
    _extra("DEV_PERSISTENCE_MODE DEV_GPU_PERSISTENCE_MODE", "persistence_enabled"),
    _field("DEV_COMPUTE_MODE DEV_GPU_COMPUTE_MODE", _compute_mode, "compute_mode"),
    _extra("DEV_CC_MODE", "confidential_compute_mode"),
    _extra("DEV_VIRTUAL_MODE DEV_GPU_VIRTUAL_MODE", "virtualization_mode"),
    _extra("DEV_AUTOBOOST DEV_CLOCKS_AUTOBOOST_MODE", "auto_boost_enabled"),
    _field("DEV_INFOROM_CONFIG_VALID DEV_INFOROM_VALID",
           lambda e: 1 - e.sample.values[slot("inforom_corrupt")]),

    _field("DEV_SM_CLOCK dcgm_sm_clock", _rounded(1e-6, "clock_hertz", "sm")),
    _field("DEV_MEM_CLOCK dcgm_memory_clock", _rounded(1e-6, "clock_hertz", "memory")),
    _field("DEV_MAX_SM_CLOCK", _rounded(1e-6, "clock_max_hertz", "sm")),
    _field("DEV_MAX_MEM_CLOCK", _rounded(1e-6, "clock_max_hertz", "memory")),
    *(_field(f"DEV_{clock.upper()}{highest.upper()}_CLOCK_HERTZ",
             _plain(f"clock{highest}_hertz", clock))
      for clock in ("sm", "memory") for highest in ("", "_max")),
    *(_extra(name, *reading, floored_to=MHZ) for (name, _), reading in _CLOCKS.items()),
    *(_extra(name, *reading) for (_, name), reading in _CLOCKS.items()),
    _field("DEV_PSTATE DEV_GPU_PSTATE", _plain("performance_state")),
    _field("DEV_CLOCKS_EVENT_REASONS DEV_CLOCK_THROTTLE_REASONS",
           lambda e: throttle_mask(e.sample)),
    *(_field(f"DEV_{name}_VIOLATION dcgm_{name.lower()}_violation", _throttled(reason))
      for name, reason in _VIOLATIONS.items()),
    *(_field(f"DEV_CLOCKS_EVENT_REASON_{name}_NS", _throttled(reason))
      for name, reason in _CLOCK_EVENTS.items()),

    _field("DEV_GPU_TEMP DEV_GPU_TEMP_CELSIUS dcgm_gpu_temp", _plain("temperature_celsius", "gpu")),
    _field("DEV_MEMORY_TEMP DEV_MEMORY_TEMP_CELSIUS dcgm_memory_temp",
           _plain("temperature_celsius", "memory")),
    _field("DEV_GPU_TEMP_LIMIT DEV_GPU_TEMP_MARGIN_CELSIUS", _plain("temperature_margin_celsius")),
    _field("DEV_SLOWDOWN_TEMP DEV_GPU_TEMP_SLOWDOWN_CELSIUS", _limit("gpu", "slowdown")),
    _field("DEV_SHUTDOWN_TEMP DEV_GPU_TEMP_SHUTDOWN_CELSIUS", _limit("gpu", "shutdown")),
    _field("DEV_GPU_MAX_OP_TEMP DEV_GPU_MAX_OP_TEMP_CELSIUS", _limit("gpu", "max_operating")),
    _field("DEV_MEM_MAX_OP_TEMP DEV_MEMORY_MAX_OP_TEMP_CELSIUS", _limit("memory", "max_operating")),
    _field("DEV_FAN_SPEED", _rounded(100, "fan_speed_ratio")),
    _field("DEV_FAN_SPEED_RATIO", _plain("fan_speed_ratio")),

    _field("DEV_POWER_USAGE DEV_BOARD_POWER_WATTS dcgm_power_usage", _plain("power_watts")),
    _field("DEV_POWER_MGMT_LIMIT DEV_BOARD_POWER_LIMIT_REQUESTED_WATTS",
           _plain("power_limit_requested_watts")),
    _field("DEV_ENFORCED_POWER_LIMIT DEV_BOARD_POWER_LIMIT_ENFORCED_WATTS",
           _plain("power_limit_watts")),
    _extra("DEV_POWER_USAGE_INSTANT DEV_BOARD_POWER_RAW_WATTS", "power_instant_watts"),
    *(_extra(f"DEV_POWER_MGMT_LIMIT_{which[:3]} DEV_BOARD_POWER_LIMIT_{which}_WATTS",
             f"power_limit_{which.lower()}_watts", floored_to=1)
      for which in ("MIN", "MAX", "DEFAULT")),
    _field("DEV_TOTAL_ENERGY_CONSUMPTION dcgm_total_energy_consumption",
           _rounded(1000, "energy_joules_total")),
    _field("DEV_GPU_ENERGY_JOULES_TOTAL", _plain("energy_joules_total")),

    _field("DEV_MEM_COPY_UTIL dcgm_mem_copy_utilization",
           _rounded(100, "memory_utilization_ratio")),
    _field("DEV_ENC_UTIL dcgm_enc_utilization",
           _rounded(100, "video_utilization_ratio", "encoder")),
    _field("DEV_DEC_UTIL dcgm_dec_utilization",
           _rounded(100, "video_utilization_ratio", "decoder")),
    *(_field(names, _activity(unit)) for names, unit in _ACTIVITIES.items()),

    _field("DEV_FB_TOTAL", lambda e: _memory(e, "total") // MIB),
    _field("DEV_FB_RESERVED", lambda e: _memory(e, "reserved") // MIB),
    _field("DEV_FB_FREE dcgm_fb_free", lambda e: (_usable(e) - _memory(e, "used")) // MIB),
    _field("DEV_FB_USED_PERCENT DEV_FB_USED_RATIO",
           lambda e: round(_memory(e, "used") / (_usable(e) or nan), 6)),
    *(_bar1(f"DEV_BAR1_{kind.upper()}", kind, MIB) for kind in ("total", "used", "free")),
    _bar1("DEV_BAR1_CAPACITY_BYTES", "total", 1),
    *(_bar1(f"DEV_BAR1_{kind.upper()}_BYTES", kind, 1) for kind in ("used", "free")),

    _extra("DEV_ECC_CURRENT DEV_ECC_MODE", "ecc_enabled", "current"),
    _extra("DEV_ECC_PENDING", "ecc_enabled", "pending"),
    *(_field(f"DEV_ECC_{bits}_{span[:3].upper()}_TOTAL dcgm_ecc_{bits.lower()}_{span}_total",
             _plain(metric, kind))
      for bits, kind in _ECC.items()
      for span, metric in (("volatile", "ecc_errors_total"),
                           ("aggregate", "ecc_lifetime_errors_total"))),
    *(_extra(f"DEV_ECC_{bits}_{span}_{place}", metric, location, kind)
      for bits, kind in _ECC.items()
      for span, metric in _ECC_SPANS.items()
      for place, location in zip(_ECC_PLACES, ECC_LOCATIONS, strict=True)),
    *(_field(f"DEV_RETIRED_{bits} DEV_PAGE_RETIRED_{bits}_TOTAL dcgm_retired_pages_{bits.lower()}",
             _plain("retired_pages", kind))
      for bits, kind in _ECC.items()),
    _field("DEV_RETIRED_PENDING DEV_PAGE_RETIRED_PENDING dcgm_retired_pages_pending",
           _plain("page_retirement_pending")),
    _field("DEV_CORRECTABLE_REMAPPED_ROWS DEV_ROW_REMAP_CORRECTABLE_TOTAL",
           _plain("remapped_rows", "corrected")),
    _field("DEV_UNCORRECTABLE_REMAPPED_ROWS DEV_ROW_REMAP_UNCORRECTABLE_TOTAL",
           _plain("remapped_rows", "uncorrected")),
    _field("DEV_ROW_REMAP_FAILURE DEV_ROW_REMAP_FAILED", _plain("row_remap_failed")),
    _field("DEV_ROW_REMAP_PENDING", _plain("row_remap_pending")),
    _field("DEV_THRESHOLD_SRM DEV_SRAM_EXCEEDED", _plain("ecc_sram_threshold_exceeded")),
    _field("DEV_MEMORY_UNREPAIRABLE_FLAG DEV_MEMORY_UNREPAIRABLE", _plain("memory_unrepairable")),
    _field("DEV_GET_GPU_RECOVERY_ACTION DEV_GPU_RECOVERY_ACTION", _plain("recovery_action")),

    _field("DEV_PCIE_REPLAY_COUNTER DEV_PCIE_REPLAY_TOTAL dcgm_pcie_replay_counter",
           _plain("pcie_replays_total")),
    _field("DEV_PCIE_LINK_GEN", _plain("pcie_link_generation")),
    _field("DEV_PCIE_LINK_WIDTH", _plain("pcie_link_width")),
    _field("DEV_PCIE_MAX_LINK_GEN", _plain("pcie_link_max_generation")),
    _field("DEV_PCIE_MAX_LINK_WIDTH", _plain("pcie_link_max_width")),
    *(_field(f"PROF_PCIE_{name}_BYTES dcgm_fi_prof_pcie_{name.lower()}_bytes", _pcie(way))
      for name, way in _WAYS.items()),

    *(_field(f"PROF_NVLINK_{name}_BYTES",
             _rounded(1, "nvlink_throughput_bytes_per_second", way))
      for name, way in _WAYS.items()),
    _field("DEV_NVLINK_BANDWIDTH_TOTAL DEV_NVLINK_THROUGHPUT_TOTAL dcgm_nvlink_bandwidth_total",
           _all_links_rate(*DIRECTIONS)),
    *(_field(f"DEV_NVLINK_BANDWIDTH_L{n} DEV_NVLINK_THROUGHPUT_L{n}",
             _link_rate(n, *DIRECTIONS))
      for n in LINKS),
    *(_field(f"DEV_NVLINK_{name}_BANDWIDTH_TOTAL DEV_NVLINK_{name}_THROUGHPUT_TOTAL",
             _all_links_rate(way))
      for name, way in _WAYS.items()),
    *(_field(f"DEV_NVLINK_{name}_BANDWIDTH_L{n} DEV_NVLINK_{name}_THROUGHPUT_L{n}",
             _link_rate(n, way))
      for name, way in _WAYS.items() for n in LINKS),
    *(_field(f"DEV_NVLINK_{kind.upper()}_ERROR_COUNT_TOTAL DEV_NVLINK_{kind.upper()}_ERROR_TOTAL "
             f"dcgm_nvlink_{old}_error_count_total", _plain("nvlink_device_errors_total", kind))
      for kind, old in _LINK_ERRORS.items()),
    *(_extra(f"DEV_NVLINK_ERROR_DL_{kind.upper()} DEV_NVLINK_{new}_TOTAL",
             "nvlink_first_link_errors_total", kind)
      for kind, new in _DATA_LINK_ERRORS.items()),
    *(_extra(f"DEV_NVLINK_COUNT_{name}_{old} DEV_NVLINK_{name}_{new}_TOTAL",
             f"nvlink_device_{old.lower()}_total", way)
      for name, way in _WAYS.items() for old, new in (("PACKETS", "PACKET"), ("BYTES", "BYTES"))),
    *(_extra(f"DEV_NVLINK_COUNT_{old} DEV_NVLINK_{new}_TOTAL", "nvlink_device_events_total", kind)
      for kind, (old, new) in _LINK_EVENTS.items()),
    *(_extra(f"DEV_NVLINK_COUNT_FEC_HISTORY_{n} DEV_NVLINK_FEC_HISTORY_{n}_TOTAL",
             "nvlink_device_fec_total", str(n))
      for n in range(FEC_BINS)),
    *(_extra(f"DEV_NVLINK_COUNT_{kind}_BER DEV_NVLINK_{kind}_BER_RAW",
             "nvlink_device_ber_code", kind.lower())
      for kind in ("SYMBOL", "EFFECTIVE")),
    *(_bit_error_rate(f"DEV_NVLINK_COUNT_{kind}_BER_FLOAT DEV_NVLINK_{kind}_BER_RATIO",
                      kind.lower())
      for kind in ("SYMBOL", "EFFECTIVE")),
    _field("DEV_FABRIC_HEALTH_SUMMARY", _plain("fabric_health")),
    _field("DEV_FABRIC_MANAGER_STATUS", _fabric_manager_status),
)
# fmt: on
BY_NAME = {name: field for field in FIELDS for name in field.names}

# Fields that only the GPU's model or an admin decides. When they are used as labels, they keep
# their last value while the GPU does not answer.
_STATIC_NAMES = """
    FB_TOTAL FB_RESERVED BAR1_TOTAL BAR1_CAPACITY_BYTES MAX_SM_CLOCK MAX_MEM_CLOCK
    MAX_VIDEO_CLOCK SM_MAX_CLOCK_HERTZ MEMORY_MAX_CLOCK_HERTZ VIDEO_MAX_CLOCK_HERTZ APP_SM_CLOCK
    APP_MEM_CLOCK SM_APP_CLOCK_HERTZ MEMORY_APP_CLOCK_HERTZ SLOWDOWN_TEMP SHUTDOWN_TEMP
    GPU_MAX_OP_TEMP MEM_MAX_OP_TEMP POWER_MGMT_LIMIT POWER_MGMT_LIMIT_MIN POWER_MGMT_LIMIT_MAX
    POWER_MGMT_LIMIT_DEF PCIE_MAX_LINK_GEN PCIE_MAX_LINK_WIDTH MIG_MODE PERSISTENCE_MODE
    COMPUTE_MODE CC_MODE VIRTUAL_MODE AUTOBOOST ECC_CURRENT ECC_PENDING
"""
STATIC = frozenset(BY_NAME[f"{PREFIX}DEV_{name}"] for name in _STATIC_NAMES.split())


@cache
def other_names() -> frozenset[str]:
    """The names of the DCGM fields that we do not serve. In them, `#` stands for any number."""
    lines = files(__package__).joinpath("other_fields.txt").read_text().splitlines()
    return frozenset(_field(" ".join(line for line in lines if not line.startswith("#"))).names)
