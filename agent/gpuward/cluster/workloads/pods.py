"""What pods and /proc add to the kubelet's answer: HAMi's choice, and each process's owner."""

import contextlib
import re
from collections.abc import Iterable
from pathlib import Path

from gpuward.cluster import names
from gpuward.cluster.api_types import Json
from gpuward.model.workloads import Workload

_HAMI = re.compile(r"hami\.io/(?:vgpu|dcu|hcu)-devices-allocated")
_POD_UID = re.compile(r"pod([0-9a-f]{8}(?:[-_][0-9a-f]{4}){3}[-_][0-9a-f]{12})")
_CONTAINER_ID = re.compile(r"[0-9a-f]{64}")

PodName = tuple[str, str]  # Its namespace and name.


def slim_pod(pod: Json) -> Json:
    """The little that we keep of a pod. The other functions here take pods in this form."""
    status, metadata = pod.get("status", {}), pod["metadata"]
    phase = status.get("phase")
    started = [*status.get("initContainerStatuses", []), *status.get("containerStatuses", [])]
    return {
        "metadata": {name: metadata[name] for name in ("name", "namespace", "uid")},
        "labels": names.labels_of(pod),
        "containers": [found["name"] for found in pod["spec"]["containers"]],
        "init_containers": [found["name"] for found in pod["spec"].get("initContainers", [])],
        "ids": {
            found.get("containerID", "").rpartition("/")[2]: found["name"] for found in started
        },
        "hami": [text for key, text in names.annotations_of(pod).items() if _HAMI.fullmatch(key)],
        "claims": list(_claim_names(pod).values()),
        "requests": _requests(pod),
        "is_pending": phase == "Pending",
        "is_ending": phase in ("Succeeded", "Failed") or "deletionTimestamp" in metadata,
    }


def by_name(pods: Iterable[Json]) -> dict[PodName, Json]:
    return {(pod["metadata"]["namespace"], pod["metadata"]["name"]): pod for pod in pods}


def _claim_names(pod: Json) -> dict[str, str]:
    """Each ResourceClaim by the pod's own name for it. The status has those made from templates."""
    spec, status = pod["spec"], pod.get("status", {})
    return {
        entry["name"]: entry["resourceClaimName"]
        for entry in (*spec.get("resourceClaims", []), *status.get("resourceClaimStatuses", []))
        if entry.get("resourceClaimName")
    }


def _requests(pod: Json) -> dict[tuple[str, str], list[str]]:
    """The requests that each container uses of each ResourceClaim. "" stands for all of them."""
    claims, spec = _claim_names(pod), pod["spec"]
    found: dict[tuple[str, str], list[str]] = {}
    for container in (*spec.get("initContainers", []), *spec["containers"]):
        for use in container.get("resources", {}).get("claims", []):
            if claim := claims.get(use["name"]):
                found.setdefault((container["name"], claim), []).append(use.get("request", ""))
    return found


def _workload(pod: Json, container: str) -> Workload:
    return Workload(pod["metadata"]["namespace"], pod["metadata"]["name"], container)


def hami_choices(pods: Iterable[Json]) -> dict[Workload, list[str]]:
    """The ids of the devices that HAMi's scheduler chose for each container.

    Its annotation has `id,type,memory,cores:` for each device, and `;` after each container.
    """
    choices: dict[Workload, list[str]] = {}
    for pod in pods:
        for text in pod["hami"]:
            sections, containers = text.removesuffix(";").split(";"), pod["containers"]
            if len(sections) > len(containers):  # Newer versions list init containers first.
                containers = [*pod["init_containers"], *containers]
            for container, section in zip(containers, sections, strict=False):
                ids = [device.partition(",")[0] for device in section.split(":")]
                choices.setdefault(_workload(pod, container), []).extend(filter(None, ids))
    return choices


def pod_uid_in(cgroups: str) -> str:
    """The UID of the pod which a process's `cgroup` file names, or else empty."""
    found = _POD_UID.search(cgroups)
    return found[1].replace("_", "-") if found else ""


def owners_of(pids: Iterable[int], pods: list[Json], procfs: Path) -> dict[int, Workload | None]:
    """Each process's workload, or None if it is in no pod. Unknown ones are left out. Blocks."""
    by_uid = {pod["metadata"]["uid"]: pod for pod in pods}
    owners: dict[int, Workload | None] = {}
    for pid in pids:
        # A Path interns its parts, and Python 3.12 never frees those: every pid would stay.
        path = f"{procfs}/{pid}/cgroup"
        with contextlib.suppress(OSError), open(path, errors="replace") as file:  # noqa: PTH123
            groups = file.read()
            uid, container_id = pod_uid_in(groups), _CONTAINER_ID.search(groups)
            if not uid and container_id is None:
                owners[pid] = None
                continue
            pod = by_uid.get(uid)
            if pod and (name := _container_name(pod, container_id[0] if container_id else None)):
                owners[pid] = _workload(pod, name)
    return owners


def _container_name(pod: Json, container_id: str | None) -> str | None:
    """The pod's status may not have the id yet. With only one container, that does not matter."""
    if container_id in pod["ids"]:
        return str(pod["ids"][container_id])
    return str(pod["containers"][0]) if len(pod["containers"]) == 1 else None
