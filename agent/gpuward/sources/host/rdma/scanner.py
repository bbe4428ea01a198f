"""Takes the host's RDMA devices through one round, and says what cannot be read."""

import logging
import os
from collections.abc import Iterator, Mapping
from functools import partial

from gpuward.config.schema import HostSettings
from gpuward.model.problems import Problem, ProblemCode
from gpuward.model.rdma import KnownPort, LinkState, Port, PortReading, RdmaScan
from gpuward.sources.host.files import Reads, Texts, read_text
from gpuward.sources.host.places import Place
from gpuward.sources.host.rdma import nics, rails
from gpuward.sources.host.rdma.nics import Nic
from gpuward.sources.host.rdma.ports import COUNTERS, PortReader
from gpuward.sources.host.rdma.routes import DefaultRoute
from gpuward.util.service import ProblemLog

log = logging.getLogger(__name__)

# Bonds are made, and interfaces move, with no change to the list of devices.
FULL_ROUNDS_BETWEEN_DESCRIPTIONS = 6


class _Device:
    """One entry of /sys/class/infiniband. It starts afresh when its driver registers it again."""

    def __init__(self, folder: str, inode: int) -> None:
        self.folder, self.inode = folder, inode
        self.nic: Nic | None = None  # None until it is described, and for a virtual function.
        self.is_described = False
        self.manages_nvswitches: bool | None = None  # None until its product data has been read.
        self.readers: list[PortReader] = []
        self.ports: list[list[Port]] = []  # For each reader, its links as they are classified.
        self.has_counted = False
        # An Ethernet port of its is down, and has no interface to say whether that is on purpose.
        self.lacks_flags = False
        self.troubles: dict[str, str] = {}  # By what cannot be read, why.
        self._refused: dict[str, set[str]] = {}

    def become(self, nic: Nic | None) -> None:
        # Its files appear one by one while its driver starts, so two descriptions must agree.
        self.is_described = nic == self.nic
        if self.is_described:
            return
        self.nic, self.has_counted, self.ports = nic, False, []
        ports = nic.ports if nic else ()
        self.readers = [
            PortReader(one, self._refused.setdefault(one.folder, set())) for one in ports
        ]


class RdmaScanner:
    """The host's RDMA devices. A round is `find_nics`, perhaps `classify`, and then `scan`."""

    def __init__(self, host: HostSettings, reads: Reads) -> None:
        self._folder, self._bus = f"{host.sysfs}/class/infiniband", host.sysfs / "bus/pci/devices"
        self._reads, self._route = reads, DefaultRoute(host.sysfs, host.procfs)
        self._devices: dict[str, _Device] = {}  # By name.
        self._full_rounds = 0
        self._listing_error: OSError | None = None
        self._classified_by: object = None
        self.problems = ProblemLog(log)

    @property
    def manages_nvswitches(self) -> bool:
        return any(device.manages_nvswitches for device in self._devices.values())

    async def find_nics(self, *, is_full: bool) -> bool:
        """Returns whether `classify` must follow."""
        self._list()
        self._full_rounds += is_full
        is_due = is_full and self._full_rounds % FULL_ROUNDS_BETWEEN_DESCRIPTIONS == 0
        unknown = [
            device
            for device in self._devices.values()
            if not device.is_described
            or (is_due and device.nic)
            or (is_full and device.lacks_flags)
        ]
        describe = partial(nics.describe, wanted_counters=COUNTERS)
        found = await self._reads.run(describe, {one.folder: [one.folder] for one in unknown})
        for device in unknown:
            device.troubles.pop("files", None)
            nic = found.get(device.folder)
            if device.folder in found and not isinstance(nic, OSError):
                device.become(nic)
            else:
                device.troubles["files"] = _why(nic)
        await self._find_switch_management()
        return is_full or bool(unknown)

    def _list(self) -> None:
        self._listing_error = None
        try:
            with os.scandir(self._folder) as entries:
                listed = sorted((entry.name, entry.path, entry.inode()) for entry in entries)
        except FileNotFoundError:
            listed = []
        except OSError as error:  # That is no sign that any device has gone.
            self._listing_error = error
            return
        before = self._devices
        self._devices = {
            name: old if (old := before.get(name)) and old.inode == inode else _Device(path, inode)
            for name, path, inode in listed
        }

    async def _find_switch_management(self) -> None:
        unknown = {
            device: device.nic.function
            for device in self._devices.values()
            if device.manages_nvswitches is None and device.nic
        }

        def look(function: str) -> None:
            """Product data is slow to read and never changes, so a late answer counts too."""
            answer = nics.manages_nvswitches(function)
            for device in (one for one, folder in unknown.items() if folder == function):
                device.manages_nvswitches = answer

        await self._reads.run(look, {("vpd", folder): [folder] for folder in unknown.values()})
        for device in self._devices.values():
            device.troubles.pop("product data", None)
            if device in unknown and device.manages_nvswitches is None:
                device.troubles["product data"] = _why(None)

    async def classify(
        self, accelerators: Mapping[str, Place], known: Mapping[str, KnownPort]
    ) -> None:
        described = [(device, device.nic) for device in self._devices.values() if device.nic]
        if any(nic.interfaces for _, nic in described):
            await self._reads.run(self._route.update, {"routes": [self._route.tables]})
        management = self._route.interfaces
        if (described, accelerators, management) == self._classified_by:
            return
        self._classified_by = described, accelerators, management
        for device, nic in described:
            device.ports = [
                [
                    rails.classify(port, nic, accelerators, management, known.get(port.id))
                    for port, _ in one.links
                ]
                for one in nic.ports
            ]

    async def scan(self, known: Mapping[str, KnownPort], *, is_full: bool) -> RdmaScan:
        # Reading a counter of the NVSwitches' management function floods the kernel's log.
        devices = [one for one in self._devices.values() if one.manages_nvswitches is False]
        counted = [device for device in devices if is_full or not device.has_counted]
        states = {one: [f for r in one.readers for f in r.state_files()] for one in devices}
        counters = {one: [f for r in one.readers for f in r.counter_files()] for one in counted}
        # A batch goes by the NIC's address, so that a new name gets it no further threads.
        batches = {
            (kind, device.readers[0].port.links[0].port.nic): files
            for kind, by_device in (("state", states), ("counters", counters))
            for device, files in by_device.items()
            if files
        }
        texts = await self._reads.run(read_text, batches)
        for device in counted:
            _take_counters(device, counters[device], texts)
        readings: dict[str, PortReading] = {}
        for device in devices:
            for reading in _readings(device, states[device], texts):
                readings.setdefault(reading.port.id, reading)
        self._report_troubles(has_rails=any(one.port.is_rail for one in readings.values()))
        return RdmaScan(
            tuple(readings.values()),
            self._gone({one.port.component.slot for k, one in known.items() if k not in readings}),
            tuple(one for device in devices for r in device.readers for one in r.counters),
        )

    def _gone(self, unlisted: set[str]) -> frozenset[str]:
        """A device that is given to a pod is no longer listed, and is still on the bus."""
        try:
            gone = frozenset(one for one in unlisted if one and not (self._bus / one).exists())
            return gone if gone and self._bus.is_dir() else frozenset()
        except OSError:
            return frozenset()

    def _report_troubles(self, *, has_rails: bool) -> None:
        causes = [
            f"Cannot read the {what} of the RDMA device {name} ({why})"
            for name, device in self._devices.items()
            for what, why in device.troubles.items()
        ]
        if self._listing_error:
            causes.append(f"Cannot list {self._folder} ({_why(self._listing_error)})")
        readers = [reader for device in self._devices.values() for reader in device.readers]
        if has_rails and not any(reader.port.counters for reader in readers):
            # The kernel hides them from other network namespaces, such as a pod's.
            causes.append("No RDMA port shows counters (is host.sysfs the host's own /sys?)")
        if not causes:
            self.problems.resolve("Every RDMA device can be read again")
            return
        code = ProblemCode.RDMA_UNREADABLE
        self.problems.report(*(Problem("rdma", code, cause, cause=cause) for cause in causes))


def _why(error: object) -> str:
    if isinstance(error, OSError):
        return error.strerror or str(error)
    return "a read does not return" if error is None else "its text is not understood"


def _take_counters(device: _Device, files: list[str], texts: Texts) -> None:
    """A counter that fails is only absent: many devices have some that always do."""
    device.has_counted = True
    device.troubles.pop("counters", None)
    for reader in device.readers:
        reader.take_counters(texts)
    if not all(file in texts for file in files):
        device.troubles["counters"] = _why(None)


def _readings(device: _Device, files: list[str], texts: Texts) -> Iterator[PortReading]:
    device.troubles.pop("state", None)
    device.lacks_flags = False
    if not all(file in texts for file in files):
        device.troubles["state"] = _why(None)
    if any(isinstance(texts.get(file), FileNotFoundError) for file in files):
        device.is_described = False  # An interface may have been renamed, or given to a pod.
    for reader, ports in zip(device.readers, device.ports, strict=True):
        for reading in reader.readings(ports, texts):
            if reading.state is None:
                device.troubles.setdefault("state", _why(texts.get(reader.state_file)))
            elif reading.state is LinkState.DOWN and reading.port.link_layer == nics.ETHERNET:
                device.lacks_flags |= not reader.port.links[0].interface
            yield reading
