"""What a load test measures on a device, and what health makes of that."""

from enum import StrEnum

from msgspec import Struct

from gpuward.model.vendors import Vendor

LOST_COPIES = "copies do not arrive at all: check the host's IOMMU and ACS settings"


class Result(StrEnum):
    """How a device's load test ended. One that could not run is neither a pass nor a fault."""

    PASSED = "passed"
    SLOW = "slow"
    FAILED = "failed"
    COULD_NOT_TEST = "could-not-test"


class PartGroup(StrEnum):
    """Which parts to run. Cards share their links, so only `CARD` can run on several at once."""

    ALL = "all"
    CARD = "card"  # Memory and arithmetic.
    LINKS = "links"  # The host link and the peers.


class Target(Struct, frozen=True, kw_only=True):
    """One GPU, MIG instance or DCU to test."""

    vendor: Vendor
    uuid: str  # `GPU-…`, `MIG-…` or a DCU's.
    pci: str
    peers: tuple["Target", ...] = ()  # The idle devices that it may copy to.
    group: PartGroup = PartGroup.ALL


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

    @property
    def has_failed(self) -> bool:
        """It found wrong bits, or the driver reported a hardware error."""
        return bool(self.wrong or self.evidence)


class Measured(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """All that one run on one target found, before it is judged."""

    target: Target
    parts: tuple[Part, ...] = ()
    error: str = ""  # Why it did not run to its end. The parts that it had finished still count.
    seconds: float = 0
    memory_bytes: int = 0  # This and `sms` are what the device has, not what was covered.
    sms: int = 0
    shares_host_memory: bool = False  # It has no memory of its own, so only a little is tested.


class Hindrance(StrEnum):
    """What kept a test from starting, or called it off."""

    HELD = "held"  # A pod has the device.
    BUSY = "busy"  # A process runs on it.
    SCHEDULABLE = "schedulable"  # A pod could be given it.
    KUBELET = "kubelet"  # The kubelet does not say who has it.
    PAUSED = "paused"
    UNSEEN = "unseen"  # It does not answer, or another card has taken its place.
    NO_INSTANCE = "no-instance"  # It is in MIG mode, and has no instance.
    STOPPED = "stopped"  # Whoever wanted the test no longer does.


class Outcome(Struct, frozen=True, kw_only=True):
    """The judged test of one GPU, MIG instance or DCU. It is stored, and public as it is."""

    uuid: str
    name: str
    subject: str
    card: str  # The card's UUID, which for a MIG instance is not `uuid`.
    result: Result
    detail: str = ""  # Why it has not passed or, if it has, what was left out.
    hindrance: Hindrance | None = None
    time: float = 0  # When it ended, in Unix time.
    seconds: float = 0
    wrong_results: int = 0
    memory_bytes: int = 0
    memory_covered_bytes: int = 0
    sms: int = 0
    sms_covered: int = 0
    parts: tuple[Part, ...] = ()

    @property
    def coverage(self) -> str:
        ran = [part for part in self.parts if not part.skipped]
        peers = sum(bool(part.peer) for part in ran)
        memory = f"{self.memory_covered_bytes / 2**30:.3g} of {self.memory_bytes / 2**30:.3g} GiB"
        words = [
            memory if self.memory_covered_bytes else "",
            f"{self.sms_covered} of {self.sms} SMs" if self.sms_covered else "",
            *(part.name for part in ran if not part.peer and part.name != "memory"),
            f"{peers} peer{'' if peers == 1 else 's'}" if peers else "",
        ]
        return ", ".join(filter(None, words))

    @property
    def summary(self) -> str:
        why = f": {self.detail.rstrip('.')}" if self.detail else ""
        return f"{self.result}{why}." + (f" Covered {self.coverage}." if self.coverage else "")


def latest_of(outcomes: tuple[Outcome, ...]) -> list[Outcome]:
    """The last of a card's outcomes, or that of each of its MIG instances."""
    return list({outcome.uuid: outcome for outcome in outcomes}.values())


class Request(Struct, frozen=True, kw_only=True):
    """How far a `gpuward loadtest` has come."""

    id: str
    seconds: float
    step: str = "waiting for another load test to end"  # For people.
    devices: list[Outcome] | None = None  # None until it has ended.
    libraries: dict[str, str] = {}  # The agent's settings that name them, by key.
    is_forgotten: bool = False  # The agent has restarted since it began.


class LoadRecord(Struct, frozen=True, omit_defaults=True):
    """What a card's record keeps of its load tests."""

    outcomes: tuple[Outcome, ...] = ()  # The last with each result, oldest first.
    speeds: dict[str, tuple[float, ...]] = {}  # Its first good ones, by part and conditions.
    slow: frozenset[tuple[str, str]] = frozenset()  # The UUID and part of each that is slow now.


class Proof(Struct, frozen=True, omit_defaults=True):
    """How the load test that validation asks of one device has gone."""

    card: str = ""  # Its UUID.
    tries: int = 0
    result: Result | None = None  # None from the start of a try until its end.
    detail: str = ""  # That of the last try that ended.
    at: float = 0  # The uptime at which it did.
    is_grave: bool = False  # It failed with a fault that takes a device out of use.
    is_waived: bool = False  # The device may pass whatever the result.
