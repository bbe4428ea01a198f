"""Where NVML is."""

from pathlib import Path

from gpuward.sources import libraries
from gpuward.sources.sampler.protocol import Library

NAME = "libnvidia-ml.so.1"
OPERATOR_DRIVER_ROOT = "run/nvidia/driver"
# GKE's folder on the host, and where it mounts that in pods.
GKE_FOLDERS = ("home/kubernetes/bin/nvidia/lib64", "usr/local/nvidia/lib64")


def locate(setting: str, host_root: Path) -> list[Library]:
    if setting != "auto":
        return [Library(libraries.named(setting), trusted=True)]
    places = [
        *((host_root / OPERATOR_DRIVER_ROOT, folder) for folder in libraries.SYSTEM_FOLDERS),
        *((host_root, folder) for folder in (*GKE_FOLDERS, *libraries.SYSTEM_FOLDERS)),
        *libraries.loader_places(),
    ]
    paths = libraries.search(places, [NAME]) or ([NAME] if libraries.in_loader_cache(NAME) else [])
    if not paths:
        raise libraries.NotFoundError(
            f"{NAME} is not on the host, under /{OPERATOR_DRIVER_ROOT} or in GKE's folder"
        )
    return [Library(path, trusted=False) for path in paths]
