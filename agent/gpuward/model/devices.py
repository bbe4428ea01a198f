"""A device's identity: its names, its parts, and its place on the PCI bus."""

from collections.abc import Iterable

from msgspec import Struct

from gpuward.model.vendors import Vendor

MAX_DEVICES = 64  # Of one vendor.
# The most NVLinks or HyLinks, MIG GPU instances and vDCUs that are read of one device.
MAX_LINKS = 36
MAX_INSTANCES = 8
MAX_VDCUS = 16
# The index of a card that the driver no longer lists, once another card has taken its number.
NO_INDEX = -1


class MigDevice(Struct, frozen=True):
    """One MIG device: a compute instance within a GPU instance."""

    gpu_instance: int
    compute_instance: int
    profile: str
    uuid: str


class DevicePart(Struct, frozen=True):
    """One part of a partitioned device that a workload can be given, whatever its vendor."""

    id: int  # As in the vendor's `part_label`. The MIG devices of one GPU instance share theirs.
    profile: str  # Its kind or size, as "1g.10gb" or "vDCU".
    uuid: str = ""


class Versions(Struct, frozen=True):
    """A GPU's further version numbers. Those that were not asked for, or not given, are empty."""

    nvml: str = ""
    cuda: int | None = None  # 12080 is 12.8.
    compute_capability: tuple[int, int] | None = None
    inforom_image: str = ""
    inforom_oem: str = ""
    inforom_ecc: str = ""
    inforom_power: str = ""


class Device(Struct, frozen=True):
    """One accelerator, as its driver describes it. Text that the driver did not give is empty."""

    vendor: Vendor
    index: int  # Its number in the vendor's library, which can change.
    uuid: str = ""
    model: str = ""
    pci: str = ""
    serial: str = ""
    driver: str = ""  # The driver's version.
    minor: int | None = None  # As in /dev/nvidia3.
    links: int = 0  # How many NVLinks or HyLinks it has.
    mig_devices: tuple[MigDevice, ...] = ()
    vdcus: tuple[int, ...] = ()
    brand: str = ""
    firmware: str = ""
    vgpu_licensed: bool | None = None
    needs_licence: bool = False  # It is a vGPU guest, which works only while it is licensed.
    # The PCI slot at the far end of each NVLink, or "" where the driver does not say.
    link_ends: tuple[str, ...] = ()
    shares_slot: bool = False  # Another device is a lower function of the same PCI slot.
    versions: Versions = Versions()

    @property
    def key(self) -> str:
        """What faults are filed under: the PCI slot, which is all that the kernel's lines name."""
        if not self.pci:
            return f"{self.vendor}-{self.index}"
        return self.pci if self.shares_slot else slot_of(self.pci)

    @property
    def name(self) -> str:
        """What messages call it, as "GPU 3 (0000:3b:00.0)"."""
        noun = self.vendor.spec.noun
        numbered = noun if self.index == NO_INDEX else f"{noun} {self.index}"
        return f"{numbered} ({self.pci})" if self.pci else numbered

    @property
    def gpu_instances(self) -> list[int]:
        """The ids of its MIG GPU instances. Compute instances share their memory and activity."""
        return sorted({mig.gpu_instance for mig in self.mig_devices})[:MAX_INSTANCES]

    @property
    def parts(self) -> list[DevicePart]:
        """Its MIG devices or vDCUs. Empty if it is not partitioned."""
        parts = [DevicePart(mig.gpu_instance, mig.profile, mig.uuid) for mig in self.mig_devices]
        return parts + [DevicePart(vdcu, "vDCU") for vdcu in self.vdcus]


def pci_address(domain: int, bus: int, device: int, function: int = 0) -> str:
    return f"{domain:04x}:{bus:02x}:{device:02x}.{function:x}"


def slot_of(address: str) -> str:
    """A PCI address without its function number."""
    return address.partition(".")[0]


def address_of(key: str) -> str:
    """The PCI address that a `Device.key` stands for, or "" if it is none."""
    if ":" not in key:
        return ""
    return key if "." in key else f"{key}.0"


def slot_sharers(addresses: Iterable[str]) -> set[str]:
    """The addresses that are not the lowest function of their slot."""
    ordered = sorted(addresses)
    lowest: dict[str, str] = {}
    for address in ordered:
        lowest.setdefault(slot_of(address), address)
    return set(ordered) - set(lowest.values())


class PciFunction(Struct, frozen=True):
    """An accelerator on the PCI bus, and the kernel driver that is bound to it, if any."""

    vendor: Vendor
    address: str
    driver: str
    shares_slot: bool = False

    @property
    def key(self) -> str:
        """As `Device.key`."""
        return self.address if self.shares_slot else slot_of(self.address)

    @property
    def is_passthrough(self) -> bool:
        """Whether it is kept for a virtual machine."""
        return "vfio" in self.driver or self.driver in ("pci-stub", "pciback")

    @property
    def is_handed_over(self) -> bool:
        """Whether a virtual machine has it, or a driver that the vendor's library cannot read."""
        if own_drivers := self.vendor.spec.pci_drivers:
            return self.driver not in ("", *own_drivers)
        return self.is_passthrough

    @property
    def is_bound(self) -> bool:
        """Whether it is bound to its vendor's own driver."""
        return bool(self.driver) and not self.is_handed_over
