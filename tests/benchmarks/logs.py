"""Large amounts of kernel log: live, and replayed."""

import re
import subprocess
import time
from pathlib import Path

from gpuward.sim.node import SimulatedNode
from tests.benchmarks.exporters import running
from tests.support.agent import GPUWARD, memory_mib

STORM, GIGABYTE = 200_000, 10**9
XID = "NVRM: Xid (PCI:0000:3b:00): 95, pid=9043, Uncontained: LTC TAG (0x2, 0x1). RST: Yes"
PREFIX = "Mar  3 10:15:42 node-a7 kernel: [21584690.529862] "


def storm(folder):
    node = SimulatedNode(folder / "node")
    node.add("h100", 8)
    with running(node) as agent:
        agent.scrape()
        before = peak = memory_mib(agent.process.pid)
        began = time.monotonic()
        node.log(*[XID] * STORM)
        while agent.scrape().value("xids_total", gpu=0) < STORM:
            peak = max(peak, memory_mib(agent.process.pid))
        took = time.monotonic() - began
    yield f"A storm of {STORM} Xid lines", f"{took:.1f} s, {peak - before:.1f} MiB more"


def replay(folder):
    for one_in in (100, 1):
        other = f"{PREFIX}IPv6: ADDRCONF(NETDEV_CHANGE): cali5f2e1c9a7b3: link becomes ready\n"
        block = (f"{PREFIX}{XID}\n" + other * (one_in - 1)).encode() * (10_000 // one_in)
        with (folder / "log").open("wb") as log:
            while log.tell() < GIGABYTE:
                log.write(block)
        began = time.monotonic()
        child = subprocess.Popen(
            [*GPUWARD, "replay", "--json", folder / "log"], stdout=subprocess.DEVNULL
        )
        peak = _peak_mib_until_exit(child)
        assert child.wait() == 1
        figures = f"{time.monotonic() - began:.1f} s, {peak:.0f} MiB"
        yield f"replay --json of 1 GB, 1 line in {one_in} an Xid", figures


def _peak_mib_until_exit(child):
    """Not `ru_maxrss`, which starts at the size of the process that forked it."""
    peak, status = 0, Path(f"/proc/{child.pid}/status")
    while found := re.search(r"VmHWM:\s+(\d+)", status.read_text()):
        peak = int(found[1]) / 1024
        time.sleep(0.05)
    return peak
