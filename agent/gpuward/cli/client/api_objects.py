"""Finds and reads the API server's objects, where several commands need the same."""

from datetime import datetime

from gpuward.cluster import names
from gpuward.cluster.api_types import Json
from gpuward.model.faults import Health

DEFAULT_NAMESPACE = "gpuward"
AGENT_PODS_QUERY = {"labelSelector": f"app.kubernetes.io/name={names.COMPONENT}"}


def pods_path(namespace: str) -> str:
    return f"/api/v1/namespaces/{namespace}/pods"


def unix_time(text: str) -> float:
    """Parse a time as the API server writes it."""
    return datetime.fromisoformat(text).timestamp()


def is_ready(node_or_pod: Json) -> bool:
    conditions = names.conditions_of(node_or_pod)
    return any(entry["type"] == "Ready" and entry["status"] == "True" for entry in conditions)


def labelled_health(node: Json) -> Health:
    """The health that an agent last wrote to the Node. The label outlives the agent."""
    label = names.labels_of(node).get(names.HEALTH_LABEL)
    return Health(label) if label in list(Health) else Health.UNKNOWN
