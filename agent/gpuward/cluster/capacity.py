"""How the cluster offers the node's devices: through device plugins, or through DRA."""

import re
from collections.abc import Sequence

from gpuward.cluster.api_types import Json
from gpuward.cluster.dra import Offer
from gpuward.model.vendors import Vendor

# HAMi also counts memory and cores, and NVIDIA's other resources are network cards.
_RESOURCES = {
    Vendor.NVIDIA: re.compile(r"nvidia\.com/(?!gpumem|gpucores)(?:v?gpu|mig-).*"),
    Vendor.HYGON: re.compile(r"hygon\.com/(?!.*(?:cores|mem)$).+"),
}
# A plugin can be told to use any name, such as nvidia.com/a100 or volcano.sh/vgpu-number.
_ACCELERATOR = re.compile(r"^(?:nvidia|hygon)\.com/|gpu|[dh]cu|cuda|accelerator", re.IGNORECASE)
_SOMETHING_ELSE = re.compile(
    r"kubernetes\.io/|kubevirt\.io/|amazonaws\.com/|networking|smarter-devices/|compute-domain"
    r"|(?<!gpu\.)intel\.com/|(?<![a-z])(?:rail|fpga|tpm)"
    r"|rdma|sriov|hostdev|mlnx|mellanox|roce|infiniband|/ib(?![a-z])|(?<![a-z])(?:nic|fuse)(?![a-z])",
    re.IGNORECASE,
)
_MODEL_NUMBER = re.compile(r"[a-z]+\d+")  # As a100 in "NVIDIA A100-SXM4-40GB".
_MULTIPLIERS = {"": 1, "k": 10**3, "M": 10**6, "Ki": 2**10, "Mi": 2**20}
REPLICAS_LABEL = "nvidia.com/gpu.replicas"
_PLUGIN_LABELS = (
    *(REPLICAS_LABEL, "nvidia.com/mig.strategy", "nvidia.com/mig.config"),
    *("nvidia.com/device-plugin.config", "nvidia.com/gpu.deploy.device-plugin"),
)


def vendor_of(resource: str) -> Vendor | None:
    return next((vendor for vendor, shape in _RESOURCES.items() if shape.fullmatch(resource)), None)


def resource_names(node: Json) -> frozenset[str]:
    return frozenset(node.get("status", {}).get("capacity") or ())


def _extended_resources(node: Json) -> dict[str, int]:
    """Capacity and not allocatable, from which the device plugin drops a sick GPU for good."""
    found = {}
    for name, quantity in (node.get("status", {}).get("capacity") or {}).items():
        if "/" in name and (number := re.fullmatch(r"([1-9]\d*)(k|M|Ki|Mi|)", quantity)):
            found[name] = int(number[1]) * _MULTIPLIERS[number[2]]
    return found


def resources_of(node: Json, vendor: Vendor) -> dict[str, int]:
    """Those that are known to count this vendor's devices."""
    resources = _extended_resources(node)
    return {name: count for name, count in resources.items() if vendor_of(name) is vendor}


def accelerators_of(node: Json, models: Sequence[str] = ()) -> dict[str, int]:
    """Those that look like an accelerator's: by name, or failing that by their count.

    `models` has one entry for each device.
    """
    resources = {
        name: count
        for name, count in _extended_resources(node).items()
        if not _SOMETHING_ELSE.search(name)
    }
    model_numbers = {word for model in models for word in _MODEL_NUMBER.findall(model.lower())}
    named = {
        name: count
        for name, count in resources.items()
        if _ACCELERATOR.search(name) or model_numbers & set(_MODEL_NUMBER.findall(name.lower()))
    }
    if named or not models:
        return named
    return {name: count for name, count in resources.items() if count % len(models) == 0}


def other_resources(node: Json, accelerators: dict[str, int]) -> tuple[str, ...]:
    """Those that `accelerators_of` could fall back on, once the accelerators' own are at 0."""
    names = _extended_resources(node).keys() - accelerators.keys()
    return tuple(sorted(name for name in names if not _SOMETHING_ELSE.search(name)))


def claimable(offers: list[Offer], uuids: frozenset[str]) -> int:
    """How many accelerators they stand for. Other DRA drivers offer network cards or channels."""
    return len(
        {
            offer.gpu or offer.name
            for offer in offers
            if offer.gpu in uuids
            or (_ACCELERATOR.search(offer.driver) and not _SOMETHING_ELSE.search(offer.driver))
        }
    )


def plugin_labels(labels: dict[str, str]) -> dict[str, str]:
    return {name: labels[name] for name in _PLUGIN_LABELS if name in labels}
