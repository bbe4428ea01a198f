"""Checks that the cards are on the PCI bus, and have their kernel driver and their library."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from gpuward.cli.doctor.facts import Facts
from gpuward.cli.doctor.findings import (
    CannotRunError,
    Finding,
    listed,
    ok,
    problem,
    skipped,
    warning,
)
from gpuward.cli.doctor.vendors import MISMATCH_FIX, guide_for
from gpuward.model.devices import PciFunction
from gpuward.model.vendors import Vendor
from gpuward.sources.libraries import NotFoundError

VERSION_IN_NAME = re.compile(r"\.so\.(\d{3,}\.[\d.]+)$")


def bus(facts: Facts) -> Iterator[Finding]:
    cards = facts.bus()
    folder = facts.settings.host.sysfs / "bus/pci/devices"
    if cards is None:
        raise CannotRunError(f"{folder} cannot be read; check host.sysfs.")
    if not cards and facts.vendors():
        raise CannotRunError(f"{folder} shows none of the devices, as in a sandbox.")
    counts = Counter(card.vendor.spec.noun for card in cards)
    found = " and ".join(f"{count} x {noun}" for noun, count in counts.items())
    expected = facts.in_force().health.expected_devices
    fix = "Check the cards' seating and power, the BIOS, or a virtual machine's passthrough."
    if not cards:
        kinds = (f"{guide_for(vendor).maker} {vendor.spec.noun}" for vendor in Vendor)
        yield problem(f"No {' and no '.join(kinds)} is on the PCI bus.", fix)
    elif expected and len(cards) < expected:
        yield problem(f"The PCI bus has {found}, but health.expected_devices is {expected}.", fix)
    else:
        yield ok(f"The PCI bus has {found}.")


def driver(facts: Facts) -> Iterator[Finding]:
    for vendor in facts.locators:
        by_driver: dict[str, list[PciFunction]] = {}
        for card in facts.bus() or ():
            if card.vendor is vendor:
                by_driver.setdefault(card.driver, []).append(card)
        for cards in by_driver.values():
            yield _binding(facts, cards)
        if not by_driver and vendor in facts.vendors():
            yield skipped("The PCI bus does not show the devices.")


def _binding(facts: Facts, cards: list[PciFunction]) -> Finding:
    """The finding for cards of one vendor that all have the same driver, or none."""
    vendor, bound = cards[0].vendor, cards[0].driver
    guide = guide_for(vendor)
    addresses = listed(card.address for card in cards)
    module = " or ".join(vendor.spec.modules)
    state = facts.module(vendor, "initstate")
    if cards[0].is_passthrough:
        return warning(
            f"{bound} keeps {addresses} for virtual machines, so containers cannot use them.",
            f"If that is not intended, take them out of {bound}'s ids, and reboot.",
        )
    if bound and bound not in vendor.spec.modules:
        return problem(
            f"{bound} is bound to {addresses}, instead of {module}.",
            f"Blacklist {bound} in /etc/modprobe.d, rebuild the initramfs, and reboot.",
        )
    if state not in ("", "live"):
        return problem(
            f"The {module} module is {state}, and not live.",
            f"Wait, and read {guide.kernel_log_command}.",
        )
    if bound:
        with_version = f"{bound} {facts.module(vendor, 'version')}".strip()
        return ok(f"{with_version} is bound to {addresses}.")
    if state:
        return problem(
            f"No driver is bound to {addresses}, though the {module} module is loaded.",
            f"{guide.kernel_log_command} says why. The driver may be too old for the card, or the "
            "card may be faulty.",
        )
    return problem(
        f"No driver is bound to {addresses}: the {module} module is not loaded.",
        guide.install_driver,
    )


def library(facts: Facts) -> Iterator[Finding]:
    for vendor in facts.vendors():
        guide = guide_for(vendor)
        try:
            paths = [Path(found.path).resolve() for found in facts.locators[vendor]()]
        except NotFoundError as error:
            yield problem(f"{vendor.spec.library} is missing: {error}.", guide.install_library)
            continue
        version = facts.module(vendor, "version") if guide.library_has_driver_version else ""
        fitting = [path for path in paths if not version or _version_of(path) in ("", version)]
        if not fitting:
            detail = f"The kernel module is version {version}, but the library is {listed(paths)}."
            yield problem(detail, MISMATCH_FIX)
        elif version and _version_of(fitting[0]):
            yield ok(f"{fitting[0]} matches the kernel module.")
        else:
            yield ok(f"{fitting[0]} is there.")


def _version_of(library: Path) -> str:
    match = VERSION_IN_NAME.search(library.name)
    return match[1] if match else ""
