"""Every key, name and path that gpuward uses in a cluster, and how to read them off an object."""

import hashlib
import re
from urllib.parse import quote

from gpuward.cluster.api_types import Json
from gpuward.model.quarantine import MAINTENANCE_KEY

UNHEALTHY_TAINT = "gpuward.io/unhealthy"
MAINTENANCE_TAINT = MAINTENANCE_KEY
CONDITION, REPLACEMENT_CONDITION = "GPUUnhealthy", "GPUReplacementNeeded"
WITHHELD_REASON = "QuarantineWithheld"  # The condition's, while a failed node goes untainted.
HEALTH_LABEL, VALIDATION_LABEL = "gpuward.io/health", "gpuward.io/validation"
INVENTORY_LABELS = {
    name: f"gpuward.io/{name}" for name in ("vendor", "model", "count", "memory-mib", "driver")
}
FAULTS_ANNOTATION, RECORD_ANNOTATION = "gpuward.io/faults", "gpuward.io/record"
WRITER_ANNOTATION, KEYS_ANNOTATION = "gpuward.io/writer", "gpuward.io/taint-keys"
REPAIR_ANNOTATION = "gpuward.io/repair"
OUR_ANNOTATIONS = (
    FAULTS_ANNOTATION,
    RECORD_ANNOTATION,
    WRITER_ANNOTATION,
    KEYS_ANNOTATION,
    REPAIR_ANNOTATION,
)
DO_NOT_EVICT_ANNOTATION = "gpuward.io/do-not-evict"  # On a pod.
OVERRIDE_ANNOTATION = "gpuward.io/override"  # Only an admin sets it.
FLEET_CONFIG_MAP = "gpuward-fleet"
COMPONENT = "gpuward"
# On Leases and DeviceTaintRules.
BUDGET_LABEL, POOL_LABEL, NODE_LABEL = "gpuward.io/budget", "gpuward.io/pool", "gpuward.io/node"
WHOLE_FLEET_POOL = "all"  # The value of `POOL_LABEL` where there are no pools.
SUBJECT_ANNOTATION, UUID_ANNOTATION = "gpuward.io/subject", "gpuward.io/uuid"
SLOTS_QUERY = {"labelSelector": BUDGET_LABEL}
REPAIR_LABEL, REPAIR_LEASE_PREFIX = "gpuward.io/repair", "gpuward-repair-"
REPAIR_LEASES_QUERY = {"labelSelector": REPAIR_LABEL}
# On the Lease of a card's record: a digest of the card's UUID, and the record.
CARD_LABEL, CARD_ANNOTATION = "gpuward.io/card", "gpuward.io/card-record"
NODES_PATH, PODS_PATH = "/api/v1/nodes", "/api/v1/pods"
# Lets the API server answer a list from its cache, and not read every object from etcd.
FROM_CACHE = {"resourceVersion": "0"}
# Core Events about a Node are accepted only here.
EVENTS_PATH = "/api/v1/namespaces/default/events"


def node_path(name: str) -> str:
    return f"{NODES_PATH}/{quote(name, safe='')}"


def leases_path(namespace: str) -> str:
    return f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"


def config_maps_path(namespace: str) -> str:
    return f"/api/v1/namespaces/{namespace}/configmaps"


def digest(*parts: str) -> str:
    """A short hash, for text that may be too long for a name, or have characters that it bans."""
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:16]


def label_value(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9._-]+", "-", text)[:63].strip("._-")


def labels_of(thing: Json) -> dict[str, str]:
    return thing["metadata"].get("labels") or {}


def annotations_of(thing: Json) -> dict[str, str]:
    return thing["metadata"].get("annotations") or {}


def version_of(thing: Json) -> str:
    return str(thing["metadata"]["resourceVersion"])


def metadata_patch(node: Json, **changes: object) -> Json:
    """It names the Node's version, so it is refused if the Node has changed since it was read."""
    return {"metadata": {"resourceVersion": version_of(node), **changes}}


def taints_of(node: Json) -> list[Json]:
    return node.get("spec", {}).get("taints") or []


def conditions_of(node: Json) -> list[Json]:
    return node.get("status", {}).get("conditions") or []


def condition_of(node: Json) -> Json:
    """Our condition `GPUUnhealthy`, or an empty one."""
    return next((found for found in conditions_of(node) if found["type"] == CONDITION), {})


def holder_of(lease: Json) -> str:
    return str(lease.get("spec", {}).get("holderIdentity") or "")


def named(name: str) -> dict[str, str]:
    """The query for the one object of this name."""
    return {"fieldSelector": f"metadata.name={name}"}


def on_node(name: str) -> dict[str, str]:
    """The query for the pods, or the ResourceSlices, of this node."""
    return {"fieldSelector": f"spec.nodeName={name}"}


def is_owned_by(thing: Json, node: Json) -> bool:
    """False for an object of an earlier Node that had the same name."""
    owners = thing["metadata"].get("ownerReferences", [])
    return any(owner["uid"] == node["metadata"]["uid"] for owner in owners)


def owned_by(node: Json) -> list[Json]:
    """The `ownerReferences` with which an object is deleted along with the Node."""
    name, uid = node["metadata"]["name"], node["metadata"]["uid"]
    return [{"apiVersion": "v1", "kind": "Node", "name": name, "uid": uid}]
