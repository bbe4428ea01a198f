"""What a series is about, as its labels tell."""

Labels = dict[str, str]


def pod_of(labels: Labels) -> str:
    """As NAMESPACE/NAME."""
    return f"{labels.get('workload_namespace')}/{labels.get('workload_pod')}"


def incident_of(labels: Labels) -> tuple[str, str]:
    """The node and the incident's id, which together identify it."""
    return labels.get("node", ""), labels.get("incident", "")


def device_of(labels: Labels) -> str:
    """What tells a device from the others in its node. The driver may not list it any more."""
    index = labels.get("gpu")
    return f"{labels.get('vendor')} {index}" if index else labels.get("device", "")
