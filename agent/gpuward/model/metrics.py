"""The metric catalogue. The snapshot's layout, the exporters and the reference derive from it.

Adding a reading is one entry in READINGS, and one read in a vendor's `plan`.
"""

from collections.abc import Iterable, Iterator, Mapping
from itertools import product
from typing import Literal

from msgspec import Struct

from gpuward.model.devices import MAX_INSTANCES, MAX_LINKS, MAX_VDCUS, NO_INDEX, Device

PREFIX = "gpuward_"

Bounds = tuple[float, float]
# Wide enough for any real reading, and too narrow for the sentinels that drivers return.
RATIO: Bounds = (0, 1)
FLAG: Bounds = (0, 1)
CELSIUS: Bounds = (1, 200)
MARGIN: Bounds = (-150, 150)
WATTS: Bounds = (0, 20_000)
HERTZ: Bounds = (0, 1e11)
BYTES: Bounds = (0, 2**46)
COUNT: Bounds = (0, 2**62)
ROWS: Bounds = (0, 2**24)
CODE: Bounds = (0, 999)
GENERATION: Bounds = (1, 16)
LANES: Bounds = (1, 32)


class Metric(Struct, frozen=True, eq=False):
    """`labels` maps each further label to its values, or to () where they are open-ended."""

    name: str
    help: str
    vendors: Literal["both", "nvidia", "hygon"] = "both"
    bounds: Bounds = COUNT
    labels: Mapping[str, tuple[str, ...]] = {}

    @property
    def kind(self) -> str:
        return "counter" if self.name.endswith("_total") else "gauge"


def _numbers(count: int) -> tuple[str, ...]:
    return tuple(map(str, range(count)))


def _open(*names: str) -> dict[str, tuple[str, ...]]:
    return dict.fromkeys(names, ())


ECC_TYPES = ("corrected", "uncorrected")
DIRECTIONS = ("transmit", "receive")
# These two are in the order of the vendor's bits.
THROTTLE_REASONS = (
    *("idle", "application_clocks", "sw_power_cap", "hw_slowdown", "sync_boost"),
    *("sw_thermal", "hw_thermal", "hw_power_brake", "display_clocks"),
    *("board_limit", "reliability"),
)
ECC_BLOCKS = (
    *("umc", "sdma", "gfx", "mmhub", "athub", "pcie_bif", "hdp", "xgmi_wafl"),
    *("df", "smn", "sem", "mp0", "mp1", "fuse", "mca"),
)
PAGE_STATUSES = ("reserved", "pending", "unreservable")

_TYPE = {"type": ECC_TYPES}
_DIRECTION = {"direction": DIRECTIONS}
_SENSOR = {"sensor": ("gpu", "memory", "hotspot")}
_LIMIT = {**_SENSOR, "limit": ("max_operating", "slowdown", "critical", "shutdown")}
_CLOCK = {"clock": ("sm", "graphics", "memory")}
_LINK = {"link": _numbers(MAX_LINKS)}
_UNITS = (
    *("graphics", "sm", "sm_occupancy", "tensor", "dram", "fp64", "fp32", "fp16"),
    *("integer", "tensor_dfma", "tensor_hmma", "tensor_imma"),
)
_UNIT = {"unit": _UNITS}
# In the snapshot these two count positions in the device's own list. Exporters show its ids.
_INSTANCE = {"gpu_instance": _numbers(MAX_INSTANCES)}
_VDCU = {"vdcu": _numbers(MAX_VDCUS)}
_THROTTLED = (
    *("sw_power_cap", "thermal", "sync_boost", "board_limit", "low_utilization", "reliability"),
    *("sw_thermal", "hw_thermal", "hw_power_brake"),
)
_LINK_ERRORS = ("replay", "recovery", "crc", "receive", "symbol")
# In the order of NVML's numbers.
ECC_LOCATIONS = ("l1", "l2", "dram", "registers", "texture", "shared", "cbu", "sram")
_LOCATED = {"location": ECC_LOCATIONS, **_TYPE}
_LINK_EVENTS = (
    *("malformed", "overrun", "receive", "remote", "general", "integrity", "discard"),
    *("recovery_succeeded", "recovery_failed", "recovery", "symbol", "effective"),
)
FEC_BINS = 16

# fmt: off
# Read only while the list of dcgm-exporter's fields needs them, so that no other agent pays.
EXTRA_READINGS = (
    Metric("bar1_used_bytes", "BAR1, the window onto device memory, that is mapped.",
           "nvidia", BYTES),
    Metric("bar1_total_bytes", "The size of BAR1.", "nvidia", BYTES),
    Metric("bar1_free_bytes", "BAR1 that is not mapped.", "nvidia", BYTES),
    Metric("mig_bar1_used_bytes", "A MIG instance's mapped BAR1.", "nvidia", BYTES, _INSTANCE),
    Metric("mig_bar1_total_bytes", "A MIG instance's BAR1.", "nvidia", BYTES, _INSTANCE),
    Metric("mig_bar1_free_bytes", "A MIG instance's unmapped BAR1.", "nvidia", BYTES, _INSTANCE),
    Metric("power_instant_watts", "Power draw, not averaged over a second.", "nvidia", WATTS),
    Metric("power_limit_min_watts", "Lowest power limit that can be set.", "nvidia", WATTS),
    Metric("power_limit_max_watts", "Highest power limit that can be set.",
           "nvidia", (1, WATTS[1])),
    Metric("power_limit_default_watts", "Power limit after a reset.", "nvidia", (1, WATTS[1])),
    Metric("video_clock_hertz", "The video engines' clock.", "nvidia", HERTZ),
    Metric("video_clock_max_hertz", "The video engines' highest clock.", "nvidia", HERTZ),
    Metric("application_clock_hertz", "The clock that applications are set to run at.",
           "nvidia", HERTZ, {"clock": ("graphics", "memory")}),
    Metric("persistence_enabled", "1 while persistence mode is on.", "nvidia", FLAG),
    Metric("compute_mode", "Who may compute: 0 all, 2 nobody, 3 one process.", "nvidia", (0, 3)),
    Metric("ecc_enabled", "1 if ECC is on, now or after the next reboot.",
           "nvidia", FLAG, {"when": ("current", "pending")}),
    Metric("ecc_location_errors_total", "ECC errors in one kind of memory since the driver loaded.",
           "nvidia", COUNT, _LOCATED),
    Metric("ecc_location_lifetime_errors_total",
           "ECC errors in one kind of memory in the card's life.", "nvidia", COUNT, _LOCATED),
    Metric("auto_boost_enabled", "1 while clocks may boost by themselves.", "nvidia", FLAG),
    Metric("confidential_compute_mode", "The node's confidential computing: 0 off, 1 on, "
           "2 bare-metal secure AI.", "nvidia", CODE),
    Metric("virtualization_mode",
           "0 bare metal, 1 passthrough, 2 vGPU guest, 3 vGPU host, 4 vSGA host.", "nvidia", CODE),
    Metric("nvlink_first_link_errors_total", "Data-link errors of link 0, before NVLink 5.",
           "nvidia", COUNT, {"type": ("replay", "recovery", "crc")}),
    Metric("nvlink_device_packets_total", "Packets over all links, from NVLink 5 on.",
           "nvidia", COUNT, _DIRECTION),
    Metric("nvlink_device_bytes_total", "Bytes over all links, from NVLink 5 on.",
           "nvidia", COUNT, _DIRECTION),
    Metric("nvlink_device_events_total", "Errors and recoveries of all links, from NVLink 5 on.",
           "nvidia", COUNT, {"type": _LINK_EVENTS}),
    Metric("nvlink_device_fec_total", "The error correction's histogram, from NVLink 5 on.",
           "nvidia", COUNT, {"bin": _numbers(FEC_BINS)}),
    Metric("nvlink_device_ber_code", "A bit error rate as NVML packs it: bits 8 to 11, times ten "
           "to the minus bits 0 to 7.", "nvidia", COUNT, {"type": ("symbol", "effective")}),
)

READINGS = (
    Metric("utilization_ratio", "Share of time that the device ran a kernel.", "both", RATIO),
    Metric("utilization_peak_ratio",
           "Highest utilisation that the driver sampled in the last 30 s.", "nvidia", RATIO),
    Metric("memory_utilization_ratio",
           "Share of time that device memory was read or written.", "both", RATIO),
    Metric("video_utilization_ratio", "Share of time that a video engine was busy.",
           "nvidia", RATIO, {"engine": ("encoder", "decoder", "jpeg", "ofa")}),
    Metric("activity_ratio", "Activity of one unit, from GPM (Hopper and newer).",
           "nvidia", RATIO, _UNIT),
    Metric("memory_used_bytes", "Device memory that is allocated.", "both", BYTES),
    Metric("memory_total_bytes", "Device memory that is installed.", "both", BYTES),
    Metric("memory_reserved_bytes",
           "Device memory that the driver and firmware keep.", "nvidia", BYTES),
    Metric("temperature_celsius", "Temperature.", "both", CELSIUS, _SENSOR),
    Metric("temperature_limit_celsius",
           "Temperature at which the device protects itself.", "both", CELSIUS, _LIMIT),
    Metric("temperature_margin_celsius",
           "Degrees left before slowdown (T.Limit; Ada and newer).", "nvidia", MARGIN),
    Metric("temperature_margin_limit_celsius",
           "Margin at which the device protects itself.", "nvidia", MARGIN, _LIMIT),
    Metric("fan_speed_ratio", "Intended fan speed. It can exceed 1.", "nvidia", (0, 2)),
    Metric("power_watts", "Power draw.", "both", WATTS),
    Metric("power_peak_watts",
           "Highest power that the driver sampled in the last 30 s.", "nvidia", WATTS),
    Metric("power_limit_watts", "Power limit in force.", "both", (1, WATTS[1])),
    Metric("power_limit_requested_watts", "Power limit that software has set.",
           "nvidia", (1, WATTS[1])),
    Metric("energy_joules_total", "Energy used since the driver loaded.", "both", (0, 1e13)),
    Metric("clock_hertz", "Clock frequency.", "both", HERTZ, _CLOCK),
    Metric("clock_max_hertz", "Highest clock frequency.", "both", HERTZ, _CLOCK),
    Metric("performance_state", "P-state, from 0 (fastest) to 15.", "nvidia", (0, 15)),
    Metric("throttle_active", "1 while a reason holds the clocks down.",
           "nvidia", FLAG, {"reason": THROTTLE_REASONS}),
    Metric("throttle_mask", "NVML's bits for those reasons, with any that have no name here.",
           "nvidia", (0, 2**53)),
    Metric("throttle_seconds_total", "Time that a reason held the clocks down. Reasons overlap.",
           "nvidia", (0, 1e9), {"reason": _THROTTLED}),
    Metric("ecc_errors_total", "ECC errors since the driver loaded.", "both", COUNT, _TYPE),
    Metric("ecc_lifetime_errors_total", "ECC errors in the card's life.", "nvidia", COUNT, _TYPE),
    Metric("ecc_block_errors_total", "ECC errors in one block since the driver loaded.",
           "hygon", COUNT, {"block": ECC_BLOCKS, **_TYPE}),
    Metric("ecc_sram_threshold_exceeded",
           "1 once SRAM errors have passed NVIDIA's limit for replacement.", "nvidia", FLAG),
    Metric("remapped_rows", "Memory rows remapped, by the error's type.", "nvidia", ROWS, _TYPE),
    Metric("row_remap_pending", "1 while a row remap waits for a reset.", "nvidia", FLAG),
    Metric("row_remap_failed", "1 once a row remap has failed.", "nvidia", FLAG),
    Metric("retired_pages", "Memory pages retired, by the error's type.", "nvidia", ROWS, _TYPE),
    Metric("page_retirement_pending", "1 while a retirement waits for a reset.", "nvidia", FLAG),
    Metric("memory_unrepairable",
           "1 once the driver finds memory that it cannot repair.", "nvidia", FLAG),
    Metric("repair_pending", "1 while a repair of this part waits for a reset.",
           "nvidia", FLAG, {"part": ("channel", "tpc", "bank")}),
    Metric("inforom_corrupt", "1 while the InfoROM fails its checksum.", "nvidia", FLAG),
    Metric("reset_required", "1 while some call is answered with \"reset required\".",
           "nvidia", FLAG),
    Metric("confidential_compute_ready",
           "With confidential computing on, 1 once the GPUs accept work.", "nvidia", FLAG),
    Metric("bad_pages", "Bad memory pages.", "hygon", ROWS, {"status": PAGE_STATUSES}),
    Metric("recovery_action",
           "What the driver asks for: 0 nothing, 1 reset, 2 reboot, 3 drain P2P, "
           "4 drain and reset, 5 recover the IMEX domain, 6 reset the PCIe bus, "
           "7 reboot the system.", "nvidia", (0, 2**16)),
    Metric("pcie_link_generation", "PCIe generation. It may drop when idle.", "both", GENERATION),
    Metric("pcie_link_max_generation", "Highest PCIe generation.", "both", GENERATION),
    Metric("pcie_link_width", "PCIe lanes in use. They may drop when idle.", "both", LANES),
    Metric("pcie_link_max_width", "Most PCIe lanes possible.", "both", LANES),
    Metric("pcie_replays_total", "PCIe replays."),
    Metric("pcie_bytes_total",
           "PCIe traffic since the agent opened the device, from GPM (Hopper and newer).",
           "nvidia", COUNT, _DIRECTION),
    Metric("pcie_throughput_bytes_per_second",
           "PCIe traffic: GPM's average, or before Hopper a 20 ms sample. On a DCU an upper "
           "bound, packets times the largest packet.", "both", (0, 1e12), _DIRECTION),
    Metric("nvlink_up", "1 while an NVLink is active.", "nvidia", FLAG, _LINK),
    Metric("nvlink_asleep", "1 while an idle NVLink sleeps to save power, and otherwise absent.",
           "nvidia", FLAG, _LINK),
    Metric("nvlink_bytes_total", "NVLink traffic.", "nvidia", COUNT, {**_LINK, **_DIRECTION}),
    Metric("nvlink_errors_total", "NVLink errors.",
           "nvidia", COUNT, {**_LINK, "type": _LINK_ERRORS}),
    Metric("nvlink_throughput_bytes_per_second",
           "Traffic on all NVLinks, from GPM (Hopper and newer).", "nvidia", (0, 1e14), _DIRECTION),
    Metric("nvlink_device_errors_total", "Errors on all NVLinks, by the older counters.",
           "nvidia", COUNT, {"type": ("crc_flit", "crc_data", "replay", "recovery")}),
    Metric("fabric_state",
           "NVLink fabric registration: 1 not started, 2 in progress, 3 completed.",
           "nvidia", (1, 255)),
    Metric("fabric_status", "NVML's code for a completed registration; 0 is success.",
           "nvidia", (0, 2**16)),
    Metric("fabric_health", "1 healthy, 2 unhealthy, 3 limited capacity.", "nvidia", (1, 255)),
    Metric("hylink_state", "A HyLink's state as the driver gives it; 0 is down or unused.",
           "hygon", CODE, _LINK),
    Metric("hylink_error_status",
           "HyLink errors since anyone last asked: 0 none, 1 one, 2 several.", "hygon", (0, 2)),
    Metric("hylink_errors_total",
           "HyLink errors since the agent opened the device. Several at once count as 2.", "hygon"),
    Metric("mig_enabled", "1 while MIG is on.", "nvidia", FLAG),
    Metric("mig_memory_used_bytes", "A MIG instance's allocated memory.",
           "nvidia", BYTES, _INSTANCE),
    Metric("mig_memory_total_bytes", "A MIG instance's memory.", "nvidia", BYTES, _INSTANCE),
    Metric("mig_memory_reserved_bytes", "What the driver keeps of a MIG instance's memory.",
           "nvidia", BYTES, _INSTANCE),
    Metric("mig_activity_ratio", "Activity of one unit of a MIG instance (Hopper and newer).",
           "nvidia", RATIO, {**_INSTANCE, **_UNIT}),
    Metric("compute_units", "A DCU's compute units.", "hygon", (1, 4096)),
    Metric("unassigned_compute_units", "Compute units that no vDCU has.", "hygon", (0, 4096)),
    Metric("unassigned_memory_bytes", "Memory that no vDCU has.", "hygon", BYTES),
    Metric("vdcu_utilization_ratio", "Share of time that a vDCU was busy.", "hygon", RATIO, _VDCU),
    Metric("vdcu_memory_used_bytes", "A vDCU's allocated memory.", "hygon", BYTES, _VDCU),
    Metric("vdcu_memory_total_bytes", "A vDCU's memory.", "hygon", BYTES, _VDCU),
    Metric("vdcu_compute_units", "A vDCU's compute units.", "hygon", (0, 4096), _VDCU),
    Metric("readings_dropped_total", "Impossible values that were dropped."),
    Metric("read_errors_total", "Driver calls that failed, other than as not supported."),
    *EXTRA_READINGS,
)

# Health acts on these, so when one changes it is read again in the very next cycle.
WATCHED = frozenset({
    "ecc_errors_total", "ecc_sram_threshold_exceeded", "row_remap_pending", "row_remap_failed",
    "retired_pages", "page_retirement_pending", "bad_pages", "pcie_link_width",
    "pcie_replays_total", "nvlink_up", "fabric_state", "fabric_status", "fabric_health",
    "memory_unrepairable", "repair_pending", "inforom_corrupt", "hylink_state",
})

DEVICE_INFO = Metric("device_info", "The device's identity.",
                     labels=_open("model", "pci", "serial", "driver"))
DEVICE_UP = Metric(
    "device_up", "0 once the device fails to answer, or a call to it takes over three intervals.")
SAMPLE_AGE = Metric("sample_age_seconds", "Time since the device last gave readings.")
MIG_INFO = Metric("mig_info", "A MIG device's identity.", "nvidia",
                  labels=_open("gpu_instance", "compute_instance", "profile", "mig_uuid"))
DEVICE_METRICS = (DEVICE_INFO, DEVICE_UP, SAMPLE_AGE, MIG_INFO)

PROCESS_MEMORY = Metric("process_memory_used_bytes", "Device memory that a process holds.",
                        labels=_open("pid", "gpu_instance"))
PROCESS_UTILIZATION = Metric("process_utilization_ratio",
                             "Share of time that a process ran a kernel. Absent under MIG, and "
                             "for an MPS client whose work is credited to the server.",
                             "nvidia", labels=_open("pid"))
PROCESS_OCCUPANCY = Metric("process_occupancy_ratio",
                           "Share of compute units that a process occupies.",
                           "hygon", labels=_open("pid"))
PROCESS_METRICS = (PROCESS_MEMORY, PROCESS_UTILIZATION, PROCESS_OCCUPANCY)

DEVICE_HEALTH = Metric("device_health", "1 for the device's present state, else 0.",
                       labels={"state": ("healthy", "degraded", "failed", "unknown")})
FAULT_ACTIVE = Metric("fault_active", "1 while a fault stands. Only a drill has `drill`.",
                      labels={"reason": (), "drill": ("true",),
                              "severity": ("degraded", "failed"),
                              "action": ("none", "inspect", "reset", "reboot", "replace")})
STRAGGLER = Metric("straggler", "1 while the device lags its equally loaded siblings.",
                   labels={"reason": ("power", "thermal", "clock", "hot")})
XIDS = Metric("xids_total", "Xids of any code in this boot; 0 from the start.")
XID_ERRORS = Metric("xid_errors_total", "Xids of one code.", labels=_open("xid"))
SXID_ERRORS = Metric("sxid_errors_total", "NVSwitch errors of one code.", "nvidia",
                     labels=_open("pci", "sxid"))
DCU_EVENTS = Metric("dcu_events_total", "Notifications from the DCU's driver.", "hygon",
                    labels={"event": ("vm_fault", "thermal_throttle", "pre_reset", "post_reset")})
HEALTH_METRICS = (DEVICE_HEALTH, FAULT_ACTIVE, STRAGGLER, XIDS, XID_ERRORS, SXID_ERRORS, DCU_EVENTS)

_WORKLOAD = _open("workload_namespace", "workload_pod", "workload_container")
ALLOCATION_INFO = Metric(
    "allocation_info",
    "1 for each device that a container holds. An id that fits no device has `device_id`.",
    labels={**_WORKLOAD, **_open("claim", "gpu_instance", "vdcu", "device_id")})
WORKLOAD_MEMORY = Metric("workload_memory_used_bytes", "Device memory that its processes hold.",
                         labels=_WORKLOAD)
WORKLOAD_UTILIZATION = Metric("workload_utilization_ratio", "Its use, of the whole device.",
                              labels=_WORKLOAD)
WORKLOAD_ALLOCATED = Metric("workload_allocated_seconds_total",
                            "Time held, times its share of the device.", labels=_WORKLOAD)
WORKLOAD_BUSY = Metric("workload_busy_seconds_total", "Time held, times its use.", labels=_WORKLOAD)
WORKLOAD_ENERGY = Metric("workload_energy_joules_total", "Its part of the device's energy.",
                         labels=_WORKLOAD)
WORKLOAD_METRICS = (ALLOCATION_INFO, WORKLOAD_MEMORY, WORKLOAD_UTILIZATION, WORKLOAD_ALLOCATED,
                    WORKLOAD_BUSY, WORKLOAD_ENERGY)

_DRY_RUN = {"dry_run": ("true", "false")}
_COMPONENT = {"component": ("driver", "toolkit", "cuda", "plugin")}
VALIDATION_STATE = Metric("validation_state", "1 for the node's present state, else 0.",
                          labels={"state": ("pending", "passed", "failed")})
VALIDATION_AWAITED = Metric("validation_awaited",
                            "1 until it passes: what it waits for, and the taint that this holds.",
                            labels=_open("check", "what", "taint"))
UNKNOWN_OVERDUE = Metric("unknown_overdue",
                         "1 once a device has been unseen for longer than `health.startup_grace`.")
QUARANTINE_MODE = Metric("quarantine_mode", "The more cautious of the agent's and the fleet's.",
                         labels={"mode": ("enforce", "observe", "off")})
QUARANTINE_APPLIED = Metric("quarantine_applied", "1 while the node or a device is quarantined.",
                            labels=_DRY_RUN)
QUARANTINE_WITHHELD = Metric("quarantine_withheld", "1 while a failed node goes untainted.",
                             labels={**_DRY_RUN, "cause": ("budget", "unchecked", "override")})
QUARANTINE_CAP = Metric("quarantine_budget_nodes", "The cap, while this node needs a slot.")
OPERATOR_READY = Metric("operator_ready", "1 while the GPU Operator's readiness file is there.",
                        "nvidia", labels=_COMPONENT)
OPERATOR_ENABLED = Metric("operator_enabled", "1 if the Node's labels allow that file's operand.",
                          "nvidia", labels=_COMPONENT)
OPERATOR_READY_TIME = Metric("operator_ready_timestamp_seconds", "When that file was written.",
                             "nvidia", labels=_COMPONENT)
DRIVER_TOLERATES = Metric("driver_tolerates_taint",
                          "1 if the driver's DaemonSet tolerates the `unhealthy` taint, else 0.",
                          "nvidia", labels=_open("daemon_set"))
NODE_CAPACITY = Metric("node_capacity_devices", "What device plugins offer.",
                       labels=_open("resource"))
PCI_DEVICES = Metric("pci_devices", "Accelerators on the PCI bus.", labels=_open("vendor"))
NODE_METRICS = (VALIDATION_STATE, VALIDATION_AWAITED, UNKNOWN_OVERDUE, QUARANTINE_MODE,
                QUARANTINE_APPLIED, QUARANTINE_WITHHELD, QUARANTINE_CAP, OPERATOR_READY,
                OPERATOR_ENABLED, OPERATOR_READY_TIME, DRIVER_TOLERATES, NODE_CAPACITY, PCI_DEVICES)

BUILD_INFO = Metric("build_info", "The agent's version.", labels=_open("version"))
AGENT_START = Metric("agent_start_time_seconds", "When the agent started, in Unix time.")
AGENT_CPU = Metric("agent_cpu_seconds_total", "CPU time of the agent, without its samplers.")
AGENT_MEMORY = Metric("agent_resident_memory_bytes", "Memory of the agent, without its samplers.")
SAMPLER_UP = Metric("sampler_up", "1 while a sampler has the vendor's library open.",
                    labels=_open("vendor"))
SAMPLER_CRASHES = Metric("sampler_crashes_total", "Sampler processes that died.",
                         labels=_open("vendor"))
KERNEL_LOG_UP = Metric("kernel_log_up", "1 while the kernel log is being followed.")
KERNEL_LOG_OVERRUNS = Metric("kernel_log_overruns_total",
                             "Kernel records that were overwritten before they were read.")
SINK_UP = Metric("sink_up", "1 if the last attempt to reach a sink worked.", labels=_open("sink"))
SINK_ERRORS = Metric("sink_errors_total", "Failed attempts to reach a sink.", labels=_open("sink"))
SINK_DROPPED = Metric("sink_dropped_total", "Events that a sink gave up.", labels=_open("sink"))
SINK_DROPPED_POINTS = Metric("sink_dropped_points_total",
                             "Metric points that a sink gave up, or its receiver rejected.",
                             labels=_open("sink"))
KUBELET_UP = Metric("kubelet_up", "1 while the kubelet says who holds the devices.")
STATE_UP = Metric("state_up", "1 while health state is being saved to disk.")
STATE_SET_ASIDE = Metric("state_files_set_aside", "Corrupt state files that wait in `state_dir`.")
PAUSED = Metric("paused", "1 while a driver is let go of: for an operator, the GPU Operator "
                          "or a GPU passthrough.")
AGENT_METRICS = (BUILD_INFO, AGENT_START, AGENT_CPU, AGENT_MEMORY, SAMPLER_UP, SAMPLER_CRASHES,
                 KERNEL_LOG_UP, KERNEL_LOG_OVERRUNS, SINK_UP, SINK_ERRORS,
                 SINK_DROPPED, SINK_DROPPED_POINTS, KUBELET_UP, STATE_UP, STATE_SET_ASIDE, PAUSED)
# fmt: on

Measurement = tuple[Metric, dict[str, str], float]

SLOTS = [(metric, values) for metric in READINGS for values in product(*metric.labels.values())]
_POSITIONS = {(metric.name, *values): position for position, (metric, values) in enumerate(SLOTS)}


def slot(name: str, *label_values: str | int) -> int:
    """Where a reading lives in a device's values, as in `slot("nvlink_up", 3)`."""
    return _POSITIONS[name, *map(str, label_values)]


def labelled_slots(
    device: Device, slots: Iterable[int]
) -> Iterator[tuple[int, Metric, dict[str, str]]]:
    """Parts are labelled by their ids, and the slots of parts that are gone are left out."""
    ids = {"gpu_instance": device.gpu_instances, "vdcu": list(device.vdcus)}
    for position in slots:
        metric, values = SLOTS[position]
        labels = dict(zip(metric.labels, values, strict=True))
        parts = {name: int(labels[name]) for name in ids if name in labels}
        if all(number < len(ids[name]) for name, number in parts.items()):
            yield position, metric, labels | {name: str(ids[name][n]) for name, n in parts.items()}


def named_slots(device: Device, slots: Iterable[int]) -> Iterator[tuple[int, str]]:
    """As in `clock_hertz{clock=sm}`."""
    for position, metric, labels in labelled_slots(device, slots):
        inner = ",".join(f"{name}={value}" for name, value in labels.items())
        yield position, f"{metric.name}{{{inner}}}" if inner else metric.name


def device_labels(device: Device) -> dict[str, str]:
    index = "" if device.index == NO_INDEX else str(device.index)
    return {"vendor": device.vendor.value, "gpu": index, "uuid": device.uuid}
