"""Where the driver's own nvidia-smi is, and how to run it from here. NVML has no reset call."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from gpuward.sources.libraries import SYSTEM_FOLDERS, resolve_under
from gpuward.sources.nvidia.driver_roots import driver_roots, stated_root

NAME = "nvidia-smi"
FOLDERS = ("usr/bin", "bin", "usr/sbin", "usr/local/bin")
# Those of Bottlerocket and NixOS.
OTHER_FOLDERS = ("usr/libexec/nvidia/tesla/bin", "run/current-system/sw/bin")
GKE_PREFIX = "home/kubernetes/bin/nvidia"

# From its manual. Any other failure, a GPU that is in use included, is 255.
EXIT_STATUSES = {
    2: "it was given an argument that it does not know",
    3: "this GPU cannot be reset, as in some virtual machines",
    4: "it has no permission: the agent must run as root",
    6: "the driver does not list this GPU",
    8: "the GPU's power cables are not attached properly",
    9: "the driver is not loaded",
    10: "the kernel has found a problem with the GPU's interrupts",
    12: "it cannot load NVML",
    13: "this NVML lacks a function that it needs",
    14: "the GPU's infoROM is corrupt",
    15: "the GPU has fallen off the bus",
}


def locate(library: str, host_root: Path, validations: Path) -> list[str] | None:
    """The words that start it, or None if it is nowhere. `library` is `nvidia.library`. Blocks."""
    if library not in ("auto", "none"):  # It must be of the same driver as that library.
        folder = Path(library).absolute().parent
        for path in (folder / NAME, folder.parent / "bin" / NAME):
            if os.access(path, os.X_OK):
                return _with_libraries([str(folder)], [str(path)])
    for root, prefix in _places(host_root, validations):
        for name in (*FOLDERS, *OTHER_FOLDERS):
            path_in_root = str(Path("/", prefix.lstrip("/"), name, NAME))
            if found := resolve_under(root, path_in_root):
                return _command(root, prefix, path_in_root, found)
    on_path = shutil.which(NAME)  # Where a container runtime puts it.
    return [on_path] if on_path else None


def _places(host_root: Path, validations: Path) -> Iterator[tuple[Path, str]]:
    """Each a root, and the prefix within it under which a driver may be installed."""
    stated = stated_root(validations)
    if stated and stated != "/" and not _is_a_system(host_root / stated.lstrip("/")):
        yield host_root, stated
    for root in driver_roots(host_root, validations):
        yield root, ""
    yield host_root, GKE_PREFIX


def _is_a_system(root: Path) -> bool:
    """If not, it is only a tree of files, and a program inside it could reach no device."""
    return os.path.exists(root / "dev/null")  # noqa: PTH110  # `Path.exists` raises if denied.


def _command(root: Path, prefix: str, path_in_root: str, found: Path) -> list[str]:
    """Another system's program needs that system's loader and libraries, hence the chroot."""
    libraries = [Path(prefix.lstrip("/"), folder) for folder in SYSTEM_FOLDERS]
    if root == Path("/"):
        words = [path_in_root]
    elif _is_a_system(root):
        chroot = shutil.which("chroot", path=f"/usr/sbin:/sbin:{os.defpath}") or "chroot"
        words = [chroot, str(root), path_in_root]
    else:
        return _with_libraries([str(root / folder) for folder in libraries], [str(found)])
    return _with_libraries([f"/{folder}" for folder in libraries], words) if prefix else words


def _with_libraries(folders: list[str], words: list[str]) -> list[str]:
    return ["env", f"LD_LIBRARY_PATH={':'.join(folders)}", *words]
