"""The processes that have a device open, any of which blocks its reset."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from gpuward.cli.doctor.facts import KINDS, Scene
from gpuward.cli.doctor.findings import CannotRunError, Finding, ok, problem, skipped
from gpuward.cli.doctor.host import drm_files
from gpuward.cluster.api_types import ApiError
from gpuward.cluster.workloads.pods import owners_of, slim_pod
from gpuward.model.devices import slot_of
from gpuward.model.faults import Action
from gpuward.model.vendors import Vendor

DEVICE_FILE = re.compile(r".*/dev/(nvidia\d+|m?kfd|dri/\w+)(?: \(deleted\))?")
SAMPLER_MEMORY = "/memfd:gpuward"
EVERY_DCU = "every DCU"
MOST_SHOWN = 32


class Held(NamedTuple):
    name: str
    subjects: tuple[str, ...]


class Holder(NamedTuple):
    pid: int
    command: str
    held: list[Held]
    is_sampler: bool


def holders(scene: Scene) -> Iterator[Finding]:
    if not scene.vendors():
        return
    procfs = scene.settings.host.procfs
    found, hidden = _scan(procfs, _meanings(scene))  # Our own sampler has ended by now.
    status = scene.agent()
    faults = status.faults if status else []
    waiting = {
        fault.subject for fault in faults if fault.action is Action.RESET and not fault.drill
    }
    others = [one for one in found if not one.is_sampler]
    blocking = [one for one in others if any(waiting & {*held.subjects} for held in one.held)]
    agent = " The agent lets go on `gpuward pause`." * (len(found) > len(others))
    if blocking:
        yield problem(
            f"A reset is due, and is blocked by: {_described(scene, blocking)}.",
            f"Drain the node, and stop what is left of them.{agent}",
        )
    if rest := [one for one in others if one not in blocking]:
        yield ok(f"A reset would have to wait for: {_described(scene, rest)}.{agent}")
    if hidden:
        fix = ": run as root" if os.geteuid() else ", even by root"
        whose = "one process" if hidden == 1 else f"{hidden} processes"
        yield skipped(f"The open files of {whose} cannot be read{fix}.")
    elif _command_of(procfs / "2") != "kthreadd":
        yield skipped(
            f"{procfs} shows only a container's processes: set host.procfs to the host's."
        )
    elif not others:
        yield ok(f"No {'other ' * bool(agent)}process holds a device.{agent}")


def _meanings(scene: Scene) -> dict[str, Held]:
    """What each file under /dev stands for. A paused agent still knows its devices."""
    status = scene.agent()
    known = [one for vendor in scene.vendors() for one in scene.seen(vendor)]
    known = known or (status.devices if status else [])
    names = {one.subject: one.name for one in known}
    meanings = {
        f"nvidia{one.minor}": Held(one.name, (one.subject,))
        for one in known
        if one.vendor is Vendor.NVIDIA
    }
    for vendor in scene.vendors():
        for card in scene.cards(vendor):
            slot = slot_of(card.address)
            held = Held(names.get(slot, f"{KINDS[vendor]} {card.address}"), (slot,))
            meanings |= dict.fromkeys(drm_files(scene, card), held)
    if Vendor.HYGON in scene.vendors():
        slots = tuple(slot_of(card.address) for card in scene.cards(Vendor.HYGON))
        meanings |= dict.fromkeys(("kfd", "mkfd"), Held(EVERY_DCU, slots))
    return meanings


def _scan(procfs: Path, meanings: dict[str, Held]) -> tuple[list[Holder], int]:
    """And how many processes could not be read."""
    found, hidden = [], 0
    for pid in sorted(int(entry.name) for entry in procfs.iterdir() if entry.name.isdigit()):
        try:
            targets = list(_open_files(procfs / str(pid)))
        except OSError as error:
            hidden += isinstance(error, PermissionError)
            continue
        files = sorted({match[1] for match in map(DEVICE_FILE.fullmatch, targets) if match})
        held = [
            meanings.get(name) or Held(f"/dev/{name}", ())
            for name in files
            if name in meanings or name.startswith("nvidia")
        ]
        if held:
            is_sampler = any(target.startswith(SAMPLER_MEMORY) for target in targets)
            found.append(Holder(pid, _command_of(procfs / str(pid)), held, is_sampler))
    return found, hidden


def _open_files(process: Path) -> Iterator[str]:
    for link in (process / "fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            yield str(link.readlink())


def _command_of(process: Path) -> str:
    """Not its command line, which may hold secrets, and blocks while it is stuck in the driver."""
    try:
        return (process / "comm").read_text(errors="replace").removesuffix("\n")
    except OSError:
        return "?"


def _described(scene: Scene, found: list[Holder]) -> str:
    pods = []
    with contextlib.suppress(CannotRunError, ApiError):
        pods = [slim_pod(pod) for pod in scene.pods()]
    owners = owners_of([one.pid for one in found], pods, scene.settings.host.procfs)
    parts = []
    for one in found[:MOST_SHOWN]:
        pod = f", pod {owner.namespace}/{owner.pod}" if (owner := owners.get(one.pid)) else ""
        devices = ", ".join(dict.fromkeys(held.name for held in one.held))
        parts.append(f"{one.command} (pid {one.pid}{pod}) on {devices}")
    rest = len(found) - MOST_SHOWN
    return "; ".join(parts) + (f"; and {rest} more" if rest > 0 else "")
