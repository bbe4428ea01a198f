"""Checks that NVIDIA's DRA driver can run here, and that it offers the right devices."""

import re
from collections.abc import Iterator

from gpuward.cli.doctor.allocatable import dra_offers
from gpuward.cli.doctor.facts import Facts
from gpuward.cli.doctor.findings import CannotRunError, Finding, listed, ok, problem
from gpuward.model.vendors import Vendor

DRA_PLUGIN_POD = re.compile(r"(?:nvidia-dra-driver|dra-driver-nvidia).*kubelet-plugin")
# The DRA driver has a plugin for GPUs and one for ComputeDomains, each in its own container.
OLDEST_FOR_GPUS = "565"
OLDEST_FOR_COMPUTE_DOMAINS = "570.158.01"
COMPUTE_DOMAIN_DRIVER = "compute-domain.nvidia.com"
COMPUTE_DOMAIN_CONTAINER = "compute-domains"


def driver_version(facts: Facts) -> Iterator[Finding]:
    if Vendor.NVIDIA not in facts.vendors():
        return
    # Its pods count as a sign of it too: on too old a driver, it may never publish a slice.
    drivers = {offer.driver for offer in facts.offers() if offer.driver.endswith(".nvidia.com")}
    containers = {
        container["name"]
        for pod in facts.pods()
        if DRA_PLUGIN_POD.search(pod["metadata"]["name"])
        for container in pod["spec"]["containers"]
    }
    if not (drivers or containers):
        return
    version = (
        facts.module(Vendor.NVIDIA, "version") or facts.answering_devices(Vendor.NVIDIA)[0].driver
    )
    if not _numbers(version):
        raise CannotRunError("The driver does not give its version.")
    # A ComputeDomains plugin that has published its slice has started, as it can on an older
    # driver with the feature IMEXDaemonsWithDNSNames off.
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


def slices(facts: Facts) -> Iterator[Finding]:
    if Vendor.NVIDIA not in facts.vendors():
        return
    offers = dra_offers(facts, Vendor.NVIDIA)
    if not offers:
        return
    gpus = facts.answering_devices(Vendor.NVIDIA)
    here = {gpu.uuid for gpu in gpus} | {mig.uuid for gpu in gpus for mig in gpu.mig_devices}
    # A dynamic MIG device has only its GPU's UUID until it is claimed.
    stale = [offer.name for offer in offers if {offer.uuid, offer.parent} - {"", *here}]
    offered = {offer.gpu for offer in offers}
    unoffered = [gpu.full_name for gpu in gpus if gpu.uuid not in offered]
    fix = "Delete this node's DRA kubelet plugin pod, so that it publishes the devices again."
    if stale:
        yield problem(
            f"The ResourceSlices offer {listed(stale)}, which no device here matches.", fix
        )
    if unoffered:
        yield problem(f"No ResourceSlice offers {listed(unoffered)}.", fix)
    if not (stale or unoffered):
        yield ok("The ResourceSlices match the devices.")
