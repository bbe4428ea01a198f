"""Identifies the machine and its cards, from files that can be read without calling the driver."""

import contextlib
import platform
from collections.abc import Iterable
from pathlib import Path

from gpuward.cli.doctor.facts import Facts
from gpuward.model.vendors import Vendor

DMI = ("sys_vendor", "product_name", "product_serial", "board_name", "bios_version")
PCI = (
    *("vendor", "device", "subsystem_vendor", "subsystem_device", "revision", "numa_node"),
    *("aer_dev_correctable", "aer_dev_nonfatal", "aer_dev_fatal"),
)


def describe_machine(facts: Facts, only_card: str | None = None) -> dict[str, object]:
    """`only_card` is a PCI address."""
    host = facts.settings.host
    return {
        "kernel": f"{platform.release()} {platform.machine()}",
        "system": _read(host.root / "etc", ["os-release"]).get("os-release"),
        **_read(host.procfs / "sys/kernel/random", ["boot_id"]),
        **_read(host.sysfs / "class/dmi/id", DMI),
        "kernel_modules": {vendor: facts.module(vendor, "version") or None for vendor in Vendor},
        "pci": {
            card.address: {
                "driver": card.driver,
                **_read(host.sysfs / "bus/pci/devices" / card.address, PCI),
            }
            for card in facts.bus() or ()
            if only_card in (None, card.address)
        },
    }


def _read(folder: Path, names: Iterable[str]) -> dict[str, str]:
    found = {}
    for name in names:
        with contextlib.suppress(OSError):
            found[name] = (folder / name).read_text(errors="replace").strip()
    return found
