"""Whether a device may be put under load: nothing holds it, and nothing can be given it."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from gpuward.health.baselines import MIG
from gpuward.health.provisions import Surroundings
from gpuward.health.state import HealthState
from gpuward.model.devices import Device, MigDevice
from gpuward.model.faults import Fault, Severity
from gpuward.model.load_test import Hindrance, PartGroup, Target
from gpuward.model.readings import Process, Sample


class Unit(NamedTuple):
    """What one test runs on: a whole device, or one of its MIG instances."""

    device: Device
    mig: MigDevice | None = None
    shares_uuid: bool = False  # With another card. Its PCI address then names it instead.

    @property
    def subject(self) -> str:
        return self.device.key

    @property
    def uuid(self) -> str:
        if self.mig:
            return self.mig.uuid
        return self.device.pci if self.shares_uuid else self.device.uuid or self.device.pci

    @property
    def name(self) -> str:
        if self.mig is None:
            return self.device.name
        number = f"{self.mig.gpu_instance}/{self.mig.compute_instance}"
        return f"{self.device.name} MIG {number} ({self.mig.profile})"

    def target(self, peers: Iterable["Unit"] = (), group: PartGroup = PartGroup.ALL) -> Target:
        device, others = self.device, tuple(peer.target() for peer in peers)
        return Target(
            vendor=device.vendor, uuid=self.uuid, pci=device.pci, peers=others, group=group
        )


class LoadScene(NamedTuple):
    """All that a load test must know of the node, as it is at one moment."""

    health: HealthState
    samples: list[Sample]
    surroundings: Surroundings

    def sample_of(self, unit: Unit) -> Sample | None:
        """None if its card has left, or has been cut up in another way."""
        for sample in self.samples:
            device = sample.device
            if (device.key, device.uuid) == (unit.subject, unit.device.uuid):
                return sample if unit.mig in (device.mig_devices or (None,)) else None
        return None


class Obstacle(NamedTuple):
    """Why a device may not be put under load now."""

    hindrance: Hindrance
    detail: str
    way_out: str = ""
    may_pass_soon: bool = False  # It may rest on an old reading, so a round waits a little.


_PAUSED = Obstacle(Hindrance.PAUSED, "the agent has closed the driver, for a pause or an upgrade")
_GONE = Obstacle(Hindrance.UNSEEN, "the card has left, or its MIG instances have changed")
STOPPED = Obstacle(Hindrance.STOPPED, "it was called off")
SILENT = Obstacle(Hindrance.UNSEEN, "the device does not answer", may_pass_soon=True)
BUSY = Obstacle(
    Hindrance.BUSY, "a process is running on it", "It can be tested once that has ended.", True
)
KUBELET_SILENT = Obstacle(
    Hindrance.KUBELET,
    "the kubelet does not say which devices are allocated",
    "Check kubernetes.pod_resources_socket.",
    may_pass_soon=True,
)
_NO_INSTANCE = Obstacle(
    Hindrance.NO_INSTANCE, "it is in MIG mode, and has no instance", "Make its instances first."
)
_SCHEDULABLE = Obstacle(
    Hindrance.SCHEDULABLE,
    "a pod could be given it at any moment",
    "Cordon the node, or run `gpuward maintenance start --why load-test` and afterwards "
    "`gpuward maintenance end`.",
)
_NO_CLUSTER = _SCHEDULABLE._replace(
    way_out="This agent has no cluster, so keep pods off the node yourself, and say so with "
    "`gpuward maintenance start --why load-test`."
)


def units_of(devices: Iterable[Device]) -> list[Unit]:
    """`devices` are all of the node's."""
    devices = list(devices)
    uuids = Counter(device.uuid for device in devices)
    return [
        Unit(device, mig, shares_uuid=uuids[device.uuid] > 1)
        for device in devices
        for mig in device.mig_devices or (None,)
    ]


def obstacle(unit: Unit, scene: LoadScene, *, has_begun: bool = False) -> Obstacle | None:
    """Once a test `has_begun`, our own process and stalled readings are no obstacle."""
    health, sample = scene.health, scene.sample_of(unit)
    if health.is_paused or health.memory.pause:
        return _PAUSED
    if sample is None:
        return _GONE
    if found := _holder(unit, health) or _if_schedulable(unit, scene):
        return found
    if has_begun:
        return None
    if not sample.up:
        return SILENT
    if sample.values[MIG] == 1 and not unit.mig:
        return _NO_INSTANCE
    return BUSY if processes_on(unit, sample) else None


def processes_on(unit: Unit, sample: Sample) -> list[Process]:
    return [
        process
        for process in sample.processes
        if unit.mig is None or process.gpu_instance in (-1, unit.mig.gpu_instance)
    ]


def _holder(unit: Unit, health: HealthState) -> Obstacle | None:
    tenancy, way_out = health.tenancy, "It can be tested once that pod has ended."
    if not tenancy.known:
        return KUBELET_SILENT
    parts = tenancy.parts.get(unit.subject)
    is_beside_it = unit.mig and parts and unit.mig.gpu_instance not in parts
    if (holders := tenancy.holders.get(unit.subject)) and not is_beside_it:
        who = "a pod" if unit.mig else f"the pod {holders[0].pod_name}"
        return Obstacle(Hindrance.HELD, f"{who} holds it", way_out)
    if unit.device.vendor in tenancy.unplaced:
        return Obstacle(Hindrance.HELD, "a pod holds a device that may be this one", way_out)
    return None


def _if_schedulable(unit: Unit, scene: LoadScene) -> Obstacle | None:
    """Whether a pod could still be given it. A taint counts once the API server shows it."""
    health, cluster = scene.health, scene.surroundings
    if cluster.unread:
        return Obstacle(Hindrance.SCHEDULABLE, cluster.unread.detail, cluster.unread.way_out, True)
    if not cluster.node_uid:
        has_a_kubelet = health.tenancy.asked_at is not None
        return _NO_CLUSTER if has_a_kubelet and not health.memory.maintenance else None
    if cluster.is_closed or unit.device.uuid in cluster.closed_cards:
        return None
    if health.memory.maintenance:
        detail = "the Node does not have the taint of its maintenance"
        return Obstacle(Hindrance.SCHEDULABLE, detail, "Cordon the node.", may_pass_soon=True)
    return _SCHEDULABLE


def faults_of(unit: Unit, health: HealthState) -> list[Fault]:
    """Its card's real faults, with those that maintenance hides and without the silenced."""
    return [
        fault
        for fault in health.memory.faults.values()
        if fault.subject == unit.subject
        and fault.own_severity is not Severity.NOTICE
        and not (fault.drill or health.memory.silence_of(fault))
    ]


def can_be_peers(one: Unit, other: Unit) -> bool:
    """MIG instances cannot copy to another GPU."""
    is_another = one.subject != other.subject
    return is_another and one.device.vendor is other.device.vendor and not (one.mig or other.mig)


def is_fit_peer(unit: Unit, scene: LoadScene) -> bool:
    """A copy to a card that has failed would say nothing about the card that it came from."""
    faults = scene.health.memory.faults.values()
    return not any(
        fault.subject == unit.subject and fault.own_severity is Severity.FAILED and not fault.drill
        for fault in faults
    )
