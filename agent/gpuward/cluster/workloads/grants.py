"""From the ids that device plugins and DRA give out, to devices. No I/O."""

import re
from typing import NamedTuple

from gpuward.cluster import capacity
from gpuward.cluster.dra import GPU_DRIVER, Offer
from gpuward.model.devices import Device
from gpuward.model.vendors import Vendor
from gpuward.model.workloads import Workload

# Under HAMi the kubelet's id is a stand-in, and may name another card than the scheduler chose.
_PLACEHOLDER = re.compile(r"GPU-[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}-\d+|.*-fake-\d+")
_REPLICA = re.compile(r"(?:::\d+|/vgpu\d+|\[.*\])$")


class Grant(NamedTuple):
    """For a claim, `source` is the DRA driver; otherwise it is the resource's name.

    `in_doubt` marks a claim that may be for admin access, and so hold nothing.
    """

    workload: Workload
    source: str
    id: str
    claim: str = ""
    pool: str = ""
    in_doubt: bool = False


class Target(NamedTuple):
    """`part` is a GPU instance or a vDCU."""

    key: str
    part: int | None = None


class Allocation(NamedTuple):
    """With no `target`, the id fits no device that we know."""

    grant: Grant
    vendor: Vendor
    target: Target | None


def _targets(devices: list[Device]) -> dict[tuple[Vendor, str], Target]:
    found = {}
    for device in devices:
        if device.vendor is Vendor.NVIDIA:
            whole = [device.uuid, str(device.index), f"nvidia{device.minor}"]
            parts = {
                name: mig.gpu_instance
                for mig in device.mig_devices
                for name in (
                    mig.uuid,
                    f"nvidia{device.minor}/gi{mig.gpu_instance}",
                    f"MIG-{device.uuid}/{mig.gpu_instance}/{mig.compute_instance}",
                )
            }
        else:
            ends = (device.index, device.serial)
            whole = [device.pci, *(f"{kind}-{end}" for kind in ("DCU", "HCU") for end in ends)]
            parts = {f"vdev{vdcu}": vdcu for vdcu in device.vdcus}
        for name, part in {**dict.fromkeys(whole), **parts}.items():
            if name:
                found[device.vendor, name.lower()] = Target(device.key, part)
    return found


def resolve(
    grants: list[Grant], devices: list[Device], offers: list[Offer], hami: dict[Workload, list[str]]
) -> list[Allocation]:
    targets = _targets(devices)
    offered = {offer[:3]: offer for offer in offers}
    found: dict[tuple[Workload, str, Target | str], Allocation] = {}
    for grant in grants:
        # A device plugin can be told to offer GPUs under any resource name.
        is_named_gpu = grant.id.startswith(("GPU-", "MIG-"))
        vendor = capacity.vendor_of(grant.source) or (Vendor.NVIDIA if is_named_gpu else None)
        if grant.claim:
            offer = offered.get((grant.source, grant.pool, grant.id))
            names = [offer.uuid, offer.parent] if offer else []
            known = (targets.get((maker, name.lower())) for name in names for maker in Vendor)
            matches = [next(filter(None, known), None)]
            is_gpu = matches[0] or grant.source == GPU_DRIVER
            vendor = Vendor.NVIDIA if is_gpu else None
        elif vendor:
            chosen = hami.get(grant.workload) if _PLACEHOLDER.fullmatch(grant.id) else None
            ids = chosen or [grant.id]
            matches = [targets.get((vendor, _REPLICA.sub("", id_).lower())) for id_ in ids]
        if vendor:
            for target in matches:
                found[grant.workload, grant.claim, target or grant.id] = Allocation(
                    grant, vendor, target
                )
    return list(found.values())


def unplaced(allocations: list[Allocation], offers: list[Offer]) -> frozenset[Vendor]:
    """The vendors with an allocation that fits no device, and so might be of any of them.

    A GPU that a virtual machine has been given fits none either, but is known to be no other.
    """
    passed_through = {offer[:3] for offer in offers if offer.passthrough}
    return frozenset(
        vendor
        for grant, vendor, target in allocations
        if target is None and (grant.source, grant.pool, grant.id) not in passed_through
    )
