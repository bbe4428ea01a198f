"""Where Hygon's ROCm SMI and libhydmi are."""

from pathlib import Path

from gpuward.sources import libraries
from gpuward.sources.loader_folders import loader_folders
from gpuward.sources.sampler.protocol import Library

SMI_NAMES = tuple(f"librocm_smi64.so{version}" for version in ("", ".7", ".2", ".1"))
DMI_NAMES = ("libhydmi.so", "libhydmi.so.1")
HYGON_FOLDERS = ("opt/hyhal/lib", "usr/local/hyhal/lib", "opt/dtk/lib")


def locate(setting: str, dmi_setting: str, host_root: Path) -> list[Library]:
    configured = loader_folders(host_root, (*SMI_NAMES, *DMI_NAMES))
    places = [
        *(
            (host_root, folder)
            for folder in (*HYGON_FOLDERS, *libraries.SYSTEM_FOLDERS, *configured)
        ),
        *libraries.loader_places(),
    ]
    trusted = setting != "auto"
    paths = [libraries.named(setting)] if trusted else libraries.search(places, SMI_NAMES)
    if not paths:
        raise libraries.NotFoundError(f"{SMI_NAMES[0]} is not under /opt/hyhal or on the host")
    return [Library(path, trusted, _dmi_for(path, dmi_setting, places)) for path in paths]


def _dmi_for(smi_path: str, setting: str, places: list[tuple[Path, str]]) -> str | None:
    """The libhydmi that goes with this ROCm SMI: by preference, the one in the same folder."""
    if setting != "auto":
        return None if setting == "none" else setting
    beside = (Path("/"), str(Path(smi_path).parent))
    return next(iter(libraries.search([beside, *places], DMI_NAMES)), None)
