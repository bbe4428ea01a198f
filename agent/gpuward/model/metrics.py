"""The metric catalogue: the name, meaning, unit and labels of every series that gpuward has.

The layout of the sampler's snapshot, every output and docs/metrics.md derive from it. To add a
reading, add one entry to READINGS and one read to a vendor's `plan`.
"""

from collections.abc import Iterable, Iterator
from itertools import product

from gpuward.model.components import Component
from gpuward.model.devices import MAX_INSTANCES, MAX_LINKS, MAX_VDCUS, NO_INDEX, Device
from gpuward.model.faults import Action, IncidentClass
from gpuward.model.metric_types import (
    ANY,
    BYTES,
    CELSIUS,
    CODE,
    COUNT,
    FLAG,
    GENERATION,
    HERTZ,
    HYGON,
    JOULES,
    LANES,
    MARGIN,
    NVIDIA,
    NVLINK_RATE,
    PCIE_RATE,
    POWER_LIMIT,
    RATIO,
    ROWS,
    SECONDS,
    TRAFFIC,
    UNIX_TIME,
    WATTS,
    Convention,
    Metric,
    Quantity,
    Unit,
)

PREFIX = "gpuward_"


def _numbers(count: int) -> tuple[str, ...]:
    return tuple(map(str, range(count)))


def _open(*names: str) -> dict[str, tuple[str, ...]]:
    """Labels that can have any value."""
    return dict.fromkeys(names, ())


def _unchanged(*values: str) -> dict[str, str]:
    return {value: value for value in values}


ECC_TYPES = ("corrected", "uncorrected")
DIRECTIONS = ("transmit", "receive")
# THROTTLE_REASONS and ECC_BLOCKS are in the order of the bits in the vendor's mask.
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
# In the snapshot, these two labels hold a position in the device's list of parts. Outputs show
# that part's id instead: see `labelled_slots`.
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
_IS_GPU = {"hw.type": "gpu"}

# fmt: off
# These cost further driver calls, so they are read only while a DCGM counters file needs them.
EXTRA_READINGS = (
    Metric("bar1_used_bytes", "BAR1, the window onto device memory, that is mapped.",
           NVIDIA, BYTES),
    Metric("bar1_total_bytes", "The size of BAR1.", NVIDIA, BYTES),
    Metric("bar1_free_bytes", "BAR1 that is not mapped.", NVIDIA, BYTES),
    Metric("mig_bar1_used_bytes", "A MIG instance's mapped BAR1.", NVIDIA, BYTES, _INSTANCE),
    Metric("mig_bar1_total_bytes", "A MIG instance's BAR1.", NVIDIA, BYTES, _INSTANCE),
    Metric("mig_bar1_free_bytes", "A MIG instance's unmapped BAR1.", NVIDIA, BYTES, _INSTANCE),
    Metric("power_instant_watts", "Power draw, not averaged over a second.", NVIDIA, WATTS),
    Metric("power_limit_min_watts", "Lowest power limit that can be set.", NVIDIA, WATTS),
    Metric("power_limit_max_watts", "Highest power limit that can be set.",
           NVIDIA, POWER_LIMIT),
    Metric("power_limit_default_watts", "Power limit after a reset.", NVIDIA, POWER_LIMIT),
    Metric("video_clock_hertz", "The video engines' clock.", NVIDIA, HERTZ),
    Metric("video_clock_max_hertz", "The video engines' highest clock.", NVIDIA, HERTZ),
    Metric("application_clock_hertz", "The clock that applications are set to run at.",
           NVIDIA, HERTZ, {"clock": ("graphics", "memory")}),
    Metric("persistence_enabled", "1 while persistence mode is on.", NVIDIA, FLAG),
    Metric("compute_mode", "Who may compute: 0 all, 2 nobody, 3 one process.",
           NVIDIA, Quantity(0, 3)),
    Metric("ecc_enabled", "1 if ECC is on, now or after the next reboot.",
           NVIDIA, FLAG, {"when": ("current", "pending")}),
    Metric("ecc_location_errors_total", "ECC errors in one kind of memory since the driver loaded.",
           NVIDIA, COUNT, _LOCATED),
    Metric("ecc_location_lifetime_errors_total",
           "ECC errors in one kind of memory in the card's life.", NVIDIA, COUNT, _LOCATED),
    Metric("auto_boost_enabled", "1 while clocks may boost by themselves.", NVIDIA, FLAG),
    Metric("confidential_compute_mode", "The node's confidential computing: 0 off, 1 on, "
           "2 bare-metal secure AI.", NVIDIA, CODE),
    Metric("virtualization_mode",
           "0 bare metal, 1 passthrough, 2 vGPU guest, 3 vGPU host, 4 vSGA host.", NVIDIA, CODE),
    Metric("nvlink_first_link_errors_total", "Data-link errors of link 0, before NVLink 5.",
           NVIDIA, COUNT, {"type": ("replay", "recovery", "crc")}),
    Metric("nvlink_device_packets_total", "Packets over all links, from NVLink 5 on.",
           NVIDIA, COUNT, _DIRECTION),
    Metric("nvlink_device_bytes_total", "Bytes over all links, from NVLink 5 on.",
           NVIDIA, TRAFFIC, _DIRECTION),
    Metric("nvlink_device_events_total", "Errors and recoveries of all links, from NVLink 5 on.",
           NVIDIA, COUNT, {"type": _LINK_EVENTS}),
    Metric("nvlink_device_fec_total", "The error correction's histogram, from NVLink 5 on.",
           NVIDIA, COUNT, {"bin": _numbers(FEC_BINS)}),
    Metric("nvlink_device_ber_code", "A bit error rate as NVML packs it: bits 8 to 11, times ten "
           "to the minus bits 0 to 7.", NVIDIA, COUNT, {"type": ("symbol", "effective")}),
)

READINGS = (
    Metric("utilization_ratio", "Share of time that the device ran a kernel.", ANY, RATIO,
           otlp=Convention("hw.gpu.utilization", fixed={"hw.gpu.task": "general"})),
    Metric("utilization_peak_ratio",
           "Highest utilisation that the driver sampled in the last 30 s.", NVIDIA, RATIO),
    Metric("memory_utilization_ratio",
           "Share of time that device memory was read or written.", ANY, RATIO),
    Metric("video_utilization_ratio", "Share of time that a video engine was busy.",
           NVIDIA, RATIO, {"engine": ("encoder", "decoder", "jpeg", "ofa")},
           otlp=Convention("hw.gpu.utilization", label="engine", attribute="hw.gpu.task",
                           values=_unchanged("encoder", "decoder"))),
    Metric("activity_ratio", "Activity of one unit, from GPM (Hopper and newer).",
           NVIDIA, RATIO, _UNIT),
    Metric("memory_used_bytes", "Device memory that is allocated.", ANY, BYTES,
           otlp=Convention("hw.gpu.memory.usage", "updowncounter")),
    Metric("memory_total_bytes", "Device memory that is installed.", ANY, BYTES,
           otlp=Convention("hw.gpu.memory.limit", "updowncounter")),
    Metric("memory_reserved_bytes",
           "Device memory that the driver and firmware keep.", NVIDIA, BYTES),
    Metric("temperature_celsius", "Temperature.", ANY, CELSIUS, _SENSOR,
           otlp=Convention("hw.temperature")),
    Metric("temperature_limit_celsius",
           "Temperature at which the device protects itself.", ANY, CELSIUS, _LIMIT,
           otlp=Convention("hw.temperature.limit", label="limit", attribute="hw.limit_type",
                           values={"slowdown": "high.degraded", "critical": "high.degraded",
                                   "shutdown": "high.critical"})),
    Metric("temperature_margin_celsius",
           "Degrees left before slowdown (T.Limit; Ada and newer).", NVIDIA, MARGIN),
    Metric("temperature_margin_limit_celsius",
           "Margin at which the device protects itself.", NVIDIA, MARGIN, _LIMIT),
    Metric("fan_speed_ratio", "Intended fan speed. It can exceed 1.",
           NVIDIA, Quantity(0, 2, Unit.RATIO)),
    Metric("power_watts", "Power draw.", ANY, WATTS, otlp=Convention("hw.power", fixed=_IS_GPU)),
    Metric("power_peak_watts",
           "Highest power that the driver sampled in the last 30 s.", NVIDIA, WATTS),
    Metric("power_limit_watts", "Power limit in force.", ANY, POWER_LIMIT),
    Metric("power_limit_requested_watts", "Power limit that software has set.",
           NVIDIA, POWER_LIMIT),
    Metric("energy_joules_total", "Energy used since the driver loaded.", ANY, JOULES,
           otlp=Convention("hw.energy", "counter", _IS_GPU)),
    Metric("clock_hertz", "Clock frequency.", ANY, HERTZ, _CLOCK),
    Metric("clock_max_hertz", "Highest clock frequency.", ANY, HERTZ, _CLOCK),
    Metric("performance_state", "P-state, from 0 (fastest) to 15.", NVIDIA, Quantity(0, 15)),
    Metric("throttle_active", "1 while a reason holds the clocks down.",
           NVIDIA, FLAG, {"reason": THROTTLE_REASONS}),
    Metric("throttle_mask", "NVML's bit mask of throttle reasons, including unnamed ones.",
           NVIDIA, Quantity(0, 2**53)),
    Metric("throttle_seconds_total", "Time that a reason held the clocks down. Reasons overlap.",
           NVIDIA, SECONDS, {"reason": _THROTTLED}),
    Metric("ecc_errors_total", "ECC errors since the driver loaded.", ANY, COUNT, _TYPE,
           watched=True,
           otlp=Convention("hw.errors", "counter", _IS_GPU, unit="{error}", label="type",
                           attribute="error.type", values=_unchanged(*ECC_TYPES))),
    Metric("ecc_lifetime_errors_total", "ECC errors in the card's life.", NVIDIA, COUNT, _TYPE),
    Metric("ecc_block_errors_total", "ECC errors in one block since the driver loaded.",
           HYGON, COUNT, {"block": ECC_BLOCKS, **_TYPE}),
    Metric("ecc_sram_threshold_exceeded",
           "1 once SRAM errors have passed NVIDIA's limit for replacement.", NVIDIA, FLAG,
           watched=True),
    Metric("remapped_rows", "Memory rows remapped, by the error's type.", NVIDIA, ROWS, _TYPE),
    Metric("row_remap_pending", "1 while a row remap waits for a reset.", NVIDIA, FLAG,
           watched=True),
    Metric("row_remap_failed", "1 once a row remap has failed.", NVIDIA, FLAG, watched=True),
    Metric("retired_pages", "Memory pages retired, by the error's type.", NVIDIA, ROWS, _TYPE,
           watched=True),
    Metric("page_retirement_pending", "1 while a retirement waits for a reset.", NVIDIA, FLAG,
           watched=True),
    Metric("memory_unrepairable",
           "1 once the driver finds memory that it cannot repair.", NVIDIA, FLAG, watched=True),
    Metric("repair_pending", "1 while a repair of this part waits for a reset.",
           NVIDIA, FLAG, {"part": ("channel", "tpc", "bank")}, watched=True),
    Metric("inforom_corrupt", "1 while the InfoROM fails its checksum.", NVIDIA, FLAG,
           watched=True),
    Metric("reset_required", "1 while some call is answered with \"reset required\".",
           NVIDIA, FLAG),
    Metric("confidential_compute_ready",
           "With confidential computing on, 1 once the GPUs accept work.", NVIDIA, FLAG),
    Metric("bad_pages", "Bad memory pages.", HYGON, ROWS, {"status": PAGE_STATUSES}, watched=True),
    Metric("recovery_action",
           "What the driver asks for: 0 nothing, 1 reset, 2 reboot, 3 drain P2P, "
           "4 drain and reset, 5 recover the IMEX domain, 6 reset the PCIe bus, "
           "7 reboot the system.", NVIDIA, Quantity(0, 2**16)),
    Metric("pcie_link_generation", "PCIe generation. It may drop when idle.", ANY, GENERATION),
    Metric("pcie_link_max_generation", "Highest PCIe generation.", ANY, GENERATION),
    Metric("pcie_link_width", "PCIe lanes in use. They may drop when idle.", ANY, LANES,
           watched=True),
    Metric("pcie_link_max_width", "Most PCIe lanes possible.", ANY, LANES),
    Metric("pcie_replays_total", "PCIe replays.", watched=True),
    Metric("pcie_bytes_total",
           "PCIe traffic since the agent opened the device, from GPM (Hopper and newer).",
           NVIDIA, TRAFFIC, _DIRECTION,
           otlp=Convention("hw.gpu.io", "counter", label="direction",
                           attribute="network.io.direction", values=_unchanged(*DIRECTIONS))),
    Metric("pcie_throughput_bytes_per_second",
           "PCIe traffic: GPM's average, or before Hopper a 20 ms sample. On a DCU an upper "
           "bound, packets times the largest packet.", ANY, PCIE_RATE, _DIRECTION),
    Metric("nvlink_up", "1 while an NVLink is active.", NVIDIA, FLAG, _LINK, watched=True),
    Metric("nvlink_asleep", "1 while an idle NVLink sleeps to save power, and otherwise absent.",
           NVIDIA, FLAG, _LINK),
    Metric("nvlink_bytes_total", "NVLink traffic.", NVIDIA, TRAFFIC, {**_LINK, **_DIRECTION}),
    Metric("nvlink_errors_total", "NVLink errors.",
           NVIDIA, COUNT, {**_LINK, "type": _LINK_ERRORS}),
    Metric("nvlink_throughput_bytes_per_second",
           "Traffic on all NVLinks, from GPM (Hopper and newer).", NVIDIA, NVLINK_RATE, _DIRECTION),
    Metric("nvlink_device_errors_total", "Errors on all NVLinks, by the older counters.",
           NVIDIA, COUNT, {"type": ("crc_flit", "crc_data", "replay", "recovery")}),
    Metric("fabric_state",
           "NVLink fabric registration: 1 not started, 2 in progress, 3 completed.",
           NVIDIA, Quantity(1, 255), watched=True),
    Metric("fabric_status", "NVML's code for a completed registration; 0 is success.",
           NVIDIA, Quantity(0, 2**16), watched=True),
    Metric("fabric_health", "1 healthy, 2 unhealthy, 3 limited capacity.", NVIDIA, Quantity(1, 255),
           watched=True),
    Metric("hylink_state", "A HyLink's state as the driver gives it; 0 is down or unused.",
           HYGON, CODE, _LINK, watched=True),
    Metric("hylink_error_status",
           "HyLink errors since anyone last asked: 0 none, 1 one, 2 several.",
           HYGON, Quantity(0, 2)),
    Metric("hylink_errors_total",
           "HyLink errors since the agent opened the device. Several at once count as 2.", HYGON),
    Metric("mig_enabled", "1 while MIG is on.", NVIDIA, FLAG),
    Metric("mig_memory_used_bytes", "A MIG instance's allocated memory.",
           NVIDIA, BYTES, _INSTANCE),
    Metric("mig_memory_total_bytes", "A MIG instance's memory.", NVIDIA, BYTES, _INSTANCE),
    Metric("mig_memory_reserved_bytes", "What the driver keeps of a MIG instance's memory.",
           NVIDIA, BYTES, _INSTANCE),
    Metric("mig_activity_ratio", "Activity of one unit of a MIG instance (Hopper and newer).",
           NVIDIA, RATIO, {**_INSTANCE, **_UNIT}),
    Metric("compute_units", "A DCU's compute units.", HYGON, Quantity(1, 4096)),
    Metric("unassigned_compute_units", "Compute units that no vDCU has.",
           HYGON, Quantity(0, 4096)),
    Metric("unassigned_memory_bytes", "Memory that no vDCU has.", HYGON, BYTES),
    Metric("vdcu_utilization_ratio", "Share of time that a vDCU was busy.", HYGON, RATIO, _VDCU),
    Metric("vdcu_memory_used_bytes", "A vDCU's allocated memory.", HYGON, BYTES, _VDCU),
    Metric("vdcu_memory_total_bytes", "A vDCU's memory.", HYGON, BYTES, _VDCU),
    Metric("vdcu_compute_units", "A vDCU's compute units.", HYGON, Quantity(0, 4096), _VDCU),
    Metric("readings_dropped_total", "Impossible values that were dropped."),
    Metric("read_errors_total", "Driver calls that failed, other than as not supported."),
    *EXTRA_READINGS,
)

WATCHED = frozenset(metric.name for metric in READINGS if metric.watched)

DEVICE_INFO = Metric("device_info", "The device's identity.",
                     labels=_open("model", "pci", "serial", "driver"))
DEVICE_UP = Metric(
    "device_up", "0 once the device fails to answer, or a call to it takes over three intervals.")
SAMPLE_AGE = Metric("sample_age_seconds", "Time since the device last gave readings.", ANY, SECONDS)
MIG_INFO = Metric("mig_info", "A MIG device's identity.", NVIDIA,
                  labels=_open("gpu_instance", "compute_instance", "profile", "mig_uuid"))
DEVICE_METRICS = (DEVICE_INFO, DEVICE_UP, SAMPLE_AGE, MIG_INFO)

PROCESS_MEMORY = Metric("process_memory_used_bytes", "Device memory that a process holds.",
                        ANY, BYTES, labels=_open("pid", "gpu_instance"))
PROCESS_UTILIZATION = Metric("process_utilization_ratio",
                             "Share of time that a process ran a kernel. Absent under MIG, and "
                             "for an MPS client whose work is credited to the server.",
                             NVIDIA, RATIO, labels=_open("pid"))
PROCESS_OCCUPANCY = Metric("process_occupancy_ratio",
                           "Share of compute units that a process occupies.",
                           HYGON, RATIO, labels=_open("pid"))
PROCESS_METRICS = (PROCESS_MEMORY, PROCESS_UTILIZATION, PROCESS_OCCUPANCY)

DEVICE_HEALTH = Metric("device_health", "1 for the device's present state, else 0.",
                       labels={"state": ("healthy", "degraded", "failed", "unknown")},
                       otlp=Convention("hw.status", "updowncounter", _IS_GPU, unit="1",
                                       label="state", attribute="hw.state",
                                       values={"healthy": "ok",
                                               **_unchanged("degraded", "failed", "unknown")}))
FAULT_ACTIVE = Metric("fault_active",
                      "1 while a fault is active. Only a drill has `drill`. A fault on a part that "
                      "is not an accelerator has `component` and `component_kind` instead of a "
                      "device's labels.",
                      labels={"reason": (), "drill": ("true",),
                              "severity": ("degraded", "failed"),
                              "action": ("none", "inspect", "reset", "reboot", "replace"),
                              **_open("component", "component_kind")})
FAULT_SILENCED = Metric("fault_silenced",
                        "1 for a fault that a silence or maintenance has made a notice. It has the "
                        "labels that `fault_active` would have.", labels=FAULT_ACTIVE.labels)
STRAGGLER = Metric("straggler", "1 while the device lags its equally loaded siblings.",
                   labels={"reason": ("power", "thermal", "clock", "hot")})
XIDS = Metric("xids_total", "Xids of any code in this boot; 0 from the start.")
XID_ERRORS = Metric("xid_errors_total", "Xids of one code.", labels=_open("xid"))
SXID_ERRORS = Metric("sxid_errors_total", "NVSwitch errors of one code.", NVIDIA,
                     labels=_open("pci", "sxid"))
DCU_EVENTS = Metric("dcu_events_total", "Notifications from the DCU's driver.", HYGON,
                    labels={"event": ("vm_fault", "thermal_throttle", "pre_reset", "post_reset")})
HEALTH_METRICS = (DEVICE_HEALTH, FAULT_ACTIVE, FAULT_SILENCED, STRAGGLER, XIDS, XID_ERRORS,
                  SXID_ERRORS, DCU_EVENTS)

_WORKLOAD = _open("workload_namespace", "workload_pod", "workload_container")
ALLOCATION_INFO = Metric(
    "allocation_info",
    "1 for each device that a container holds. An id that fits no device has `device_id`.",
    labels={**_WORKLOAD, **_open("claim", "gpu_instance", "vdcu", "device_id")})
WORKLOAD_MEMORY = Metric("workload_memory_used_bytes",
                         "Device memory that the container's processes hold.",
                         ANY, BYTES, _WORKLOAD)
WORKLOAD_UTILIZATION = Metric("workload_utilization_ratio",
                              "The container's utilisation, as a share of the whole device.",
                              ANY, RATIO, _WORKLOAD)
WORKLOAD_ALLOCATED = Metric("workload_allocated_seconds_total",
                            "Time that the container held the device, times its share of it.",
                            ANY, SECONDS, _WORKLOAD)
WORKLOAD_BUSY = Metric("workload_busy_seconds_total",
                       "Time that the container held the device, times its utilisation.",
                       ANY, SECONDS, _WORKLOAD)
WORKLOAD_ENERGY = Metric("workload_energy_joules_total",
                         "The container's part of the device's energy.", ANY, JOULES, _WORKLOAD)
WORKLOAD_METRICS = (ALLOCATION_INFO, WORKLOAD_MEMORY, WORKLOAD_UTILIZATION, WORKLOAD_ALLOCATED,
                    WORKLOAD_BUSY, WORKLOAD_ENERGY)

_CLASS = {"class": tuple(IncidentClass)}
_GRAVITY = {"severity": ("degraded", "failed"), "action": tuple(Action)}
INCIDENTS = Metric("incidents_total",
                   "Incidents that have begun on this node. It is 0 from the start, and is kept "
                   "across reboots. Drills, notices and silenced faults do not count.",
                   labels=_CLASS)
INCIDENT_INFO = Metric("incident_info",
                       "When an incident began, in Unix time, with its cause and the gravest "
                       "severity and action that it has had. It stays for an hour after the end. "
                       "`device` is the cause's PCI slot. `common` marks cards that fell off the "
                       "bus together.",
                       ANY, COUNT,
                       {**_open("incident", "reason"), **_CLASS, **_GRAVITY,
                        **_open("uuid", "serial", "vendor", "gpu", "device", "component",
                                "component_kind"), "common": ("true",)})
INCIDENT_ACTIVE = Metric("incident_active",
                         "1 while an incident has a fault that is neither cleared nor silenced, "
                         "with its present severity and action.",
                         labels={**_open("incident"), **_GRAVITY})
INCIDENT_END = Metric("incident_end_timestamp_seconds",
                      "When an incident ended: its faults had cleared, and its card had passed "
                      "the checks or been replaced.", ANY, UNIX_TIME, _open("incident"))
INCIDENT_EVIDENCE = Metric("incident_evidence_info",
                           "What an incident's cause means, and what showed it.",
                           labels=_open("incident", "summary", "evidence"))
INCIDENT_WORKLOAD = Metric("incident_workload_info", "1 for each container that an incident hit.",
                           labels={**_open("incident"), **_WORKLOAD})
INCIDENTS_PENDING = Metric("incidents_pending",
                           "New incidents that have no series yet, as they may still turn out to "
                           "be part of another.")
INCIDENT_METRICS = (INCIDENTS, INCIDENT_INFO, INCIDENT_ACTIVE, INCIDENT_END, INCIDENT_EVIDENCE,
                    INCIDENT_WORKLOAD, INCIDENTS_PENDING)

_DRY_RUN = {"dry_run": ("true", "false")}
_COMPONENT = {"component": ("driver", "toolkit", "cuda", "plugin")}
VALIDATION_STATE = Metric("validation_state", "1 for the node's present state, else 0.",
                          labels={"state": ("pending", "passed", "failed")})
VALIDATION_AWAITED = Metric("validation_awaited",
                            "1 until validation passes. The labels say what it waits for, and "
                            "which taint stays on the node meanwhile.",
                            labels=_open("check", "what", "taint"))
UNKNOWN_OVERDUE = Metric("unknown_overdue",
                         "1 once a device's health has been unknown for longer than "
                         "`health.startup_grace`.")
QUARANTINE_MODE = Metric("quarantine_mode",
                         "The mode in force: the more cautious of the agent's and the fleet's.",
                         labels={"mode": ("enforce", "observe", "off")})
QUARANTINE_APPLIED = Metric("quarantine_applied", "1 while the node or a device is quarantined.",
                            labels=_DRY_RUN)
QUARANTINE_BY_DEVICE = Metric("quarantine_by_device",
                              "1 while only the failed devices are quarantined, by "
                              "DeviceTaintRules, and the node's others take work.",
                              labels=_DRY_RUN)
QUARANTINE_WITHHELD = Metric("quarantine_withheld", "1 while a failed node goes untainted.",
                             labels={**_DRY_RUN,
                                     "cause": ("budget", "network", "unchecked", "override")})
QUARANTINE_CAP = Metric("quarantine_budget_nodes",
                        "How many nodes may be quarantined at once. Present only while this node "
                        "needs one of those slots.")
POOL_CAP = Metric("quarantine_pool_budget_nodes",
                  "The same for the node's entry of `pools`, if that has a budget of its own.",
                  labels=_open("pool"))
POOL_FULL = Metric("quarantine_pool_budget_full",
                   "1 while the pool's budget, and not the fleet's, withholds the taint.",
                   labels=_open("pool"))
OPERATOR_READY = Metric("operator_ready", "1 while the GPU Operator's readiness file is there.",
                        NVIDIA, labels=_COMPONENT)
OPERATOR_ENABLED = Metric("operator_enabled",
                          "1 if the Node's labels let the GPU Operator run this component.",
                          NVIDIA, labels=_COMPONENT)
OPERATOR_READY_TIME = Metric("operator_ready_timestamp_seconds",
                             "When the GPU Operator's readiness file was written.",
                             NVIDIA, UNIX_TIME, labels=_COMPONENT)
DRIVER_TOLERATES = Metric("driver_tolerates_taint",
                          "1 if the driver's DaemonSet tolerates the `unhealthy` taint, else 0.",
                          NVIDIA, labels=_open("daemon_set"))
NODE_CAPACITY = Metric("node_capacity_devices", "Devices that device plugins offer.",
                       labels=_open("resource"))
PCI_DEVICES = Metric("pci_devices", "Accelerators on the PCI bus.", labels=_open("vendor"))
MAINTENANCE = Metric("maintenance", "1 from `gpuward maintenance start` until its end.")
SILENCE_ACTIVE = Metric("silence_active",
                        "1 while a silence lasts. An empty `reason` or `subject` stands for any.",
                        labels=_open("reason", "subject", "uuid"))
SILENCE_END = Metric("silence_end_timestamp_seconds", "When a silence ends.",
                     ANY, UNIX_TIME, labels=_open("reason", "subject", "uuid"))
RULE_UP = Metric("rule_up", "0 while a rule's command hangs, floods or cannot tell.",
                 labels=_open("reason"))
POOL_INFO = Metric("pool_info", "The entry of `pools` that is in force.", labels=_open("pool"))
SETTINGS_UP = Metric("settings_up", "0 while the settings file has an edit that is not in force.")
REPAIR_PHASE = Metric("repair_phase", "1 for the phase and the rung that a repair is at.",
                      labels=_open("phase", "rung"))
REPAIR_WAITING = Metric("repair_waiting", "1 while a repair waits, with what for.",
                        labels=_open("cause"))
REPAIR_STOPPED = Metric("repair_stopped", "1 while a repair has stopped and needs a person.",
                        labels=_open("cause"))
REPAIR_START = Metric("repair_start_timestamp_seconds", "When the present repair began.",
                      ANY, UNIX_TIME)
REPAIR_DRY_RUN = Metric("repair_dry_run", "1 while a repair only says what it would do.")
REPLACEMENT_NEEDED = Metric("repair_replacement_needed",
                            "1 once nothing on the node can mend it, else 0.")
REPAIR_ACTS = Metric("repair_acts_total",
                     "Pods evicted, resets and reboots. It is kept across reboots.",
                     labels={"act": ("evict", "reset", "reboot")})
REPAIR_OUTCOMES = Metric("repair_outcomes_total", "How repairs ended. It is kept across reboots.",
                         labels={"outcome": ("repaired", "handed-over", "stopped")})
REPAIR_METRICS = (REPAIR_PHASE, REPAIR_WAITING, REPAIR_STOPPED, REPAIR_START, REPAIR_DRY_RUN,
                  REPLACEMENT_NEEDED, REPAIR_ACTS, REPAIR_OUTCOMES)
NODE_METRICS = (MAINTENANCE, SILENCE_ACTIVE, SILENCE_END, RULE_UP, POOL_INFO, SETTINGS_UP,
                VALIDATION_STATE, VALIDATION_AWAITED, UNKNOWN_OVERDUE, QUARANTINE_MODE,
                QUARANTINE_APPLIED, QUARANTINE_BY_DEVICE,
                QUARANTINE_WITHHELD, QUARANTINE_CAP, POOL_CAP, POOL_FULL,
                OPERATOR_READY, OPERATOR_ENABLED, OPERATOR_READY_TIME, DRIVER_TOLERATES,
                NODE_CAPACITY, PCI_DEVICES, *REPAIR_METRICS)

# A MIG instance's results have the label `mig_uuid` beside its GPU's.
_TESTED = _open("mig_uuid")
LOAD_TEST_RUNNING = Metric("load_test_running", "1 while the agent's own load test is on the "
                           "device, or copies to it. Its readings are then no job's.")
LOAD_TEST_RESULT = Metric("load_test_result", "1 for the result of the last load test, else 0.",
                          labels={**_TESTED,
                                  "result": ("passed", "slow", "failed", "could-not-test")})
LOAD_TEST_TIME = Metric("load_test_timestamp_seconds", "When that test ended.",
                        ANY, UNIX_TIME, _TESTED)
LOAD_TEST_WRONG = Metric("load_test_wrong_results", "How many of its words and results were "
                         "wrong. Absent if it checked none.", labels=_TESTED)
LOAD_TEST_MEMORY = Metric("load_test_memory_covered_bytes", "The memory that it covered.",
                          ANY, BYTES, _TESTED)
LOAD_TEST_SMS = Metric("load_test_sms_covered", "The SMs that it covered.", NVIDIA, labels=_TESTED)
LOAD_TEST_BANDWIDTH = Metric("load_test_bandwidth_bytes_per_second",
                             "Its speed in the parts `memory`, `host-link` and `peer`.",
                             ANY, NVLINK_RATE, _open("mig_uuid", "part", "peer"))
LOAD_TEST_OPERATIONS = Metric("load_test_operations_per_second",
                              "Its speed in each number format. It is not the device's peak.",
                              NVIDIA, labels=_open("mig_uuid", "part"))
LOAD_TEST_METRICS = (LOAD_TEST_RUNNING, LOAD_TEST_RESULT, LOAD_TEST_TIME, LOAD_TEST_WRONG,
                     LOAD_TEST_MEMORY, LOAD_TEST_SMS, LOAD_TEST_BANDWIDTH, LOAD_TEST_OPERATIONS)

# An RDMA port's series have the labels `device` and `port`, and a bond's members `member` too.
RDMA_INFO = Metric("rdma_port_info", "An RDMA port. A `rail` carries the accelerators' traffic.",
                   labels=_open("device", "port", "member", "pci", "link_layer", "rail"))
RDMA_UP = Metric("rdma_port_up", "1 while the port is active, else 0.",
                 labels=_open("device", "port", "member"))
RDMA_EXPECTED = Metric("rdma_port_expected", "1 if the port must be up, and so is judged, else 0.",
                       labels=_open("device", "port", "member"))
RDMA_RATE = Metric("rdma_rate_bytes_per_second", "The speed of an active port's link.",
                   ANY, NVLINK_RATE, _open("device", "port", "member"))
RDMA_BYTES = Metric("rdma_bytes_total", "RDMA traffic, as the port counts it.", ANY, TRAFFIC,
                    {**_open("device", "port"), "direction": ("transmit", "receive")})
RDMA_ERRORS = Metric("rdma_errors_total",
                     "The port's error counters, by the kernel's names. A stuck one is absent.",
                     labels=_open("device", "port", "member", "kind"))
RDMA_WAIT = Metric("rdma_transmit_wait_ticks_total",
                   "Ticks in which the port had data to send and could not, as in congestion.",
                   labels=_open("device", "port"))
RDMA_AFFINITY = Metric("rdma_affinity_info",
                       "The port shares a PCIe switch with the accelerator at this `pci` address.",
                       labels=_open("device", "port", "member", "vendor", "gpu", "uuid", "pci"))
RDMA_READABLE = Metric("rdma_readable", "0 while a read of any RDMA device fails or hangs. Absent "
                       "on a node that has none.")
PCIE_ERRORS = Metric("pcie_path_errors_total",
                     "PCIe errors that the kernel has counted at one function on the path of an "
                     "accelerator or a rail.",
                     labels={**_open("pci"), "kind": ("corrected", "nonfatal", "fatal")})
HOST_MEMORY_ERRORS = Metric("host_memory_errors_total",
                            "Errors of the host's memory, by EDAC's memory controller.",
                            labels={**_open("controller"), "kind": ("corrected", "uncorrected")})
FABRIC_MANAGER_UP = Metric("fabric_manager_up", "1 while Fabric Manager runs. Absent on a node "
                           "that needs none.", NVIDIA)
HOST_METRICS = (RDMA_INFO, RDMA_UP, RDMA_EXPECTED, RDMA_RATE, RDMA_BYTES, RDMA_ERRORS, RDMA_WAIT,
                RDMA_AFFINITY, RDMA_READABLE, PCIE_ERRORS, HOST_MEMORY_ERRORS, FABRIC_MANAGER_UP)

BUILD_INFO = Metric("build_info", "The agent's version.", labels=_open("version"))
AGENT_START = Metric("agent_start_time_seconds", "When the agent started, in Unix time.",
                     ANY, UNIX_TIME)
AGENT_CPU = Metric("agent_cpu_seconds_total", "CPU time of the agent, without its samplers.",
                   ANY, SECONDS)
AGENT_MEMORY = Metric("agent_resident_memory_bytes", "Memory of the agent, without its samplers.",
                      ANY, BYTES)
SAMPLER_UP = Metric("sampler_up", "1 while a sampler has the vendor's library open.",
                    labels=_open("vendor"))
SAMPLER_CRASHES = Metric("sampler_crashes_total", "Sampler processes that died.",
                         labels=_open("vendor"))
READING_AGE = Metric("reading_age_seconds",
                     "Time since a reading was taken, on the vendor's device where that is "
                     "longest. Absent for one that never changes, and is read once.",
                     ANY, SECONDS, _open("vendor", "reading"))
READING_MAX_AGE = Metric("reading_max_age_seconds",
                         "How old a reading may get at the present pace, unless a call is slow.",
                         ANY, SECONDS, _open("vendor", "reading"))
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
PAUSED = Metric("paused", "1 while the agent has closed a driver's library, at the request of "
                          "an admin, a repair, the GPU Operator or a GPU passthrough.")
AGENT_METRICS = (BUILD_INFO, AGENT_START, AGENT_CPU, AGENT_MEMORY, SAMPLER_UP, SAMPLER_CRASHES,
                 READING_AGE, READING_MAX_AGE, KERNEL_LOG_UP, KERNEL_LOG_OVERRUNS, SINK_UP,
                 SINK_ERRORS, SINK_DROPPED, SINK_DROPPED_POINTS, KUBELET_UP, STATE_UP,
                 STATE_SET_ASIDE, PAUSED)
# fmt: on

# One series at one moment: its family, its labels and its value. NaN means that it is absent.
Measurement = tuple[Metric, dict[str, str], float]

# What each position in `Sample.values` holds: a reading, and the values of its labels.
SLOTS = [(metric, values) for metric in READINGS for values in product(*metric.labels.values())]
_POSITIONS = {(metric.name, *values): position for position, (metric, values) in enumerate(SLOTS)}


def slot(name: str, *label_values: str | int) -> int:
    """Where a reading lives in a device's values, as in `slot("nvlink_up", 3)`."""
    return _POSITIONS[name, *map(str, label_values)]


def labelled_slots(
    device: Device, slots: Iterable[int]
) -> Iterator[tuple[int, Metric, dict[str, str]]]:
    """Each slot's position, metric and labels.

    A MIG instance or vDCU is labelled by its id. The slots of one that is gone are left out.
    """
    ids = {"gpu_instance": device.gpu_instances, "vdcu": list(device.vdcus)}
    for position in slots:
        metric, values = SLOTS[position]
        labels = dict(zip(metric.labels, values, strict=True))
        if ids.keys().isdisjoint(labels):
            yield position, metric, labels
            continue
        parts = {name: int(labels[name]) for name in ids if name in labels}
        if all(number < len(ids[name]) for name, number in parts.items()):
            yield position, metric, labels | {name: str(ids[name][n]) for name, n in parts.items()}


def named_slots(device: Device, slots: Iterable[int]) -> Iterator[tuple[int, str]]:
    """Each slot's position, and its key in the JSON API, such as `clock_hertz{clock=sm}`."""
    for position, metric, labels in labelled_slots(device, slots):
        inner = ",".join(f"{name}={value}" for name, value in labels.items())
        yield position, f"{metric.name}{{{inner}}}" if inner else metric.name


def device_labels(device: Device) -> dict[str, str]:
    """The labels that every series of this device has."""
    index = "" if device.index == NO_INDEX else str(device.index)
    return {"vendor": device.vendor.value, "gpu": index, "uuid": device.uuid}


def component_labels(component: Component) -> dict[str, str]:
    """The labels that name a part that is not an accelerator, in place of `device_labels`."""
    return {"component": component.title, "component_kind": component.kind}
