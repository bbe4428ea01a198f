"""Dynamic Resource Allocation (DRA): the node's ResourceSlices and our DeviceTaintRules."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

from gpuward.cluster import names
from gpuward.cluster.api_types import FORBIDDEN, NOT_FOUND, ApiError, Json

if TYPE_CHECKING:
    from gpuward.cluster.api import Api

GROUP = "/apis/resource.k8s.io"
VERSIONS = ("v1", "v1beta2", "v1beta1", "v1alpha3")  # The newest first.
GPU_DRIVER = "gpu.nvidia.com"

DeviceId = tuple[str, str, str]  # A device's driver, pool and name, which together identify it.


class Paths(NamedTuple):
    """Where the cluster serves DRA's objects. None for a kind that it does not serve."""

    slices: str | None = None
    rules: str | None = None


class Offer(NamedTuple):
    """One device in a ResourceSlice: a GPU, a MIG device, a vfio device, or something else.

    A vfio device is a whole GPU, offered for passthrough to a virtual machine.
    """

    driver: str
    pool: str
    name: str
    uuid: str  # Empty for a vfio device, and for a MIG device that is made on demand.
    parent: str  # The UUID of a MIG device's GPU, or of a vfio device's while that is offered too.
    passthrough: str = ""  # A vfio device's PCI address.

    @property
    def device_id(self) -> DeviceId:
        return self.driver, self.pool, self.name

    @property
    def gpu(self) -> str:
        """The UUID of the physical GPU."""
        return self.parent or self.uuid


def discover(api: "Api") -> Paths:
    found = _newest_paths(api)
    return Paths(found.get("resourceslices"), found.get("devicetaintrules"))


def claims_group_path(api: "Api") -> str | None:
    """What comes before a ResourceClaim's namespace in its path, if the cluster serves those."""
    path = _newest_paths(api).get("resourceclaims")
    return path and path.removesuffix("/resourceclaims")


def _newest_paths(api: "Api") -> dict[str, str]:
    """The path of each kind of object, at the newest version that has it."""
    found: dict[str, str] = {}
    try:
        served = {version["version"] for version in api.get(GROUP)["versions"]}
        for version in VERSIONS:
            if version not in served:
                continue
            for resource in api.get(f"{GROUP}/{version}")["resources"]:
                found.setdefault(resource["name"], f"{GROUP}/{version}/{resource['name']}")
    except ApiError as error:
        if error.status not in (NOT_FOUND, FORBIDDEN):
            raise
    return found


def offers_in(slices: Iterable[Json]) -> list[Offer]:
    """The devices in these slices. Only the newest generation of each pool counts."""
    specs = [found["spec"] for found in slices]
    newest: dict[tuple[str, str], int] = {}
    for spec in specs:
        pool = spec["driver"], spec["pool"]["name"]
        newest[pool] = max(newest.get(pool, 0), spec["pool"]["generation"])
    devices = {
        (spec["driver"], spec["pool"]["name"], device["name"]): _string_attributes(device)
        for spec in specs
        if spec["pool"]["generation"] == newest[spec["driver"], spec["pool"]["name"]]
        for device in spec.get("devices") or []
    }
    gpu_at = {
        attributes.get("pciBusID"): attributes.get("uuid", "")
        for attributes in devices.values()
        if attributes.get("type") == "gpu"
    }
    offers = []
    for (driver, pool, name), attributes in devices.items():
        if driver == GPU_DRIVER and attributes.get("type") == "vfio":
            # Its own `uuid` attribute is made from its address, and is no GPU's.
            address = attributes.get("pciBusID", "")
            offers.append(Offer(driver, pool, name, "", gpu_at.get(address, ""), address))
        else:
            uuid, parent = attributes.get("uuid", ""), attributes.get("parentUUID", "")
            offers.append(Offer(driver, pool, name, uuid, parent))
    return offers


def _string_attributes(device: Json) -> dict[str, str]:
    """Its attributes that are strings, named without their domain."""
    attributes = device.get("basic", device).get("attributes") or {}
    return {name.rpartition("/")[2]: value.get("string", "") for name, value in attributes.items()}


def own_rules_query(node_name: str) -> dict[str, str]:
    return {"labelSelector": f"{names.NODE_LABEL}={names.digest(node_name)}"}


def own_rules(api: "Api", path: str, node_name: str) -> dict[str, Json]:
    """This node's rules, by name.

    The pool is checked too: any agent can put our label on a rule, but the admission policy lets
    only this node's agent name our pool.
    """
    return {
        rule["metadata"]["name"]: rule
        for rule in api.list(path, own_rules_query(node_name))
        if rule["spec"].get("deviceSelector", {}).get("pool") == node_name
    }


def rule_for(node: Json, offer: Offer, subject: str, taint: Json) -> Json:
    """A rule for one device. Without the pool it would taint that device name on every node."""
    name = node["metadata"]["name"]
    identity = [name, *offer.device_id, offer.gpu, taint["value"], taint["effect"]]
    # The default key is left out, so that rules from before keys could be set keep their names.
    if taint["key"] != names.UNHEALTHY_TAINT:
        identity.append(taint["key"])
    return {
        "metadata": {
            "name": f"gpuward-{names.digest(*identity)}",
            "labels": {names.NODE_LABEL: names.digest(name)},
            "annotations": {names.SUBJECT_ANNOTATION: subject, names.UUID_ANNOTATION: offer.gpu},
            "ownerReferences": names.owned_by(node),
        },
        "spec": {
            "deviceSelector": {"driver": offer.driver, "pool": offer.pool, "device": offer.name},
            "taint": {key: taint[key] for key in ("key", "value", "effect")},
        },
    }
