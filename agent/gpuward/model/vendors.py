"""The vendors, each with all that the rest of the program needs to know about it.

A new vendor is one more member of `Vendor`, and the module that its `backend` names.
"""

from enum import StrEnum

from msgspec import Struct

from gpuward.model.signals import Kind


class VendorSpec(Struct, frozen=True, kw_only=True):
    """One vendor's description. The defaults are for a vendor that has no such thing."""

    noun: str  # What one of its devices is called, as in "GPU 3".
    library: str  # What its management library is called.
    # The module that finds and reads that library: see `gpuward.sources.vendors`.
    backend: str
    pci_id: int  # Its PCI vendor id.
    modules: tuple[str, ...]  # Its kernel module, under each name that it has had.
    # The kernel drivers whose cards its library can read. If empty, all but those for passthrough.
    pci_drivers: tuple[str, ...] = ()
    control_file: str = ""  # The file in /dev that all its devices share.
    numbered_file: str = ""  # Each device has a file in /dev: this name, then its minor number.
    shared_files: tuple[str, ...] = ()  # Whoever opens one of these in /dev holds every device.
    # The setting that holds the library's path, `auto` or `none`. With none, it is always `auto`.
    library_setting: str = ""
    resources: str = ""  # A pattern for the names under which device plugins offer its devices.
    part_label: str = ""  # The metric label that names one part of a partitioned device.
    event_kind: Kind | None = None  # The kind of signal that its library's events become.
    reason_prefixes: tuple[str, ...] = ()  # How the reasons of its own faults begin.
    reset_command: str = ""  # It resets the device {card}, which is a UUID or a PCI address.
    header: str = ""  # The C header whose return codes its library gives: see `return_codes`.
    has_extra_readings: bool = False  # Its backend reads more when an output asks for that.


class Vendor(StrEnum):
    """A maker of accelerators. Its value is public, as the label `vendor`."""

    spec: VendorSpec

    def __new__(cls, name: str, spec: VendorSpec) -> "Vendor":
        member = str.__new__(cls, name)
        member._value_ = name
        member.spec = spec
        return member

    @classmethod
    def of_reason(cls, reason: str) -> "Vendor | None":
        """The only vendor whose devices can have this fault. None if any device can."""
        prefix = reason.partition("-")[0]
        return next((vendor for vendor in cls if prefix in vendor.spec.reason_prefixes), None)

    NVIDIA = (
        "nvidia",
        VendorSpec(
            noun="GPU",
            library="NVML",
            backend="gpuward.sources.nvidia",
            pci_id=0x10DE,
            modules=("nvidia",),
            pci_drivers=("nvidia", "nvgpu"),
            control_file="nvidiactl",
            numbered_file="nvidia",
            library_setting="nvidia.library",
            # HAMi also counts memory and cores, and NVIDIA's other resources are network cards.
            resources=r"nvidia\.com/(?!gpumem|gpucores)(?:v?gpu|mig-).*",
            part_label="gpu_instance",
            event_kind=Kind.XID,
            reason_prefixes=("xid", "sxid"),
            reset_command="nvidia-smi --gpu-reset -i {card}",
            header="nvml.h",
            has_extra_readings=True,
        ),
    )
    HYGON = (
        "hygon",
        VendorSpec(
            noun="DCU",
            library="HyHAL",
            backend="gpuward.sources.dcu",
            pci_id=0x1D94,
            modules=("hycu", "hydcu"),
            control_file="kfd",
            shared_files=("kfd", "mkfd"),
            library_setting="dcu.library",
            resources=r"hygon\.com/(?!.*(?:cores|mem)$).+",
            part_label="vdcu",
            event_kind=Kind.DCU_EVENT,
            reason_prefixes=("dcu",),
            header="rocm_smi.h",
        ),
    )
