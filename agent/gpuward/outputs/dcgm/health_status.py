"""gpuward's verdict on a GPU, in the terms of DCGM's health watches.

The value is our severity. The watch and the error code are those under which DCGM reports the same
trouble, or the nearest that it has.
"""

from collections.abc import Iterable
from typing import NamedTuple

from gpuward.model.faults import Fault, Severity
from gpuward.model.readings import Sample

PASS = 0
RESULTS = {Severity.DEGRADED: 10, Severity.FAILED: 20}
# ALL is no sum of the others. It has the troubles that belong to no one part.
WATCHES = (
    *("PCIE", "NVLINK", "PMU", "MCU", "MEM", "SM"),
    *("INFOROM", "THERMAL", "POWER", "DRIVER", "ALL"),
)


class Error(NamedTuple):
    """DCGM's code, after `DCGM_FR_`, and the severity and category that it gives that code."""

    code: str
    severity: str
    category: str


_OK = Error("OK", "NONE", "NONE")
_XID = Error("XID_ERROR", "TRIAGE", "SOFTWARE_XID")
_UNKNOWN = Error("UNKNOWN", "UNKNOWN", "NONE")
_MEMORY, _NVLINK, _OTHER = "HARDWARE_MEMORY", "HARDWARE_NVLINK", "HARDWARE_OTHER"

# fmt: off
_REASONS = {
    "xid-79 device-lost": ("ALL", Error("FALLEN_OFF_BUS", "ISOLATE", _OTHER)),
    "xid-94": ("ALL", Error("CONTAINED_ERROR", "MONITOR", "SOFTWARE_XID")),
    "xid-95": ("ALL", Error("UNCONTAINED_ERROR", "ISOLATE", "SOFTWARE_XID")),

    "ecc-uncorrected": ("MEM", Error("VOLATILE_DBE_DETECTED", "ISOLATE", _MEMORY)),
    "xid-63 page-retirement-pending": ("MEM", Error("PENDING_PAGE_RETIREMENTS", "RESET", _MEMORY)),
    "row-remap-pending repair-pending": ("MEM", Error("PENDING_ROW_REMAP", "RESET", _MEMORY)),
    "xid-64 row-remap-failed": ("MEM", Error("ROW_REMAP_FAILURE", "RESET", _MEMORY)),
    "remapped-rows-limit": ("MEM", Error("UNCORRECTABLE_ROW_REMAP_LIMIT", "TRIAGE", _MEMORY)),
    "retired-pages-limit": ("MEM", Error("RETIRED_PAGES_LIMIT", "ISOLATE", _MEMORY)),
    "memory-unrepairable": ("MEM", Error("FAULTY_MEMORY", "ISOLATE", _MEMORY)),
    "sram-threshold": ("MEM", Error("SRAM_THRESHOLD", "ISOLATE", _MEMORY)),
    "xid-31 xid-32 xid-43": ("MEM", _XID),
    "inforom-corrupt": ("INFOROM", Error("CORRUPT_INFOROM", "TRIAGE", _OTHER)),

    "pcie-replays": ("PCIE", Error("PCI_REPLAY_RATE", "ISOLATE", "HARDWARE_PCIE")),
    "pcie-width pcie-width-limited": ("PCIE", Error("PCIE_WIDTH", "CONFIG", "HARDWARE_PCIE")),
    "pcie-fatal": ("PCIE", _UNKNOWN),
    "xid-38 xid-39 xid-42": ("PCIE", _XID),

    "nvlink-down nvlink-detection": ("NVLINK", Error("NVLINK_DOWN", "TRIAGE", _NVLINK)),
    "nvlink-errors": ("NVLINK", Error("NVLINK_ERROR_THRESHOLD", "ISOLATE", _NVLINK)),
    "fabric-failed": ("NVLINK", Error("FABRIC_PROBE_STATE", "MONITOR", _NVLINK)),
    "fabric-limited": ("NVLINK", Error("FIELD_VIOLATION", "ISOLATE", _OTHER)),
    "xid-67 xid-73 xid-121 xid-137": ("NVLINK", _XID),

    "thermal-slowdown":
        ("THERMAL", Error("CLOCK_THROTTLE_THERMAL", "MONITOR", "HARDWARE_THERMAL")),
    "xid-61 xid-62": ("THERMAL", _XID),
    "power-brake": ("POWER", Error("CLOCK_THROTTLE_POWER", "MONITOR", "HARDWARE_POWER")),
    "xid-54 xid-56 xid-58 xid-78": ("POWER", _XID),

    "recovery-reset recovery-bus-reset": ("DRIVER", Error("GPU_RECOVERY_RESET", "RESET", _OTHER)),
    "recovery-reboot recovery-system-reboot":
        ("DRIVER", Error("GPU_RECOVERY_REBOOT", "ISOLATE", _OTHER)),
    "recovery-drain-p2p": ("DRIVER", Error("GPU_RECOVERY_DRAIN_P2P", "RESET", _OTHER)),
    "recovery-drain-and-reset": ("DRIVER", Error("GPU_RECOVERY_DRAIN_RESET", "RESET", _OTHER)),
    "recovery-imex recovery-unknown": ("DRIVER", _UNKNOWN),
}
# fmt: on
BY_REASON = {reason: found for reasons, found in _REASONS.items() for reason in reasons.split()}


def _filed_under(fault: Fault) -> tuple[str, Error]:
    otherwise = _XID if fault.reason.startswith("xid-") else _UNKNOWN
    return BY_REASON.get(fault.reason, ("ALL", otherwise))


def health_status(
    sample: Sample, faults: Iterable[Fault], *, is_vetted: bool
) -> list[tuple[dict[str, str], float]]:
    """A series for each watch. Until the GPU answers and its checks have run, none passes."""
    device = sample.device
    results: dict[str, tuple[Error, int]] = {}
    if sample.up and is_vetted:
        results = dict.fromkeys(WATCHES, (_OK, PASS))
    for fault in faults:
        # These series have no label that could mark a drill.
        if fault.subject != device.key or fault.uuid not in ("", device.uuid) or fault.drill:
            continue
        watch, error = _filed_under(fault)
        _, so_far = results.get(watch, (_OK, PASS))
        if RESULTS[fault.severity] > so_far:  # Of equals the oldest stays, as the likely cause.
            results[watch] = error, RESULTS[fault.severity]
    return [(_labels(watch, error), result) for watch, (error, result) in results.items()]


def _labels(watch: str, error: Error) -> dict[str, str]:
    return {
        "health_watch": watch,
        "health_error_code": f"DCGM_FR_{error.code}",
        "health_error_severity": error.severity,
        "health_error_category": error.category,
    }
