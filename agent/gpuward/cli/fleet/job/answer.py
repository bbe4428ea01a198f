"""The answer about a job. `--json` prints it as it is, so its fields are public."""

from enum import StrEnum

from msgspec import Struct

from gpuward.model.vendors import Vendor


class Blame(StrEnum):
    """What a run's trouble is put down to."""

    HARDWARE = "hardware"  # A card that it held has failed, or the whole of one of its nodes has.
    POSSIBLY_HARDWARE = "possibly-hardware"  # A lesser fault, or one of the network or the host.
    CODE = "code"  # It had only the Xids that applications cause, and all was watched.
    NO_ERROR = "no-error"  # All was watched, and nothing was reported.
    UNKNOWN = "unknown"  # No fault was seen, but one could have been missed.


def device_name(vendor: str, gpu: str) -> str:
    noun = next((known.spec.noun for known in Vendor if known == vendor), "device")
    return f"{noun} {gpu}"


class Finding(Struct, frozen=True, kw_only=True):
    """A fault or an Xid on one of the job's nodes."""

    time: str
    is_time_exact: bool  # If not, it is that of the first scrape that showed it.
    node: str
    reason: str
    summary: str
    severity: str
    vendor: str = ""
    gpu: str = ""
    uuid: str = ""
    serial: str = ""
    pci: str = ""
    component: str = ""
    incident: str = ""
    evidence: str = ""
    pods: list[str] = []  # The job's own, which held the card or ran on the node.
    note: str = ""

    @property
    def part(self) -> str:
        """What it is on. Empty for the whole node."""
        return device_name(self.vendor, self.gpu) if self.gpu else self.component or self.pci

    @property
    def place(self) -> str:
        card = ", ".join(filter(None, (self.uuid, self.serial and f"serial {self.serial}")))
        return ", ".join(filter(None, (self.node, self.part))) + (f" ({card})" if card else "")


class Slow(Struct, frozen=True, kw_only=True):
    """A device or a whole node that runs clearly slower than the job's others of its model."""

    node: str
    model: str
    vendor: str = ""
    gpu: str = ""  # Empty for a node, as are the next two.
    uuid: str = ""
    serial: str = ""
    clock_hertz: float
    others_clock_hertz: float
    power_limit_watts: float | None = None
    others_power_limit_watts: float | None = None
    throttled_by: list[str] = []

    @property
    def what(self) -> str:
        return f"{device_name(self.vendor, self.gpu)} of {self.node}" if self.gpu else self.node

    @property
    def sentence(self) -> str:
        text = (
            f"{self.what} runs at {self.clock_hertz / 1e6:,.0f} MHz, against "
            f"{self.others_clock_hertz / 1e6:,.0f} MHz on the job's other "
            f"{'devices' if self.gpu else 'nodes'}."
        )
        limit, others = self.power_limit_watts, self.others_power_limit_watts
        if limit and others and round(limit) < round(others):
            text += f" It is capped at {limit:,.0f} W, and they are at {others:,.0f} W."
        if self.throttled_by:
            text += f" It is throttled by {', '.join(self.throttled_by)}."
        return text


class Speeds(Struct, frozen=True, kw_only=True):
    """How the job's busy devices compare."""

    compared: int = 0  # Those that were busy, and have another of their model that was.
    slowest_device: Slow | None = None
    slow_devices: list[Slow] = []  # The slowest first, without those of a slow node.
    slow_nodes: list[Slow] = []

    @property
    def worst(self) -> Slow | None:
        return next(iter(self.slow_nodes), self.slowest_device)


class Period(Struct, frozen=True):
    """The time of a run, or of a gap."""

    start: str | None  # None if it began before all that is known.
    end: str | None  # None while it lasts.


class Unseen(Struct, frozen=True, kw_only=True):
    """Something that could not be looked at."""

    why: str
    node: str = ""
    period: Period | None = None


class Member(Struct, frozen=True):
    """One of the job's pods."""

    name: str
    node: str
    devices: list[str]  # Their UUIDs, where those are known.
    exists: bool


class Told(Struct, frozen=True, kw_only=True):
    """What came of putting the answer on the job's pods."""

    created: int = 0
    already: int = 0
    refusal: str = ""


class Answer(Struct, frozen=True, kw_only=True):
    """All that was found about one run of a job."""

    namespace: str
    name: str
    kind: str  # Empty once its pods are gone.
    verdict: Blame
    message: str
    run: Period
    other_runs: list[Period]
    pods: list[Member]
    nodes: list[str]
    cause: Finding | None
    consequences: list[Finding]
    other_findings: list[Finding]  # Each has a `note` on why it is neither of those.
    speeds: Speeds | None  # None without Prometheus.
    unseen: list[Unseen]
    events: Told = Told()

    @property
    def is_fine(self) -> bool:
        is_slow = self.speeds and self.speeds.worst
        return self.verdict is Blame.NO_ERROR and not is_slow
