"""RDMA ports: InfiniBand, RoCE and EFA."""

from collections.abc import Iterable
from enum import StrEnum

from msgspec import Struct

from gpuward.model.components import PORT, Component

BYTES_IN_A_GIGABIT = 1e9 / 8


def rate_text(rate: float) -> str:
    return f"{rate / BYTES_IN_A_GIGABIT:g} Gb/s"


class LinkState(StrEnum):
    """Whether a port carries traffic."""

    ACTIVE = "active"
    INIT = "init"  # Its link is up, and it waits for the subnet manager.
    DOWN = "down"
    DISABLED = "disabled"  # An admin has taken its interface down.


class Port(Struct, frozen=True, omit_defaults=True):
    """One RDMA port. Each member of a bond is a port of its own."""

    nic: str  # Its PCI address. Only where sysfs gives none, the device's name.
    number: int
    device: str  # Such as `mlx5_0`. udev can change it.
    member: str = ""  # For a member of a bond, its network interface.
    link_layer: str = ""
    model: str = ""  # Ports with the same model and link layer are compared with each other.
    guid: str = ""
    is_rail: bool = False  # It carries the accelerators' traffic, and so is worth judging.
    accelerators: tuple[str, ...] = ()  # The `Device.key` of those that share its PCIe switch.

    @property
    def id(self) -> str:
        return f"{self.nic}/{self.number}"

    @property
    def name(self) -> str:
        return self.member or f"{self.device}/{self.number}"

    @property
    def component(self) -> Component:
        slot = self.nic if ":" in self.nic else ""
        return Component(PORT, self.id, slot=slot, name=self.name, accelerators=self.accelerators)

    @property
    def names(self) -> tuple[str, ...]:
        """All that it can be called: its device or its address, with or without its number."""
        owners = (self.device, self.nic)
        numbered = (f"{owner}{mark}{self.number}" for owner in owners for mark in "/:")
        return (*owners, *numbered, self.name)

    def is_among(self, names: Iterable[str] | None) -> bool:
        return not set(self.names).isdisjoint(names or ())


class PortReading(Struct, frozen=True):
    """What is known of a port now. None stands for a reading that failed, is overdue or stuck."""

    port: Port
    state: LinkState | None = None
    rate: float | None = None  # Bytes a second. Only an active port has one.
    outages: int | None = None  # The kernel's count of times that the link went down.
    symbol_errors: int | None = None


class PortCounters(Struct, frozen=True):
    """The raw totals of a port, or of a bond's member. One that is stuck or unread is left out."""

    device: str
    number: int
    member: str
    errors: dict[str, int]  # By the kernel's names.
    transmitted: int | None = None  # Bytes.
    received: int | None = None
    waited: int | None = None  # Ticks in which it had data to send, and could not.


class RdmaScan(Struct, frozen=True):
    """Every RDMA port that the host lists. It is reported in each round, even if it is empty."""

    readings: tuple[PortReading, ...] = ()
    # The `Port.nic` of each remembered port that is not listed, and whose PCI function is gone too.
    gone: frozenset[str] = frozenset()
    counters: tuple[PortCounters, ...] = ()  # Only exported. What is judged is in `readings`.


class KnownPort(Struct, frozen=True, omit_defaults=True):
    """What is stored of a port that is, or has been, worth judging. Times are uptimes."""

    port: Port
    best_rate: float = 0  # It outlives a reboot, so that damage is never taken for normal.
    was_up_last_boot: bool = False
    # These last for one boot.
    has_been_up: bool = False
    is_up: bool = False
    outages: tuple[float, ...] = ()  # When the latest few began.
    outage_count: int | None = None  # `PortReading.outages`, as last read.
    # Outages seen in the state less those seen in the counter. Most show in both, at two times.
    outage_balance: int = 0
    outage_seen: float | None = None  # When either last showed one.
    symbol_count: int | None = None
    symbol_errors: tuple[tuple[float, int], ...] = ()  # For each minute that had any, how many.
    broken: str = ""  # The driver's line that says that it has given the NIC up.

    def after_reboot(self) -> "KnownPort":
        return KnownPort(self.port, self.best_rate, was_up_last_boot=self.has_been_up)
