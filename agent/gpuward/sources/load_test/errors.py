"""Why a load test cannot go on, and what the runtimes' error codes say about the card."""

# The codes of cuda.h. HIP has the same numbers for those that it shares.
OUT_OF_MEMORY = 2
ECC_UNCORRECTABLE = 214
NVLINK_UNCORRECTABLE = 220
UNSUPPORTED_PTX_VERSION = 222
PEER_ACCESS_ALREADY_ENABLED = 704

# Only these are evidence against the card. Any other could as well come from software.
HARDWARE = {ECC_UNCORRECTABLE, NVLINK_UNCORRECTABLE}
# These leave the context usable, so the other parts can still run.
HARMLESS = {OUT_OF_MEMORY, 200, 209, 218, 221, UNSUPPORTED_PTX_VERSION, 223}
# With these another copy of the library may work.
WRONG_LIBRARY = {34, 803, 804}
UNEXPLAINED = {304, 999}  # All that cuInit says of a device file that it cannot open.
MEANINGS = {
    OUT_OF_MEMORY: "out of memory",
    34: "the library is the toolkit's stub",
    46: "the device is busy or unavailable",
    100: "the runtime sees no such device",
    102: "the device has no licence",
    200: "the driver cannot use the kernels",
    209: "the driver cannot compile the kernels for this device",
    ECC_UNCORRECTABLE: "an uncorrectable ECC error",
    218: "the driver refuses the kernels' PTX",
    NVLINK_UNCORRECTABLE: "an uncorrectable NVLink error",
    221: "the driver's PTX compiler was not found",
    UNSUPPORTED_PTX_VERSION: "the driver is too old for the kernels' PTX",
    223: "compiling PTX is turned off",
    304: "a call of the operating system failed",
    700: "an illegal address",
    702: "a kernel timed out",
    715: "an illegal instruction",
    719: "a kernel failed",
    802: "the fabric is not ready",
    803: "the library does not match the kernel's driver",
    804: "the compatibility library does not support this device",
    999: "an unknown error",
}


class UntestableError(Exception):
    """The device, or one part of it, cannot be tested. That says nothing against the card."""


class InapplicableError(UntestableError):
    """There is nothing for this part to test."""


class WrongLibraryError(UntestableError):
    """This copy of the runtime is of no use, though another may be."""


class CallError(Exception):
    """A call of the runtime has failed."""

    def __init__(self, function: str, code: int) -> None:
        meaning = f": {MEANINGS[code]}" if code in MEANINGS else ""
        super().__init__(f"{function} gave error {code}{meaning}")
        self.code = code
