"""What a load test measures on a device, and what health makes of that."""

from enum import StrEnum

from msgspec import Struct

from gpuward.model.vendors import Vendor


class Result(StrEnum):
    """How a device's load test ended. One that could not run is neither a pass nor a fault."""

    PASSED = "passed"
    SLOW = "slow"
    FAILED = "failed"
    COULD_NOT_TEST = "could-not-test"


class Target(Struct, frozen=True, kw_only=True):
    """One GPU, MIG instance or DCU to test."""

    vendor: Vendor
    uuid: str  # `GPU-…`, `MIG-…` or a DCU's.
    pci: str
    peers: tuple["Target", ...] = ()  # The idle devices that it may copy to.


class Part(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What one part of the test found."""

    name: str  # `memory`, `host-link`, `peer`, or a number format such as `fp64` or `tensor-bf16`.
    peer: str = ""  # The UUID at the other end of a `peer` part.
    skipped: str = ""  # Why it did not run, or not to its end.
    is_inapplicable: bool = False  # The device has no such unit, so skipping it leaves no gap.
    wrong: int = 0  # How many words or results were wrong.
    evidence: str = ""  # The first of them, or the driver's report of a hardware error.
    bad_sms: tuple[int, ...] = ()  # Those that were outvoted.
    bytes_covered: int = 0
    sms_covered: int = 0
    speed: float | None = None  # Bytes or operations a second, the better of at least two tries.


class Measured(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """All that one run on one target found, before it is judged."""

    target: Target
    parts: tuple[Part, ...] = ()
    error: str = ""  # Why it did not run to its end. The parts that it had finished still count.
    seconds: float = 0
    memory_bytes: int = 0  # What the device has, as are the SMs.
    sms: int = 0
