"""Matches the ids that device plugins and DRA give out to our devices. No I/O."""

import re
from typing import NamedTuple

from gpuward.cluster import capacity
from gpuward.cluster.dra import GPU_DRIVER, DeviceId, Offer
from gpuward.model.devices import Device
from gpuward.model.vendors import Vendor
from gpuward.model.workloads import Workload

# Under HAMi the kubelet's id is a stand-in, and may name another card than the scheduler chose.
_PLACEHOLDER = re.compile(r"GPU-[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}-\d+|.*-fake-\d+")
# What a plugin appends to an id when it shares one device among several pods.
_REPLICA = re.compile(r"(?:::\d+|/vgpu\d+|\[.*\])$")


class Grant(NamedTuple):
    """One device that the kubelet says a container has, in the kubelet's own words."""

    workload: Workload
    source: str  # For a claim, the DRA driver. Otherwise the resource's name.
    id: str
    claim: str = ""
    pool: str = ""
    in_doubt: bool = False  # Its claim may be for admin access, and so hold nothing.

    @property
    def device_id(self) -> DeviceId:
        """For a claim, the device as its ResourceSlice names it."""
        return self.source, self.pool, self.id


class Target(NamedTuple):
    """One of our devices, or one part of it."""

    key: str  # The `Device.key`.
    part: int | None = None  # The number of a GPU instance or a vDCU.


class Allocation(NamedTuple):
    """A grant of an accelerator, and the device that it was matched to."""

    grant: Grant
    vendor: Vendor
    target: Target | None  # None if the id fits no device that we know.


_Targets = dict[tuple[Vendor, str], Target]  # By vendor and id, in lower case.


def _nvidia_ids(device: Device) -> dict[str, int | None]:
    ids: dict[str, int | None] = dict.fromkeys(
        [device.uuid, str(device.index), f"nvidia{device.minor}"]
    )
    for mig in device.mig_devices:
        instance = mig.gpu_instance
        ids[mig.uuid] = instance
        ids[f"nvidia{device.minor}/gi{instance}"] = instance
        ids[f"MIG-{device.uuid}/{instance}/{mig.compute_instance}"] = instance
    return ids


def _hygon_ids(device: Device) -> dict[str, int | None]:
    ids: dict[str, int | None] = {device.pci: None}
    for prefix in ("DCU", "HCU"):
        ids[f"{prefix}-{device.index}"] = None
        ids[f"{prefix}-{device.serial}"] = None
    for vdcu in device.vdcus:
        ids[f"vdev{vdcu}"] = vdcu
    return ids


def _ids_of(device: Device) -> dict[str, int | None]:
    """Each id that a plugin may use for the device, with the part that it names, if any."""
    if device.vendor is Vendor.NVIDIA:
        return _nvidia_ids(device)
    if device.vendor is Vendor.HYGON:
        return _hygon_ids(device)
    return dict.fromkeys([device.uuid, device.pci])


def _match_claim(grant: Grant, offer: Offer | None, targets: _Targets) -> list[Allocation]:
    if offer:
        # A MIG device that is made on demand has no UUID, and counts as its whole GPU.
        for uuid in (offer.uuid, offer.parent):
            for vendor in Vendor:
                if target := targets.get((vendor, uuid.lower())):
                    return [Allocation(grant, vendor, target)]
    if grant.source == GPU_DRIVER:
        return [Allocation(grant, Vendor.NVIDIA, None)]
    return []


def _match_plugin_id(grant: Grant, hami_ids: list[str], targets: _Targets) -> list[Allocation]:
    vendor = capacity.vendor_of(grant.source)
    if vendor is None and grant.id.startswith(("GPU-", "MIG-")):
        vendor = Vendor.NVIDIA  # Its plugin can be told to offer GPUs under any resource name.
    if vendor is None:
        return []
    ids = hami_ids if hami_ids and _PLACEHOLDER.fullmatch(grant.id) else [grant.id]
    plain_ids = [_REPLICA.sub("", id_).lower() for id_ in ids]
    return [Allocation(grant, vendor, targets.get((vendor, id_))) for id_ in plain_ids]


def resolve(
    grants: list[Grant], devices: list[Device], offers: list[Offer], hami: dict[Workload, list[str]]
) -> list[Allocation]:
    """The grants that are of accelerators. `hami` has the ids that HAMi's scheduler chose."""
    targets = {
        (device.vendor, id_.lower()): Target(device.key, part)
        for device in devices
        for id_, part in _ids_of(device).items()
        if id_
    }
    offered = {offer.device_id: offer for offer in offers}
    # Several replicas of one device make one allocation.
    found: dict[tuple[Workload, str, Target | str], Allocation] = {}
    for grant in grants:
        if grant.claim:
            matches = _match_claim(grant, offered.get(grant.device_id), targets)
        else:
            matches = _match_plugin_id(grant, hami.get(grant.workload, []), targets)
        for allocation in matches:
            found[grant.workload, grant.claim, allocation.target or grant.id] = allocation
    return list(found.values())


def unplaced(allocations: list[Allocation], offers: list[Offer]) -> frozenset[Vendor]:
    """The vendors with an allocation that fits no device, and so might be any of theirs.

    A GPU that a virtual machine has been given fits none either, but is known to be no other.
    """
    passed_through = {offer.device_id for offer in offers if offer.passthrough}
    return frozenset(
        vendor
        for grant, vendor, target in allocations
        if target is None and grant.device_id not in passed_through
    )
