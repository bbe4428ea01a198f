"""Readings of the host around the accelerators: their PCIe paths, and its memory."""

from msgspec import Struct


def rise_of(before: int | None, count: int | None) -> int:
    """A counter that has fallen was reset, which says nothing of what happened meanwhile."""
    return 0 if before is None or count is None else max(count - before, 0)


class PcieHop(Struct, frozen=True):
    """One PCI function on a path. None stands for a reading that the kernel does not give."""

    address: str
    model: str = ""  # Its vendor's and device's ids.
    # Only for a NIC and for a switch's upstream port. An accelerator's driver reports its own link.
    width: int | None = None
    max_width: int | None = None
    # The totals of PCIe's advanced error reporting (AER).
    corrected: int | None = None
    nonfatal: int | None = None
    fatal: int | None = None


class PciePath(Struct, frozen=True):
    """An accelerator or a NIC, and then each bridge from there up to the root port."""

    hops: tuple[PcieHop, ...]


class MemoryErrors(Struct, frozen=True):
    """The errors that EDAC has counted for one memory controller or module."""

    id: str  # Such as `mc0` or `mc0/dimm3`.
    label: str = ""  # What is printed on the board.
    corrected: int | None = None
    uncorrected: int | None = None


class HostScan(Struct, frozen=True):
    """One look at the host. It is reported in each round, even if it is empty."""

    paths: tuple[PciePath, ...] = ()  # Of every accelerator, and of every remembered port's NIC.
    memory: tuple[MemoryErrors, ...] = ()
    expects_fabric_manager: bool = False
    fabric_manager_runs: bool | None = None  # None where the host's processes cannot be seen.


class HostRecord(Struct, frozen=True, omit_defaults=True):
    """What is stored of the host."""

    # These outlive a reboot. Both are by a hop's address and model.
    widest: dict[str, int] = {}
    accepted_widths: dict[str, int] = {}  # Narrow links that an operator has called normal.
    # These last for one boot.
    counts: dict[str, int] = {}  # Uncorrected errors that are already reported, by counter.
    # By the address of an accelerator or a NIC, every address on its path.
    paths: dict[str, tuple[str, ...]] = {}

    def after_reboot(self) -> "HostRecord":
        return HostRecord(self.widest, self.accepted_widths)
