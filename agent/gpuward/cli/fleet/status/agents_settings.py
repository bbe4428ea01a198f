"""Finds the agents' policy in the cluster: in their DaemonSet, and the ConfigMap it mounts."""

import tempfile
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, NamedTuple

from gpuward import config
from gpuward.cli.fleet import releases
from gpuward.cluster import names
from gpuward.cluster.api_types import NOT_FOUND, ApiError, Json
from gpuward.config.loader import FILE_VARIABLE
from gpuward.util.errors import InputError

if TYPE_CHECKING:
    from gpuward.cluster.api import Api

# A pool may override one of the fleet's rules, so it cannot be read without those.
_VARIABLES = ("GPUWARD_QUARANTINE", "GPUWARD_POOLS", "GPUWARD_HEALTH__RULES")


class Sources(NamedTuple):
    """Where a pod's agent, or a DaemonSet's agents, get their policy."""

    variables: dict[str, str]
    config_map: str = ""
    key: str = ""


def read(api: "Api", namespace: str, agents: list[Json]) -> config.Settings | None:
    """The settings of these DaemonSets or pods. Raises InputError if they are not valid.

    None if they may also come from a place that we cannot read, or if the DaemonSets disagree.
    """
    found = [sources_of(daemon_set) for daemon_set in agents]
    sources = found[0] if found else None
    if sources is None or any(other != sources for other in found):
        return None
    if not sources.config_map:
        return config.load(environment=sources.variables)
    try:
        data = api.get(f"{names.config_maps_path(namespace)}/{sources.config_map}").get("data", {})
    except ApiError as error:
        if error.status != NOT_FOUND:
            raise
        data = {}
    where = f"{sources.key} in the ConfigMap {sources.config_map}"
    if sources.key not in data:
        raise InputError(f"there is no {where}")
    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as file:
        print(data[sources.key], file=file, flush=True)
        try:
            return config.load(Path(file.name), environment=sources.variables)
        except InputError as error:
            raise InputError(str(error).replace(file.name, where)) from None


def states_its_mode(pod: Json) -> bool:
    """Whether its variables alone give its mode, as in the first release's chart."""
    sources = sources_of(pod)
    if sources is None or sources.config_map:
        return False
    is_the_charts = "app.kubernetes.io/managed-by" in names.labels_of(pod)
    return is_the_charts or "GPUWARD_QUARANTINE__MODE" in sources.variables


def sources_of(workload: Json) -> Sources | None:
    """For a DaemonSet or a pod. None if it has a source that the cluster does not show."""
    pod = releases.pod_spec(workload)
    container, file = pod["containers"][0], releases.variable(workload, FILE_VARIABLE)
    words = [*container.get("command", []), *container.get("args", [])]
    ours = [entry for entry in container.get("env", []) if entry["name"].startswith(_VARIABLES)]
    others = [word for word in words if word != f"--config={file}"]
    if (
        container.get("envFrom")
        or any(sign in word for word in others for sign in ("--config", "quarantine", "pools="))
        or any("valueFrom" in entry for entry in ours)
    ):
        return None
    variables = {entry["name"]: entry.get("value", "") for entry in ours}
    if not file:
        return Sources(variables)
    path = PurePosixPath(file)
    config_map = _config_map_at(pod, path.parent)
    return Sources(variables, config_map, path.name) if config_map else None


def _config_map_at(pod: Json, folder: PurePosixPath) -> str:
    """The name of the ConfigMap whose keys are that folder's files, or ""."""
    mounts = pod["containers"][0].get("volumeMounts", [])
    mounted = {mount["name"] for mount in mounts if PurePosixPath(mount["mountPath"]) == folder}
    for volume in pod.get("volumes", []):
        source = volume.get("configMap", {})
        if volume["name"] in mounted and not source.get("items"):
            return str(source.get("name", ""))
    return ""
