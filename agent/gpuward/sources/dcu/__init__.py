"""Hygon DCUs, read through ROCm SMI and libhydmi. `gpuward.sources.vendors` describes these calls.

Each imports what it needs when it is called, since the agent and the sampler both import this.
"""

from typing import TYPE_CHECKING

from gpuward.sources.sampler.protocol import Job, Library

if TYPE_CHECKING:
    from gpuward.config import Settings
    from gpuward.sources.sampler.backend import Backend


def find_libraries(setting: str, settings: "Settings") -> list[Library]:
    from gpuward.sources.dcu.library import locate

    return locate(setting, settings.dcu.dmi_library, settings.host.root)


def open_backend(job: Job) -> "Backend":
    from gpuward.sources.dcu.backend import DcuBackend
    from gpuward.sources.dcu.models import MODELS

    return DcuBackend(job, MODELS)
