"""What doctor knows about each vendor beyond `Vendor.spec`: where to look, and what to advise.

A vendor with no entry here still gets every general check, with general advice.
"""

import re

from msgspec import Struct

from gpuward.cluster import dra
from gpuward.model.return_codes import NO_PERMISSION
from gpuward.model.vendors import Vendor

MISMATCH_FIX = (
    "The driver was upgraded while its old module was loaded, or two are installed. "
    "Keep one, and reboot."
)
ACCESS_FIX = (
    "Run as root or in the files' group. A pod must be privileged or be given the devices, and a "
    "container that lost them at `systemctl daemon-reload` must be restarted."
)
NVML_BLOCKED_BY_OS = 17
NVML_VERSION_MISMATCH = 18


class VendorGuide(Struct, frozen=True, kw_only=True):
    """One vendor's advice and peculiarities. The defaults turn no special handling on."""

    maker: str
    kernel_log_command: str  # It shows the driver's lines.
    install_driver: str
    install_library: str
    create_files_command: str = "`udevadm trigger`"  # It creates missing device files.
    fixes_by_error: dict[int | None, str] = {}  # By the library's return code.
    library_has_driver_version: bool = False  # In its file name, as in libx.so.580.105.08.
    needs_render_nodes: bool = False  # /dev/dri/renderD*
    dra_drivers: str = ""  # A pattern for the names of the DRA drivers that offer its devices.
    lists_parts_late: bool = False  # A device's parts show only some cycles after the device.


_GUIDES = {
    Vendor.NVIDIA: VendorGuide(
        maker="NVIDIA",
        kernel_log_command="`dmesg | grep NVRM`",
        install_driver="Install NVIDIA's driver for the running kernel and run `modprobe nvidia`. "
        "Secure Boot refuses an unsigned module. Under the GPU Operator, read the log of this "
        "node's nvidia-driver-daemonset pod.",
        install_library="Install the driver's user-space libraries. In a container, mount the "
        "host's files and set host.root; or set nvidia.library.",
        create_files_command="`nvidia-smi`",
        fixes_by_error={
            NO_PERMISSION: ACCESS_FIX,
            NVML_BLOCKED_BY_OS: ACCESS_FIX,
            NVML_VERSION_MISMATCH: MISMATCH_FIX,
        },
        library_has_driver_version=True,
        # NVIDIA's other DRA driver offers IMEX channels, and may run beside the device plugin.
        dra_drivers=re.escape(dra.GPU_DRIVER),
    ),
    Vendor.HYGON: VendorGuide(
        maker="Hygon",
        kernel_log_command="`dmesg | grep -E 'hyd?cu'`",
        install_driver="Install Hygon's DCU driver for the running kernel, and reboot.",
        install_library="Install HyHAL, which comes with Hygon's driver, at /opt/hyhal. In a "
        "container, mount the host's files and set host.root; or set dcu.library.",
        fixes_by_error={NO_PERMISSION: ACCESS_FIX},
        needs_render_nodes=True,
        dra_drivers=r".*hygon\.com",
        lists_parts_late=True,
    ),
}


def guide_for(vendor: Vendor) -> VendorGuide:
    return _GUIDES.get(vendor) or _general_guide(vendor)


def _general_guide(vendor: Vendor) -> VendorGuide:
    spec = vendor.spec
    setting = f"; or set {spec.library_setting}" if spec.library_setting else ""
    return VendorGuide(
        maker=vendor.value,
        kernel_log_command=f"`dmesg | grep -E '{'|'.join(spec.modules)}'`",
        install_driver=f"Install the {spec.noun}s' driver for the running kernel, and reboot.",
        install_library=f"Install {spec.library}. In a container, mount the host's files and set "
        f"host.root{setting}.",
    )
