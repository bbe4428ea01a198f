"""What NVIDIA's GPU Operator says about the node. Only `repair.operands` writes a label."""

import contextlib
import os
from pathlib import Path

DEPLOY = "nvidia.com/gpu.deploy."
# Each readiness file, and the operand whose label calls for it.
OPERANDS = {
    "driver": "driver",
    "toolkit": "container-toolkit",
    "cuda": "operator-validator",
    "plugin": "device-plugin",
}
UPGRADE_LABEL, MIG_LABEL = "nvidia.com/gpu-driver-upgrade-state", "nvidia.com/mig.config.state"
# The one state in which the old driver is unloaded. Before it, jobs may run on for days, and the
# driver manager asks the driver's clients to leave by pausing their labels.
REPLACING_THE_DRIVER = "pod-restart-required"
# In these the Operator does nothing to the node. It may wait days for its turn, and an upgrade that
# a broken card has failed goes on only once that card is mended.
AT_REST = ("", "upgrade-done", "upgrade-required", "upgrade-failed")
PAUSED_BY_US = "paused-for-gpuward"  # The value of a deploy label while a card is being reset.


def maintenance(labels: dict[str, str]) -> str | None:
    """Why the agent must close NVML now, or None if it need not."""
    paused = " ".join(value for name, value in labels.items() if name.startswith(DEPLOY))
    if labels.get(UPGRADE_LABEL) == REPLACING_THE_DRIVER or "paused-for-driver-upgrade" in paused:
        return "the GPU Operator is upgrading the driver"
    if labels.get(MIG_LABEL) in ("pending", "rebooting") or "paused-for-mig-change" in paused:
        return "the GPU Operator is changing the MIG layout"
    return None


def change_under_way(labels: dict[str, str]) -> str | None:
    """Why no repair may act now. An upgrade counts from its cordon on, since it drains too."""
    if reason := maintenance(labels):
        return reason
    if (state := labels.get(UPGRADE_LABEL, "")) not in AT_REST:
        return f"the GPU Operator's upgrade of the driver is at {state}"
    for name, value in labels.items():
        if name.startswith(DEPLOY) and "paused-for-" in value.replace(PAUSED_BY_US, ""):
            return f"the GPU Operator has set {name}={value}"
    return None


def without_pauses(labels: dict[str, str]) -> dict[str, str]:
    """The labels as they will be after any pause, since a paused operand is not switched off."""
    return {
        name: "true" if name.startswith(DEPLOY) and "paused-for-" in value else value
        for name, value in labels.items()
    }


def enabled_components(labels: dict[str, str]) -> list[str]:
    """The components that the labels allow. The Operator may not have installed them all."""

    def is_on(operand: str) -> bool:
        return without_pauses(labels).get(DEPLOY + operand) == "true"

    # The validator writes all the files. The toolkit also writes the driver's.
    if labels.get(f"{DEPLOY}operator-validator") == "false":
        return ["driver"] if is_on("driver") and is_on("container-toolkit") else []
    return [component for component, operand in OPERANDS.items() if is_on(operand)]


def ready_since(folder: Path) -> dict[str, float]:
    """When each component's readiness file was written, as Unix time, if it exists. Blocks."""
    found: dict[str, float] = {}
    if not os.access(folder, os.F_OK):  # Most nodes have no Operator.
        return found
    for component in OPERANDS:
        with contextlib.suppress(OSError):
            found[component] = (folder / f"{component}-ready").stat().st_mtime
    return found
