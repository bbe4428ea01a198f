"""Who a device is."""

from collections.abc import Iterable

from msgspec import Struct

from gpuward.model.vendors import Vendor

MAX_DEVICES = 64
MAX_LINKS = 36
MAX_INSTANCES = 8
MAX_VDCUS = 16
# The index of a card that the driver no longer lists, once another card has taken its number.
NO_INDEX = -1


class MigDevice(Struct, frozen=True):
    gpu_instance: int
    compute_instance: int
    profile: str
    uuid: str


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
    """Text that the driver would not give is empty."""

    vendor: Vendor
    index: int
    uuid: str = ""
    model: str = ""
    pci: str = ""
    serial: str = ""
    driver: str = ""
    minor: int | None = None
    links: int = 0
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
        kind = self.vendor.spec.noun
        numbered = kind if self.index == NO_INDEX else f"{kind} {self.index}"
        return f"{numbered} ({self.pci})" if self.pci else numbered

    @property
    def gpu_instances(self) -> list[int]:
        """Memory and activity belong to a GPU instance, whose compute instances share them."""
        return sorted({mig.gpu_instance for mig in self.mig_devices})[:MAX_INSTANCES]


def pci_address(domain: int, bus: int, device: int, function: int = 0) -> str:
    return f"{domain:04x}:{bus:02x}:{device:02x}.{function:x}"


def slot_of(address: str) -> str:
    return address.partition(".")[0]


def address_of(key: str) -> str:
    """The PCI address that a `Device.key` stands for, or "" if it is none."""
    if ":" not in key:
        return ""
    return key if "." in key else f"{key}.0"


def slot_sharers(addresses: Iterable[str]) -> set[str]:
    """The addresses that are not the lowest function of their slot."""
    lowest: dict[str, str] = {}
    return {one for one in sorted(addresses) if lowest.setdefault(slot_of(one), one) != one}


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
    def is_handed_over(self) -> bool:
        """To a virtual machine, or to a driver that the vendor's library does not speak for."""
        if own := self.vendor.spec.pci_drivers:
            return self.driver not in ("", *own)
        return "vfio" in self.driver or self.driver in ("pci-stub", "pciback")

    @property
    def is_bound(self) -> bool:
        """To its vendor's driver."""
        return bool(self.driver) and not self.is_handed_over
