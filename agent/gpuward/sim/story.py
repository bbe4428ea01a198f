"""The demo's node, and what happens to it."""

import asyncio
import itertools
from collections.abc import Callable
from pathlib import Path

from gpuward.model.vendors import Vendor
from gpuward.sim.node import SimulatedNode
from gpuward.sim.state import Fault

GPUS, DCUS = 4, 2
CRASHING_JOB, VICTIM = 0, 2
ROUNDS_PER_CARD = 3


def build_node(folder: Path) -> SimulatedNode:
    node = SimulatedNode(folder)
    node.add("h100", GPUS)
    node.add("k100-vdcu", DCUS)
    node.set_in_motion()
    return node


def introduction(url: str) -> str:
    return f"""\
gpuward demo: all devices here are SIMULATED ({GPUS} NVIDIA H100, {DCUS} Hygon K100).
No hardware and no cluster is touched, and the state is thrown away. Ctrl-C stops it.

  Page:     {url}/
  Metrics:  {url}/metrics
  Try:      gpuward status --watch --url {url}

In 10 s GPU {VICTIM} is lost, and 15 s later it comes back. That repeats every minute.
"""


async def play(node: SimulatedNode, say: Callable[[str], None]) -> None:
    gpus = node.drivers[Vendor.NVIDIA]
    for round_number in itertools.count(1):
        await asyncio.sleep(5)
        say(f"demo: a job crashes on GPU {CRASHING_JOB} (Xid 31). It is counted, and is no fault.")
        node.xid(CRASHING_JOB, 31)
        await asyncio.sleep(5)
        say(f"demo: GPU {VICTIM} is lost. In a cluster, its node would now be tainted.")
        gpus.set_fault(VICTIM, Fault.LOST)
        await asyncio.sleep(15)
        if round_number % ROUNDS_PER_CARD == 0:
            say(f"demo: GPU {VICTIM} has been lost three times, and stays out. It is replaced.")
            gpus.replace_card(VICTIM, generation=round_number)
        else:
            say(f"demo: GPU {VICTIM} answers again, so its fault will clear.")
        gpus.set_fault(VICTIM, Fault.NONE)
        await asyncio.sleep(35)
