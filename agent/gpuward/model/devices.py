"""Who a device is."""

from enum import StrEnum

from msgspec import Struct

MAX_DEVICES = 64
MAX_LINKS = 36
MAX_INSTANCES = 8
MAX_VDCUS = 16


class Vendor(StrEnum):
    NVIDIA = "nvidia"
    HYGON = "hygon"


class MigDevice(Struct, frozen=True):
    gpu_instance: int
    compute_instance: int
    profile: str
    uuid: str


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

    @property
    def key(self) -> str:
        """What faults are filed under: the PCI slot, which is all that the kernel's lines name."""
        return slot_of(self.pci) if self.pci else f"{self.vendor}-{self.index}"

    @property
    def name(self) -> str:
        kind = "GPU" if self.vendor is Vendor.NVIDIA else "DCU"
        return f"{kind} {self.index} ({self.pci})" if self.pci else f"{kind} {self.index}"

    @property
    def gpu_instances(self) -> list[int]:
        """Memory and activity belong to a GPU instance, whose compute instances share them."""
        return sorted({mig.gpu_instance for mig in self.mig_devices})[:MAX_INSTANCES]


def pci_address(domain: int, bus: int, device: int, function: int = 0) -> str:
    return f"{domain:04x}:{bus:02x}:{device:02x}.{function:x}"


def slot_of(address: str) -> str:
    return address.partition(".")[0]


class PciFunction(Struct, frozen=True):
    """An accelerator on the PCI bus, and the kernel driver that is bound to it, if any."""

    vendor: Vendor
    address: str
    driver: str
