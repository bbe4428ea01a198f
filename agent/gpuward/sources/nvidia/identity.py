"""What NVML's answers about a GPU's identity mean."""

import re
from typing import Any

import pynvml

from gpuward.model.devices import pci_address

# In DCGM's spelling.
BRANDS = {
    pynvml.NVML_BRAND_QUADRO: "Quadro",
    pynvml.NVML_BRAND_TESLA: "Tesla",
    pynvml.NVML_BRAND_NVS: "NVS",
    pynvml.NVML_BRAND_GRID: "Grid",
    pynvml.NVML_BRAND_GEFORCE: "GeForce",
    pynvml.NVML_BRAND_TITAN: "Titan",
    pynvml.NVML_BRAND_NVIDIA_VAPPS: "NVIDIA Virtual Applications",
    pynvml.NVML_BRAND_NVIDIA_VPC: "NVIDIA Virtual PC",
    pynvml.NVML_BRAND_NVIDIA_VCS: "NVIDIA Virtual Compute Server",
    pynvml.NVML_BRAND_NVIDIA_VWS: "NVIDIA RTX Virtual Workstation",
    pynvml.NVML_BRAND_NVIDIA_CLOUD_GAMING: "NVIDIA vGaming",
    pynvml.NVML_BRAND_QUADRO_RTX: "Quadro RTX",
    pynvml.NVML_BRAND_NVIDIA_RTX: "NVIDIA RTX",
    pynvml.NVML_BRAND_NVIDIA: "NVIDIA",
    pynvml.NVML_BRAND_GEFORCE_RTX: "GeForce RTX",
    pynvml.NVML_BRAND_TITAN_RTX: "Titan RTX",
}
# A vGPU is named after its profile, as in "GRID A100-4C" or "NVIDIA A10-24Q".
VGPU_MODEL = re.compile(r"-\d+[ABCQ]$")
PCI_DEVICES_A_BUS = 32


def address_in(pci: Any) -> str:
    """The address in an nvmlPciInfo_t. Empty for the all-ones of a hidden NVSwitch, or for none."""
    if pci is None or pci.device >= PCI_DEVICES_A_BUS:
        return ""
    function = str(pci.busId).rpartition(".")[2][:1]
    return pci_address(pci.domain, pci.bus, pci.device, int(function) if function.isdigit() else 0)


def is_vgpu_guest(virtualization_mode: int | None, model: str) -> bool:
    """A whole card under the vGPU driver has licensable features too, but computes without them."""
    if virtualization_mode is None:
        return bool(VGPU_MODEL.search(model))
    return bool(virtualization_mode == pynvml.NVML_GPU_VIRTUALIZATION_MODE_VGPU)
