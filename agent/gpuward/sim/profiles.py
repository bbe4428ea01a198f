"""What each simulated model reports, in its vendor's units. What is left out is not supported.

The T4, A100, H100 and GB200 have the same set of readings, and the same limits, as `nvidia-smi -q`
dumps of real nodes. The unified-memory GPU, the Jetson and the K100 are built from headers and
documentation.
"""

from typing import NamedTuple

from gpuward.model.vendors import Vendor
from gpuward.sim.state import ABSENT

MIB, GIB = 2**20, 2**30


class Part(NamedTuple):
    """A MIG instance or a vDCU to give a simulated device."""

    id: int
    profile: str
    memory: int
    compute_units: int = 0
    compute_id: int = 0


class Profile(NamedTuple):
    """One model of device, as the simulator presents it."""

    vendor: Vendor
    library: str  # Which of the simulated libraries it uses.
    name: str
    driver: str  # The driver's version.
    readings: dict[str, int]  # By the members of `sim_device` in state.h.
    throttle_counters: int = 0  # How many of NVML's counters of time throttled it has.
    parts: tuple[Part, ...] = ()
    cuda_version: int = ABSENT


# fmt: off
_GPU = {
    "pci_vendor": 0x10DE, "utilization": 87, "memory_utilization": 43,
    "encoder": 3, "decoder": 5, "jpeg": 0, "ofa": 1, "temperature": 61, "pstate": 0,
    "energy": 7_200_500_250, "throttle_reasons": 0, "recovery_action": 0,
    "pcie_width": 16, "pcie_max_width": 16, "pcie_replays": 0,
    "pcie_sent": 87_000, "pcie_received": 123_456,
    "reports_margin": 0, "has_gpm": 0, "link_count": 0, "persistence_mode": 1, "compute_mode": 0,
}
_ECC = {
    "ecc_mode": 1, "pending_ecc_mode": 1,
    "ecc_corrected": 2, "ecc_uncorrected": 0, "lifetime_corrected": 11, "lifetime_uncorrected": 0,
}
_HBM = {
    **_GPU, **_ECC, "memory_temperature": 67, "sram_threshold": 0, "mig_mode": 0,
    "remapped_corrected": 1, "remapped_uncorrected": 0, "remap_pending": 0, "remap_failed": 0,
}
_HOPPER = {
    **_HBM, "reports_margin": 1, "has_gpm": 1, "link_count": 18,
    "pcie_generation": 5, "pcie_max_generation": 5,
    "fabric_state": 3, "fabric_status": 0, "fabric_health": 0,
    "max_temperature": 87, "slowdown_temperature": 89,
}

T4 = Profile(Vendor.NVIDIA, "nvml", "Tesla T4", "595.91.07", {
    **_GPU, **_ECC, "pci_device": 0x1EB8,
    "memory_total": 15360 * MIB, "memory_reserved": 448 * MIB, "memory_used": 9000 * MIB,
    "shutdown_temperature": 96, "slowdown_temperature": 93, "max_temperature": 85,
    "power": 58_510, "power_limit": 70_000,
    "core_clock": 1530, "max_core_clock": 1590, "memory_clock": 5000, "max_memory_clock": 5001,
    "retired_corrected": 1, "retired_uncorrected": 0, "retired_pending": 0,
    "pcie_generation": 3, "pcie_max_generation": 3,
    "bar1_total": 256 * MIB, "bar1_used": 2 * MIB, "compute_capability": 75,
    "min_power_limit": 60_000, "max_power_limit": 70_000, "default_power_limit": 70_000,
    "video_clock": 1410, "max_video_clock": 1470,
}, throttle_counters=9, cuda_version=13020)

A100 = Profile(Vendor.NVIDIA, "nvml", "NVIDIA A100-SXM4-40GB", "570.148.08", {
    **_HBM, "pci_device": 0x20B0,
    "memory_total": 40960 * MIB, "memory_reserved": 518 * MIB, "memory_used": 31000 * MIB,
    "shutdown_temperature": 92, "slowdown_temperature": 89, "max_temperature": 85,
    "max_memory_temperature": 95, "power": 312_680, "power_limit": 400_000,
    "core_clock": 1395, "max_core_clock": 1410, "memory_clock": 1215, "max_memory_clock": 1215,
    "pcie_generation": 4, "pcie_max_generation": 4, "link_count": 12, "link_version": 3,
    "bar1_total": 64 * GIB, "bar1_used": 2 * MIB, "compute_capability": 80,
    "min_power_limit": 100_000, "max_power_limit": 400_000, "default_power_limit": 400_000,
    "video_clock": 1275, "max_video_clock": 1290,
    "application_core_clock": 1095, "application_memory_clock": 1215,
}, throttle_counters=6, cuda_version=12080)

H100 = Profile(Vendor.NVIDIA, "nvml", "NVIDIA H100 80GB HBM3", "580.105.08", {
    **_HOPPER, "pci_device": 0x2330, "link_version": 4, "shutdown_temperature": 95,
    "memory_total": 81559 * MIB, "memory_reserved": 480 * MIB, "memory_used": 64000 * MIB,
    "power": 568_570, "power_limit": 700_000, "pcie_replays": 150, "max_memory_temperature": 95,
    "core_clock": 1965, "max_core_clock": 1980, "memory_clock": 2619, "max_memory_clock": 2619,
    "bar1_total": 128 * GIB, "bar1_used": 2 * MIB, "compute_capability": 90,
    "min_power_limit": 200_000, "max_power_limit": 700_000, "default_power_limit": 700_000,
    "video_clock": 1530, "max_video_clock": 1545,
    "application_core_clock": 1980, "application_memory_clock": 2619,
}, throttle_counters=9, cuda_version=13000)

H100_MIG = H100._replace(
    readings={**H100.readings, "mig_mode": 1},
    parts=tuple(Part(instance, "1g.10gb", 9984 * MIB) for instance in range(7, 14)),
)

A100_MIG = A100._replace(
    readings={**A100.readings, "mig_mode": 1},
    parts=(Part(1, "3g.20gb", 20096 * MIB), Part(5, "2g.10gb", 9984 * MIB)),
)

GB200 = Profile(Vendor.NVIDIA, "nvml", "NVIDIA GB200", "580.173.02", {
    **_HOPPER, "pci_device": 0x2941, "link_version": 5, "shutdown_temperature": 92,
    "memory_total": 189471 * MIB, "memory_reserved": 742 * MIB, "memory_used": 150000 * MIB,
    "power": 965_930, "power_limit": 1_200_000, "fabric_health": 1, "hides_limits": 1,
    "core_clock": 2047, "max_core_clock": 2062, "memory_clock": 3996, "max_memory_clock": 3996,
    "bar1_total": 256 * GIB, "bar1_used": 2 * MIB, "compute_capability": 100,
    "min_power_limit": 200_000, "max_power_limit": 1_200_000, "default_power_limit": 1_200_000,
    "video_clock": 1875, "max_video_clock": 1890,
    "application_core_clock": 2062, "application_memory_clock": 3996,
}, throttle_counters=9, cuda_version=13000)

UNIFIED = Profile(Vendor.NVIDIA, "nvml", "NVIDIA GB10", "580.95.05", {
    **_GPU, "pci_device": 0x2E12, "power": 41_250, "core_clock": 2405, "max_core_clock": 3003,
    "pcie_generation": 1, "pcie_max_generation": 1, "pcie_width": 1,
    "pcie_sent": ABSENT, "pcie_received": ABSENT,
})

JETSON = Profile(Vendor.NVIDIA, "nvml", "Orin (nvgpu)", "540.4.0", {
    "pci_vendor": 0x10DE, "hides_pci": 1, "reports_margin": 0, "has_gpm": 0, "link_count": 0,
})

K100_V2 = Profile(Vendor.HYGON, "rsmi_v2", "K100_AI", "6.3.8", {
    "pci_vendor": 0x1D94, "pci_device": 0x6210, "utilization": 76, "memory_utilization": 38,
    "memory_total": 64 * GIB, "memory_used": 41 * GIB,
    "temperature": 58_000, "hotspot_temperature": 66_500, "memory_temperature": 62_000,
    "slowdown_temperature": 100_000, "max_memory_temperature": 95_000,
    "shutdown_temperature": 105_000,
    "power": 243_000_000, "power_limit": 350_000_000, "energy": 90_000_000_000,
    "core_clock": 1_270_000_000, "max_core_clock": 1_400_000_000,
    "memory_clock": 875_000_000, "max_memory_clock": 875_000_000,
    "ecc_corrected": 3, "ecc_uncorrected": 0,
    "retired_uncorrected": 0, "retired_pending": 0, "unreservable_pages": 0,
    "pcie_generation": 4, "pcie_max_generation": 5, "pcie_width": 16, "pcie_max_width": 16,
    "pcie_replays": 0, "pcie_sent": 40_000, "pcie_received": 90_000,
    "compute_units": 120, "link_error": 0, "link_count": 0,
})
# fmt: on

K100 = K100_V2._replace(library="rsmi_v7", readings={**K100_V2.readings, "link_count": 3})
K100_VDCU = K100._replace(parts=(Part(0, "", 16 * GIB, 30), Part(1, "", 32 * GIB, 60)))

PROFILES = {
    "t4": T4,
    "a100": A100,
    "a100-mig": A100_MIG,
    "h100": H100,
    "h100-mig": H100_MIG,
    "gb200": GB200,
    "unified": UNIFIED,
    "jetson": JETSON,
    "k100": K100,
    "k100-v2": K100_V2,
    "k100-vdcu": K100_VDCU,
}
