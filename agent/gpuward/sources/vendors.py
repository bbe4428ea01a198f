"""What a vendor's backend module offers, and the calls that reach it.

A new vendor is one entry in `gpuward.model.vendors`, and the module that its `spec.backend` names.
That module defines these functions:

    find_libraries(setting: str, settings: Settings) -> list[Library]
        Runs in the agent, on a thread, before each attempt to open the library. `setting` is
        `auto` or a path. It returns the files to try, best first, or raises `NotFoundError`.
        `gpuward.sources.libraries` has the means to search a host.

    open_backend(job: Job) -> Backend
        Runs in the sampler. It loads `job.library`, or raises `UnavailableError`.
        `gpuward.sources.sampler.backend` says what a `Backend` must do.

    has_partitioned_fabric(settings: Settings) -> bool
        Optional. Runs in the agent, on a thread. See `DriverReport.partitioned_fabric`.

The agent imports the module too. So only `open_backend` may load the vendor's library or import
its Python binding, since a hang or a crash in those must not take the agent down.
"""

from importlib import import_module
from operator import attrgetter
from typing import TYPE_CHECKING

from gpuward.model.vendors import Vendor
from gpuward.sources.sampler.protocol import Job, Library

# Neither process is to spend memory on what only the other one needs.
if TYPE_CHECKING:
    from gpuward.config import Settings
    from gpuward.sources.sampler.backend import Backend


def library_setting(vendor: Vendor, settings: "Settings") -> str:
    """A path, `auto` or `none`."""
    name = vendor.spec.library_setting
    return str(attrgetter(name)(settings)) if name else "auto"


def find_libraries(vendor: Vendor, settings: "Settings") -> list[Library]:
    module = import_module(vendor.spec.backend)
    return list(module.find_libraries(library_setting(vendor, settings), settings))


def open_backend(job: Job) -> "Backend":
    backend: Backend = import_module(job.vendor.spec.backend).open_backend(job)
    return backend


def has_partitioned_fabric(vendor: Vendor, settings: "Settings") -> bool:
    module = import_module(vendor.spec.backend)
    return hasattr(module, "has_partitioned_fabric") and module.has_partitioned_fabric(settings)
