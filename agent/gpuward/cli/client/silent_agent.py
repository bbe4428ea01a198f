"""What the cluster shows of a node whose agent does not answer: why, and what it last wrote."""

import contextlib
import time
from typing import TYPE_CHECKING

from gpuward.cli.client.api_objects import (
    AGENT_PODS_QUERY,
    is_ready,
    labelled_health,
    pods_path,
    unix_time,
)
from gpuward.cluster import names, node_view, writer
from gpuward.cluster.api_types import ApiError, Json
from gpuward.cluster.repair.record import record_on
from gpuward.daemon.admin.protocol import AnyCommand
from gpuward.model.cards import NodeRecord
from gpuward.model.faults import Health, worst
from gpuward.model.status import NodeStatus
from gpuward.model.validation import Stage, ValidationStatus
from gpuward.model.workstation import all_for_node
from gpuward.util.errors import UserError

if TYPE_CHECKING:
    from gpuward.cluster.api import Api


class SilentAgentError(UserError):
    """No agent has taken a request."""

    def __init__(self, message: str, node: Json) -> None:
        super().__init__(message)
        self.node = node


def explain(
    api: "Api", node: Json, namespace: str, waited: float, command: AnyCommand
) -> SilentAgentError:
    name = node["metadata"]["name"]
    outcome = "" if command.only_reads else ", and the order will not be carried out"
    cause = _likeliest_cause(api, node, namespace)
    return SilentAgentError(f"no agent on {name} answered in {waited:g} s{outcome}: {cause}", node)


def _likeliest_cause(api: "Api", node: Json, namespace: str) -> str:
    theirs = writer.namespace_of(node)
    if theirs and theirs != namespace:
        return f"its agent uses the namespace {theirs}, and not {namespace}"
    if not is_ready(node):
        return "the Node is not Ready"
    pods: list[Json] = []
    with contextlib.suppress(ApiError):
        query = AGENT_PODS_QUERY | names.on_node(node["metadata"]["name"])
        pods = list(api.list(pods_path(namespace), query))
    if pods:
        pod = max(pods, key=is_ready)
        name, image = pod["metadata"]["name"], pod["spec"]["containers"][0]["image"]
        logs = f"see `kubectl logs -n {namespace} {name}`"
        if not is_ready(pod):
            return f"its pod is not ready; {logs}"
        return (
            f"its pod runs {image}, which may be of a release before --node, or may not reach "
            f"the API server or watch podtemplates; upgrade the chart, or {logs}"
        )
    if not theirs and names.HEALTH_LABEL not in names.labels_of(node):
        return f"none has ever written to this Node, and no pod of one shows in {namespace}"
    return (
        f"no pod of one shows in {namespace}; one that runs outside a pod has stopped, cannot "
        "reach the API server, or is of a release before --node"
    )


def status_on(node: Json) -> NodeStatus:
    """The status that the Node records. It may be old, so it is never healthy or validated."""
    labels, record = names.labels_of(node), node_view.record_on(node) or NodeRecord()
    repair = record_on(node)
    now = time.time()
    stage = labels.get(names.VALIDATION_LABEL)
    detail = f"no agent answers, and it was last {stage}" if stage else "no agent answers"
    taints = ", ".join(map(_as_kubectl_writes, names.taints_of(node)))
    return NodeStatus(
        node=node["metadata"]["name"],
        health=worst([labelled_health(node), Health.UNKNOWN]),
        faults=all_for_node(node_view.recorded_faults(node), node["metadata"]["name"]),
        validation=ValidationStatus(
            Stage.FAILED if stage == Stage.FAILED else Stage.PENDING, "agent", detail
        ),
        silences=tuple(silence for silence in record.silences if silence.until > now),
        maintenance=record.maintenance,
        repair=repair.status if repair else None,
        version="",
        time=round(now, 3),
        boot_id="",
        ready=False,
        paused=False,
        devices=[],
        notices=(),
        quarantine_summary=f"the Node's taints are {taints}" if taints else "the Node has no taint",
        problems=[],
        from_node=True,
        recorded_at=_last_written(node),
    )


def _as_kubectl_writes(taint: Json) -> str:
    value = f"={taint['value']}" if taint.get("value") else ""
    return f"{taint['key']}{value}:{taint['effect']}"


def _last_written(node: Json) -> float | None:
    """The server notes when each writer last changed the Node."""
    entries = node["metadata"].get("managedFields", [])
    times = [one.get("time") for one in entries if one.get("manager") == names.COMPONENT]
    latest = max(filter(None, times), default=names.condition_of(node).get("lastHeartbeatTime"))
    return unix_time(latest) if latest else None
