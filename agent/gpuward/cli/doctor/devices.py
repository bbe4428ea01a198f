"""Checks that the device files can be opened, and that every device answers through its library."""

import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from gpuward.cli.doctor.facts import Facts
from gpuward.cli.doctor.findings import Finding, listed, ok, problem, skipped, warning
from gpuward.cli.doctor.vendors import ACCESS_FIX, guide_for
from gpuward.model.devices import PciFunction, slot_of
from gpuward.model.problems import ProblemCode
from gpuward.model.readings import SampleStatus
from gpuward.model.status import DeviceStatus
from gpuward.model.vendors import Vendor
from gpuward.sources.libraries import NotFoundError
from gpuward.sources.nvidia.driver_roots import driver_roots

REBOOT_FIX = "Drain the node and reboot it. If it happens again, reseat or replace the card."
HANG_FIX = (
    "The driver hangs: drain the node and reboot it. If it is only slow to start, "
    "turn persistence mode on, or give a longer --timeout."
)
FIXES_BY_PROBLEM: dict[str, str] = {
    ProblemCode.DEVICE_FILES_DENIED: ACCESS_FIX,
    ProblemCode.DRIVER_SLOW: HANG_FIX,
    ProblemCode.DRIVER_TIMEOUT: HANG_FIX,
    ProblemCode.LIBRARY_BROKEN: "Reinstall the driver's libraries.",
}
# How a device fails to answer. With any other status, it hangs.
SYMPTOMS: dict[SampleStatus | None, str] = {
    SampleStatus.LOST: "is lost, as the driver says",
    SampleStatus.VANISHED: "refuses every call",
    SampleStatus.ERRORING: "answers with errors",
    SampleStatus.CRASHED: "crashes the library",
    SampleStatus.MISSING: "is no longer listed by the driver",
}


def device_files(facts: Facts) -> Iterator[Finding]:
    for vendor in facts.vendors():
        if vendor.spec.control_file:
            yield _access(facts, vendor)


def _access(facts: Facts, vendor: Vendor) -> Finding:
    guide, files = guide_for(vendor), _files_of(facts, vendor)
    # access() obeys a cgroup's device rules too, and unlike open() never enters the driver.
    denied = [path for path in files if not os.access(path, os.R_OK | os.W_OK)]
    if denied:
        # With a numbered file for each device, the devices whose files are allowed still work.
        some_work = vendor.spec.numbered_file and files[0] not in denied and denied != files[1:]
        finding = warning if some_work else problem
        return finding(f"User {os.geteuid()} may not open {listed(denied)}.", ACCESS_FIX)
    if files:
        return ok(f"{listed(files)} can be opened.")
    if not facts.has_driver(vendor):
        return _no_driver(vendor)
    control = facts.settings.host.root / "dev" / vendor.spec.control_file
    if any(device.up for device in facts.listed_devices(vendor)):
        return skipped(f"There is no {control}, so the library reaches the devices another way.")
    return problem(
        f"{control} is missing.",
        f"Run {guide.create_files_command} as root on the host. "
        "A container must be given the device files.",
    )


def _files_of(facts: Facts, vendor: Vendor) -> list[Path]:
    """The vendor's device files, with the control file first. Empty if that one is missing."""
    host, guide = facts.settings.host, guide_for(vendor)
    for root in driver_roots(host.root, host.validations):
        folder = root / "dev"
        if not (folder / vendor.spec.control_file).exists():
            continue
        names = [vendor.spec.control_file, *vendor.spec.shared_files]
        if vendor.spec.numbered_file:
            names += sorted(path.name for path in folder.glob(f"{vendor.spec.numbered_file}[0-9]*"))
        if guide.needs_render_nodes:
            for card in facts.cards(vendor):
                names += [name for name in drm_files(facts, card) if "render" in name]
        return [folder / name for name in dict.fromkeys(names) if (folder / name).exists()]
    return []


def drm_files(facts: Facts, card: PciFunction) -> list[str]:
    """The card's DRM device files, by their paths under /dev."""
    folder = facts.settings.host.sysfs / "bus/pci/devices" / card.address / "drm"
    return [f"dri/{entry.name}" for entry in sorted(folder.glob("*"))]


def _no_driver(vendor: Vendor) -> Finding:
    return skipped(f"No {vendor.spec.noun} has its driver.")


def answers(facts: Facts) -> Iterator[Finding]:
    for vendor in facts.vendors():
        if devices := facts.listing().devices_of(vendor):
            findings = [*_not_answering(devices), *_not_listed(facts, vendor, devices)]
            yield from findings or [_all_answer(vendor, devices)]
        elif facts.has_driver(vendor):
            yield _none_listed(facts, vendor)
        else:
            yield _no_driver(vendor)


def _none_listed(facts: Facts, vendor: Vendor) -> Finding:
    guide, noun = guide_for(vendor), vendor.spec.noun
    try:
        library = facts.locators[vendor]()[0]
    except NotFoundError:
        return skipped(f"There is no library to ask about the {noun}s.")
    why = facts.listing().problem_of(vendor)
    if why is None:
        cause, fix = f"{library.path} has not answered since it was loaded", HANG_FIX
    else:
        cause = why.cause.rstrip(".")
        fix = (
            guide.fixes_by_error.get(why.error_code)
            or FIXES_BY_PROBLEM.get(why.code)
            or f"{guide.kernel_log_command} may say why; "
            "also see the checks driver, library and device-files."
        )
    return problem(f"No {noun} can be read: {cause}.", fix)


def _not_answering(devices: list[DeviceStatus]) -> Iterator[Finding]:
    by_symptom: dict[str, list[str]] = {}
    for device in devices:
        if not device.up:
            status = SampleStatus.__members__.get(device.status.upper())
            by_symptom.setdefault(SYMPTOMS.get(status, "hangs"), []).append(device.full_name)
    for symptom, names in by_symptom.items():
        yield problem(f"{listed(names)} {symptom}.", REBOOT_FIX)


def _not_listed(facts: Facts, vendor: Vendor, devices: list[DeviceStatus]) -> Iterator[Finding]:
    """Cards that have their driver, and that the library leaves out."""
    bound = [card for card in facts.cards(vendor) if card.driver in vendor.spec.modules]
    if len(bound) <= len(devices):
        return
    guide = guide_for(vendor)
    slots = {device.subject for device in devices}
    absent = listed(card.address for card in bound if slot_of(card.address) not in slots)
    detail = f"The library lists {len(devices)} of the {len(bound)} cards, without {absent}."
    fix = f"{guide.kernel_log_command} says why. {REBOOT_FIX}"
    usable = [path for path in _files_of(facts, vendor)[1:] if os.access(path, os.R_OK)]
    if vendor.spec.numbered_file and len(usable) == len(devices):
        only = "Only those have a device file here, as in a container that was given some."
        yield warning(f"{detail} {only}", f"If this is the host itself: {fix}")
    else:
        yield problem(detail, fix)


def _all_answer(vendor: Vendor, devices: list[DeviceStatus]) -> Finding:
    models = Counter(device.model or vendor.spec.noun for device in devices)
    return ok(f"{listed(f'{count} x {model}' for model, count in models.items())}: all answer.")
