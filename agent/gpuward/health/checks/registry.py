"""Every polled check."""

from functools import cache
from pkgutil import resolve_name

from gpuward.health.checks.check import Check
from gpuward.model.vendors import Vendor

# Each names a list of `Check`. Of faults that are found in one cycle, the first names the incident.
CHECK_LISTS = [
    "gpuward.health.checks.memory:CHECKS",
    "gpuward.health.checks.recovery_action:CHECKS",
    "gpuward.health.checks.slowdown:CHECKS",
    "gpuward.health.checks.licence:CHECKS",
    "gpuward.health.checks.pcie:CHECKS",
    "gpuward.health.checks.links:CHECKS",
]

CHECKS: list[Check] = [check for name in CHECK_LISTS for check in resolve_name(name)]


@cache
def checks_for(vendor: Vendor) -> list[Check]:
    return [check for check in CHECKS if check.vendors is None or vendor in check.vendors]
