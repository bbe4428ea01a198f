"""Finds the processes that have a device open, since any of them blocks its reset."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from gpuward.cli.doctor.devices import drm_files
from gpuward.cli.doctor.facts import Facts
from gpuward.cli.doctor.findings import CannotRunError, Finding, ok, problem, skipped
from gpuward.cluster.api_types import ApiError
from gpuward.cluster.workloads.pods import owners_of, slim_pod
from gpuward.model.devices import slot_of
from gpuward.model.faults import Action
from gpuward.model.vendors import Vendor
from gpuward.sources.host.processes import command_of, open_devices

MOST_SHOWN = 32


class Held(NamedTuple):
    """What a process holds through one device file."""

    name: str  # Such as "GPU 1" or "every DCU".
    subjects: tuple[str, ...]  # What those devices' faults are filed under.


class Holder(NamedTuple):
    """A process that has device files open."""

    pid: int
    command: str
    held: list[Held]
    is_sampler: bool

    def holds_any(self, subjects: set[str]) -> bool:
        return any(subjects.intersection(held.subjects) for held in self.held)


def holders(facts: Facts) -> Iterator[Finding]:
    if not facts.vendors():
        return
    procfs = facts.settings.host.procfs
    found, unreadable = _scan(procfs, _held_by_file(facts))  # Doctor's own sampler has ended now.
    others = [holder for holder in found if not holder.is_sampler]
    agent_holds = len(found) > len(others)
    about_agent = " The agent closes its devices on `gpuward pause`." if agent_holds else ""

    needing_reset = _subjects_needing_reset(facts)
    blocking = [holder for holder in others if holder.holds_any(needing_reset)]
    if blocking:
        yield problem(
            f"A reset is due, and is blocked by: {_describe(facts, blocking)}.",
            f"Drain the node, and stop any of them that remain.{about_agent}",
        )
    if rest := [holder for holder in others if holder not in blocking]:
        yield ok(f"A reset would have to wait for: {_describe(facts, rest)}.{about_agent}")

    if unreadable:
        fix = ": run as root" if os.geteuid() else ", even by root"
        whose = "one process" if unreadable == 1 else f"{unreadable} processes"
        yield skipped(f"The open files of {whose} cannot be read{fix}.")
        return
    facts.require_host_processes()
    if not others:
        nobody = "No other process" if agent_holds else "No process"
        yield ok(f"{nobody} holds a device.{about_agent}")


def _subjects_needing_reset(facts: Facts) -> set[str]:
    status = facts.agent()
    faults = status.faults if status else ()
    return {fault.subject for fault in faults if fault.action is Action.RESET and not fault.drill}


def _held_by_file(facts: Facts) -> dict[str, Held]:
    """What each device file stands for, by its path under /dev."""
    status = facts.agent()
    devices = [device for vendor in facts.vendors() for device in facts.listed_devices(vendor)]
    if status and not devices:
        devices = status.devices  # A paused agent still knows its devices.
    held = {}
    for device in devices:
        if prefix := device.vendor.spec.numbered_file:
            held[f"{prefix}{device.minor}"] = Held(device.name, (device.subject,))
    names = {device.subject: device.name for device in devices}
    for vendor in facts.vendors():
        noun, cards = vendor.spec.noun, facts.cards(vendor)
        for card in cards:
            slot = slot_of(card.address)
            name = names.get(slot, f"{noun} {card.address}")
            held |= dict.fromkeys(drm_files(facts, card), Held(name, (slot,)))
        every_card = Held(f"every {noun}", tuple(slot_of(card.address) for card in cards))
        held |= dict.fromkeys(vendor.spec.shared_files, every_card)
    return held


def _scan(procfs: Path, held_by_file: dict[str, Held]) -> tuple[list[Holder], int]:
    """The holders, and the number of processes whose open files we may not read."""
    found = []
    numbered = {vendor.spec.numbered_file for vendor in Vendor} - {""}
    processes, unreadable = open_devices(procfs)
    for pid, files, is_sampler in processes:
        held = []
        for name in sorted(files):
            if name in held_by_file:
                held.append(held_by_file[name])
            elif any(re.fullmatch(rf"{prefix}\d+", name) for prefix in numbered):
                held.append(Held(f"/dev/{name}", ()))  # A device that the library does not list.
        if held:
            found.append(Holder(pid, command_of(procfs / str(pid)), held, is_sampler))
    return found, unreadable


def _describe(facts: Facts, found: list[Holder]) -> str:
    pods = []
    with contextlib.suppress(CannotRunError, ApiError):
        pods = [slim_pod(pod) for pod in facts.pods()]
    owners = owners_of([holder.pid for holder in found], pods, facts.settings.host.procfs)
    parts = []
    for holder in found[:MOST_SHOWN]:
        owner = owners.get(holder.pid)
        pod = f", pod {owner.namespace}/{owner.pod}" if owner else ""
        devices = ", ".join(dict.fromkeys(held.name for held in holder.held))
        parts.append(f"{holder.command} (pid {holder.pid}{pod}) on {devices}")
    if len(found) > MOST_SHOWN:
        parts.append(f"and {len(found) - MOST_SHOWN} more")
    return "; ".join(parts)
