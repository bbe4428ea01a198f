"""Counts the node's devices as the cluster offers them, by device plugin or by DRA. No I/O."""

import re
from collections.abc import Sequence

from gpuward.cluster.api_types import Json
from gpuward.cluster.dra import Offer
from gpuward.model.vendors import Vendor

# A plugin can be told to use any name, such as nvidia.com/a100 or volcano.sh/vgpu-number.
_ACCELERATOR = re.compile(
    rf"^(?:{'|'.join(Vendor)})\.com/|gpu|[dh]cu|cuda|accelerator", re.IGNORECASE
)
# Network cards and the like, some of which have names that match the pattern above.
_NOT_AN_ACCELERATOR = re.compile(
    r"kubernetes\.io/|kubevirt\.io/|amazonaws\.com/|networking|smarter-devices/|compute-domain"
    r"|(?<!gpu\.)intel\.com/|(?<![a-z])(?:rail|fpga|tpm)"
    r"|rdma|sriov|hostdev|mlnx|mellanox|roce|infiniband|/ib(?![a-z])|(?<![a-z])(?:nic|fuse)(?![a-z])",
    re.IGNORECASE,
)
_MODEL_NUMBER = re.compile(r"[a-z]+\d+")  # As a100 in "NVIDIA A100-SXM4-40GB".
_MULTIPLIERS = {"": 1, "k": 10**3, "M": 10**6, "Ki": 2**10, "Mi": 2**20}
REPLICAS_LABEL = "nvidia.com/gpu.replicas"
# The labels that change what NVIDIA's device plugin offers.
_PLUGIN_LABELS = (
    REPLICAS_LABEL,
    "nvidia.com/mig.strategy",
    "nvidia.com/mig.config",
    "nvidia.com/device-plugin.config",
    "nvidia.com/gpu.deploy.device-plugin",
)


def vendor_of(resource: str) -> Vendor | None:
    """The vendor whose devices a resource of this name is known to count."""
    for vendor in Vendor:
        if vendor.spec.resources and re.fullmatch(vendor.spec.resources, resource):
            return vendor
    return None


def resource_names(node: Json) -> frozenset[str]:
    return frozenset(node.get("status", {}).get("capacity") or ())


def _extended_resources(node: Json) -> dict[str, int]:
    """Those above 0. Not from allocatable, from which a device plugin drops a sick GPU for good."""
    found = {}
    for name, quantity in (node.get("status", {}).get("capacity") or {}).items():
        if "/" in name and (number := re.fullmatch(r"([1-9]\d*)(k|M|Ki|Mi|)", quantity)):
            found[name] = int(number[1]) * _MULTIPLIERS[number[2]]
    return found


def resources_of(node: Json, vendor: Vendor) -> dict[str, int]:
    """The Node's resources that are known to count this vendor's devices."""
    resources = _extended_resources(node)
    return {name: count for name, count in resources.items() if vendor_of(name) is vendor}


def accelerators_of(node: Json, models: Sequence[str] = ()) -> dict[str, int]:
    """The Node's resources that seem to count accelerators: by name, or else by their count.

    `models` has one entry for each device.
    """
    resources = {
        name: count
        for name, count in _extended_resources(node).items()
        if not _NOT_AN_ACCELERATOR.search(name)
    }
    model_numbers = {word for model in models for word in _MODEL_NUMBER.findall(model.lower())}
    named = {
        name: count
        for name, count in resources.items()
        if is_accelerator(name) or model_numbers & set(_MODEL_NUMBER.findall(name.lower()))
    }
    if named or not models:
        return named
    return {name: count for name, count in resources.items() if count % len(models) == 0}


def is_accelerator(resource: str) -> bool:
    """Whether a resource seems to count accelerators, by its name alone."""
    is_named_so = bool(_ACCELERATOR.search(resource) or vendor_of(resource))
    return "/" in resource and is_named_so and not _NOT_AN_ACCELERATOR.search(resource)


def other_resources(node: Json, accelerators: dict[str, int]) -> tuple[str, ...]:
    """The resources that `accelerators_of` could mistake for the devices', once theirs are at 0."""
    names = _extended_resources(node).keys() - accelerators.keys()
    return tuple(sorted(name for name in names if not _NOT_AN_ACCELERATOR.search(name)))


def claimable(offers: list[Offer], uuids: frozenset[str]) -> int:
    """How many accelerators DRA offers. Other DRA drivers offer network cards or channels."""
    return len(
        {
            offer.gpu or offer.name
            for offer in offers
            if offer.gpu in uuids
            or (_ACCELERATOR.search(offer.driver) and not _NOT_AN_ACCELERATOR.search(offer.driver))
        }
    )


def plugin_labels(labels: dict[str, str]) -> dict[str, str]:
    return {name: labels[name] for name in _PLUGIN_LABELS if name in labels}
