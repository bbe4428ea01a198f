"""NVIDIA's GPU Operator, and the labels that it goes by."""

from collections.abc import Iterator

from gpuward.cli.doctor import allocatable
from gpuward.cli.doctor.container_runtime import runtime_files
from gpuward.cli.doctor.facts import Scene
from gpuward.cli.doctor.findings import CannotRunError, Finding, listed, ok, problem, warning
from gpuward.cluster import gpu_operator, gpu_stack, survey
from gpuward.cluster.api_types import ApiError
from gpuward.cluster.gpu_operator import DEPLOY
from gpuward.model.quarantine import Role
from gpuward.model.vendors import Vendor

AWAITED = ("driver", "toolkit")  # By the device plugin.
NFD_LABELS = [
    f"feature.node.kubernetes.io/pci-{kind}10de.present" for kind in ("", "0302_", "0300_")
]
GFD_LABELS = ("nvidia.com/gpu.product", "nvidia.com/gpu.count")


def _has_gpus(scene: Scene) -> bool:
    return Vendor.NVIDIA in scene.vendors()


def files(scene: Scene) -> Iterator[Finding]:
    if not _has_gpus(scene):
        return
    folder = scene.settings.host.validations
    present = gpu_operator.ready_since(folder)
    try:
        wanted = _expected_files(scene, has_some=bool(present))
    except (CannotRunError, ApiError):
        if not any(folder.glob("*")):  # Nothing says that the Operator is here.
            raise
        wanted = set(AWAITED)
    missing = [name for name in gpu_operator.OPERANDS if name in wanted and name not in present]
    if missing:
        is_awaited = missing[0] in AWAITED
        yield (problem if is_awaited else warning)(
            f"{folder} lacks {listed(f'{name}-ready' for name in missing)}. "
            + ("The device plugin waits for driver-ready and toolkit-ready." * is_awaited)
            + ("The Operator's test workload has not passed." * (not is_awaited)),
            f"The log of the container {missing[0]}-validation, in this node's "
            "nvidia-operator-validator pod, says why. Deleting that pod runs its checks again.",
        )
    elif wanted:
        yield ok(f"{folder} has {listed(f'{name}-ready' for name in present)}.")


def _expected_files(scene: Scene, *, has_some: bool) -> set[str]:
    """The Operator labels a node for operands that it has not installed, and never unlabels it."""
    labels, promised = scene.labels(), gpu_stack.promised_files(scene.stack())
    has_plugin = labels.get(f"{DEPLOY}device-plugin") == "true"
    if promised:
        return set(promised) if has_plugin else set(promised - {"plugin"})
    if promised is not None and not has_some:
        return set()
    allowed = {*gpu_operator.enabled_components(labels), *(AWAITED if has_plugin else ())}
    return allowed - {"plugin"}


def components(scene: Scene) -> Iterator[Finding]:
    if not _has_gpus(scene):
        return
    labels, node = scene.labels(), scene.settings.node
    switches = {
        name.removeprefix(DEPLOY): value
        for name, value in labels.items()
        if name.startswith(DEPLOY)
    }
    off = [name for name, value in sorted(switches.items()) if value == "false"]
    lacking = [name for name in off if not _is_done_without(scene, name)]
    for name in lacking:
        what = "all of the GPU Operator's pods" if name == "operands" else f"the {name} pod"
        yield problem(
            f"The label {DEPLOY}{name}=false keeps {what} off this node, and nothing stands in.",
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
    elif switches and not lacking:
        yield ok(
            f"Switched off, and not missed: {listed(off)}." if off else "None is switched off."
        )


def _is_done_without(scene: Scene, operand: str) -> bool:
    """People switch an operand off where something else does its work."""
    match operand:
        case "operands" | "device-plugin":
            return allocatable.is_offered(scene, Vendor.NVIDIA)
        case "driver":
            return any(card.driver == "nvidia" for card in scene.cards(Vendor.NVIDIA))
        case "container-toolkit":
            return bool(runtime_files(scene))
        case "operator-validator":
            ready = gpu_operator.ready_since(scene.settings.host.validations)
            return "toolkit" in ready or scene.labels().get(f"{DEPLOY}device-plugin") != "true"
    return True


def discovery_labels(scene: Scene) -> Iterator[Finding]:
    if not _has_gpus(scene):
        return
    labels, has_operator = scene.labels(), scene.has_operator()
    is_wanted = labels.get(f"{DEPLOY}gpu-feature-discovery") == "true"
    missing = [name for name in GFD_LABELS if name not in labels]
    if not any(labels.get(name) == "true" for name in NFD_LABELS):
        if not has_operator and allocatable.is_offered(scene, Vendor.NVIDIA):
            return
        yield (problem if has_operator else warning)(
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
    else:
        yield ok(f"NFD{' and GPU Feature Discovery' * (not missing)} labelled the node.")


def tolerations(scene: Scene) -> Iterator[Finding]:
    stack, keys = scene.stack(), scene.settings.quarantine.keys.by_role
    # The unhealthy taint's value is the fault's reason, so only `Exists` covers it.
    taints = (
        {"key": keys[Role.UNHEALTHY], "effect": "NoSchedule"},
        {"key": keys[Role.UNVALIDATED], "effect": "NoSchedule", "value": ""},
    )
    intolerant = [one for one in stack if not all(map(one.tolerates, taints))]
    if not intolerant:
        if stack:
            yield ok(f"{listed(stack)}: each tolerates our taints.")
        return
    lacked = [taint["key"] for taint in taints if not all(one.tolerates(taint) for one in stack)]
    fix = (
        f"Add tolerations for {' and '.join(lacked)}, with `operator: Exists`. For the GPU "
        "Operator that is daemonsets.tolerations in its Helm values; keep NVIDIA's own in the list."
    )
    kept_out = gpu_stack.kept_out(stack, survey.blocking_taints(scene.node(), keys), scene.pods())
    if kept_out:
        yield problem(f"Our taint keeps the pods of {listed(kept_out)} off this node.", fix)
    if rest := [one for one in intolerant if one not in kept_out]:
        detail = f"On a node with our taints, no pod of {listed(rest)} would be created."
        yield warning(f"{detail} A repair would stall there.", fix)
    drivers = [one for one in stack if one.part is gpu_stack.Part.DRIVER]
    if blockers := [one for one in drivers if not one.tolerates(taints[0])]:
        yield warning(
            f"While any one node has {taints[0]['key']}, the GPU Operator upgrades the driver on "
            f"no node of the fleet, as {listed(blockers)} does not tolerate it.",
            fix,
        )
