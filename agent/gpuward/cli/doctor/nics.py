"""One look at the RDMA devices, with the agent's readers. It opens no counter."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

from gpuward.cli.doctor.waiting import each_in_time
from gpuward.config.schema import HostSettings
from gpuward.model.rdma import PortReading
from gpuward.sources.host.files import read_text
from gpuward.sources.host.places import Place
from gpuward.sources.host.rdma import nics, rails
from gpuward.sources.host.rdma.ports import COUNTERS, PortReader
from gpuward.sources.host.rdma.routes import DefaultRoute


class SeenNic(NamedTuple):
    """One entry of /sys/class/infiniband."""

    name: str
    readings: tuple[PortReading, ...] = ()
    place: Place | None = None
    has_default_route: bool = False
    has_counters: bool = False
    passed_over_as: str = ""  # What it is, if the agent never reads it.
    trouble: str = ""  # Why it cannot be read.


def look_at_nics(host: HostSettings, accelerators: Mapping[str, Place]) -> list[SeenNic]:
    """`accelerators` has the place of each in the PCIe tree, by `Device.key`."""
    folder = host.sysfs / "class/infiniband"
    if not folder.exists():
        return []
    devices = sorted(folder.iterdir())  # If it may not be listed, that is no sign of none.
    route = DefaultRoute(host.sysfs, host.procfs)
    route.update(route.tables)
    seen = each_in_time(partial(_look_at, accelerators, route.interfaces), devices)
    return [seen.get(one, SeenNic(one.name, trouble="a read does not return")) for one in devices]


def _look_at(
    accelerators: Mapping[str, Place], management: frozenset[str], device: Path
) -> SeenNic:
    try:
        nic = nics.describe(str(device), COUNTERS)
    except OSError as error:
        return SeenNic(device.name, trouble=error.strerror or str(error))
    if nic is None:
        return SeenNic(device.name, passed_over_as="a virtual function")
    if nics.manages_nvswitches(nic.function):
        return SeenNic(device.name, passed_over_as="the NVSwitches' management function")
    readings: list[PortReading] = []
    for one in nic.ports:
        reader = PortReader(one, set())
        ports = [rails.classify(port, nic, accelerators, management, None) for port, _ in one.links]
        readings += reader.readings(ports, {file: _text(file) for file in reader.state_files()})
    return SeenNic(
        device.name,
        tuple(readings),
        nic.place,
        has_default_route=not nic.interfaces.isdisjoint(management),
        has_counters=any(one.counters for one in nic.ports),
    )


def _text(file: str) -> str | OSError:
    try:
        return read_text(file)
    except OSError as error:
        return error
