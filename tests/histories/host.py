"""The host around a machine's cards as it really is: its NICs, memory and services."""

from collections import Counter
from dataclasses import dataclass

from gpuward.health.debounce import Evidence
from gpuward.health.observations import Findings
from gpuward.model.host import HostScan, MemoryErrors, PcieHop, PciePath
from gpuward.model.rdma import LinkState, RdmaScan
from gpuward.model.rules import Rule, component_of_rule
from tests.support.host_bench import NDR, Nic

LANES = 16
SCRATCH = Rule("scratch-gone", command=("check",), fault={"severity": "failed"})


@dataclass(eq=False)
class Trouble:
    """Something that is really wrong. It must give its `reason` within `deadline` seconds."""

    reason: str
    nic: Nic | None
    deadline: float = 0
    visible_since: float | None = None
    cycles_late: int = 0
    was_caught: bool = False
    is_sure: bool = True  # False once the only evidence of it has been lost.
    is_mended: bool = False  # One that passes by itself is so from the start.


class Host:
    """Its rails, one port that has never had a cable, and a management NIC."""

    def __init__(self, rails, name):
        self.rails = [Nic(n, f"0001:{n + 1:02x}:00.0", guid=f"{name}{n}") for n in range(rails)]
        self.spare = Nic(20, "0001:20:00.0")
        self.management = Nic(21, "0001:21:00.0", is_rail=False, link_layer="Ethernet")
        self.unplugged, self.narrow, self.unreadable = {self.spare}, set(), set()
        self.switch, self.uncorrected, self.fatal = LinkState.ACTIVE, 0, Counter()
        self.has_scratch = self.check_answers = self.fabric_manager_runs = True

    @property
    def nics(self):
        return [*self.rails, self.spare, self.management]

    def boot(self):
        self.uncorrected, self.fatal = 0, Counter()
        self.follow()
        for nic in self.nics:
            nic.is_listed = nic.is_on_the_bus = True
            nic.outages = nic.symbol_errors = 0

    def follow(self):
        """Each link takes the state that its cable and the switch allow."""
        for nic in self.nics:
            state = self.switch if nic.port.is_rail else LinkState.ACTIVE
            state = LinkState.DOWN if nic in self.unplugged else state
            nic.outages += nic.state is LinkState.ACTIVE and state is LinkState.DOWN
            nic.state = state

    def mend(self):
        self.unplugged, self.narrow = {self.spare}, set()
        self.has_scratch = self.fabric_manager_runs = True
        for nic in self.rails:
            nic.rate = NDR
        self.follow()

    def rdma_scan(self):
        listed = [nic for nic in self.nics if nic.is_listed and nic.is_on_the_bus]
        return RdmaScan(
            tuple(nic.blank if nic in self.unreadable else nic.reading for nic in listed),
            frozenset(nic.port.nic for nic in self.nics if not nic.is_on_the_bus),
        )

    def _hop(self, nic):
        width = LANES >> (nic in self.narrow)
        return PcieHop(nic.port.nic, "nic", width, LANES, fatal=self.fatal[nic])

    def host_scan(self):
        return HostScan(
            tuple(PciePath((self._hop(nic),)) for nic in self.nics if nic.is_on_the_bus),
            (MemoryErrors("mc0", uncorrected=self.uncorrected),),
            expects_fabric_manager=True,
            fabric_manager_runs=self.fabric_manager_runs,
        )

    def scratch_check(self):
        finding = not self.has_scratch and Evidence("it is not mounted")
        by_reason = {SCRATCH.reason: finding if self.check_answers else None}
        return Findings(SCRATCH.reason, {component_of_rule(SCRATCH.reason): by_reason})
