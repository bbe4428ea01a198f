"""Which vendors' libraries the settings ask for."""

from functools import partial

from gpuward.config.schema import Settings
from gpuward.model.vendors import Vendor
from gpuward.sources.dcu import library as dcu_library
from gpuward.sources.libraries import Locator
from gpuward.sources.nvidia import library as nvidia_library


def locators_of(settings: Settings) -> dict[Vendor, Locator]:
    nvidia, dcu, root = settings.nvidia, settings.dcu, settings.host.root
    found: dict[Vendor, Locator] = {}
    if nvidia.library != "none":
        validations = settings.host.validations
        found[Vendor.NVIDIA] = partial(nvidia_library.locate, nvidia.library, root, validations)
    if dcu.library != "none":
        found[Vendor.HYGON] = partial(dcu_library.locate, dcu.library, dcu.dmi_library, root)
    return found
