"""The folders that NVIDIA's driver can be installed under, each laid out like a system's /."""

import re
from pathlib import Path

from gpuward.sources.libraries import folder_under

OPERATOR_DRIVER_ROOT = "/run/nvidia/driver"
_DRIVER_ROOT = re.compile(r"""^NVIDIA_DRIVER_ROOT=["']?(/[^"'\0\n]*)""", re.MULTILINE)


def stated_root(validations: Path) -> str | None:
    """Where on the host the GPU Operator found the driver, from the shell script that it leaves."""
    try:
        found = _DRIVER_ROOT.findall((validations / "driver-ready").read_text(errors="replace"))
    except OSError:
        return None
    return str(found[-1]).strip() if found else None


def driver_roots(host_root: Path, validations: Path) -> list[Path]:
    """The driver roots that exist now, the likeliest first. The host's / is always one."""
    folders = (stated_root(validations), OPERATOR_DRIVER_ROOT)
    found = [folder_under(host_root, folder) for folder in folders if folder]
    return [root for root in dict.fromkeys([*found, host_root]) if root]
