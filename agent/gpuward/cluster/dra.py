"""Dynamic Resource Allocation: the node's ResourceSlices, and our DeviceTaintRules."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

from gpuward.cluster import names
from gpuward.cluster.api_types import FORBIDDEN, NOT_FOUND, ApiError, Json

if TYPE_CHECKING:
    from gpuward.cluster.api import Api

GROUP = "/apis/resource.k8s.io"
VERSIONS = ("v1", "v1beta2", "v1beta1", "v1alpha3")
GPU_DRIVER = "gpu.nvidia.com"


class Paths(NamedTuple):
    """None where the cluster does not serve it."""

    slices: str | None = None
    rules: str | None = None


class Offer(NamedTuple):
    """A device in a slice. `parent` is a MIG device's GPU; a dynamic one has no `uuid`.

    A vfio device is a whole GPU for a virtual machine, and `passthrough` is its PCI address. Its
    `parent` is that GPU, for as long as the GPU is offered too.
    """

    driver: str
    pool: str
    name: str
    uuid: str
    parent: str
    passthrough: str = ""

    @property
    def gpu(self) -> str:
        return self.parent or self.uuid


def discover(api: "Api") -> Paths:
    found = _newest_paths(api)
    return Paths(found.get("resourceslices"), found.get("devicetaintrules"))


def claims_group_path(api: "Api") -> str | None:
    """What comes before a ResourceClaim's namespace in its path, if the cluster serves those."""
    path = _newest_paths(api).get("resourceclaims")
    return path and path.removesuffix("/resourceclaims")


def _newest_paths(api: "Api") -> dict[str, str]:
    found: dict[str, str] = {}
    try:
        served = {version["version"] for version in api.get(GROUP)["versions"]}
        for version in (version for version in VERSIONS if version in served):
            for resource in api.get(f"{GROUP}/{version}")["resources"]:
                found.setdefault(resource["name"], f"{GROUP}/{version}/{resource['name']}")
    except ApiError as error:
        if error.status not in (NOT_FOUND, FORBIDDEN):
            raise
    return found


def offers_in(slices: Iterable[Json]) -> list[Offer]:
    """Of each pool, only its newest generation."""
    specs = [found["spec"] for found in slices]
    newest: dict[tuple[str, str], int] = {}
    for spec in specs:
        pool = spec["driver"], spec["pool"]["name"]
        newest[pool] = max(newest.get(pool, 0), spec["pool"]["generation"])
    devices = {
        (spec["driver"], spec["pool"]["name"], device["name"]): _texts(device)
        for spec in specs
        if spec["pool"]["generation"] == newest[spec["driver"], spec["pool"]["name"]]
        for device in spec.get("devices") or []
    }
    gpu_at = {
        texts.get("pciBusID"): texts.get("uuid", "")
        for texts in devices.values()
        if texts.get("type") == "gpu"
    }
    offers = []
    for name, texts in devices.items():
        if name[0] == GPU_DRIVER and texts.get("type") == "vfio":
            address = texts.get("pciBusID", "")  # Its `uuid` is made from this, and is no GPU's.
            offers.append(Offer(*name, "", gpu_at.get(address, ""), address))
        else:
            offers.append(Offer(*name, texts.get("uuid", ""), texts.get("parentUUID", "")))
    return offers


def _texts(device: Json) -> dict[str, str]:
    """Its attributes that are strings, named without their domain."""
    attributes = device.get("basic", device).get("attributes") or {}
    return {name.rpartition("/")[2]: value.get("string", "") for name, value in attributes.items()}


def own_rules_query(node_name: str) -> dict[str, str]:
    return {"labelSelector": f"{names.NODE_LABEL}={names.digest(node_name)}"}


def own_rules(api: "Api", path: str, node_name: str) -> dict[str, Json]:
    """By name. Any agent can put our label on a rule, but the admission policy guards our pool."""
    return {
        rule["metadata"]["name"]: rule
        for rule in api.list(path, own_rules_query(node_name))
        if rule["spec"].get("deviceSelector", {}).get("pool") == node_name
    }


def rule_for(node: Json, offer: Offer, subject: str, taint: Json) -> Json:
    """Without its pool, a rule would hit the device of that name on every node."""
    name = node["metadata"]["name"]
    # The default key is left out, so that rules from before keys could be set keep their names.
    key = [] if taint["key"] == names.UNHEALTHY_TAINT else [taint["key"]]
    identity = names.digest(name, *offer[:3], offer.gpu, taint["value"], taint["effect"], *key)
    return {
        "metadata": {
            "name": f"gpuward-{identity}",
            "labels": {names.NODE_LABEL: names.digest(name)},
            "annotations": {names.SUBJECT_ANNOTATION: subject, names.UUID_ANNOTATION: offer.gpu},
            "ownerReferences": names.owned_by(node),
        },
        "spec": {
            "deviceSelector": {"driver": offer.driver, "pool": offer.pool, "device": offer.name},
            "taint": {key: taint[key] for key in ("key", "value", "effect")},
        },
    }
