"""What a polled check is given."""

from array import array
from collections.abc import Callable

from msgspec import Struct

from gpuward.health.debounce import Finding
from gpuward.health.state import Baseline, CardRecord, Watch
from gpuward.model.moments import Moment
from gpuward.model.readings import Sample


class Neighbours(Struct):
    """The other cards of a vendor, as far as they bear on a card's links."""

    answering: list[Sample]  # The card itself included.
    away: list[str]  # Those that do not answer, and would have links if they did.
    unlinked: list[str]  # Those in MIG mode, or handed to a virtual machine.
    baselines: dict[str, Baseline]
    partitioned: bool  # Links come up only while a partition of the fabric holds the GPU.
    relinking: bool


class Look(Struct):
    """One answering device's cycle, with its past."""

    sample: Sample
    values: "array[float]"
    baseline: Baseline
    watch: Watch
    card: CardRecord | None
    neighbours: Neighbours
    now: Moment


Check = Callable[[Look], Finding]
