"""Which of the kubelet's claimed devices are really held. No I/O.

A claim with admin access, as a monitoring pod has, sees a device without taking it from anybody.
The kubelet lists it like any other, and only the ResourceClaim tells them apart.
"""

from collections.abc import Container, Mapping

from gpuward.cluster.api_types import Json
from gpuward.cluster.dra import DeviceId
from gpuward.cluster.workloads.claims import ClaimName, Result
from gpuward.cluster.workloads.grants import Grant
from gpuward.cluster.workloads.pods import PodName


def claims_of(
    grants: list[Grant], drivers: Container[str], pods: Mapping[PodName, Json]
) -> dict[ClaimName, set[object]]:
    """The claims on these drivers' devices, each with the pods and devices that it connects."""
    found: dict[ClaimName, set[object]] = {}
    for grant in grants:
        if grant.claim and grant.source in drivers:
            pod = pods.get((grant.workload.namespace, grant.workload.pod))
            uid = pod["metadata"]["uid"] if pod else None
            found.setdefault(_claim(grant), set()).add((grant.workload.pod, uid, grant.device_id))
    return found


def held(
    grants: list[Grant], results: Mapping[ClaimName, list[Result]], pods: Mapping[PodName, Json]
) -> list[Grant]:
    """The grants without those of admin access. Those that may be such are marked `in_doubt`.

    A claim that is yet to be read is in doubt. One that cannot be read is taken as ordinary,
    unless it has a device in common with another claim, which is how admin access looks.
    """
    kept = []
    unread = set()
    for grant in grants:
        of_claim = results.get(_claim(grant), [])
        own = [result for result in of_claim if result.device == grant.device_id]
        if grant.claim and not own:
            unread.add(_claim(grant))
        if not own or any(_is_held(result, grant, pods) for result in own):
            kept.append(grant)
    claimants: dict[DeviceId, set[ClaimName]] = {}
    for grant in kept:
        if grant.claim:
            claimants.setdefault(grant.device_id, set()).add(_claim(grant))
    overlapping = {claim for claims in claimants.values() if len(claims) > 1 for claim in claims}
    doubted = {claim for claim in unread if claim in overlapping or claim not in results}
    return [grant._replace(in_doubt=_claim(grant) in doubted) for grant in kept]


def _is_held(result: Result, grant: Grant, pods: Mapping[PodName, Json]) -> bool:
    """Whether the grant's container holds this device of its claim.

    The kubelet lists all of a claim's devices, even for a container that names only one request.
    """
    pod = pods.get((grant.workload.namespace, grant.workload.pod))
    requests = pod["requests"].get((grant.workload.container, grant.claim)) if pod else None
    is_asked_for = not requests or "" in requests or result.request in requests
    return is_asked_for and not result.is_admin


def _claim(grant: Grant) -> ClaimName:
    return ClaimName(grant.workload.namespace, grant.claim)
