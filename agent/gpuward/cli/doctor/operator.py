"""Checks of NVIDIA's GPU Operator: its components, readiness files, labels and tolerations."""

from collections.abc import Iterator

from gpuward.cli.doctor import allocatable
from gpuward.cli.doctor.container_runtime import runtime_files
from gpuward.cli.doctor.facts import Facts
from gpuward.cli.doctor.findings import CannotRunError, Finding, listed, ok, problem, warning
from gpuward.cluster import gpu_operator, gpu_stack, survey
from gpuward.cluster.api_types import ApiError
from gpuward.cluster.gpu_operator import DEPLOY
from gpuward.cluster.repair import operands
from gpuward.model.quarantine import Role
from gpuward.model.vendors import Vendor

AWAITED_BY_PLUGIN = ("driver", "toolkit")  # The device plugin waits for their readiness files.
NFD_LABELS = [
    f"feature.node.kubernetes.io/pci-{kind}10de.present" for kind in ("", "0302_", "0300_")
]
GFD_LABELS = ("nvidia.com/gpu.product", "nvidia.com/gpu.count")


def files(facts: Facts) -> Iterator[Finding]:
    if Vendor.NVIDIA not in facts.vendors():
        return
    folder = facts.settings.host.validations
    present = gpu_operator.ready_since(folder)
    try:
        wanted = _expected_files(facts, has_some=bool(present))
    except (CannotRunError, ApiError):
        if not any(folder.glob("*")):  # Nothing says that the Operator is here.
            raise
        wanted = set(AWAITED_BY_PLUGIN)
    missing = [name for name in gpu_operator.OPERANDS if name in wanted and name not in present]
    if missing:
        lacks = f"{folder} lacks {listed(f'{name}-ready' for name in missing)}."
        fix = (
            f"The log of the container {missing[0]}-validation, in this node's "
            "nvidia-operator-validator pod, says why. Deleting that pod runs its checks again."
        )
        if missing[0] in AWAITED_BY_PLUGIN:
            yield problem(
                f"{lacks} The device plugin waits for driver-ready and toolkit-ready.", fix
            )
        else:
            yield warning(f"{lacks} The Operator's test workload has not passed.", fix)
    elif wanted:
        yield ok(f"{folder} has {listed(f'{name}-ready' for name in present)}.")


def _expected_files(facts: Facts, *, has_some: bool) -> set[str]:
    """The components that should have a readiness file here.

    The DaemonSets tell that better than the Node's labels do: the Operator also sets labels for
    components that it has not installed, and never removes them.
    """
    labels = facts.labels()
    promised = gpu_stack.promised_files(facts.stack())
    has_plugin = labels.get(f"{DEPLOY}device-plugin") == "true"
    if promised:
        return set(promised) if has_plugin else set(promised - {"plugin"})
    if promised is not None and not has_some:
        return set()
    enabled = set(gpu_operator.enabled_components(labels))
    if has_plugin:
        enabled.update(AWAITED_BY_PLUGIN)
    return enabled - {"plugin"}


def components(facts: Facts) -> Iterator[Finding]:
    if Vendor.NVIDIA not in facts.vendors():
        return
    labels = facts.labels()
    node = facts.settings.node
    switches = {
        name.removeprefix(DEPLOY): value
        for name, value in labels.items()
        if name.startswith(DEPLOY)
    }
    off = [name for name, value in sorted(switches.items()) if value == "false"]
    lacking = [name for name in off if not _is_unneeded(facts, name)]
    for name in lacking:
        what = "all of the GPU Operator's pods" if name == "operands" else f"the {name} pod"
        yield problem(
            f"The label {DEPLOY}{name}=false keeps {what} off this node, and nothing else does "
            "that work.",
            f"`kubectl label node {node} {DEPLOY}{name}=true --overwrite`",
        )
    failed = [
        f"{name}={labels[name]}"
        for name in (gpu_operator.UPGRADE_LABEL, gpu_operator.MIG_LABEL)
        if labels.get(name, "").endswith("failed")
    ]
    read_logs = "read the logs of this node's nvidia-driver-daemonset and nvidia-mig-manager pods."
    if failed:
        yield problem(f"The GPU Operator has set {listed(failed)}.", read_logs.capitalize())
    elif reason := gpu_operator.maintenance(labels):
        yield warning(f"Its pods are paused, since {reason}.", f"If this lasts, {read_logs}")
    elif paused := operands.paused(facts.node()):
        yield warning(
            f"gpuward has paused {listed(sorted(paused))}, to reset a GPU.",
            "The agent undoes that after the reset, or when it next starts. "
            "So does `gpuward fleet cleanup`.",
        )
    elif off and not lacking:
        yield ok(f"Switched off, and not missed: {listed(off)}.")
    elif switches and not off:
        yield ok("None is switched off.")


def _is_unneeded(facts: Facts, operand: str) -> bool:
    """Whether the node works without that component, as where something else does its work."""
    match operand:
        case "operands" | "device-plugin":
            return allocatable.is_offered(facts, Vendor.NVIDIA)
        case "driver":
            return any(
                card.driver in Vendor.NVIDIA.spec.modules for card in facts.cards(Vendor.NVIDIA)
            )
        case "container-toolkit":
            return bool(runtime_files(facts))
        case "operator-validator":
            ready = gpu_operator.ready_since(facts.settings.host.validations)
            return "toolkit" in ready or facts.labels().get(f"{DEPLOY}device-plugin") != "true"
    return True


def discovery_labels(facts: Facts) -> Iterator[Finding]:
    if Vendor.NVIDIA not in facts.vendors():
        return
    labels = facts.labels()
    has_operator = facts.has_operator()
    is_wanted = labels.get(f"{DEPLOY}gpu-feature-discovery") == "true"
    missing = [name for name in GFD_LABELS if name not in labels]
    if not any(labels.get(name) == "true" for name in NFD_LABELS):
        if not has_operator and allocatable.is_offered(facts, Vendor.NVIDIA):
            return
        report = problem if has_operator else warning
        yield report(
            f"Node Feature Discovery has not set {NFD_LABELS[0]}, by which the GPU Operator and "
            "the device plugin's chart find GPU nodes.",
            "See that its worker runs here and tolerates the node's taints, and that its PCI "
            "deviceLabelFields hold vendor.",
        )
    elif is_wanted and missing:
        yield warning(
            f"GPU Feature Discovery has not set {listed(missing)}, so pods that select a model "
            "are not scheduled here.",
            "Read the log of this node's gpu-feature-discovery pod. It waits for toolkit-ready.",
        )
    elif missing:
        yield ok("NFD labelled the node.")
    else:
        yield ok("NFD and GPU Feature Discovery labelled the node.")


def tolerations(facts: Facts) -> Iterator[Finding]:
    stack = facts.stack()
    keys = facts.settings.quarantine.keys.by_role
    # The unhealthy taint's value is the fault's reason, so only `Exists` covers it.
    unhealthy = {"key": keys[Role.UNHEALTHY], "effect": "NoSchedule"}
    taints = (unhealthy, {"key": keys[Role.UNVALIDATED], "effect": "NoSchedule", "value": ""})
    intolerant = [daemon_set for daemon_set in stack if not all(map(daemon_set.tolerates, taints))]
    if not intolerant:
        if stack:
            yield ok(f"{listed(stack)}: each tolerates our taints.")
        return
    lacked = [
        taint["key"]
        for taint in taints
        if not all(daemon_set.tolerates(taint) for daemon_set in stack)
    ]
    fix = (
        f"Add tolerations for {' and '.join(lacked)}, with `operator: Exists`. For the GPU "
        "Operator that is daemonsets.tolerations in its Helm values; keep NVIDIA's own in the list."
    )
    kept_out = gpu_stack.kept_out(stack, survey.blocking_taints(facts.node(), keys), facts.pods())
    if kept_out:
        yield problem(f"Our taint keeps the pods of {listed(kept_out)} off this node.", fix)
    if rest := [daemon_set for daemon_set in intolerant if daemon_set not in kept_out]:
        detail = f"On a node with our taints, no pod of {listed(rest)} would be created."
        yield warning(f"{detail} A repair would stall there.", fix)
    drivers = [daemon_set for daemon_set in stack if daemon_set.part is gpu_stack.StackPart.DRIVER]
    if blockers := [daemon_set for daemon_set in drivers if not daemon_set.tolerates(unhealthy)]:
        yield warning(
            f"While any node has {unhealthy['key']}, the GPU Operator upgrades the driver on "
            f"no node of the fleet, as {listed(blockers)} does not tolerate it.",
            fix,
        )
