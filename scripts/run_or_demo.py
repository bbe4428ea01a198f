"""`make run`: the agent if this machine has accelerators, else the demo."""

import os
import sys
from pathlib import Path

from gpuward.sources.host.pci import PciBus

# Containers and WSL can have the device files but not see the PCI bus.
DEVICE_FILES = ("/dev/nvidiactl", "/dev/mkfd", "/dev/dxg")

found = [function.address for function in PciBus(Path("/sys")).scan() or ()]
found = found or [name for name in DEVICE_FILES if Path(name).exists()]
if found:
    print(f"This machine has accelerators ({', '.join(found)}): running the agent on them.")
else:
    print("This machine has no NVIDIA GPU or Hygon DCU: running the demo, on simulated ones.")
sys.stdout.flush()
command = "run" if found else "demo"
os.execv(sys.executable, [sys.executable, "-m", "gpuward", command, *sys.argv[1:]])
