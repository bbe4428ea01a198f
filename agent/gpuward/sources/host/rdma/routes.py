"""Finds the interfaces that carry the host's default route, which marks a management NIC."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from gpuward.sources.host.files import names_in

REJECTS = 0x200  # A route's flag. IPv6 always has such a default, on `lo`.
DEEPEST_STACK = 8  # Of interfaces, such as a bridge on a VLAN on a bond.

# How much a default route is preferred, lowest first: its IP version and then its metric. Rails
# often have default routes too, with a higher metric or from IPv6's router advertisements.
Rank = tuple[int, int]


class DefaultRoute:
    """The most preferred default route that has been seen.

    It is remembered, since it goes when its link does, which must not turn that NIC into a rail.
    """

    def __init__(self, sysfs: Path, procfs: Path) -> None:
        # Process 1 is in the host's network namespace, and the agent's pod is not.
        self.tables, self._interfaces = f"{procfs}/1/net", f"{sysfs}/class/net"
        self._best: Rank | None = None
        self.interfaces: frozenset[str] = frozenset()  # With all those that they are built on.

    def update(self, tables: str) -> None:
        routes = list(_ipv4_defaults(tables)) or list(_ipv6_defaults(tables))
        best = min((rank for rank, _ in routes), default=None)
        if best is None or (self._best and best > self._best):
            return
        names = {name for rank, name in routes if rank == best}
        found = frozenset(lower for name in names for lower in self._stack(name, DEEPEST_STACK))
        self.interfaces = found | self.interfaces if best == self._best else found
        self._best = best

    def _stack(self, interface: str, depth: int) -> Iterator[str]:
        yield interface
        for name in names_in(f"{self._interfaces}/{interface}"):
            if depth and name.startswith("lower_"):
                yield from self._stack(name.removeprefix("lower_"), depth - 1)


def _rows(table: str, mark: str) -> Iterator[list[str]]:
    """Only those with `mark`, since a node may have a route for each pod of the cluster."""
    with contextlib.suppress(OSError), Path(table).open(errors="replace") as lines:
        yield from (line.split() for line in lines if mark in line)


def _ipv4_defaults(tables: str) -> Iterator[tuple[Rank, str]]:
    for row in _rows(f"{tables}/route", "00000000"):
        with contextlib.suppress(ValueError):
            name, destination, _, flags, _, _, metric, mask, *_ = row
            if destination == mask == "00000000" and not int(flags, 16) & REJECTS:
                yield (4, int(metric)), name


def _ipv6_defaults(tables: str) -> Iterator[tuple[Rank, str]]:
    for row in _rows(f"{tables}/ipv6_route", "0" * 32):
        with contextlib.suppress(ValueError):
            _, length, _, _, _, metric, _, _, flags, name = row
            if length == "00" and not int(flags, 16) & REJECTS:
                yield (6, int(metric, 16)), name
