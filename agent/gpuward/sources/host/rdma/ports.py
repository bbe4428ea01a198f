"""Makes readings of the texts in a port's files."""

import errno
import re
from collections.abc import Iterator

from gpuward.model.rdma import BYTES_IN_A_GIGABIT, LinkState, Port, PortCounters, PortReading
from gpuward.sources.host.files import Texts, count_in
from gpuward.sources.host.rdma.nics import EFA, ETHERNET, Link, NicPort

# By the number in `state`. 3 is ARMED, the last step to active, and 5 is ACTIVE_DEFER.
STATES = {
    "1": LinkState.DOWN,
    "2": LinkState.INIT,
    "3": LinkState.INIT,
    "4": LinkState.ACTIVE,
    "5": LinkState.ACTIVE,
}
INTERFACE_IS_UP = 0x1
_RATE, _FLAGS = re.compile(r"(\d{1,6}(?:\.\d+)?) Gb/sec"), re.compile(r"0x[0-9a-f]+")
BYTES_IN_A_MEGABIT = 1e6 / 8
UNKNOWN_SPEED = 2**32 - 1  # Older kernels print the -1 so.

# For each direction, its files with the bytes in one count. A word is 4, whatever the lanes.
TRAFFIC = (
    {"counters/port_xmit_data": 4, "hw_counters/tx_bytes": 1},
    {"counters/port_rcv_data": 4, "hw_counters/rx_bytes": 1},
)
WAIT = "counters/port_xmit_wait"
# fmt: off
# InfiniBand's own error counters with their bits. Each sticks at its maximum.
NARROW_ERRORS = {
    "link_downed": 8, "symbol_error": 16, "link_error_recovery": 8,
    "port_rcv_errors": 16, "port_rcv_remote_physical_errors": 16,
    "port_rcv_switch_relay_errors": 16, "port_xmit_discards": 16, "VL15_dropped": 16,
    "port_xmit_constraint_errors": 8, "port_rcv_constraint_errors": 8,
    "local_link_integrity_errors": 4, "excessive_buffer_overrun_errors": 4,
}
# Those of mlx5's transport, and then EFA's.
DRIVER_ERRORS = (
    "local_ack_timeout_err", "packet_seq_err", "out_of_sequence", "out_of_buffer",
    "rnr_nak_retry_err", "req_cqe_error", "roce_adp_retrans",
    "rx_drops", "rdma_read_wr_err", "rdma_write_wr_err", "retrans_pkts", "retrans_timeout_events",
    "unresponsive_remote_events", "impaired_remote_conn_events",
)
# fmt: on
ERRORS = {f"counters/{kind}": kind for kind in NARROW_ERRORS} | {
    f"hw_counters/{kind}": kind for kind in DRIVER_ERRORS
}
COUNTERS = frozenset((*ERRORS, *TRAFFIC[0], *TRAFFIC[1], WAIT))
_STUCK_AT = {
    **{f"counters/{kind}": 2**bits - 1 for kind, bits in NARROW_ERRORS.items()},
    # Traffic has only 32 bits on a NIC without extended counters.
    **dict.fromkeys(("counters/port_xmit_data", "counters/port_rcv_data", WAIT), 2**32 - 1),
}
UNSUPPORTED = 2**64 - 1  # What hfi1 gives for a counter that it does not have.
CARRIER_LOSSES = "carrier_down_count"


class PortReader:
    """One folder under a device's `ports`, with the counters that were last read there."""

    def __init__(self, port: NicPort, refused: set[str]) -> None:
        """`refused` is the files that have given EINVAL. It outlasts this reader."""
        self.port, self._refused = port, refused
        self.state_file = f"{port.folder}/state"
        self._link_state: str | None = None
        self._has_changed = False  # Its state has, since its counters were read.
        self._traffic = [next((n for n in names if n in port.counters), "") for names in TRAFFIC]
        self._names = [name for name in (*self._traffic, *ERRORS, WAIT) if name in port.counters]
        self.counters: list[PortCounters] = []
        self._errors: dict[str, dict[str, int]] = {}  # By a bond's member, or "" for the port.

    def state_files(self) -> Iterator[str]:
        yield self.state_file
        for port, interface in self.port.links:
            if interface:
                yield f"{interface}/flags"
            if port.member:
                yield from (f"{interface}/carrier", f"{interface}/speed")
            elif port.link_layer != EFA and "rate" not in self._refused:  # EFA's is made up.
                yield f"{self.port.folder}/rate"

    def counter_files(self) -> Iterator[str]:
        yield from (f"{one}/{CARRIER_LOSSES}" for _, one in self.port.links if one)
        yield from (f"{self.port.folder}/{n}" for n in self._names if n not in self._refused)

    def take_counters(self, texts: Texts) -> None:
        counts = {name: self._count(name, texts) for name in self._names}
        errors = {ERRORS[n]: c for n, c in counts.items() if n in ERRORS and c is not None}
        self._errors, self._has_changed = {"": errors}, False
        for port, interface in self.port.links:
            if (losses := count_in(texts.get(f"{interface}/{CARRIER_LOSSES}"))) is not None:
                self._errors.setdefault(port.member, {})[CARRIER_LOSSES] = losses
        sent, received = (
            None if (words := counts.get(name)) is None else words * scales[name]
            for name, scales in zip(self._traffic, TRAFFIC, strict=True)
        )
        port = self.port.links[0].port
        self.counters = [
            PortCounters(port.device, port.number, "", errors, sent, received, counts.get(WAIT)),
            *(
                PortCounters(port.device, port.number, member, of_member)
                for member, of_member in self._errors.items()
                if member
            ),
        ]

    def _count(self, name: str, texts: Texts) -> int | None:
        text = texts.get(f"{self.port.folder}/{name}")
        if _is_refusal(text):  # Each such read puts a line in the kernel's log.
            self._refused.add(name)
        count = count_in(text)
        return None if count in (_STUCK_AT.get(name, UNSUPPORTED), UNSUPPORTED) else count

    def readings(self, ports: list[Port], texts: Texts) -> Iterator[PortReading]:
        """`ports` has each link's port, as it is classified."""
        text = texts.get(self.state_file)
        number = text.partition(":")[0] if isinstance(text, str) else ""
        if _is_refusal(texts.get(f"{self.port.folder}/rate")):
            self._refused.add("rate")
        if number != self._link_state:  # Older kernels refuse `rate` only while a port is down.
            self._link_state, self._has_changed = number, self._link_state is not None
            self._refused.discard("rate")
        for port, link in zip(ports, self.port.links, strict=True):
            state = _state_of(link, STATES.get(number), texts)
            errors = self._errors.get(port.member, {})
            yield PortReading(
                port,
                state,
                # A port that is down shows a filler.
                self._rate_of(link, texts) if state is LinkState.ACTIVE else None,
                errors.get(CARRIER_LOSSES if port.link_layer == ETHERNET else "link_downed"),
                # A link that trains makes errors, so their count starts afresh after that.
                None if self._has_changed else errors.get("symbol_error"),
            )

    def _rate_of(self, link: Link, texts: Texts) -> float | None:
        if link.port.member:
            speed = count_in(texts.get(f"{link.interface}/speed"))
            return speed * BYTES_IN_A_MEGABIT if speed and speed != UNKNOWN_SPEED else None
        text = texts.get(f"{self.port.folder}/rate")
        found = _RATE.match(text) if isinstance(text, str) else None
        return (float(found[1]) * BYTES_IN_A_GIGABIT or None) if found else None


def _is_refusal(text: str | OSError | None) -> bool:
    return isinstance(text, OSError) and text.errno == errno.EINVAL


def _state_of(link: Link, of_port: LinkState | None, texts: Texts) -> LinkState | None:
    """RoCE's `phys_state` says Disabled for a pulled cable too. Only the interface tells which."""
    if not link.interface or (of_port is LinkState.ACTIVE and not link.port.member):
        return of_port
    flags = texts.get(f"{link.interface}/flags")
    if isinstance(flags, str) and _FLAGS.fullmatch(flags) and not int(flags, 16) & INTERFACE_IS_UP:
        return LinkState.DISABLED
    if not link.port.member or of_port is LinkState.DOWN:
        return of_port
    # A bond stays active while any member is.
    carrier = count_in(texts.get(f"{link.interface}/carrier"))
    if carrier is None:
        return None
    return of_port if carrier else LinkState.DOWN
