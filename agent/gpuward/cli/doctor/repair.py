"""Checks that repairs have the rights and the commands that they need.

No command is run: each would reset or reboot.
"""

import os
from collections.abc import Iterator

from gpuward.cli.doctor import access
from gpuward.cli.doctor.facts import Facts
from gpuward.cli.doctor.findings import Finding, ok, problem, warning
from gpuward.cli.doctor.programs import COMMAND_FIX, obstacle_to
from gpuward.cluster import names
from gpuward.cluster.api_types import FORBIDDEN, MERGE_PATCH, ApiError
from gpuward.cluster.repair import record
from gpuward.cluster.repair.interface import Record
from gpuward.health.quarantine import SOFT
from gpuward.model.repair import Rung
from gpuward.model.secrets import program_of
from gpuward.model.vendors import Vendor
from gpuward.sources.nvidia import smi

EVICTION = access.Need("", "pods/eviction", "create", "evict")


def repair(facts: Facts) -> Iterator[Finding]:
    settings = facts.in_force()
    up_to = Rung(settings.repair.up_to)
    if up_to is Rung.NONE:
        return
    found = [*_reset(facts), *(_reboot(facts) if up_to is not Rung.RESET else ())]
    if settings.quarantine.effect == SOFT:
        text = f"quarantine.effect is {SOFT}, and no repair begins while work can still arrive."
        found.append(warning(text, "Set quarantine.effect to NoSchedule."))
    if settings.repair.max_nodes == 0:
        found.append(warning("repair.max_nodes is 0, so no repair begins.", "Raise it."))
    yield from found
    if not settings.kubernetes.is_in_cluster:
        text = f"repair.up_to is {up_to}, but nothing is repaired without an API server."
        yield problem(text, "Set kubernetes.kubeconfig.")
    elif refusals := list(_rights(facts)):
        yield from refusals
    elif not found:
        yield ok(f"Repairs up to {up_to} have their commands and their rights.")


def _command(key: str, command: list[str]) -> Iterator[Finding]:
    if obstacle := obstacle_to(program_of(command)):
        yield problem(f"repair.{key} cannot run: {obstacle}.", COMMAND_FIX)


def _reset(facts: Facts) -> Iterator[Finding]:
    settings = facts.in_force()
    if command := settings.repair.reset_command:
        yield from _command("reset_command", command)
        return
    where = settings.nvidia.library, settings.host.root, settings.host.validations
    for vendor in facts.vendors():
        if vendor is not Vendor.NVIDIA:
            text = f"{vendor.spec.noun}s have no built-in reset, so a repair skips that rung."
            yield warning(text, "Set repair.reset_command, if you have a safe one.")
        elif smi.locate(*where) is None:
            text = "No GPU can be reset: nvidia-smi is not where the driver is."
            yield problem(text, "Install it with the driver, or set repair.reset_command.")


def _reboot(facts: Facts) -> Iterator[Finding]:
    settings = facts.in_force().repair
    if file := settings.reboot_file:
        if not os.access(file.parent, os.W_OK | os.X_OK):
            yield problem(
                f"repair.reboot_file cannot be created: {file.parent} is missing or read-only.",
                "Set the chart's repair.reboot to kured, or add the folder to the unit's "
                "ReadWritePaths.",
            )
    elif settings.reboot_command:
        yield from _command("reboot_command", settings.reboot_command)
    else:
        finding = problem if settings.up_to == Rung.REBOOT else warning
        yield finding(
            f"repair.up_to is {settings.up_to}, but the agent has no way to reboot.",
            "Set the chart's repair.reboot, or repair.reboot_command or repair.reboot_file.",
        )


def _rights(facts: Facts) -> Iterator[Finding]:
    """The check `permissions` covers the Leases and the Node."""
    evicts = facts.in_force().repair.evict_after is not None
    if evicts and not access.may(facts, EVICTION, "create", ""):
        yield problem(
            "repair.evict_after is set, but these credentials may not create pods/eviction.",
            "Set it in the chart's `settings`, which then grants that for the agent's own node.",
        )
    if record.text_on(facts.node()) is not None:
        return
    # RBAC knows nothing of admission, so only a dry run shows an outdated policy.
    patch = {"metadata": {"annotations": {names.REPAIR_ANNOTATION: record.text_of(Record())}}}
    try:
        facts.api().patch(f"{names.node_path(facts.settings.node)}?dryRun=All", patch, MERGE_PATCH)
    except ApiError as error:
        if error.status != FORBIDDEN:
            raise
        text = f"No repair can begin, since {names.REPAIR_ANNOTATION} cannot be written: {error}."
        yield problem(text, "Upgrade the chart or the manifest, with its admission policy.")
