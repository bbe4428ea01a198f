"""DCGM_EXP_GPU_HEALTH_STATUS: gpuward's faults, in the terms of DCGM's health watches.

A watch is one subsystem of a GPU that DCGM checks. The value is our severity. The watch and the
error code are those under which DCGM reports the same trouble, or the nearest that it has.
"""

from collections.abc import Iterable
from typing import NamedTuple

from gpuward.model.components import Component
from gpuward.model.faults import Fault, Severity
from gpuward.model.metrics import component_labels
from gpuward.model.readings import Sample

PASS = 0
RESULTS = {Severity.DEGRADED: 10, Severity.FAILED: 20}
# ALL does not sum up the others. It has the errors that belong to no one subsystem.
WATCHES = (
    *("PCIE", "NVLINK", "PMU", "MCU", "MEM", "SM"),
    *("INFOROM", "THERMAL", "POWER", "DRIVER", "ALL"),
)


class DcgmError(NamedTuple):
    """One of DCGM's error codes, with the severity and category that DCGM gives it."""

    code: str  # Without `DCGM_FR_`.
    severity: str
    category: str


_OK = DcgmError("OK", "NONE", "NONE")
_XID = DcgmError("XID_ERROR", "TRIAGE", "SOFTWARE_XID")
_UNKNOWN = DcgmError("UNKNOWN", "UNKNOWN", "NONE")
_MEMORY, _NVLINK, _OTHER = "HARDWARE_MEMORY", "HARDWARE_NVLINK", "HARDWARE_OTHER"

# The watch and the error, by our faults' reasons, which are separated by spaces.
# fmt: off
_REASONS = {
    "xid-79 device-lost": ("ALL", DcgmError("FALLEN_OFF_BUS", "ISOLATE", _OTHER)),
    "xid-94": ("ALL", DcgmError("CONTAINED_ERROR", "MONITOR", "SOFTWARE_XID")),
    "xid-95": ("ALL", DcgmError("UNCONTAINED_ERROR", "ISOLATE", "SOFTWARE_XID")),

    "ecc-uncorrected": ("MEM", DcgmError("VOLATILE_DBE_DETECTED", "ISOLATE", _MEMORY)),
    "xid-63 page-retirement-pending":
        ("MEM", DcgmError("PENDING_PAGE_RETIREMENTS", "RESET", _MEMORY)),
    "row-remap-pending repair-pending": ("MEM", DcgmError("PENDING_ROW_REMAP", "RESET", _MEMORY)),
    "xid-64 row-remap-failed": ("MEM", DcgmError("ROW_REMAP_FAILURE", "RESET", _MEMORY)),
    "remapped-rows-limit": ("MEM", DcgmError("UNCORRECTABLE_ROW_REMAP_LIMIT", "TRIAGE", _MEMORY)),
    "retired-pages-limit": ("MEM", DcgmError("RETIRED_PAGES_LIMIT", "ISOLATE", _MEMORY)),
    "memory-unrepairable": ("MEM", DcgmError("FAULTY_MEMORY", "ISOLATE", _MEMORY)),
    "sram-threshold": ("MEM", DcgmError("SRAM_THRESHOLD", "ISOLATE", _MEMORY)),
    "xid-31 xid-32 xid-43": ("MEM", _XID),
    "inforom-corrupt": ("INFOROM", DcgmError("CORRUPT_INFOROM", "TRIAGE", _OTHER)),

    "pcie-replays": ("PCIE", DcgmError("PCI_REPLAY_RATE", "ISOLATE", "HARDWARE_PCIE")),
    "pcie-width pcie-width-limited": ("PCIE", DcgmError("PCIE_WIDTH", "CONFIG", "HARDWARE_PCIE")),
    "pcie-fatal": ("PCIE", _UNKNOWN),
    "xid-38 xid-39 xid-42": ("PCIE", _XID),

    "nvlink-down nvlink-detection": ("NVLINK", DcgmError("NVLINK_DOWN", "TRIAGE", _NVLINK)),
    "nvlink-errors": ("NVLINK", DcgmError("NVLINK_ERROR_THRESHOLD", "ISOLATE", _NVLINK)),
    "fabric-failed": ("NVLINK", DcgmError("FABRIC_PROBE_STATE", "MONITOR", _NVLINK)),
    "fabric-limited": ("NVLINK", DcgmError("FIELD_VIOLATION", "ISOLATE", _OTHER)),
    "xid-67 xid-73 xid-121 xid-137": ("NVLINK", _XID),

    "thermal-slowdown":
        ("THERMAL", DcgmError("CLOCK_THROTTLE_THERMAL", "MONITOR", "HARDWARE_THERMAL")),
    "xid-61 xid-62": ("THERMAL", _XID),
    "power-brake": ("POWER", DcgmError("CLOCK_THROTTLE_POWER", "MONITOR", "HARDWARE_POWER")),
    "xid-54 xid-56 xid-58 xid-78": ("POWER", _XID),

    "recovery-reset recovery-bus-reset":
        ("DRIVER", DcgmError("GPU_RECOVERY_RESET", "RESET", _OTHER)),
    "recovery-reboot recovery-system-reboot":
        ("DRIVER", DcgmError("GPU_RECOVERY_REBOOT", "ISOLATE", _OTHER)),
    "recovery-drain-p2p": ("DRIVER", DcgmError("GPU_RECOVERY_DRAIN_P2P", "RESET", _OTHER)),
    "recovery-drain-and-reset": ("DRIVER", DcgmError("GPU_RECOVERY_DRAIN_RESET", "RESET", _OTHER)),
    "recovery-imex recovery-unknown": ("DRIVER", _UNKNOWN),
}
# fmt: on
BY_REASON = {reason: found for reasons, found in _REASONS.items() for reason in reasons.split()}


def health_status(
    sample: Sample, faults: Iterable[Fault], *, is_checked: bool
) -> list[tuple[dict[str, str], float]]:
    """A GPU's series for each watch. None passes until the GPU answers and its checks have run."""
    device = sample.device
    results: dict[str, tuple[DcgmError, int]] = {}
    if sample.up and is_checked:
        results = dict.fromkeys(WATCHES, (_OK, PASS))
    results |= _worst_by_watch(
        fault for fault in faults if fault.subject == device.key and fault.uuid in ("", device.uuid)
    )
    return [(_labels(watch, error), result) for watch, (error, result) in results.items()]


def component_status(faults: Iterable[Fault]) -> list[tuple[dict[str, str], float]]:
    """The series of the parts that are not accelerators. They exist only while there is a fault."""
    by_component: dict[Component, list[Fault]] = {}
    for fault in faults:
        if fault.component:
            named = Component(fault.component.kind, fault.component.id)  # All that labels show.
            by_component.setdefault(named, []).append(fault)
    return [
        (component_labels(component) | _labels(watch, error), result)
        for component, its_faults in by_component.items()
        for watch, (error, result) in _worst_by_watch(its_faults).items()
    ]


def _worst_by_watch(faults: Iterable[Fault]) -> dict[str, tuple[DcgmError, int]]:
    results: dict[str, tuple[DcgmError, int]] = {}
    for fault in faults:
        if fault.drill:  # These series have no label that could mark it as one.
            continue
        watch, error = _watch_and_error(fault)
        _, so_far = results.get(watch, (_OK, PASS))
        if RESULTS[fault.severity] > so_far:  # Of equals the oldest stays, as the likely cause.
            results[watch] = error, RESULTS[fault.severity]
    return results


def _watch_and_error(fault: Fault) -> tuple[str, DcgmError]:
    otherwise = _XID if fault.reason.startswith("xid-") else _UNKNOWN
    return BY_REASON.get(fault.reason, ("ALL", otherwise))


def _labels(watch: str, error: DcgmError) -> dict[str, str]:
    return {
        "health_watch": watch,
        "health_error_code": f"DCGM_FR_{error.code}",
        "health_error_severity": error.severity,
        "health_error_category": error.category,
    }
