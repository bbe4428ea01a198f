"""Which Nodes a pod is meant for. No I/O."""

from gpuward.cluster.api_types import Json


def required_terms(pod: Json) -> list[Json]:
    """Those of a pod spec's node affinity, of which a Node must match one."""
    affinity = pod.get("affinity", {}).get("nodeAffinity", {})
    required = affinity.get("requiredDuringSchedulingIgnoredDuringExecution", {})
    return list(required.get("nodeSelectorTerms", [{}]))


def selects(pod: Json, labels: dict[str, str], node_name: str) -> bool:
    """Whether this pod spec's selector and required affinity admit a Node. Taints are left out."""
    if not (pod.get("nodeSelector") or {}).items() <= labels.items():
        return False
    fields = {"metadata.name": node_name}
    return any(
        all(_holds(requirement, labels) for requirement in term.get("matchExpressions", []))
        and all(_holds(requirement, fields) for requirement in term.get("matchFields", []))
        for term in required_terms(pod)
    )


def _holds(requirement: Json, labels: dict[str, str]) -> bool:
    value, values = labels.get(requirement["key"]), requirement.get("values", [])
    match requirement["operator"]:
        case "In":
            return value in values
        case "NotIn":
            return value not in values
        case "DoesNotExist":
            return value is None
    # `Exists`, or a comparison of numbers. Counting that as met is the safe mistake: a clean-up
    # then leaves the Node alone.
    return value is not None
