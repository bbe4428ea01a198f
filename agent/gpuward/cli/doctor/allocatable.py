"""Whether the scheduler is offered each device, once: by a device plugin or by a DRA driver."""

import re
from collections.abc import Iterator

from gpuward.cli.doctor.facts import KINDS, Scene
from gpuward.cli.doctor.findings import CannotRunError, Finding, listed, ok, problem, warning
from gpuward.cluster import capacity, dra
from gpuward.model.status import DeviceStatus
from gpuward.model.vendors import Vendor

DRA_PLUGIN_POD = re.compile(r"(?:nvidia-dra-driver|dra-driver-nvidia).*kubelet-plugin")
# NVIDIA's DRA driver has a plugin for GPUs and one for ComputeDomains, each in its own container.
OLDEST_FOR_GPUS, OLDEST_FOR_COMPUTE_DOMAINS = "565", "570.158.01"
COMPUTE_DOMAIN_DRIVER, COMPUTE_DOMAIN_CONTAINER = "compute-domain.nvidia.com", "compute-domains"
VDCU_LABELS = ("dcu", "hcu")  # Hygon's newer releases say HCU.
HAMI_RESOURCES = {f"hygon.com/{name}num" for name in VDCU_LABELS}


def _allocatable(scene: Scene, vendor: Vendor) -> dict[str, int]:
    room = scene.node().get("status", {}).get("allocatable")
    return capacity.resources_of({"status": {"capacity": room}}, vendor)


def _offers(scene: Scene, vendor: Vendor) -> list[dra.Offer]:
    """NVIDIA's other DRA driver offers IMEX channels, and lives beside the device plugin."""
    if vendor is Vendor.NVIDIA:
        return [offer for offer in scene.offers() if offer.driver == dra.GPU_DRIVER]
    return [offer for offer in scene.offers() if offer.driver.endswith("hygon.com")]


def is_offered(scene: Scene, vendor: Vendor) -> bool:
    return bool(_allocatable(scene, vendor) or _offers(scene, vendor))


def _shown(resources: dict[str, int]) -> str:
    return listed(f"{count} {name}" for name, count in sorted(resources.items()))


def allocatable(scene: Scene) -> Iterator[Finding]:
    for vendor in scene.vendors():
        usable, known = _allocatable(scene, vendor), capacity.resources_of(scene.node(), vendor)
        if not usable and _offers(scene, vendor):
            continue
        devices, kind = scene.seen(vendor), KINDS[vendor]
        count, total = max(len(devices), len(scene.cards(vendor))), sum(usable.values())
        have = f"{_shown(usable) or 'Nothing'} is allocatable, for {count} x {kind}"
        if not known:
            yield problem(
                f"{have}: no device plugin and no DRA driver offers them.",
                "Install one, or see that its pod runs on this node and read its log.",
            )
        elif total < sum(known.values()):
            yield problem(
                f"{have}, of a capacity of {_shown(known)}: the device plugin has marked the rest "
                "unhealthy, or has stopped.",
                "Its log says why. Mend the device, then delete the plugin's pod: "
                "it may never take a device back by itself.",
            )
        elif not _covers(scene, devices, count, usable):
            yield problem(
                f"{have}: the device plugin found too few when it started.",
                "Once every device answers, delete the plugin's pod. For MIG, check its strategy.",
            )
        else:
            yield ok(f"{have}.")


def _covers(scene: Scene, devices: list[DeviceStatus], count: int, usable: dict[str, int]) -> bool:
    """Devices are offered whole or in parts, and either may be shared."""
    parts = sum(len(one.mig_devices or one.vdcus) or 1 for one in devices) + count - len(devices)
    replicas, total = scene.labels().get(capacity.REPLICAS_LABEL, ""), sum(usable.values())
    is_uniform = parts == count and len(usable) == 1
    if is_uniform and replicas.isdigit() and min(usable).startswith("nvidia.com/gpu"):
        return total >= count * int(replicas)
    return total >= parts or (total == count and not any("mig" in name for name in usable))


def offered_twice(scene: Scene) -> Iterator[Finding]:
    for vendor in scene.vendors():
        usable, offers = _allocatable(scene, vendor), _offers(scene, vendor)
        if not offers:
            continue
        by_dra = len({offer.gpu for offer in offers})
        count = max(len(scene.seen(vendor)), len(scene.cards(vendor)))
        detail = f"The device plugin offers {_shown(usable)}, and {offers[0].driver} {by_dra} more"
        fix = (
            "Keep one of them on this node. The GPU Operator's device plugin leaves on "
            f"`kubectl label node {scene.settings.node} "
            "nvidia.com/gpu.deploy.device-plugin=false --overwrite`."
        )
        if not usable:
            yield ok("Only the DRA driver offers the devices.")
        elif sum(usable.values()) + by_dra > count:
            yield problem(f"{detail}, of {count} in all. Two pods can be given the same one.", fix)
        else:
            yield warning(f"{detail}. Unless those are different devices, pods will clash.", fix)


def dra_driver(scene: Scene) -> Iterator[Finding]:
    if Vendor.NVIDIA not in scene.vendors():
        return
    # On too old a driver its plugin may never get as far as a slice.
    drivers = {offer.driver for offer in scene.offers() if offer.driver.endswith(".nvidia.com")}
    containers = {
        container["name"]
        for pod in scene.pods()
        if DRA_PLUGIN_POD.search(pod["metadata"]["name"])
        for container in pod["spec"]["containers"]
    }
    if not (drivers or containers):
        return
    version = scene.module(Vendor.NVIDIA, "version") or scene.answering(Vendor.NVIDIA)[0].driver
    if not _numbers(version):
        raise CannotRunError("The driver does not give its version.")
    # One that has published its slice has started, as it can with IMEXDaemonsWithDNSNames off.
    awaits_domains = COMPUTE_DOMAIN_CONTAINER in containers and COMPUTE_DOMAIN_DRIVER not in drivers
    if _numbers(version) < _numbers(OLDEST_FOR_GPUS):
        yield problem(
            f"The driver is {version}, and NVIDIA's DRA driver needs {OLDEST_FOR_GPUS} or newer, "
            f"or {OLDEST_FOR_COMPUTE_DOMAINS} for ComputeDomains.",
            "Upgrade the driver, or use the device plugin on this node.",
        )
    elif awaits_domains and _numbers(version) < _numbers(OLDEST_FOR_COMPUTE_DOMAINS):
        yield problem(
            f"The driver is {version}, and the DRA driver's plugin for ComputeDomains needs "
            f"{OLDEST_FOR_COMPUTE_DOMAINS} or newer.",
            "Upgrade the driver. If no job spans nodes over NVLink, set "
            "`resources.computeDomains.enabled=false` in the DRA driver's chart instead.",
        )
    else:
        yield ok(f"Driver {version} is new enough for the DRA driver.")


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)]


def slices(scene: Scene) -> Iterator[Finding]:
    if Vendor.NVIDIA not in scene.vendors() or not (offers := _offers(scene, Vendor.NVIDIA)):
        return
    devices = scene.answering(Vendor.NVIDIA)
    here = {uuid for one in devices for uuid in (one.uuid, *(mig.uuid for mig in one.mig_devices))}
    # A dynamic MIG device has only its GPU's UUID until it is claimed.
    stale = [offer.name for offer in offers if {offer.uuid, offer.parent} - {"", *here}]
    offered = {offer.gpu for offer in offers}
    unoffered = [one.full_name for one in devices if one.uuid not in offered]
    fix = "Delete this node's DRA kubelet plugin pod, so that it publishes the devices afresh."
    if stale:
        yield problem(
            f"The ResourceSlices offer {listed(stale)}, which no device here matches.", fix
        )
    if unoffered:
        yield problem(f"No ResourceSlice offers {listed(unoffered)}.", fix)
    if not (stale or unoffered):
        yield ok("The ResourceSlices match the devices.")


def vdcu_label(scene: Scene) -> Iterator[Finding]:
    if Vendor.HYGON not in scene.vendors():
        return
    labels, resources = scene.labels(), capacity.resources_of(scene.node(), Vendor.HYGON)
    selectors = (one["spec"]["template"]["spec"].get("nodeSelector") for one in scene.daemon_sets())
    asked = [name for one in selectors for name in VDCU_LABELS if (one or {}).get(name) == "on"]
    if any("-share" in name for name in resources):  # Fixed vDCUs, which need no such label.
        return
    has_vdcus = any(one.vdcus for one in scene.seen(Vendor.HYGON))
    if not (has_vdcus or HAMI_RESOURCES & resources.keys() or (asked and not resources)):
        return
    if found := [name for name in asked or VDCU_LABELS if labels.get(name) == "on"]:
        yield ok(f"The node has the label {found[0]}=on.")
    else:
        label = f"{(asked or VDCU_LABELS)[0]}=on"
        yield problem(
            f"vDCU mode needs the node label {label}, or its device plugin does not run here.",
            f"`kubectl label node {scene.settings.node} {label}`",
        )
