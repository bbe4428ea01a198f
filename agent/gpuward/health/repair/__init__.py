"""The repair ladder: one pure state machine for each node.

How to drive it
---------------
    ladder, outcome = merge(stored, on_node, node), None
    while True:
        facts = Facts(health=health_facts(state), cluster=..., holders=..., outcome=outcome)
        ladder, act, events = advance(ladder, facts, policy, now)
        # If `ladder.revision` has changed, save it, and `for_node(ladder)` on the Node.
        # Publish the events, `status`, `ladder.needs_whole_node` and `ladder.replacement_needed`.
        outcome = perform(act) if act else None
        # With no act, wait for a change. Unless `ladder.is_idle`, wait a second or two at most.

The ladder asks for the confirmed save and the fresh look itself, as acts, and spaces its retries.
"""

from gpuward.health.repair.facts import (
    ClusterFacts,
    Facts,
    HealthFacts,
    Holder,
    RepairPolicy,
    Trouble,
)
from gpuward.health.repair.machine import RefusedError, Step, advance, ask, plan
from gpuward.health.repair.reports import Plan, RepairEvent, status
from gpuward.health.repair.state import Ladder, for_node, merge
from gpuward.health.repair.troubles import health_facts

__all__ = [
    "ClusterFacts",
    "Facts",
    "HealthFacts",
    "Holder",
    "Ladder",
    "Plan",
    "RefusedError",
    "RepairEvent",
    "RepairPolicy",
    "Step",
    "Trouble",
    "advance",
    "ask",
    "for_node",
    "health_facts",
    "merge",
    "plan",
    "status",
]
