"""Checks for PCIe access control (ACS) that sends traffic between cards up through the CPU."""

import re
import struct
from collections.abc import Iterator
from functools import partial
from itertools import permutations
from pathlib import Path

from gpuward.cli.doctor.facts import Facts
from gpuward.cli.doctor.findings import Finding, listed, ok, skipped, warning
from gpuward.cli.doctor.rdma import rails, unread_nics
from gpuward.cli.doctor.waiting import each_in_time
from gpuward.config.schema import HostSettings
from gpuward.sources.host.files import text_or_empty

# In a function's configuration space: where the extended capabilities begin, and where it ends.
EXTENDED, END = 0x100, 0x1000
ACS_ID, CONTROL_OFFSET = 0x000D, 6
# Request redirect, completion redirect and egress control: the bits that Linux's own P2P DMA fears.
REDIRECTS = 0x0004 | 0x0008 | 0x0020
_VIRTUAL_MODELS = re.compile(r"QEMU|KVM|VMware|Virtual Machine|OpenStack|Xen|Google Compute Engine")


def acs(facts: Facts) -> Iterator[Finding]:
    yield from unread_nics(facts)
    switch_ports = _ports_between_peers(facts)
    if not switch_ports:
        return
    if _is_virtual_machine(facts.settings.host):
        yield ok("This is a virtual machine, which needs ACS on.")
        return
    if any(card.is_passthrough for card in facts.bus() or ()):
        yield ok("Cards are kept for virtual machines, which need ACS on.")
        return
    answers = each_in_time(partial(_redirects, facts.settings.host.sysfs), switch_ports)
    if redirecting := [port for port in switch_ports if answers.get(port) is True]:
        yield warning(
            f"ACS is on at {listed(redirecting)}, so traffic between the cards on those switches "
            "goes through the CPU. That slows NCCL, or hangs it.",
            "Turn ACS off in the firmware, or until the next boot with "
            f"`setpci -s {redirecting[0]} ECAP_ACS+6.w=0` for each. Leave it on if the machine "
            "runs virtual machines, or its maker asks for it.",
        )
    unread: dict[str, list[str]] = {}
    for port in switch_ports:
        if isinstance(why := answers.get(port, "a read does not return"), str):
            unread.setdefault(why, []).append(port)
    for why, addresses in unread.items():
        yield skipped(f"ACS cannot be read at {listed(addresses)}: {why}.")
    if not (redirecting or unread):
        yield ok("No switch sends traffic between its cards through the CPU.")


def _ports_between_peers(facts: Facts) -> list[str]:
    """The switch ports that an accelerator's traffic to a rail or a sibling passes, either way.

    Traffic that leaves a switch goes through the CPU whatever ACS says.
    """
    accelerators = list(facts.accelerator_places().values())
    if not any(place.bridges for place in accelerators):
        return []
    nics = [nic.place for nic in rails(facts) if nic.place]
    return sorted(
        {
            port
            for one, other in permutations(accelerators + nics, 2)
            if (one in accelerators or other in accelerators) and (shared := one.closeness(other))
            for port in one.bridges[shared:]
        }
    )


def _redirects(sysfs: Path, address: str) -> bool | str:
    """Whether the port redirects, or else why that is not known."""
    try:
        with (sysfs / "bus/pci/devices" / address / "config").open("rb", buffering=0) as config:

            def number_at(offset: int, form: str) -> int:
                config.seek(offset)
                return int(struct.unpack(form, config.read(struct.calcsize(form)))[0])

            offset, seen = EXTENDED, set()
            while offset >= EXTENDED and offset not in seen:
                seen.add(offset)
                header = number_at(offset, "<I")
                if header == 0xFFFF_FFFF:
                    return "it does not answer"
                if header & 0xFFFF == ACS_ID:
                    return bool(number_at(offset + CONTROL_OFFSET, "<H") & REDIRECTS)
                offset = header >> 20 & (END - 4)
    except struct.error:  # To others, the kernel shows only the first 64 bytes.
        return "extended configuration space needs root, with CAP_SYS_ADMIN"
    except OSError as error:
        return error.strerror or str(error)
    return False


def _is_virtual_machine(host: HostSettings) -> bool:
    """x86 processors say so. On Arm only the firmware's names do."""
    cpu = text_or_empty(f"{host.procfs}/cpuinfo")
    if flags := re.search(r"^flags\s*:(.*)", cpu, re.MULTILINE):
        return "hypervisor" in flags[1].split()
    maker, model = (
        text_or_empty(f"{host.sysfs}/class/dmi/id/{name}")
        for name in ("sys_vendor", "product_name")
    )
    if maker == "Amazon EC2":
        return "metal" not in model
    return bool(_VIRTUAL_MODELS.search(f"{maker} {model}"))
