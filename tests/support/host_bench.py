"""The bench, with made-up RDMA ports, PCIe paths and host memory around its cards."""

from msgspec.structs import replace

from gpuward.health import machine
from gpuward.model.host import HostScan, MemoryErrors, PcieHop, PciePath
from gpuward.model.rdma import LinkState, Port, PortReading, RdmaScan
from gpuward.model.signals import Kind, Signal
from tests.support.bench import Bench

NDR = 50e9


class Nic:
    """One made-up NIC with one port."""

    def __init__(self, index, address=None, accelerators=(), **traits):
        traits = {"link_layer": "InfiniBand", "model": "CX7", "is_rail": True, **traits}
        address = address or f"0000:{0x30 + index:02x}:00.0"
        self.port = Port(address, 1, f"mlx5_{index}", accelerators=accelerators, **traits)
        self.state, self.rate = LinkState.ACTIVE, NDR
        self.outages = self.symbol_errors = 0
        self.is_listed = self.is_on_the_bus = True

    def go_down(self):
        self.state = LinkState.DOWN
        if self.outages is not None:
            self.outages += 1

    def come_up(self):
        self.state = LinkState.ACTIVE

    def become(self, **changes):
        self.port = replace(self.port, **changes)

    @property
    def blank(self):
        return PortReading(self.port)

    @property
    def reading(self):
        rate = self.rate if self.state is LinkState.ACTIVE else None
        return PortReading(self.port, self.state, rate, self.outages, self.symbol_errors)


class HostBench(Bench):
    """Each card shares a PCIe switch with one NIC, and each switch has a root port of its own."""

    def __init__(self, gpus=4, **options):
        super().__init__(gpus, **options)
        self.nics = [Nic(n, accelerators=(card.key,)) for n, card in enumerate(self.cards)]
        self.hops = {}
        self.memory = MemoryErrors("mc0", corrected=0, uncorrected=0)
        self.expects_fabric_manager, self.fabric_manager_runs = False, False

    @staticmethod
    def switch(index):
        return f"0000:{0x50 + index:02x}:00.0"

    @staticmethod
    def root_port(index):
        return f"0000:00:{index + 1:02x}.0"

    def set_hop(self, address, **readings):
        self.hops[address] = replace(self.hops[address], **readings)

    def _hop(self, address, model, width=None):
        return self.hops.setdefault(address, PcieHop(address, model, width, width, 0, 0, 0))

    def _paths(self):
        for n, (card, nic) in enumerate(zip(self.cards, self.nics, strict=False)):
            above = self._hop(self.switch(n), "switch", 16), self._hop(self.root_port(n), "root")
            yield PciePath((self._hop(card.device.pci, "gpu"), *above))
            if nic.is_on_the_bus:
                yield PciePath((self._hop(nic.port.nic, "nic", 16), *above))

    def tick(self, seconds=1):
        super().tick(seconds)
        self.change(
            machine.on_rdma,
            RdmaScan(
                tuple(nic.reading for nic in self.nics if nic.is_listed and nic.is_on_the_bus),
                frozenset(nic.port.nic for nic in self.nics if not nic.is_on_the_bus),
            ),
        )
        manager = self.expects_fabric_manager, self.fabric_manager_runs
        self.change(machine.on_host, HostScan(tuple(self._paths()), (self.memory,), *manager))

    def run(self, seconds, step=5):
        return super().run(seconds, step)

    def host_line(self, reason, subject, **traits):
        self.signal(Signal(Kind.HOST, 0, subject, "a line", reason=reason, **traits))

    @property
    def found(self):
        """Each fault's reason, where people would say that it is, and its severity."""
        return sorted((one.reason, one.where, one.severity) for one in self.verdict.faults)

    @property
    def standing_notices(self):
        return sorted((notice.reason, notice.where) for notice in self.verdict.notices)
