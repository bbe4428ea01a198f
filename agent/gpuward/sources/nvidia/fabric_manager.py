"""How Fabric Manager is set up, which decides whether an idle GPU should be in the fabric."""

import contextlib
import re
from pathlib import Path

from gpuward.sources.libraries import resolve_under
from gpuward.sources.nvidia.driver_roots import driver_roots

SETTINGS = "usr/share/nvidia/nvswitch/fabricmanager.cfg"
_MODE = re.compile(rb"^[ \t]*FABRIC_MODE[ \t]*=[ \t]*(\d+)", re.MULTILINE)
# Shared NVSwitch, and vGPU. In both, a GPU joins only once a partition that holds it is activated.
PARTITIONED_MODES = (1, 2)


def is_partitioned(host_root: Path, validations: Path) -> bool:
    """Whether GPUs join the fabric only in a partition. A driver container's settings win."""
    for root in driver_roots(host_root, validations):
        with contextlib.suppress(OSError):
            if path := resolve_under(root, SETTINGS):
                modes = _MODE.findall(path.read_bytes().removeprefix(b"\xef\xbb\xbf"))
                return bool(modes) and int(modes[-1]) in PARTITIONED_MODES
    return False
