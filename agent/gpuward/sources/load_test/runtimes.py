"""Where libcuda and the HIP runtime are, and the environment in which a child can load them."""

import contextlib
import os
import tempfile
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from gpuward.config import Settings
from gpuward.model.load_test import Target
from gpuward.model.vendors import Vendor
from gpuward.sources import libraries
from gpuward.sources.dcu.library import HYGON_FOLDERS
from gpuward.sources.loader_folders import loader_folders
from gpuward.sources.nvidia.library import driver_places

CUDA_NAME = "libcuda.so.1"
# libcuda opens these by name when it compiles PTX. Which of them it needs depends on the driver.
COMPILER_PREFIXES = tuple(
    f"libnvidia-{name}" for name in ("ptxjitcompiler", "gpucomp", "nvvm", "fatbinaryloader")
)
HIP_NAMES = tuple(
    f"lib{name}.so{version}" for name in ("galaxyhip", "amdhip64") for version in ("", ".6", ".5")
)
DTK_FOLDERS = ("opt/dtk/hip/lib", "opt/dtk/lib64", *HYGON_FOLDERS)
LINK_FOLDER = "driver-libraries"
# The agent's own choice of devices, or of how kernels are loaded, must not reach the test.
_NOT_INHERITED = (
    "CUDA_DISABLE_PTX_JIT",
    "CUDA_LAUNCH_BLOCKING",
    "CUDA_VISIBLE_DEVICES",
    "GPU_DEVICE_ORDINAL",
    "HIP_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
)
_linking = threading.Lock()


class Runtime(NamedTuple):
    """One copy of libcuda or of the HIP runtime."""

    path: Path
    root: Path  # The / that absolute links beside it mean.
    folders: tuple[str, ...]  # Where, under that root, the libraries that it needs are.


def find(vendor: Vendor, settings: Settings) -> list[Runtime]:
    """The copies to try, best first. Raises NotFoundError."""
    host = settings.host
    if vendor is Vendor.NVIDIA:
        key, setting, names = "library", settings.load_test.library, (CUDA_NAME,)
        return _find(key, setting, names, driver_places(host.root, host.validations, CUDA_NAME))
    if vendor is Vendor.HYGON:
        folders = (*DTK_FOLDERS, *libraries.SYSTEM_FOLDERS, *loader_folders(host.root, HIP_NAMES))
        places = [*((host.root, folder) for folder in folders), *libraries.loader_places()]
        return _find("hip_library", settings.load_test.hip_library, HIP_NAMES, places)
    raise libraries.NotFoundError(f"there is no load test for {vendor.spec.noun}s")


def _find(
    key: str, setting: str, names: tuple[str, ...], places: Iterable[tuple[Path, str]]
) -> list[Runtime]:
    if setting == "none":
        raise libraries.NotFoundError(f"load_test.{key} is none")
    if setting != "auto":
        path = Path(libraries.named(setting))
        return [Runtime(path, Path("/"), (str(path.parent),))]
    found: dict[Path, Runtime] = {}
    for root, folder in places:
        for path in map(Path, libraries.search([(root, folder)], names)):
            # Debian keeps the files in a folder of their own, behind links in the usual one.
            found.setdefault(
                path, Runtime(path, root, (str(path.parent.relative_to(root)), folder))
            )
    if not found:
        raise libraries.NotFoundError(f"{names[0]} is not on the host: set load_test.{key}")
    return list(found.values())


def environment(runtime: Runtime, target: Target, state_dir: Path) -> dict[str, str]:
    """The whole environment of the child that tests `target`."""
    variables = {name: value for name, value in os.environ.items() if name not in _NOT_INHERITED}
    if target.vendor is Vendor.NVIDIA:
        # CUDA drops all that follows a name it does not know, so the target goes first.
        visible = dict.fromkeys(device.uuid for device in (target, *target.peers))
        variables["CUDA_VISIBLE_DEVICES"] = ",".join(visible)
        variables["CUDA_CACHE_DISABLE"] = "1"  # The root may be read-only.
        folders = _link_compilers(runtime, state_dir)
    else:
        toolkit = (libraries.folder_under(runtime.root, folder) for folder in DTK_FOLDERS)
        folders = [
            folder
            for folder in (runtime.path.parent, *toolkit)
            if folder and not os.path.lexists(folder / "libc.so.6")
        ]
    if paths := [*map(str, folders), *filter(None, [variables.get("LD_LIBRARY_PATH")])]:
        variables["LD_LIBRARY_PATH"] = ":".join(paths)
    return variables


def _compilers(runtime: Runtime) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for name in runtime.folders:
        if not (folder := libraries.folder_under(runtime.root, name)):
            continue
        with contextlib.suppress(OSError):
            for entry in folder.iterdir():
                if entry.name.startswith(COMPILER_PREFIXES):
                    for path in libraries.search([(runtime.root, name)], [entry.name]):
                        found.setdefault(entry.name, Path(path).absolute())
    return found


def _link_compilers(runtime: Runtime, state_dir: Path) -> list[Path]:
    """A folder of links to the driver's compilers. The host's own folder would bring its libc."""
    compilers = _compilers(runtime)
    if not compilers:
        return []
    # Each driver root gets its own, since tests of two devices may be trying different ones.
    name = str(runtime.path.parent).strip("/").replace("/", "-").replace(":", "-")[-200:]
    with _linking:
        try:
            return [_link(compilers, state_dir.absolute() / LINK_FOLDER / name)]
        except OSError:  # The disk may be full.
            return [_link(compilers, _spare_folder() / name)]


_spare: list["tempfile.TemporaryDirectory[str]"] = []


def _spare_folder() -> Path:
    """A private temporary folder, which lasts as long as the agent."""
    if not _spare:
        _spare.append(tempfile.TemporaryDirectory(prefix="gpuward-"))
    return Path(_spare[0].name)


def _link(files: dict[str, Path], folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    for link in folder.iterdir():
        if not link.is_symlink() or link.readlink() != files.get(link.name):
            link.unlink()
    for name, file in files.items():
        if not (folder / name).is_symlink():
            (folder / name).symlink_to(file)
    return folder
