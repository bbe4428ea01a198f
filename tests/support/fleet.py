"""Builds Nodes, faults and agents' pods as agents leave them, for tests of a whole fleet."""

import json
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

from gpuward.model.events import timestamp

READY = {"type": "Ready", "status": "True"}


def fault(reason="xid-79", severity="failed", action="reboot", **more):
    texts = dict.fromkeys(("summary", "evidence", "way_out", "boot_id"), "")
    about = {"subject": "0000:3b:00", "scope": "node", "clears": [], "since": time.time() - 7300}
    return {"reason": reason, "severity": severity, "action": action, **texts, **about, **more}


def reported_node(name, faults=(), *, health=None, labels=None, ready=True):
    health = health or (faults[0]["severity"] if faults else "healthy")
    ours = {"gpuward.io/health": health, "gpuward.io/validation": "passed", **(labels or {})}
    condition = {"type": "GPUUnhealthy", "status": str(health == "failed")}
    conditions = [
        {**READY, "status": "True" if ready else "Unknown"},
        {**condition, "lastTransitionTime": timestamp(time.time() - 3.5 * 86400)},
    ]
    annotations = {"gpuward.io/faults": json.dumps(faults)} if faults else {}
    return {
        "metadata": {"name": name, "labels": ours, "annotations": annotations},
        "status": {"conditions": conditions, "capacity": {"nvidia.com/gpu": "8"}},
    }


def node_event(node, kind, at, message):
    """As every release has written them."""
    return {
        "metadata": {"name": f"gpuward-{uuid.uuid4()}"},
        "involvedObject": {"apiVersion": "v1", "kind": "Node", "name": node},
        "reason": "GPU" + kind.title().replace(".", ""),
        "message": message,
        "source": {"component": "gpuward", "host": node},
        "lastTimestamp": timestamp(at),
    }


def agent_pod(cluster, namespace, owner, node, *, ready=True):
    """`owner` is its DaemonSet."""
    path, name = f"/api/v1/namespaces/{namespace}/pods", f"agent-{node}"
    reference = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": owner["metadata"]["name"]}
    metadata = {"name": name, "ownerReferences": [{**reference, "uid": owner["metadata"]["uid"]}]}
    spec = {**owner["spec"]["template"]["spec"], "nodeName": node}
    cluster.create(path, {"metadata": metadata, "spec": spec})
    set_status(cluster, f"{path}/{name}", {"conditions": [{**READY, "status": str(ready)}]})


def set_status(cluster, path, status):
    patch = {"status": status}
    assert (
        cluster.request("PATCH", f"{path}/status", patch, "application/merge-patch+json")[0] == 200
    )


def for_each(work, things):
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(work, things))
