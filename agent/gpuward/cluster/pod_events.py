"""Tells each pod that an incident hits, in an Event that `kubectl describe pod` shows.

These have a queue of their own, so that a server that refuses them holds up no Event of the Node.
"""

import asyncio
import logging
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

import msgspec

from gpuward.cluster import names
from gpuward.cluster.api_types import CONFLICT, ApiError, Json, api_backoff
from gpuward.cluster.taint_first import TaintFirst
from gpuward.model.events import CloudEvent, EventType
from gpuward.model.faults import Fault, Origin, Severity
from gpuward.model.workloads import Holding
from gpuward.util.logs import printable

if TYPE_CHECKING:
    from gpuward.cluster.api import Api

log = logging.getLogger(__name__)

# The chart's admission policy allows an agent no other reason, and no other start of a name.
REASON, NAME_PREFIX = "GPUIncident", "gpuward-pod-"
FAULT_ANNOTATION = "gpuward.io/fault"
MOST_WAITING, MOST_REMEMBERED = 128, 512
LONGEST_MESSAGE = 1024


def path_in(namespace: str) -> str:
    return f"/api/v1/namespaces/{namespace}/events"


def about_pod(namespace: str, pod: str, uid: str, *, name: str, message: str, at: str) -> Json:
    """A warning about a pod. The caller adds its `reason` and `source`."""
    involved = {"apiVersion": "v1", "kind": "Pod", "namespace": namespace, "name": pod, "uid": uid}
    return {
        "metadata": {"name": name, "namespace": namespace},
        "involvedObject": involved,
        "type": "Warning",
        "message": printable(message)[:LONGEST_MESSAGE],
        "firstTimestamp": at,
        "lastTimestamp": at,
        "count": 1,
    }


def _pods_hit(fault: Fault, holdings: list[Holding]) -> set[tuple[str, str]]:
    """A card's fault hits those that hold the card. One of the network or the host may hit any."""
    holders = {(held.workload.namespace, held.workload.pod) for held in holdings}
    if fault.component:
        return holders
    named = {(workload.namespace, workload.pod) for workload in fault.workloads}
    if not fault.uuid:
        return named
    # Health names every pod of the node for a card that takes a reboot.
    on_the_card = {
        (held.workload.namespace, held.workload.pod)
        for held in holdings
        if held.key == fault.subject
    }
    return named - (holders - on_the_card)


def _message(event: CloudEvent, fault: Fault, node: str, pod: str) -> str:
    """It names no other pod, since a namespace's users may not know of other namespaces."""
    device = event.data.get("device")
    where = fault.where
    if device and fault.vendor:
        where = f"{fault.vendor.spec.noun} {device['gpu']}"
    card = ", ".join(filter(None, (fault.uuid, fault.serial and f"serial {fault.serial}")))
    text = f"{fault.reason} on {node}, {where}{f' ({card})' if card else ''}: {fault.summary}. "
    if (cause := event.data.get("incident_reason", fault.reason)) != fault.reason:
        text += f"It is a symptom of {cause}. "
    may_be_anothers = fault.component or (fault.uuid and fault.origin is Origin.NODE)
    is_certain = fault.severity is Severity.FAILED and not may_be_anothers
    text += (
        "The hardware has failed, not the pod's code. " if is_certain else "It may harm the pod. "
    )
    return f"{text}`gpuward fleet job {pod}` looks at all of the job's nodes."


def _annotation(fault: Fault) -> str:
    """For `gpuward fleet job`. The kernel's line is left out: it can name another pod's process."""
    return msgspec.json.encode(
        msgspec.structs.replace(fault, workloads=(), evidence="", way_out="")
    ).decode()


class PodEvents:
    """A bounded queue of Events: one for each pod and incident, and one more if that worsens."""

    def __init__(self, node: str, pods: Callable[[], Iterable[Json]], first: TaintFirst) -> None:
        self._node, self._pods, self._taint_first = node, pods, first
        self._waiting: asyncio.Queue[Json] = asyncio.Queue(MOST_WAITING)
        self._told: dict[str, None] = {}  # The Events' names, oldest first.
        self._has_logged_refusal = False

    def add(self, event: CloudEvent, holdings: list[Holding]) -> None:
        if event.kind != EventType.RAISED or not (holdings or event.data["workloads"]):
            return
        fault = msgspec.convert(event.data, Fault)
        if fault.drill or fault.severity is Severity.NOTICE:
            return
        known = (pod["metadata"] for pod in self._pods())
        uids = {(pod["namespace"], pod["name"]): pod["uid"] for pod in known}
        for namespace, pod in sorted(_pods_hit(fault, holdings)):
            uid = uids.get((namespace, pod), "")
            # With the same name each time, neither a retry nor a restart can create it twice.
            name = NAME_PREFIX + names.digest(self._node, pod, uid, fault.incident, fault.severity)
            if f"{namespace}/{name}" in self._told or self._waiting.full():
                continue
            self._remember(f"{namespace}/{name}")
            message = _message(event, fault, self._node, f"{namespace}/{pod}")
            body = about_pod(namespace, pod, uid, name=name, message=message, at=event.time)
            body["metadata"]["annotations"] = {FAULT_ANNOTATION: _annotation(fault)}
            source = {"component": names.COMPONENT, "host": self._node}
            self._waiting.put_nowait(body | {"reason": REASON, "source": source})

    def _remember(self, name: str) -> None:
        self._told[name] = None
        if len(self._told) > MOST_REMEMBERED:
            del self._told[next(iter(self._told))]

    async def run(self, api: "Api", may_write: Callable[[], bool | None]) -> None:
        """`may_write` gives None while that is not yet known."""
        while True:
            body, backoff = await self._waiting.get(), api_backoff()
            await self._taint_first.wait()
            while (allowed := may_write()) is not False:
                error = await self._send(api, body) if allowed else None
                if allowed and error is None:
                    break
                await asyncio.sleep(backoff.next_pause() + (error.retry_after if error else 0))

    async def _send(self, api: "Api", body: Json) -> ApiError | None:
        """Returns the error if another try may succeed."""
        try:
            await asyncio.to_thread(api.create, path_in(body["metadata"]["namespace"]), body)
        except ApiError as error:
            if error.is_temporary:
                return error
            if error.status != CONFLICT and not self._has_logged_refusal:
                self._has_logged_refusal = True
                log.warning("Pods get no Event of an incident: %s", error)
        return None
