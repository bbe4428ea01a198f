"""The repair ladder: one pure state machine for each node. It has no I/O and no clock.

Theory of operation
-------------------
`advance` takes the stored `Ladder`, the `Facts` of this moment, the settings and the time. It gives
the next ladder, at most one *act* for the caller to perform, and events. The act's outcome comes
back with the next facts.

The ladder stores what it has done, but no plan. Each step works out what comes next from the faults
that are active now. So an old event cannot cause an act, a fault in mid-repair needs no case of its
own, and a stop ends when its cause does.

A node has one *repair* at a time, from its first failed incident until it is proved well. The
*rungs* are reset, reboot and replace. Each reset or reboot is an *attempt*. A step asks, in order:

1. What came of the last act? `attempts` moves it on, by its outcome, a new boot id or a deadline.
2. Which rung? `troubles` picks out the incidents that a repair can mend, each as a `Trouble`. For
   each, `rungs` starts at the rung that its action names, and skips those that are used up or
   cannot work. With no incident left, `machine` waits for validation, and ends the repair.
3. May it act? `guards` has the safety rules, and finds the work that is in the way. `causes` says
   which obstacles are waits and which are stops, and the way out of each.
4. What is next on the way? `moves` widens the taint, waits for work, takes the Lease, evicts,
   pauses operands, and counts and makes the attempt.
5. What is no longer needed? `tidying` gives back the Lease, the operands and kured's file, unless
   the step's `Move` keeps them. It does so first, and so on every path.

All of these work on a `Turn`, the step in the making. `phases` records the result and its events.
`planning` runs 2 and 3 for `--dry-run` and observe mode, and acts on nothing.

The types are in `facts` (what goes in), `acts` and `reports` (what comes out) and `state` (what is
stored). Other packages import the names below, and `acts`.

An attempt's stages
-------------------
    from         on                                      a reset      a reboot
    -            nothing is in the way                   COUNTED      COUNTED
    COUNTED      the save is confirmed, the look clean   BEGUN        BEGUN
    COUNTED      anything gets in the way                -            -
    COUNTED      the agent restarts (INTERRUPTED)        UNKNOWN      BEGUN
    BEGUN        the agent restarts                      UNKNOWN      BEGUN
    BEGUN        the command exits 0                     DONE         BEGUN
    BEGUN        it fails                                FAILED       FAILED
    BEGUN        it was not run after all                -            FAILED
    BEGUN        its deadline passes                     UNKNOWN      OVERDUE
    BEGUN        a new boot id                           UNKNOWN      DONE
    OVERDUE      a new boot id                                        DONE

A dash means that there is no attempt. At any stage past COUNTED it is used up. It is kept in the
state file and on the Node, for as long as its repair or its incident lasts and for the daily cap,
so that neither a crash nor a lost disk can bring a second one.

How to drive it
---------------
    ladder, outcome = merge(stored, on_node, node), None
    while True:
        facts = Facts(health=health_facts(state), cluster=..., holders=..., outcome=outcome)
        ladder, act, events = advance(ladder, facts, policy, now)
        # If `ladder.revision` has changed, save it, and `for_node(ladder)` on the Node.
        # Publish the events, `status`, and what the ladder's properties ask of the Node.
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
