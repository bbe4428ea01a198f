"""The labels that take the GPU Operator's pods off a node for a reset. No I/O.

Only `true` is ever paused, so no earlier value needs saving. A driver upgrade that begins meanwhile
adds a suffix of its own, and when it ends it may write our value back long after the repair.
"""

from collections.abc import Collection

from gpuward.cluster import names
from gpuward.cluster.api_types import Json
from gpuward.cluster.gpu_operator import DEPLOY, PAUSED_BY_US

# Those that keep a GPU open. The driver's pod and the DRA driver's must stay.
PAUSABLE = (
    "device-plugin",
    "dcgm",
    "dcgm-exporter",
    "gpu-feature-discovery",
    "dcgm-dra",
    "dcgm-exporter-dra",
    "client",
)
_UPGRADING = "paused-for-driver-upgrade"
# The upgrade's own value stays, and the upgrade turns that into `true`.
RESTORED = {PAUSED_BY_US: "true", f"{PAUSED_BY_US}_{_UPGRADING}": _UPGRADING}


def paused(node: Json) -> frozenset[str]:
    labels = names.labels_of(node)
    return frozenset(name for name in PAUSABLE if labels.get(DEPLOY + name) in RESTORED)


def pausing(node: Json, operands: Collection[str]) -> dict[str, str]:
    """The labels to write."""
    keys = (DEPLOY + name for name in PAUSABLE if name in operands)
    return {key: PAUSED_BY_US for key in keys if names.labels_of(node).get(key) == "true"}


def restoring(node: Json) -> dict[str, str]:
    """The labels to write."""
    labels = names.labels_of(node)
    return {DEPLOY + name: RESTORED[labels[DEPLOY + name]] for name in sorted(paused(node))}


def patch(node: Json, labels: dict[str, str]) -> Json | None:
    return names.metadata_patch(node, labels=labels) if labels else None
