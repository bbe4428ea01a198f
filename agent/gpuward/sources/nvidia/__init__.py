"""NVIDIA GPUs, read through NVML. `gpuward.sources.vendors` describes these functions.

Each imports what it needs when it is called, since the agent and the sampler both import this.
"""

from typing import TYPE_CHECKING

from gpuward.sources.sampler.protocol import Job, Library

if TYPE_CHECKING:
    from gpuward.config import Settings
    from gpuward.sources.sampler.backend import Backend


def find_libraries(setting: str, settings: "Settings") -> list[Library]:
    from gpuward.sources.nvidia.library import locate

    return locate(setting, settings.host.root, settings.host.validations)


def open_backend(job: Job) -> "Backend":
    from gpuward.sources.nvidia.binding import import_pynvml

    import_pynvml()
    from gpuward.sources.nvidia.backend import NvidiaBackend

    return NvidiaBackend(job)


def has_partitioned_fabric(settings: "Settings") -> bool:
    from gpuward.sources.nvidia.fabric_manager import is_partitioned

    return is_partitioned(settings.host.root, settings.host.validations)
