"""What the checks look at. Each fact is fetched once, by whichever check first needs it."""

import contextlib
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import wraps
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from gpuward.cli.client.agent import AgentClient
from gpuward.cli.doctor.findings import CannotRunError
from gpuward.cli.doctor.nics import SeenNic, look_at_nics
from gpuward.cli.doctor.probe import probe
from gpuward.cluster import dra, gpu_operator, gpu_stack, names
from gpuward.cluster.api_types import NO_ANSWER, NOT_FOUND, ApiError, Json
from gpuward.config import Settings
from gpuward.config.pools import pool_for
from gpuward.config.schema import InForce
from gpuward.model.devices import PciFunction
from gpuward.model.problems import Problem
from gpuward.model.status import DeviceStatus, NodeStatus
from gpuward.model.vendors import Vendor
from gpuward.sources.host.boot import is_this_boot
from gpuward.sources.host.pci import PciBus
from gpuward.sources.host.places import Place, place_of
from gpuward.sources.host.processes import shows_the_kernel
from gpuward.sources.libraries import NotFoundError
from gpuward.sources.locators import locators_of
from gpuward.util import tasks
from gpuward.util.errors import UserError
from gpuward.util.tasks import in_background

if TYPE_CHECKING:
    from gpuward.cluster.api import Api

T = TypeVar("T")

# Before the driver is opened, the Node's labels get this long to say that it is being upgraded.
LABELS_TIMEOUT = 3.0
NO_CLUSTER = "This is not a pod, and kubernetes.kubeconfig is unset."


def _fetched_once(fetch: Callable[["Facts"], T]) -> Callable[["Facts"], T]:
    """Checks run in threads, and all of them get the one result, or the one exception."""

    @wraps(fetch)
    def once(facts: "Facts") -> T:
        with facts.lock:
            if fetch not in facts.results:
                facts.results[fetch] = in_background(fetch, facts)
        result: T = facts.results[fetch].result()
        return result

    return once


class DeviceListing(NamedTuple):
    """The devices that the vendors' libraries list, and what has gone wrong with the libraries."""

    devices: list[DeviceStatus]
    problems: list[Problem]

    def devices_of(self, vendor: Vendor) -> list[DeviceStatus]:
        return [device for device in self.devices if device.vendor is vendor]

    def problem_of(self, vendor: Vendor) -> Problem | None:
        return next((problem for problem in self.problems if problem.vendor is vendor), None)


class Facts:
    """All that can be learnt from the machine, its agent and its cluster, fetched on demand.

    A method that cannot get its fact raises CannotRunError, ApiError or OSError.
    """

    def __init__(self, settings: Settings, driver_timeout: float) -> None:
        self.settings = settings
        self.driver_timeout = driver_timeout  # In seconds.
        self.locators = locators_of(settings)  # By vendor, a function that finds its library.
        self.lock = threading.Lock()
        self.results: dict[object, Future[Any]] = {}

    @_fetched_once
    def bus(self) -> tuple[PciFunction, ...] | None:
        """The accelerators on the PCI bus, or None if it cannot be read."""
        return PciBus(self.settings.host.sysfs).scan()

    def cards(self, vendor: Vendor) -> list[PciFunction]:
        """The vendor's cards on the bus, apart from those that are kept for virtual machines."""
        cards = (card for card in self.bus() or () if card.vendor is vendor)
        return [card for card in cards if not card.is_passthrough]

    @_fetched_once
    def accelerator_places(self) -> dict[str, Place]:
        """Where each is in the PCIe tree, by its `Device.key`."""
        folder, places = self.settings.host.sysfs / "bus/pci/devices", {}
        for card in self.bus() or ():
            with contextlib.suppress(OSError):  # It has just left the bus.
                places[card.key] = place_of(str(folder / card.address))
        return places

    @_fetched_once
    def nics(self) -> list[SeenNic]:
        return look_at_nics(self.settings.host, self.accelerator_places())

    def require_host_processes(self) -> None:
        """Raises CannotRunError in a container that sees only its own processes."""
        procfs = self.settings.host.procfs
        if not shows_the_kernel(procfs):
            raise CannotRunError(
                f"{procfs} shows only a container's processes: set host.procfs to the host's."
            )

    def has_driver(self, vendor: Vendor) -> bool:
        """False only if there are cards, and none is bound to the vendor's kernel module."""
        cards = self.cards(vendor)
        return not cards or any(card.driver in vendor.spec.modules for card in cards)

    def module(self, vendor: Vendor, attribute: str) -> str:
        """An attribute of the vendor's kernel module, or "" if that is not loaded."""
        # From sysfs, which unlike /proc/driver takes none of the driver's locks.
        for name in vendor.spec.modules:
            with contextlib.suppress(OSError):
                return (self.settings.host.sysfs / "module" / name / attribute).read_text().strip()
        return ""

    @_fetched_once
    def vendors(self) -> list[Vendor]:
        """Whose devices this node has. If the bus shows none, as in a sandbox, go by libraries."""
        if self.bus():
            return [vendor for vendor in self.locators if self.cards(vendor)]
        vendors = []
        for vendor, locate in self.locators.items():
            with contextlib.suppress(NotFoundError):
                if locate() and (self.bus() is None or self.listing().devices_of(vendor)):
                    vendors.append(vendor)
        return vendors

    @_fetched_once
    def agent(self) -> NodeStatus | None:
        """The status of this machine's agent, and not of a demo or through a forwarded port."""
        try:
            status = AgentClient.find(self.settings, None, None).status()
        except UserError:
            return None
        return status if is_this_boot(status.boot_id, self.settings.host.procfs) else None

    @_fetched_once
    def listing(self) -> DeviceListing:
        """From the agent if one is ready, and otherwise by opening the libraries."""
        status = self.agent()
        if status and status.paused:
            raise CannotRunError("The agent is paused, so the driver is left alone.")
        if status and status.ready:
            return DeviceListing(status.devices, status.problem_details)
        if reason := gpu_operator.maintenance(self._labels_at_hand() or {}):
            raise CannotRunError(f"The driver is left alone, since {reason}.")
        return DeviceListing(*tasks.run(probe(self.settings, self.driver_timeout)))

    def listed_devices(self, vendor: Vendor) -> list[DeviceStatus]:
        """Empty if the library may not be opened now."""
        try:
            return self.listing().devices_of(vendor)
        except CannotRunError:
            return []

    def answering_devices(self, vendor: Vendor) -> list[DeviceStatus]:
        """Raises CannotRunError if there is none."""
        devices = [device for device in self.listing().devices_of(vendor) if device.up]
        if not devices:
            raise CannotRunError(f"No {vendor.spec.noun} answers.")
        return devices

    def device_count(self, vendor: Vendor) -> int:
        """By the library or by the bus, whichever shows more."""
        return max(len(self.listed_devices(vendor)), len(self.cards(vendor)))

    @_fetched_once
    def api(self) -> "Api":
        if not self.settings.kubernetes.is_in_cluster:
            raise CannotRunError(NO_CLUSTER)
        from gpuward.cluster.api import Api

        try:
            return Api(self.settings.kubernetes.kubeconfig)
        except UserError as error:
            raise ApiError(NO_ANSWER, str(error)) from None

    @_fetched_once
    def node(self) -> Json:
        return self.api().get(names.node_path(self.settings.node))

    def labels(self) -> dict[str, str]:
        return names.labels_of(self.node())

    def _labels_at_hand(self) -> dict[str, str] | None:
        try:
            return in_background(self.labels).result(LABELS_TIMEOUT)
        except (CannotRunError, ApiError, TimeoutError):
            return None

    @_fetched_once
    def in_force(self) -> Settings:
        """The settings with those of the Node's pool over them, as far as that pool is known."""
        pools = self.settings.pools or []
        if not pools:
            return self.settings
        if (labels := self._labels_at_hand()) is not None:
            pool = pool_for(pools, labels)
        else:
            status = self.agent()
            pool = next((pool for pool in pools if status and status.pool == pool.name), None)
        return InForce(self.settings, pool).settings

    @_fetched_once
    def offers(self) -> list[dra.Offer]:
        """The devices in this node's ResourceSlices."""
        self.node()  # If the Node cannot be read, that is the error to report.
        path = dra.discover(self.api()).slices
        return dra.offers_in(self._on_node(path)) if path else []

    @_fetched_once
    def pods(self) -> list[Json]:
        return self._on_node("/api/v1/pods")

    @_fetched_once
    def daemon_sets(self) -> list[Json]:
        self.node()  # As in `offers`.
        return list(self.api().list(gpu_stack.PATH))

    def stack(self) -> list[gpu_stack.DaemonSet]:
        """The DaemonSets of GPU software, such as a device plugin, that are meant for this node."""
        return gpu_stack.for_node(self.daemon_sets(), self.node())

    @_fetched_once
    def has_operator(self) -> bool:
        """Whether NVIDIA's GPU Operator is installed."""
        if any(name.startswith(gpu_operator.DEPLOY) for name in self.labels()):
            return True
        # It sets its labels only after Node Feature Discovery's. Until then only its API shows it.
        try:
            served = self.api().get("/apis/nvidia.com/v1")["resources"]
        except ApiError as error:
            if error.status != NOT_FOUND:
                raise
            return False
        return any(resource["name"] == "clusterpolicies" for resource in served)

    def _on_node(self, path: str) -> list[Json]:
        name = self.node()["metadata"]["name"]
        return list(self.api().list(path, names.on_node(name)))
