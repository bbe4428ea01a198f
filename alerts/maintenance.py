"""Records which nodes are in maintenance. `Alert` leaves those out of every alert about a node."""

from alerts.fragments import IN_MAINTENANCE, NODE
from alerts.rule import Alert, Record, Rule

_SEEN = "gpuward:agent:maintenance_seen"
_BEFORE = f"last_over_time({_SEEN}[1h])"
_HOUR, _WEEK = 3600, 7 * 86400

RULES: list[Rule] = [
    # When the agent last said that it was in maintenance, or 0. The first line that fits decides:
    # 1. It says so now.
    # 2. The validation at the end has no result yet. That may take an hour.
    # 3. It answers, so the maintenance is over.
    # 4. It is away, as the work may switch the node off. Its last word holds while it is a target.
    # 5. With no target the node may have been deleted, and is forgotten after a week.
    Record(
        _SEEN,
        f"""
        max by (node) (gpuward_maintenance == 1) * time()
        or on (node) (
          {_BEFORE} > time() - {_HOUR}
          and on (node) gpuward_validation_state{{state="pending"}} == 1
        )
        or on (node) group by (node) (gpuward_build_info) * 0
        or on (node) ({_BEFORE} > 0 and on (node) gpuward:agent:up)
        or on (node) {_BEFORE} > time() - {_WEEK}
        """,
    ),
    Record(IN_MAINTENANCE, f"group by (node) ({_SEEN} > 0)"),
    # Not for a deleted node. The hour lets the 3 days run on while the agent's pod is replaced.
    Alert(
        name="GpuwardMaintenanceLong",
        severity="info",
        expr=f"{IN_MAINTENANCE} and on (node) last_over_time(gpuward:agent:up[1h])",
        after="3d",
        spares_maintenance=False,
        summary=f"{NODE} has been in maintenance for 3 days",
        description="It takes no work and raises no other alert until `gpuward maintenance end`.",
    ),
]
