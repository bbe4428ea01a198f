"""Judges the host's memory, by the errors that EDAC counts. Counts start at the first reading."""

from collections.abc import Iterable

from msgspec.structs import replace

from gpuward.health import components
from gpuward.health.host import occurrences
from gpuward.health.transition import Transition
from gpuward.model.components import MEMORY, Component
from gpuward.model.host import MemoryErrors, rise_of

CORRECTED, UNCORRECTED = "host-memory-corrected", "host-memory-uncorrected"
HOST_MEMORY = Component(MEMORY, "host-memory", name="the host's memory")


def evaluate(
    transition: Transition, counters: Iterable[MemoryErrors], before: Iterable[MemoryErrors]
) -> None:
    """Corrected errors come too often to be stored, so they are counted from the last scan."""
    catalogue, counts = transition.policy.catalogue, dict(transition.memory.host.counts)
    corrected_before = {counter.id: counter.corrected for counter in before}
    # A module's errors count for its controller too. The module comes first, as it says more.
    for counter in sorted(counters, key=lambda counter: not counter.label):
        rises = {
            UNCORRECTED: rise_of(counts.get(counter.id), counter.uncorrected),
            CORRECTED: rise_of(corrected_before.get(counter.id), counter.corrected),
        }
        if counter.uncorrected is not None:
            counts[counter.id] = counter.uncorrected
        for reason, rise in rises.items():
            if rise:
                components.introduce(transition, HOST_MEMORY)
                kind = "uncorrected" if reason == UNCORRECTED else "corrected"
                text = f"{rise} more {kind} in {counter.label or counter.id}"
                occurrences.take(transition, HOST_MEMORY.subject, catalogue[reason], text)
    transition.memory.host = replace(transition.memory.host, counts=counts)
