"""Where NVML is."""

from collections.abc import Iterator
from pathlib import Path

from gpuward.sources import libraries
from gpuward.sources.loader_folders import loader_folders
from gpuward.sources.nvidia.driver_roots import OPERATOR_DRIVER_ROOT, driver_roots, stated_root
from gpuward.sources.sampler.protocol import Library

NAME = "libnvidia-ml.so.1"
# GKE's folder on the host, and where it mounts that in pods.
GKE_FOLDERS = ("home/kubernetes/bin/nvidia/lib64", "usr/local/nvidia/lib64")
TALOS_FOLDERS = ("usr/local/glibc/usr/lib", "usr/local/glibc/lib", "usr/local/lib")
BOTTLEROCKET_FOLDERS = ("usr/lib/nvidia/tesla",)
NIXOS_FOLDERS = ("run/opengl-driver/lib",)  # It has no ld.so.conf.


def locate(setting: str, host_root: Path, validations: Path) -> list[Library]:
    """Nothing is remembered between calls, so a driver that is installed later is found."""
    if setting != "auto":
        return [Library(libraries.named(setting), trusted=True)]
    paths = libraries.search(driver_places(host_root, validations, NAME), [NAME])
    if not paths and libraries.in_loader_cache(NAME):
        paths = [NAME]
    if not paths:
        driver_root = stated_root(validations) or OPERATOR_DRIVER_ROOT
        raise libraries.NotFoundError(f"{NAME} is not on the host or under {driver_root}")
    return [Library(path, trusted=False) for path in paths]


def driver_places(host_root: Path, validations: Path, name: str) -> Iterator[tuple[Path, str]]:
    """Each (root, folder) where the driver's library `name` may be, the likeliest first."""
    for root in driver_roots(host_root, validations):
        usual = (*GKE_FOLDERS, *libraries.SYSTEM_FOLDERS, *TALOS_FOLDERS, *BOTTLEROCKET_FOLDERS)
        for folder in (*usual, *NIXOS_FOLDERS, *loader_folders(root, [name])):
            yield root, folder
    # A root such as /opt/nvidia is only an install prefix, whose absolute links mean the host's /.
    if prefix := stated_root(validations):
        for folder in libraries.SYSTEM_FOLDERS:
            yield host_root, f"{prefix}/{folder}"
    yield from libraries.loader_places()
