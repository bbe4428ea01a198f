"""What the checks look at. Each fact is fetched once, by whichever check first needs it."""

import contextlib
import re
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import wraps
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from gpuward.cli.client.agent import AgentClient
from gpuward.cli.doctor import probe
from gpuward.cli.doctor.findings import CannotRunError
from gpuward.cluster import dra, gpu_operator, gpu_stack, names
from gpuward.cluster.api_types import NOT_FOUND, ApiError, Json
from gpuward.config import Settings
from gpuward.model.devices import PciFunction
from gpuward.model.problems import Problem
from gpuward.model.status import DeviceStatus, NodeStatus
from gpuward.model.vendors import Vendor
from gpuward.sources.host.boot import is_this_boot
from gpuward.sources.host.pci import PciBus
from gpuward.sources.libraries import NotFoundError
from gpuward.sources.locators import locators_of
from gpuward.util import tasks
from gpuward.util.errors import UserError
from gpuward.util.tasks import in_background

if TYPE_CHECKING:
    from gpuward.cluster.api import Api

T = TypeVar("T")

MODULES = {Vendor.NVIDIA: ("nvidia",), Vendor.HYGON: ("hycu", "hydcu")}
KINDS = {Vendor.NVIDIA: "GPU", Vendor.HYGON: "DCU"}
PASSTHROUGH = re.compile(r".*vfio.pci|pci-stub")
# How long the look at the driver waits to hear whether it is being upgraded.
LABELS_PATIENCE = 3.0
NO_CLUSTER = "This is not a pod, and kubernetes.kubeconfig is unset."


def _fact(fetch: Callable[["Scene"], T]) -> Callable[["Scene"], T]:
    @wraps(fetch)
    def once(scene: "Scene") -> T:
        with scene.lock:
            if fetch not in scene.facts:
                scene.facts[fetch] = in_background(fetch, scene)
        found: T = scene.facts[fetch].result()
        return found

    return once


class Sight(NamedTuple):
    """The devices that the libraries list, and what has gone wrong with the libraries."""

    devices: list[DeviceStatus]
    problems: list[Problem]

    def of(self, vendor: Vendor) -> list[DeviceStatus]:
        return [device for device in self.devices if device.vendor is vendor]

    def why_none(self, vendor: Vendor) -> Problem | None:
        return next((one for one in self.problems if one.vendor is vendor), None)


class Scene:
    """A fact that cannot be had raises CannotRunError, ApiError or OSError."""

    def __init__(self, settings: Settings, patience: float) -> None:
        """`patience`: how long the drivers get to answer."""
        self.settings, self.patience = settings, patience
        self.locators = locators_of(settings)
        self.lock = threading.Lock()
        self.facts: dict[object, Future[Any]] = {}

    @_fact
    def bus(self) -> tuple[PciFunction, ...] | None:
        return PciBus(self.settings.host.sysfs).scan()

    def cards(self, vendor: Vendor) -> list[PciFunction]:
        """On the bus, and not handed to a virtual machine."""
        found = (card for card in self.bus() or () if card.vendor is vendor)
        return [card for card in found if not PASSTHROUGH.fullmatch(card.driver)]

    def module(self, vendor: Vendor, attribute: str) -> str:
        """From sysfs, which unlike /proc/driver takes none of the driver's locks."""
        for name in MODULES[vendor]:
            with contextlib.suppress(OSError):
                return (self.settings.host.sysfs / "module" / name / attribute).read_text().strip()
        return ""

    @_fact
    def vendors(self) -> list[Vendor]:
        """Where the bus shows nothing, as in a sandbox, a library is the only sign."""
        if self.bus():
            return [vendor for vendor in self.locators if self.cards(vendor)]
        found = []
        for vendor, locate in self.locators.items():
            with contextlib.suppress(NotFoundError):
                if locate() and (self.bus() is None or self.sight().of(vendor)):
                    found.append(vendor)
        return found

    @_fact
    def agent(self) -> NodeStatus | None:
        """This machine's, and not a demo or a port that is forwarded from another."""
        try:
            status = AgentClient.find(self.settings, None, None).status()
        except UserError:
            return None
        return status if is_this_boot(status.boot_id, self.settings.host.procfs) else None

    @_fact
    def sight(self) -> Sight:
        status = self.agent()
        if status and status.paused:
            raise CannotRunError("The agent is paused, so the driver is left alone.")
        if status and status.ready:
            return Sight(status.devices, status.problem_details)
        labels = {}
        with contextlib.suppress(CannotRunError, ApiError, TimeoutError):
            labels = in_background(self.labels).result(LABELS_PATIENCE)
        if reason := gpu_operator.maintenance(labels):
            raise CannotRunError(f"The driver is left alone, since {reason}.")
        return Sight(*tasks.run(probe.probe(self.settings, self.patience)))

    def seen(self, vendor: Vendor) -> list[DeviceStatus]:
        """Empty where the library cannot be asked."""
        try:
            return self.sight().of(vendor)
        except CannotRunError:
            return []

    def answering(self, vendor: Vendor) -> list[DeviceStatus]:
        devices = [device for device in self.sight().of(vendor) if device.up]
        if not devices:
            raise CannotRunError(f"No {KINDS[vendor]} answers.")
        return devices

    @_fact
    def api(self) -> "Api":
        kubeconfig = self.settings.kubernetes.kubeconfig
        if not self.settings.kubernetes.is_in_cluster:
            raise CannotRunError(NO_CLUSTER)
        from gpuward.cluster.api import Api

        try:
            return Api(kubeconfig)
        except UserError as error:
            raise ApiError(0, str(error)) from None

    @_fact
    def node(self) -> Json:
        return self.api().get(names.node_path(self.settings.node))

    def labels(self) -> dict[str, str]:
        return names.labels_of(self.node())

    @_fact
    def dra_paths(self) -> dra.Paths:
        self.node()
        return dra.discover(self.api())

    @_fact
    def offers(self) -> list[dra.Offer]:
        path = self.dra_paths().slices
        return dra.offers_in(self._on_node(path)) if path else []

    @_fact
    def pods(self) -> list[Json]:
        return self._on_node("/api/v1/pods")

    @_fact
    def daemon_sets(self) -> list[Json]:
        self.node()
        return list(self.api().list(gpu_stack.PATH))

    def stack(self) -> list[gpu_stack.DaemonSet]:
        return gpu_stack.for_node(self.daemon_sets(), self.node())

    @_fact
    def has_operator(self) -> bool:
        """Until some node has NFD's label, its API is all that there is of the GPU Operator."""
        if any(name.startswith(gpu_operator.DEPLOY) for name in self.labels()):
            return True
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
