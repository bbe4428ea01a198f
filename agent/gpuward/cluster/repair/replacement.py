"""The conditions that ask for a node to be replaced. No I/O.

Only a node that needs replacing has them: afterwards they are removed, not set to false.
"""

from gpuward.cluster import names
from gpuward.cluster.api_types import Json
from gpuward.cluster.repair import record
from gpuward.model.events import timestamp
from gpuward.model.repair import Phase, RepairStatus

# Karpenter acts only on a fixed list of conditions. By `repair.karpenter`, the one that fits.
KARPENTER = {"aws": "AcceleratedHardwareReady", "azure": "kubernetes.azure.com/NodeHealthy"}
LONGEST_MESSAGE = 1024


def handed_over(node: Json) -> RepairStatus | None:
    found = record.record_on(node)
    if found is None or found.status is None or found.status.dry_run:
        return None
    is_needed = found.needs_replacement or found.status.phase is Phase.HANDED_OVER
    return found.status if is_needed else None


def ours_on(node: Json) -> dict[str, Json]:
    """By type. Karpenter's have other writers too, so ours are told by their reason."""
    return {
        found["type"]: found
        for found in names.conditions_of(node)
        if found["type"] == names.REPLACEMENT_CONDITION
        or (
            found["type"] in KARPENTER.values()
            and found.get("reason") == names.REPLACEMENT_CONDITION
        )
    }


def wanted(node: Json, karpenter: str) -> dict[str, Json]:
    """What the Node's record calls for, by type."""
    status = handed_over(node)
    if status is None:
        return {}
    message = f"{status.reason}: {status.detail}"[:LONGEST_MESSAGE]
    conditions = {
        names.REPLACEMENT_CONDITION: {"status": "True", "reason": "HandedOver", "message": message}
    }
    theirs = {found["type"] for found in names.conditions_of(node)} - ours_on(node).keys()
    if (kind := KARPENTER.get(karpenter)) and kind not in theirs:
        reason = names.REPLACEMENT_CONDITION
        conditions[kind] = {"status": "False", "reason": reason, "message": message}
    return conditions


def patches(node: Json, conditions: dict[str, Json], now: float) -> list[Json]:
    """One for each that differs, so that a refusal of one does not cost the other."""
    present = ours_on(node)
    changes: list[Json] = [
        {"type": kind, "$patch": "delete"} for kind in present if kind not in conditions
    ]
    for kind, condition in conditions.items():
        old = present.get(kind, {})
        if condition.items() <= old.items():
            continue
        change = {"type": kind, **condition, "lastHeartbeatTime": timestamp(now)}
        # Whatever replaces nodes counts its wait from this time, so a new message must not move it.
        if old.get("status") != condition["status"]:
            change["lastTransitionTime"] = timestamp(now)
        changes.append(change)
    return [{"status": {"conditions": [change]}} for change in changes]
