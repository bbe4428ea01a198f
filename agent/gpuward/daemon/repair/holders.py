"""Finds the processes that have a card open. If it cannot look, it raises an error."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

from gpuward.cluster.workloads.pods import pod_uid_in
from gpuward.model.devices import Device
from gpuward.sources.host import processes
from gpuward.sources.host.files import names_in, text_or_empty
from gpuward.util.logs import printable


class Role(Enum):
    """What a process that has a card open is to a repair."""

    WORK = auto()
    SERVICE = auto()  # It blocks a reset, but not a reboot, which starts it again.
    CHILD = auto()  # The agent's own, which it ends before a reset.
    PERSISTENCE_DAEMON = auto()  # It lets go of a card once persistence mode is off.
    # It has every GPU open, and must keep running: on Ampere only then can one be reset alone.
    FABRIC_MANAGER = auto()


_SERVICES = ("nv-hostengine", "dcgm-exporter", "nvidia-imex", "nvidia-gridd", "nvidia-powerd")
_ROLES = {
    **dict.fromkeys(_SERVICES, Role.SERVICE),
    "nvidia-persistenced": Role.PERSISTENCE_DAEMON,
    "nv-fabricmanager": Role.FABRIC_MANAGER,
}
_ROLES |= {program[:15]: role for program, role in _ROLES.items()}  # The kernel cuts a name short.


class CannotLookError(Exception):
    """Who holds the card is not known. The message says why, and what to do about it."""


class Process(NamedTuple):
    """A process that has cards open."""

    pid: int
    name: str
    role: Role
    pod_uid: str  # Empty outside a pod.
    subjects: frozenset[str]
    # Those that it holds only through a file which all cards share. It may well not be using them.
    shared: frozenset[str]

    def __str__(self) -> str:
        return f"{printable(self.name)} (pid {self.pid})"


def find(
    cards: Sequence[Device], listed: Mapping[str, Collection[int]], procfs: Path, sysfs: Path
) -> list[Process]:
    """`cards` are all of the node's, and `listed` the pids that the driver last named on each.

    It blocks, and raises CannotLookError.
    """
    opened, card_files = _open_devices(procfs), _CardFiles(cards, procfs, sysfs)
    direct: dict[int, set[str]] = defaultdict(set)
    shared: dict[int, set[str]] = defaultdict(set)
    for subject, pids in listed.items():
        # The driver's list is some seconds old, and stops changing when the card stops answering.
        for pid in pids:
            if processes.is_running(f"{procfs}/{pid}"):
                direct[pid].add(subject)
    for pid, files, _ in opened:
        direct[pid].update(*map(card_files.subjects_of, files))
        shared[pid].update(one.key for one in cards if files & set(one.vendor.spec.shared_files))
    agent = processes.own_pid(procfs)
    return [
        _described(pid, direct[pid], shared[pid], agent, procfs)
        for pid in sorted(direct)
        if direct[pid] or shared[pid]
    ]


def _open_devices(procfs: Path) -> list[processes.OpenDevices]:
    if _hides_processes(procfs):
        raise CannotLookError(
            f"{procfs} does not show the host's processes: set host.procfs to the host's"
        )
    try:
        opened, unreadable = processes.open_devices(procfs)
    except OSError as error:
        raise CannotLookError(f"{procfs} cannot be read: {error.strerror}") from None
    if unreadable:
        whose = "one process" if unreadable == 1 else f"{unreadable} processes"
        raise CannotLookError(
            f"the open files of {whose} in {procfs} cannot be read: "
            "the agent must run as root, with CAP_SYS_PTRACE"
        )
    return opened


def _hides_processes(procfs: Path) -> bool:
    """A container's procfs, or one mounted with `hidepid`, has processes but not the kernel's."""
    shows_any = any(map(os.path.lexists, (procfs / "self", procfs / "1/comm", procfs / "2")))
    return shows_any and not processes.shows_the_kernel(procfs)


def _described(
    pid: int, direct: set[str], shared: set[str], agent: int | None, procfs: Path
) -> Process:
    folder = f"{procfs}/{pid}"
    name, pod_uid = processes.command_of(folder), pod_uid_in(text_or_empty(f"{folder}/cgroup"))
    role = _ROLES.get(processes.executable_of(folder) or name, Role.WORK)
    if _descends_from(agent, pid, procfs):
        role = Role.CHILD
    return Process(pid, name, role, pod_uid, frozenset(direct | shared), frozenset(shared - direct))


def _descends_from(ancestor: int | None, pid: int, procfs: Path) -> bool:
    seen = set()
    while pid != ancestor and pid not in seen:
        seen.add(pid)
        pid = processes.parent_of(f"{procfs}/{pid}") or pid
    return pid == ancestor


class _CardFiles:
    """Which card each file of /dev stands for, or for a part of which."""

    def __init__(self, cards: Sequence[Device], procfs: Path, sysfs: Path) -> None:
        self._subjects: dict[str, str] = {}
        self._unnumbered: dict[str, set[str]] = defaultdict(set)  # By how their files' names begin.
        # Lines such as "gpu0/gi1/ci0/access 13", where 0 is the GPU's minor number.
        capabilities = _whole_text(procfs / "driver/nvidia-caps/mig-minors")
        for card in cards:
            drm = names_in(f"{sysfs}/bus/pci/devices/{card.pci}/drm")
            names, prefix = [f"dri/{name}" for name in drm], card.vendor.spec.numbered_file
            if prefix and (minor := _minor(card, procfs)) is not None:
                parts = re.findall(rf"^gpu{minor}/\S+ (\d+)", capabilities, re.MULTILINE)
                names += [f"{prefix}{minor}", *(f"{prefix}-caps/{prefix}-cap{n}" for n in parts)]
            elif prefix:
                self._unnumbered[prefix].add(card.key)
            self._subjects |= dict.fromkeys(names, card.key)

    def subjects_of(self, name: str) -> set[str]:
        """A file that is no other card's may be that of any card whose number is not known."""
        if name in self._subjects:
            return {self._subjects[name]}
        return self._unnumbered.get(name.rstrip("0123456789"), set())


def _minor(card: Device, procfs: Path) -> int | None:
    """The driver may still tell that of a GPU which does not answer NVML."""
    if card.minor is not None:
        return card.minor
    about = _whole_text(procfs / "driver/nvidia/gpus" / card.pci / "information")
    found = re.search(r"^Device Minor:\s+(\d+)", about, re.MULTILINE)
    return int(found[1]) if found else None


def _whole_text(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""
