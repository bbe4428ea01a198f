"""Checks that the scheduler is offered each device once, by a device plugin or a DRA driver."""

import re
from collections.abc import Iterator

from gpuward.cli.doctor.facts import Facts
from gpuward.cli.doctor.findings import Finding, listed, ok, problem, warning
from gpuward.cli.doctor.vendors import guide_for
from gpuward.cluster import capacity, dra
from gpuward.model.vendors import Vendor


def _allocatable(facts: Facts, vendor: Vendor) -> dict[str, int]:
    """The Node's allocatable amount of each resource that counts the vendor's devices."""
    amounts = facts.node().get("status", {}).get("allocatable")
    return capacity.resources_of({"status": {"capacity": amounts}}, vendor)


def dra_offers(facts: Facts, vendor: Vendor) -> list[dra.Offer]:
    drivers = guide_for(vendor).dra_drivers
    return [offer for offer in facts.offers() if re.fullmatch(drivers, offer.driver)]


def is_offered(facts: Facts, vendor: Vendor) -> bool:
    return bool(_allocatable(facts, vendor) or dra_offers(facts, vendor))


def _shown(resources: dict[str, int]) -> str:
    return listed(f"{count} {name}" for name, count in sorted(resources.items()))


def allocatable(facts: Facts) -> Iterator[Finding]:
    for vendor in facts.vendors():
        if not vendor.spec.resources:  # We do not know what its device plugin calls them.
            continue
        usable = _allocatable(facts, vendor)
        known = capacity.resources_of(facts.node(), vendor)
        if not usable and dra_offers(facts, vendor):
            continue
        devices = f"{facts.device_count(vendor)} x {vendor.spec.noun}"
        have = f"{_shown(usable) or 'Nothing'} is allocatable, for {devices}"
        if not known:
            yield problem(
                f"{have}: no device plugin and no DRA driver offers them.",
                "Install one, or see that its pod runs on this node and read its log.",
            )
        elif sum(usable.values()) < sum(known.values()):
            yield problem(
                f"{have}, of a capacity of {_shown(known)}: the device plugin has marked the rest "
                "unhealthy, or has stopped.",
                "Its log says why. Repair the device, then delete the plugin's pod: "
                "it may never take a device back by itself.",
            )
        elif not _covers_every_device(facts, vendor, usable):
            yield problem(
                f"{have}: the device plugin found too few when it started.",
                "Once every device answers, delete the plugin's pod. For MIG, check its strategy.",
            )
        else:
            yield ok(f"{have}.")


def _covers_every_device(facts: Facts, vendor: Vendor, usable: dict[str, int]) -> bool:
    """Whether enough is allocatable. A plugin offers devices whole or in parts, and may share them.

    Validation has no such rule: it compares a node's capacity with what the node had before.
    """
    devices = facts.listed_devices(vendor)
    count = facts.device_count(vendor)
    unlisted = count - len(devices)
    parts = sum(len(device.mig_devices or device.vdcus) or 1 for device in devices) + unlisted
    total = sum(usable.values())
    replicas = facts.labels().get(capacity.REPLICAS_LABEL, "")
    offers_whole_gpus = (
        parts == count and len(usable) == 1 and min(usable).startswith("nvidia.com/gpu")
    )
    if offers_whole_gpus and replicas.isdigit():  # Time-slicing offers each GPU that many times.
        return total >= count * int(replicas)
    return total >= parts or (total == count and not any("mig" in name for name in usable))


def offered_twice(facts: Facts) -> Iterator[Finding]:
    for vendor in facts.vendors():
        usable = _allocatable(facts, vendor)
        offers = dra_offers(facts, vendor)
        if not offers:
            continue
        by_dra = len({offer.gpu for offer in offers})
        count = facts.device_count(vendor)
        detail = f"The device plugin offers {_shown(usable)}, and {offers[0].driver} {by_dra} more"
        fix = (
            "Keep one of them on this node. To remove the GPU Operator's device plugin, run "
            f"`kubectl label node {facts.settings.node} "
            "nvidia.com/gpu.deploy.device-plugin=false --overwrite`."
        )
        if not usable:
            yield ok("Only the DRA driver offers the devices.")
        elif sum(usable.values()) + by_dra > count:
            yield problem(f"{detail}, of {count} in all. Two pods can be given the same one.", fix)
        else:
            yield warning(f"{detail}. Unless those are different devices, pods will clash.", fix)
