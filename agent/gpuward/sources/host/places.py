"""Where a function is in the PCIe tree."""

import os
import re
from typing import NamedTuple

from gpuward.sources.host.files import count_in, text_or_empty

ADDRESS = re.compile(r"[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")
TO_A_SWITCH = 2  # Functions from the top of a path to its first switch: a root port and an uplink.


class Place(NamedTuple):
    """One PCI function's place."""

    folder: str  # Under /sys/devices, where each bridge above it is a parent folder.
    bridges: tuple[str, ...]  # Their addresses, from the root port down.
    numa_node: int | None

    @property
    def address(self) -> str:
        return self.folder.rpartition("/")[2]

    def closeness(self, other: "Place") -> int:
        """How many bridges the two share, or 0 if no switch is among them."""
        shared = len(os.path.commonprefix([self.bridges, other.bridges]))  # noqa: RUF071
        # A virtual machine may show a switch with no root port. Each of its ports has its own bus.
        is_on_another_bus = self.address.rpartition(":")[0] != other.address.rpartition(":")[0]
        return shared if shared >= TO_A_SWITCH or is_on_another_bus else 0


def place_of(link: str) -> Place:
    """`link` leads to a function's folder. It raises an OSError if there is none."""
    folder = os.path.realpath(link, strict=True)
    bridges: list[str] = []
    for name in reversed(folder.split("/")[:-1]):
        if not ADDRESS.fullmatch(name):
            break
        bridges.insert(0, name)
    return Place(folder, tuple(bridges), count_in(text_or_empty(f"{folder}/numa_node")))


def model_of(folder: str) -> str:
    """A function's vendor and device ids, as in `15b3:1021`."""
    ids = (text_or_empty(f"{folder}/{name}").removeprefix("0x") for name in ("vendor", "device"))
    return ":".join(filter(None, ids))
