"""From the PCI bus up to devices that answer. None of it needs a cluster."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from gpuward.cli.doctor.facts import KINDS, MODULES, PASSTHROUGH, Scene
from gpuward.cli.doctor.findings import (
    CannotRunError,
    Finding,
    listed,
    ok,
    problem,
    skipped,
    warning,
)
from gpuward.health.baselines import FABRIC_COMPLETED
from gpuward.model.devices import PciFunction, slot_of
from gpuward.model.problems import Problem, ProblemCode
from gpuward.model.status import DeviceStatus
from gpuward.model.vendors import Vendor
from gpuward.sources.libraries import NotFoundError
from gpuward.sources.nvidia.driver_roots import driver_roots
from gpuward.sources.nvidia.fabric_manager import is_partitioned

KERNEL_HINT = {Vendor.NVIDIA: "`dmesg | grep NVRM`", Vendor.HYGON: "`dmesg | grep -E 'hyd?cu'`"}
INSTALL_DRIVER = {
    Vendor.NVIDIA: "Install NVIDIA's driver for the running kernel and run `modprobe nvidia`. "
    "Secure Boot refuses an unsigned module. Under the GPU Operator, read the log of this node's "
    "nvidia-driver-daemonset pod.",
    Vendor.HYGON: "Install Hygon's DCU driver for the running kernel, and reboot.",
}
INSTALL_LIBRARY = {
    Vendor.NVIDIA: "Install the driver's user-space libraries. In a container, mount the host's "
    "files and set host.root; or set nvidia.library.",
    Vendor.HYGON: "Install HyHAL, which comes with Hygon's driver, at /opt/hyhal. In a container, "
    "mount the host's files and set host.root; or set dcu.library.",
}
MISMATCH_FIX = (
    "The driver was upgraded while its old module was loaded, or two are installed. "
    "Keep one, and reboot."
)
ACCESS_FIX = (
    "Run as root or in the files' group. A pod must be privileged or be given the devices, and a "
    "container that lost them at `systemctl daemon-reload` must be restarted."
)
REBOOT_FIX = "Drain the node and reboot it. If it happens again, reseat or replace the card."
HANG_FIX = (
    "The driver hangs: drain the node and reboot it. If it is only slow to start, "
    "turn persistence mode on, or give a longer --timeout."
)
# By the library's return code: 18 is a version mismatch, 4 no permission, 17 blocked by the OS.
FIXES_BY_ERROR: dict[tuple[Vendor | None, int | None], str] = {
    (Vendor.NVIDIA, 18): MISMATCH_FIX,
    (Vendor.NVIDIA, 4): ACCESS_FIX,
    (Vendor.NVIDIA, 17): ACCESS_FIX,
    (Vendor.HYGON, 4): ACCESS_FIX,
}
FIXES_BY_PROBLEM: dict[str, str] = {
    ProblemCode.DEVICE_FILES_DENIED: ACCESS_FIX,
    ProblemCode.DRIVER_SLOW: HANG_FIX,
    ProblemCode.DRIVER_TIMEOUT: HANG_FIX,
    ProblemCode.LIBRARY_BROKEN: "Reinstall the driver's libraries.",
}
SILENCES = {
    "lost": "is lost, as the driver says",
    "vanished": "refuses every call",
    "erroring": "answers with errors",
    "crashed": "crashes the library",
    "missing": "is no longer listed by the driver",
}
CONTROL_FILES = {Vendor.NVIDIA: "nvidiactl", Vendor.HYGON: "kfd"}


def bus(scene: Scene) -> Iterator[Finding]:
    functions, folder = scene.bus(), scene.settings.host.sysfs / "bus/pci/devices"
    if functions is None:
        raise CannotRunError(f"{folder} cannot be read; check host.sysfs.")
    if not functions and scene.vendors():
        raise CannotRunError(f"{folder} shows none of the devices, as in a sandbox.")
    counts = Counter(KINDS[function.vendor] for function in functions)
    found = " and ".join(f"{count} x {kind}" for kind, count in counts.items())
    expected = scene.settings.health.expected_devices
    fix = "Check the cards' seating and power, the BIOS, or a virtual machine's passthrough."
    if not functions:
        yield problem("No NVIDIA GPU and no Hygon DCU is on the PCI bus.", fix)
    elif expected and len(functions) < expected:
        yield problem(f"The PCI bus has {found}, but health.expected_devices is {expected}.", fix)
    else:
        yield ok(f"The PCI bus has {found}.")


def driver(scene: Scene) -> Iterator[Finding]:
    for vendor in scene.locators:
        groups: dict[str, list[PciFunction]] = {}
        for function in scene.bus() or ():
            if function.vendor is vendor:
                groups.setdefault(function.driver, []).append(function)
        for name, cards in groups.items():
            yield _binding(scene, vendor, name, listed(card.address for card in cards))
        if not groups and vendor in scene.vendors():
            yield skipped("The PCI bus does not show the devices.")


def _binding(scene: Scene, vendor: Vendor, name: str, cards: str) -> Finding:
    state, hint = scene.module(vendor, "initstate"), KERNEL_HINT[vendor]
    module = " or ".join(MODULES[vendor])
    if PASSTHROUGH.fullmatch(name):
        return warning(
            f"{name} keeps {cards} for virtual machines, so containers cannot use them.",
            f"If that is not meant, take them out of {name}'s ids, and reboot.",
        )
    if name and name not in MODULES[vendor]:
        return problem(
            f"{name} has {cards}, and not {module}.",
            f"Blacklist {name} in /etc/modprobe.d, rebuild the initramfs, and reboot.",
        )
    if state not in ("", "live"):
        return problem(f"The {module} module is {state}, and not live.", f"Wait, and read {hint}.")
    if name:
        return ok(f"{name} {scene.module(vendor, 'version')}".strip() + f" is bound to {cards}.")
    if state:
        return problem(
            f"No driver is bound to {cards}, though the {module} module is loaded.",
            f"{hint} says why. The driver may be too old for the card, or the card at fault.",
        )
    return problem(
        f"No driver is bound to {cards}: the {module} module is not loaded.", INSTALL_DRIVER[vendor]
    )


def library(scene: Scene) -> Iterator[Finding]:
    for vendor in scene.vendors():
        try:
            paths = [Path(found.path).resolve() for found in scene.locators[vendor]()]
        except NotFoundError as error:
            name = "NVML" if vendor is Vendor.NVIDIA else "HyHAL"
            yield problem(f"{name} is missing: {error}.", INSTALL_LIBRARY[vendor])
            continue
        # Only NVML's file is named after the driver's version.
        module = scene.module(vendor, "version") if vendor is Vendor.NVIDIA else ""
        versions = {path: re.search(r"\.so\.(\d{3,}\.[\d.]+)$", path.name) for path in paths}
        fitting = [
            path for path, its in versions.items() if not (module and its) or its[1] == module
        ]
        if not fitting:
            detail = f"The kernel module is version {module}, but the library is {listed(paths)}."
            yield problem(detail, MISMATCH_FIX)
        elif module and versions[fitting[0]]:
            yield ok(f"{fitting[0]} matches the kernel module.")
        else:
            yield ok(f"{fitting[0]} is there.")


def device_files(scene: Scene) -> Iterator[Finding]:
    for vendor in scene.vendors():
        files, control = _files_of(scene, vendor), CONTROL_FILES[vendor]
        # access() heeds a cgroup's device rules too, and unlike open() never enters the driver.
        denied = [path for path in files if not os.access(path, os.R_OK | os.W_OK)]
        wanted = scene.settings.host.root / "dev" / control
        if denied:
            is_total = files[0] in denied or denied == files[1:] or vendor is Vendor.HYGON
            detail = f"User {os.geteuid()} may not open {listed(denied)}."
            yield (problem if is_total else warning)(detail, ACCESS_FIX)
        elif files:
            yield ok(f"{listed(files)} can be opened.")
        elif not _has_driver(scene, vendor):
            yield skipped(_no_driver(vendor))
        elif any(device.up for device in scene.seen(vendor)):
            yield skipped(f"There is no {wanted}, so the library reaches the devices another way.")
        else:
            make = "`nvidia-smi`" if vendor is Vendor.NVIDIA else "`udevadm trigger`"
            fix = f"Run {make} as root on the host. A container must be given the device files."
            yield problem(f"{wanted} is missing.", fix)


def _files_of(scene: Scene, vendor: Vendor) -> list[Path]:
    """The control file first, and none without it."""
    host, control = scene.settings.host, CONTROL_FILES[vendor]
    for root in driver_roots(host.root, host.validations):
        folder = root / "dev"
        if not (folder / control).exists():
            continue
        if vendor is Vendor.NVIDIA:
            return [folder / control, *sorted(folder.glob("nvidia[0-9]*"))]
        names = [name for card in scene.cards(vendor) for name in drm_files(scene, card)]
        wanted = (control, "mkfd", *(name for name in names if "render" in name))
        return [folder / name for name in wanted if (folder / name).exists()]
    return []


def drm_files(scene: Scene, card: PciFunction) -> list[str]:
    """As under /dev."""
    folder = scene.settings.host.sysfs / "bus/pci/devices" / card.address / "drm"
    return [f"dri/{entry.name}" for entry in sorted(folder.glob("*"))]


def _has_driver(scene: Scene, vendor: Vendor) -> bool:
    cards = scene.cards(vendor)
    return not cards or any(card.driver in MODULES[vendor] for card in cards)


def _no_driver(vendor: Vendor) -> str:
    return f"No {KINDS[vendor]} has its driver."


def devices(scene: Scene) -> Iterator[Finding]:
    for vendor in scene.vendors():
        if found := scene.sight().of(vendor):
            yield from _answers(scene, vendor, found)
        elif not _has_driver(scene, vendor):
            yield skipped(_no_driver(vendor))
        else:
            yield _not_opened(scene, vendor)


def _not_opened(scene: Scene, vendor: Vendor) -> Finding:
    try:
        first = scene.locators[vendor]()[0]
    except NotFoundError:
        return skipped(f"There is no library to ask about the {KINDS[vendor]}s.")
    slow = f"{first.path} has not answered since it was loaded"
    why = scene.sight().why_none(vendor) or Problem(
        "sampler", ProblemCode.DRIVER_SLOW, slow, vendor, slow
    )
    usual = f"{KERNEL_HINT[vendor]} may say why; also see driver, library and device-files here."
    fix = FIXES_BY_ERROR.get((vendor, why.error_code)) or FIXES_BY_PROBLEM.get(why.code, usual)
    return problem(f"No {KINDS[vendor]} can be read: {why.cause.rstrip('.')}.", fix)


def _answers(scene: Scene, vendor: Vendor, found: list[DeviceStatus]) -> Iterator[Finding]:
    silent: dict[str, list[str]] = {}
    for device in found:
        if not device.up:
            silent.setdefault(SILENCES.get(device.status, "hangs"), []).append(device.full_name)
    for how, names in silent.items():
        yield problem(f"{listed(names)} {how}.", REBOOT_FIX)
    bound = [card for card in scene.cards(vendor) if card.driver in MODULES[vendor]]
    if len(bound) > len(found):
        slots = {device.subject for device in found}
        absent = listed(card.address for card in bound if slot_of(card.address) not in slots)
        detail = f"The library lists {len(found)} of the {len(bound)} cards, without {absent}."
        fix = f"{KERNEL_HINT[vendor]} says why. {REBOOT_FIX}"
        usable = [path for path in _files_of(scene, vendor)[1:] if os.access(path, os.R_OK)]
        if vendor is Vendor.NVIDIA and len(usable) == len(found):
            only = "Only those have a device file here, as in a container that was given some."
            yield warning(f"{detail} {only}", f"If this is the host itself: {fix}")
        else:
            yield problem(detail, fix)
    elif not silent:
        models = Counter(device.model or KINDS[vendor] for device in found)
        yield ok(f"{listed(f'{count} x {model}' for model, count in models.items())}: all answer.")


def mig(scene: Scene) -> Iterator[Finding]:
    if Vendor.NVIDIA not in scene.vendors():
        return
    sliced = [one for one in scene.answering(Vendor.NVIDIA) if one.readings.get("mig_enabled")]
    if empty := [one for one in sliced if not one.mig_devices]:
        cards = ",".join(one.uuid or one.pci for one in empty)
        yield problem(
            f"MIG is on with no instances on {listed(one.full_name for one in empty)}, "
            "so nothing can run there. Instances do not outlast a reboot.",
            f"Create some with `nvidia-smi mig -i {cards} -cgi PROFILE -C`, or turn MIG off with "
            f"`nvidia-smi -i {cards} -mig 0`. Under the GPU Operator, set the label "
            "nvidia.com/mig.config.",
        )
    elif sliced:
        yield ok("Each GPU with MIG on has instances.")


def fabric(scene: Scene) -> Iterator[Finding]:
    if Vendor.NVIDIA not in scene.vendors():
        return
    members = [one for one in scene.answering(Vendor.NVIDIA) if one.readings.get("fabric_state")]
    setting, host = scene.settings.health.fabric, scene.settings.host
    partitioned = setting == "partitioned" or (
        setting == "auto" and is_partitioned(host.root, host.validations)
    )
    outside = [
        one.full_name
        for one in members
        if one.readings.get("fabric_status", 0) != 0
        or not (
            one.readings["fabric_state"] == FABRIC_COMPLETED
            or partitioned
            or one.readings.get("mig_enabled")
        )
    ]
    if outside:
        yield warning(
            f"{listed(outside)} has not joined the NVLink fabric, so CUDA may fail with error 802.",
            "Start nvidia-fabricmanager, in the driver's own version, and read its log.",
        )
    elif members and partitioned:
        yield ok("The NVLink fabric is partitioned, so a GPU joins it when it is given work.")
    elif members:
        yield ok("The GPUs have joined the NVLink fabric.")
