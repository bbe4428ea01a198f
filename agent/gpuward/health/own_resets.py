"""What health makes of a reset that the agent itself carries out.

Many drivers cannot show a reset. Here we know of it, so one that exits 0 marks the card's faults as
reset, and they clear once the card has passed the checks. A fault that is reported again from the
moment that the reset begins is not among them.

A reset also takes the card's links down, of which its peers and the NVSwitches complain. Such a
line is a notice, and becomes a fault only if a live reading agrees once the links have had time.
"""

import zlib

from msgspec.structs import replace

from gpuward.health import lifecycle
from gpuward.health.catalogue import FaultSpec
from gpuward.health.transition import Transition
from gpuward.model.faults import Action, Clears, Fault, fault_key, rank
from gpuward.model.repair import OwnReset

# For this long after a reset, link errors may still be its doing.
AFTERMATH_SECONDS = 10.0
# Lines are excused for no longer than this, should health never be told of a reset's end.
LONGEST_RESET = 1800.0
DURING_A_RESET = "gpuward was resetting a card, so it is a fault only if a live reading agrees"
_LINK_DOWN = "nvlink-down"


def mark_of(fault: Fault) -> str:
    """An id of this occurrence. It changes if the fault recurs, or a later boot confirms it."""
    return digest(f"{fault.reason} {fault.uuid or fault.subject} {fault.since} {fault.boot_id}")


def digest(text: str) -> str:
    return f"{zlib.crc32(text.encode()):08x}"


def note(transition: Transition, reset: OwnReset) -> None:
    memory, state = transition.memory, transition.state
    known, memory.own_reset = memory.own_reset, reset
    if known == reset:
        return
    mendable = [
        fault
        for fault in transition.faults.values()
        if fault.subject in reset.subjects and _is_mended_by_a_reset(fault)
    ]
    if not reset.is_over:
        memory.before_reset = frozenset(fault.key for fault in mendable)
        memory.reset_aftermath = transition.now.uptime + LONGEST_RESET
        return
    saw_it_begin = known is not None and known.id == reset.id  # Not if the state file was lost.
    for fault in mendable:
        is_older = (
            fault.key in memory.before_reset if saw_it_begin else mark_of(fault) in reset.faults
        )
        if reset.has_succeeded and is_older:
            transition.faults[fault.key] = replace(fault, was_reset=True)
    memory.before_reset = frozenset()
    memory.reset_aftermath = transition.now.uptime + AFTERMATH_SECONDS
    state.relinking_until = max(state.relinking_until, memory.reset_aftermath)
    # Only readings from now on count, and each card's links get their grace to train.
    state.watches.clear()


def _is_mended_by_a_reset(fault: Fault) -> bool:
    if fault.drill or fault.component or rank(fault.action) > rank(Action.RESET):
        return False
    return fault.action is Action.RESET or Clears.RESET in fault.clears


def is_disturbing_links(transition: Transition) -> bool:
    return transition.now.uptime < transition.memory.reset_aftermath


def may_have_caused(transition: Transition, subject: str, entry: FaultSpec) -> bool:
    """Whether our reset may explain a new link error.

    On the card itself it explains neither an error after its end nor the same fault again.
    """
    reset = transition.memory.own_reset
    if not (reset and is_disturbing_links(transition) and _LINK_DOWN in entry.confirmed_by):
        return False
    is_a_repeat = fault_key(subject, entry.reason) in transition.faults
    return subject not in reset.subjects or not (reset.is_over or is_a_repeat)


def note_repeat(transition: Transition, key: str) -> None:
    """A fault that is reported while its card is being reset is raised anew, to outlast that."""
    if key in transition.memory.before_reset:
        transition.memory.before_reset -= {key}
        if fault := transition.faults.get(key):
            lifecycle.clear(transition, fault, "it has come again during its card's reset")
