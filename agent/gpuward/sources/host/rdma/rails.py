"""Decides whether a port is a *rail*, which carries the accelerators' traffic, and whose."""

from collections.abc import Mapping

from msgspec.structs import replace

from gpuward.model.rdma import KnownPort, Port
from gpuward.sources.host.places import Place
from gpuward.sources.host.rdma.nics import EFA, INFINIBAND, Nic


def classify(
    port: Port,
    nic: Nic,
    accelerators: Mapping[str, Place],
    management: frozenset[str],
    known: KnownPort | None,
) -> Port:
    """`accelerators` is by `Device.key`, and `management` has the default route's interfaces."""
    mates = _switch_mates(nic.place, accelerators)
    has_lost_one = known and not accelerators.keys() >= set(known.port.accelerators)
    if known and has_lost_one and (known.has_been_up or not mates):
        mates = list(known.port.accelerators)  # It stays the rail of a card that is off the bus.
    if not _interfaces_of(port, nic).isdisjoint(management):
        is_rail = False
    elif mates:
        is_rail = True
    else:  # Ethernet that is on no accelerator's switch is taken to be for storage.
        is_near = (known is not None and known.port.is_rail) or _is_near(nic.place, accelerators)
        is_rail = port.link_layer in (INFINIBAND, EFA) and is_near
    return replace(port, is_rail=is_rail, accelerators=tuple(sorted(mates)))


def _interfaces_of(port: Port, nic: Nic) -> frozenset[str]:
    """One device may have an Ethernet port for management beside a port that is a rail."""
    links = (link for one in nic.ports for link in one.links if link.port.number != port.number)
    return nic.interfaces - {link.interface.rpartition("/")[2] for link in links}


def _switch_mates(place: Place | None, accelerators: Mapping[str, Place]) -> list[str]:
    """Where switches are stacked, those on the nearest one that has any."""
    if place is None:
        return []
    closeness = {key: place.closeness(other) for key, other in accelerators.items()}
    nearest = max(closeness.values(), default=0)
    return [key for key, shared in closeness.items() if shared and shared == nearest]


def _is_near(place: Place | None, accelerators: Mapping[str, Place]) -> bool:
    """False only where its NUMA node is known to have no accelerator."""
    nodes = {other.numa_node for other in accelerators.values()}
    if place is None or place.numa_node is None or not nodes or None in nodes:
        return True
    return place.numa_node in nodes
