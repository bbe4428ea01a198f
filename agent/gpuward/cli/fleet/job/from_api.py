"""Finds the job's pods that still exist, by their owners and labels."""

import re
from typing import NamedTuple

from gpuward.cli.client.api_objects import unix_time
from gpuward.cli.fleet.job.facts import Hold
from gpuward.cli.fleet.spans import Span
from gpuward.cluster import names
from gpuward.cluster.api_types import Json

# The labels in which controllers give a pod its job's name, the outermost job first.
KINDS_BY_LABEL = {
    "jobset.sigs.k8s.io/jobset-name": "JobSet",
    "leaderworkerset.sigs.k8s.io/name": "LeaderWorkerSet",
    "training.kubeflow.org/job-name": "Kubeflow job",
    "volcano.sh/job-name": "Volcano job",
    "ray.io/cluster": "RayCluster",
    "batch.kubernetes.io/job-name": "Job",
    "job-name": "Job",
}
# Their pods do not work together, so a pod's name does not stand for them.
LOOSE_KINDS = ("Deployment", "ReplicaSet", "DaemonSet", "Node")
_DEVICE_RESOURCE = re.compile(r".+/.*(gpu|mig-|dcu|hcu).*", re.IGNORECASE)


class Owner(NamedTuple):
    """Something that a pod is part of."""

    kind: str
    name: str
    uid: str = ""


def owners_of(pod: Json) -> list[Owner]:
    """The outermost first."""
    labels = names.labels_of(pod)
    direct = [
        Owner(found["kind"], found["name"], found["uid"])
        for found in pod["metadata"].get("ownerReferences") or []
    ]
    by_name = {owner.name: owner for owner in direct}
    outer = [
        by_name.get(labels[key], Owner(kind, labels[key]))
        for key, kind in KINDS_BY_LABEL.items()
        if key in labels
    ]
    ending = f"-{labels.get('pod-template-hash')}"
    for owner in direct:
        if owner.kind == "ReplicaSet" and owner.name.endswith(ending):
            outer.append(Owner("Deployment", owner.name.removesuffix(ending)))
    return [*outer, *direct]


def owner_named(job: str, pod: Json) -> Owner | None:
    return next((owner for owner in owners_of(pod) if owner.name == job), None)


def team_of(pod: Json) -> str | None:
    """The job in which this pod works together with others."""
    outermost = next(iter(owners_of(pod)), None)
    return outermost.name if outermost and outermost.kind not in LOOSE_KINDS else None


def _wants_devices(pod: Json) -> bool:
    spec = pod["spec"]
    containers = [*spec["containers"], *spec.get("initContainers", [])]
    limits = (container.get("resources", {}).get("limits", {}) for container in containers)
    asked = (name for limit in limits for name, amount in limit.items() if amount != "0")
    return bool(spec.get("resourceClaims")) or any(map(_DEVICE_RESOURCE.fullmatch, asked))


def _has_ended(pod: Json) -> bool:
    return pod.get("status", {}).get("phase") in ("Succeeded", "Failed")


def is_dated(pod: Json) -> bool:
    """Whether its kubelet has said when it ran. If not, its times are only a guess."""
    return "startTime" in pod.get("status", {}) and not (_has_ended(pod) and _end_of(pod) is None)


def _end_of(pod: Json) -> float | None:
    if not _has_ended(pod):
        return None
    status = pod["status"]
    containers = [*status.get("initContainerStatuses", []), *status.get("containerStatuses", [])]
    times = [one.get("state", {}).get("terminated", {}).get("finishedAt") for one in containers]
    if not any(times):  # As when its node has gone.
        times = [one.get("lastTransitionTime") for one in status.get("conditions", [])]
    return max(map(unix_time, filter(None, times)), default=None)


def stay_of(pod: Json, owner: Owner | None, now: float) -> Hold:
    """The pod's time on its node, which it must have been given. It names no device."""
    metadata = pod["metadata"]
    start = unix_time(pod.get("status", {}).get("startTime") or metadata["creationTimestamp"])
    end = _end_of(pod)
    return Hold(
        pod=metadata["name"],
        node=pod["spec"]["nodeName"],
        span=Span(start, max(start, now if end is None else end)),
        pod_uid=metadata["uid"],
        owner=owner.uid or owner.kind if owner else metadata["uid"],
        wants_devices=_wants_devices(pod),
        is_open=end is None,
    )
