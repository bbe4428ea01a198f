"""Which vendors the settings turn on, and how to find the library of each."""

from functools import partial

from gpuward.config import Settings
from gpuward.model.vendors import Vendor
from gpuward.sources import vendors
from gpuward.sources.libraries import Locator


def locators_of(settings: Settings) -> dict[Vendor, Locator]:
    return {
        vendor: partial(vendors.find_libraries, vendor, settings)
        for vendor in Vendor
        if vendors.library_setting(vendor, settings) != "none"
    }
