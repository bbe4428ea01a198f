"""The parts of a node that can have faults and are not accelerators."""

import re

from msgspec import Struct

# The forms of an accelerator's `Device.key`, and the subject of the whole node.
_RESERVED = re.compile(r"[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}(\.[0-7])?|[a-z]+-\d+|node|", re.I)

# The kinds of component.
PORT, FABRIC, NIC, PCIE = "rdma-port", "rdma-fabric", "rdma-nic", "pcie-port"
MEMORY, DISK, SERVICE, RULE = "memory", "disk", "service", "rule"


class Component(Struct, frozen=True):
    """A part of the node other than an accelerator, such as a network port or a memory module."""

    kind: str  # Such as `rdma-port`. Any text, so that a later release's kinds can be read.
    id: str  # It is unique on the node, and the same after a reboot.
    vendor: str = ""  # Its maker, for people. Only accelerators have a `Vendor`.
    slot: str = ""  # Its PCI address with the function, if it has one. Components may share one.
    name: str = ""  # What people call it, such as `mlx5_0/1`, where that is not its id.
    accelerators: tuple[str, ...] = ()  # The `Device.key` of those that share its PCIe switch.

    @property
    def title(self) -> str:
        return self.name or self.id

    @property
    def subject(self) -> str:
        """What its faults are filed under: its id, unless an accelerator could be called that."""
        return f"{self.kind}@{self.id}" if _RESERVED.fullmatch(self.id) else self.id
