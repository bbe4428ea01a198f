"""What each return code of NVML and of ROCm SMI says about a device.

The codes are those of nvml.h and rocm_smi.h. Any other code is `UNRECOGNISED`, and so is every code
but 0 of a library that has no table here.
"""

from enum import StrEnum
from typing import NamedTuple

from gpuward.model.vendors import Vendor


class Meaning(StrEnum):
    """A class of return codes, from least to most serious. A cycle reports its most serious."""

    SUCCESS = "success"
    UNSUPPORTED = "unsupported"  # An answer: the device has no such reading.
    TRANSIENT = "transient"  # Busy, not ready, or short of something on the host.
    NO_ACCESS = "no-access"  # Permissions, device files, or a library of the wrong version.
    UNRECOGNISED = "unrecognised"
    ERROR = "error"  # Either the device or the driver is in trouble, and it does not say which.
    BROKEN = "broken"  # The driver blames the device.
    RESET_REQUIRED = "reset-required"
    LOST = "lost"


NO_PERMISSION = 4  # In both libraries.


class ReturnCode(NamedTuple):
    """One return code: its name in the library's header, and what it says about the device."""

    name: str
    meaning: Meaning


def _by_code(names: dict[Meaning, dict[int, str]]) -> dict[int, ReturnCode]:
    return {
        code: ReturnCode(name, meaning)
        for meaning, codes in names.items()
        for code, name in codes.items()
    }


# fmt: off
NVML_CODES = _by_code({
    Meaning.SUCCESS: {0: "SUCCESS"},
    # Drivers refuse a sensor, link or field that they lack in any of these ways.
    Meaning.UNSUPPORTED: {
        2: "INVALID_ARGUMENT", 3: "NOT_SUPPORTED", 13: "FUNCTION_NOT_FOUND",
        22: "VGPU_ECC_NOT_SUPPORTED", 24: "FREQ_NOT_SUPPORTED",
        25: "ARGUMENT_VERSION_MISMATCH", 26: "DEPRECATED", 30: "RESET_TYPE_NOT_SUPPORTED",
    },
    Meaning.TRANSIENT: {
        5: "ALREADY_INITIALIZED", 6: "NOT_FOUND", 7: "INSUFFICIENT_SIZE", 19: "IN_USE",
        20: "MEMORY", 21: "NO_DATA", 23: "INSUFFICIENT_RESOURCES", 27: "NOT_READY",
        29: "INVALID_STATE",
    },
    Meaning.NO_ACCESS: {
        1: "UNINITIALIZED", 4: "NO_PERMISSION", 9: "DRIVER_NOT_LOADED",
        12: "LIBRARY_NOT_FOUND", 17: "OPERATING_SYSTEM", 18: "LIB_RM_VERSION_MISMATCH",
    },
    Meaning.ERROR: {10: "TIMEOUT", 14: "CORRUPTED_INFOROM", 999: "UNKNOWN"},
    Meaning.BROKEN: {8: "INSUFFICIENT_POWER", 11: "IRQ_ISSUE", 28: "GPU_NOT_FOUND"},
    Meaning.RESET_REQUIRED: {16: "RESET_REQUIRED"},
    Meaning.LOST: {15: "GPU_IS_LOST"},
})
ROCM_SMI_CODES = _by_code({
    Meaning.SUCCESS: {0: "SUCCESS"},
    Meaning.UNSUPPORTED: {
        1: "INVALID_ARGS", 2: "NOT_SUPPORTED", 9: "NOT_YET_IMPLEMENTED", 14: "NO_DATA",
        18: "SETTING_UNAVAILABLE",
    },
    Meaning.TRANSIENT: {
        5: "OUT_OF_RESOURCES", 7: "INPUT_OUT_OF_BOUNDS", 10: "NOT_FOUND",
        11: "INSUFFICIENT_SIZE", 12: "INTERRUPT", 16: "BUSY", 17: "REFCOUNT_OVERFLOW",
    },
    Meaning.NO_ACCESS: {4: "PERMISSION", 8: "INIT_ERROR", 19: "AMDGPU_RESTART_ERR"},
    Meaning.ERROR: {
        3: "FILE_ERROR", 6: "INTERNAL_EXCEPTION", 13: "UNEXPECTED_SIZE",
        15: "UNEXPECTED_DATA", 0xFFFFFFFF: "UNKNOWN_ERROR",
    },
})
# fmt: on
_DEFAULT_CODES = _by_code({Meaning.SUCCESS: {0: "SUCCESS"}})
_BY_HEADER = {"nvml.h": NVML_CODES, "rocm_smi.h": ROCM_SMI_CODES}

RETURN_CODES = {vendor: _BY_HEADER.get(vendor.spec.header, _DEFAULT_CODES) for vendor in Vendor}


def return_code(vendor: Vendor, code: int) -> ReturnCode:
    return RETURN_CODES[vendor].get(code, ReturnCode("UNRECOGNISED", Meaning.UNRECOGNISED))
