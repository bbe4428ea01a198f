"""Simulated RDMA NICs: InfiniBand, RoCE, a bond of two RoCE ports, and EFA."""

from pathlib import Path
from typing import Literal

from gpuward.model.devices import slot_of
from gpuward.sim import files
from gpuward.sim.pcie import Function, PcieTree, Switch

# "switch-management" is the ConnectX through which an HGX B200 manages its NVSwitches.
NicKind = Literal["infiniband", "roce", "bond", "efa", "switch-management"]

CONNECTX_7, EFA, NETWORK_CLASS = (0x15B3, 0x1021), (0x1D0F, 0xEFA1), 0x020000
INTERFACE_UP, INTERFACE_DOWN = "0x1003", "0x1002"
# fmt: off
COUNTER_BITS = {
    "port_xmit_data": 64, "port_rcv_data": 64, "port_xmit_wait": 32,
    "symbol_error": 16, "port_rcv_errors": 16, "port_rcv_remote_physical_errors": 16,
    "port_rcv_switch_relay_errors": 16, "port_xmit_discards": 16, "VL15_dropped": 16,
    "link_downed": 8, "link_error_recovery": 8,
    "port_xmit_constraint_errors": 8, "port_rcv_constraint_errors": 8,
    "local_link_integrity_errors": 4, "excessive_buffer_overrun_errors": 4,
}
MLX5_COUNTERS = (
    "local_ack_timeout_err", "packet_seq_err", "out_of_sequence", "out_of_buffer",
    "rnr_nak_retry_err", "req_cqe_error", "roce_adp_retrans", "rx_write_requests", "lifespan",
)
EFA_COUNTERS = ("tx_bytes", "rx_bytes", "rx_drops", "rdma_read_wr_err", "rdma_write_wr_err")
# fmt: on


class Link:
    """One cable of a NIC, which starts up at 400 Gb/s."""

    def __init__(self, port: Path | None, interface: Path, *, is_ethernet: bool) -> None:
        """A bond's member has no `port` of its own."""
        self.port, self.interface, self._is_ethernet = port, interface, is_ethernet
        self._gigabits, self._is_up = 400.0, True
        files.write(interface, {"carrier_down_count": 0, "dev_port": 0})
        self.set_up()

    def set_up(self) -> None:
        self._is_up = True
        rate = f"{self._gigabits:g} Gb/sec (4X)"
        self._write_port({"rate": rate, "phys_state": "5: LinkUp", "state": "4: ACTIVE"})
        speed = int(self._gigabits * 1000)
        files.write(self.interface, {"speed": speed, "carrier": 1, "flags": INTERFACE_UP})

    def set_down(self) -> None:
        """As when the cable is pulled. The rate that it then shows is a filler."""
        physical = "3: Disabled" if self._is_ethernet else "2: Polling"
        self._write_port({"state": "1: DOWN", "phys_state": physical, "rate": "10 Gb/sec (4X SDR)"})
        files.write(self.interface, {"carrier": 0, "speed": -1})
        if self._is_up:
            self.flap()
        self._is_up = False

    def await_subnet_manager(self) -> None:
        self._write_port({"state": "2: INIT", "phys_state": "5: LinkUp"})

    def disable(self) -> None:
        """As `ip link set down`, which an InfiniBand port takes no notice of."""
        files.write(self.interface, {"flags": INTERFACE_DOWN})
        if self._is_ethernet:
            self.set_down()

    def flap(self, times: int = 1) -> None:
        """Outages so short that only the counters show them."""
        files.add_to(self.interface / "carrier_down_count", times)
        if self.port and not self._is_ethernet:
            files.add_to(self.port / "counters/link_downed", times, most=255)

    def set_rate(self, gigabits: float) -> None:
        self._gigabits = gigabits
        if self._is_up:
            self.set_up()

    def _write_port(self, contents: dict[str, object]) -> None:
        if self.port:
            files.write(self.port, contents)


class Nic:
    """One RDMA device with one port. A bond has two `links` and `functions`, and EFA no link."""

    def __init__(
        self, sysfs: Path, tree: PcieTree, kind: NicKind, number: int, switch: Switch | None
    ) -> None:
        self._sysfs, self.kind = sysfs, kind
        self.name = {"bond": "mlx5_bond_", "efa": "efa_"}.get(kind, "mlx5_") + str(number)
        slot, card = slot_of(tree.new_address()), tree.add_slot(switch)
        self.functions = [
            tree.add(card / f"{slot}.{n}", EFA if kind == "efa" else CONNECTX_7, NETWORK_CLASS)
            for n in range(2 if kind in ("bond", "switch-management") else 1)
        ]
        self.folder = self.function.folder / "infiniband" / self.name
        self.port = self.folder / "ports/1"
        self.links: list[Link] = []
        self.interface = ""  # The one that routes name.
        files.write(self.folder, {"node_guid": f"a088:c203:0000:{number:04x}"})
        files.link(self.folder / "device", self.function.folder)
        files.write(self.function.folder, {f"infiniband_verbs/uverbs{number}/ibdev": self.name})
        if kind == "efa":
            self._make_efa()
        else:
            self._make_connectx(number)
        self.plug()

    @property
    def function(self) -> Function:
        return self.functions[0]

    @property
    def link(self) -> Link:
        return self.links[0]

    def count(self, counter: str, amount: int) -> None:
        """Raise one of `counters` or `hw_counters`. A narrow one sticks at its maximum."""
        folder = "counters" if counter in COUNTER_BITS else "hw_counters"
        most = 2 ** COUNTER_BITS.get(counter, 64) - 1
        files.add_to(self.port / folder / counter, amount, most=most)

    def rename(self, name: str) -> None:
        """As udev does."""
        listed = self._listed
        self.name = name
        listed.rename(self._listed)

    def hide(self) -> None:
        """As when its driver is unloaded, or a pod is given it. It stays on the PCI bus."""
        self._listed.unlink()

    def unplug(self) -> None:
        """It leaves the PCI bus."""
        self.hide()
        for function in self.functions:
            function.unplug()

    def plug(self) -> None:
        for function in self.functions:
            function.plug()
        files.link(self._listed, self.folder)

    @property
    def _listed(self) -> Path:
        return self._sysfs / "class/infiniband" / self.name

    def _make_efa(self) -> None:
        fixed = {"state": "4: ACTIVE", "rate": "100 Gb/sec (4X EDR)", "link_layer": "Unknown"}
        files.write(self.port, {**fixed, **{f"hw_counters/{name}": 0 for name in EFA_COUNTERS}})

    def _make_connectx(self, number: int) -> None:
        is_ethernet = self.kind in ("roce", "bond")
        files.write(self.folder, {"board_id": "MT_0000000838"})
        files.write(self.port, {"link_layer": "Ethernet" if is_ethernet else "InfiniBand"})
        files.write(self.port / "counters", dict.fromkeys(COUNTER_BITS, 0))
        files.write(self.port / "hw_counters", dict.fromkeys(MLX5_COUNTERS, 0))
        for function in self.functions:
            (function.folder / "vpd").write_bytes(b"\x82\x0a\x00ConnectX-7\x78")
        if self.kind == "switch-management":  # Only some functions of the slot say so.
            (self.functions[1].folder / "vpd").write_bytes(b"\x90\x0e\x00VA\x0bSMDL=SW_MNG\x78")
        if self.kind == "bond":
            self._make_bond(number)
        else:
            self.interface = f"{'eth' if is_ethernet else 'ib'}{number}"
            interface = self._add_interface(self.function, self.interface)
            self.links.append(Link(self.port, interface, is_ethernet=is_ethernet))

    def _make_bond(self, number: int) -> None:
        """Its port stays active, whatever becomes of one member."""
        self.interface = f"bond{number}"
        bond = self._sysfs / "devices/virtual/net" / self.interface
        files.write(bond, {"flags": INTERFACE_UP, "bonding/mode": "802.3ad 4"})
        files.link(self._sysfs / "class/net" / bond.name, bond)
        files.write(self.port, {"state": "4: ACTIVE", "rate": "400 Gb/sec (4X NDR)"})
        for position, function in enumerate(self.functions):
            member = self._add_interface(function, f"eth{number}p{position}")
            files.link(member / "master", bond)
            files.link(bond / f"lower_{member.name}", member)
            self.links.append(Link(None, member, is_ethernet=True))

    def _add_interface(self, function: Function, name: str) -> Path:
        folder = function.folder / "net" / name
        files.link(folder / "device", function.folder)
        files.link(self._sysfs / "class/net" / name, folder)
        return folder
