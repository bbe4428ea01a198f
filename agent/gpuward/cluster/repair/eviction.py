"""Evicts pods as `kubectl drain` does: within their disruption budgets, and never by force."""

import time
from collections.abc import Collection
from typing import TYPE_CHECKING

from gpuward.cluster import names
from gpuward.cluster.api_types import CONFLICT, FORBIDDEN, NOT_FOUND, ApiError
from gpuward.cluster.repair.interface import Eviction, EvictionResult, Pod

if TYPE_CHECKING:
    from gpuward.cluster.api import Api

# The admission policy runs once for each pod of the namespace, so asking is not cheap.
RETRY_SECONDS = 5.0
NO_RIGHT = (
    "the agent may not create pods/eviction. The chart grants that where "
    "settings.repair.evict_after is set"
)


def _answer(pod: Pod, error: ApiError) -> Eviction:
    text = str(error)
    # Another conflict is between two evictions that count against one budget.
    if error.status == NOT_FOUND or (error.status == CONFLICT and "UID" in text):
        return Eviction(pod, EvictionResult.GONE)
    if budget := error.causes.get("DisruptionBudget"):
        why = budget[:1].lower() + budget[1:].rstrip(".")
        return Eviction(pod, EvictionResult.BLOCKED, f"{pod} may not be evicted yet: {why}")
    if "more than one PodDisruptionBudget" in text:
        why = "it has more than one PodDisruptionBudget, which Kubernetes does not support"
        return Eviction(pod, EvictionResult.REFUSED, f"{pod} cannot be evicted: {why}")
    if error.is_temporary or error.status == CONFLICT or "NamespaceTerminating" in error.causes:
        return Eviction(pod, EvictionResult.BLOCKED, f"{pod} could not be evicted yet: {text}")
    lacks_right = error.status == FORBIDDEN and "cannot create resource" in text
    why = NO_RIGHT if lacks_right else text
    return Eviction(pod, EvictionResult.REFUSED, f"{pod} cannot be evicted: {why}")


class Evictor:
    """Asks for evictions, and remembers which of them it is too early to ask for again."""

    def __init__(self, api: "Api") -> None:
        self._api = api
        self._recent: dict[str, tuple[float, Eviction]] = {}  # By uid, with when to ask again.

    def evict(self, pods: Collection[Pod]) -> list[Eviction]:
        """Blocks. Raises ApiError only for a failure that every other pod would meet too."""
        now = time.monotonic()
        self._recent = {uid: entry for uid, entry in self._recent.items() if now < entry[0]}
        return [self._evict(pod) for pod in pods]

    def _evict(self, pod: Pod) -> Eviction:
        if pod.is_terminating:
            return Eviction(pod, EvictionResult.EVICTED)
        if pod.is_daemon:
            why = "it belongs to a DaemonSet or to the node itself"
            return Eviction(pod, EvictionResult.REFUSED, f"{pod} is never evicted: {why}")
        if pod.opts_out:
            why = f"it has the annotation {names.DO_NOT_EVICT_ANNOTATION}"
            return Eviction(pod, EvictionResult.REFUSED, f"{pod} is never evicted: {why}")
        if pod.uid in self._recent:
            return self._recent[pod.uid][1]
        body = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.name, "namespace": pod.namespace},
            # A StatefulSet's next pod has the same name. With no grace given, the pod's own holds.
            "deleteOptions": {"preconditions": {"uid": pod.uid}},
        }
        try:
            self._api.create(f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}/eviction", body)
        except ApiError as error:
            if error.affects_every_request:
                raise
            answer = _answer(pod, error)
            self._recent[pod.uid] = time.monotonic() + RETRY_SECONDS, answer
            return answer
        return Eviction(pod, EvictionResult.EVICTED)
