"""What a polled check is, and what it is given."""

from array import array
from collections.abc import Callable

from msgspec import Struct

from gpuward.health.debounce import Evidence, Finding
from gpuward.health.state import Baseline, CardRecord, Watch
from gpuward.model.metrics import SLOTS, slot
from gpuward.model.moments import Moment
from gpuward.model.readings import Sample
from gpuward.model.tripwires import Level
from gpuward.model.vendors import Vendor

NVIDIA_ONLY = (Vendor.NVIDIA,)
HYGON_ONLY = (Vendor.HYGON,)


class Neighbours(Struct):
    """The other cards of a vendor, as far as they bear on a card's links."""

    answering: list[Sample]  # The card itself included.
    away: list[str]  # Those that do not answer, and would have links if they did.
    unlinked: list[str]  # Those in MIG mode, or handed to a virtual machine.
    baselines: dict[str, Baseline]
    partitioned: bool  # Links come up only while a partition of the fabric holds the GPU.
    relinking: bool  # A card has just left the fabric, so links come and go.


class DeviceCycle(Struct):
    """One cycle of one answering device, with what is known of its past."""

    sample: Sample
    values: "array[float]"  # The sample's readings, indexed by `metrics.slot`.
    baseline: Baseline
    watch: Watch
    card: CardRecord | None
    neighbours: Neighbours
    now: Moment


class Check(Struct, frozen=True, kw_only=True):
    """One polled check, which raises and clears one fault."""

    reason: str  # Its fault in faults.toml.
    evaluate: Callable[[DeviceCycle], Finding]
    vendors: tuple[Vendor, ...] | None  # None for every vendor.
    # The slots of the readings that it depends on. Checks are skipped while none of these changes
    # (see `calm`), and the metrics reference is made from them. A test finds one left out.
    reads: tuple[int, ...]
    # Those of the readings that never stay the same, such as heat, go here instead. `levels` gives
    # the values at which they would change its finding, while all that it `reads` stays as it is.
    gauges: tuple[int, ...] = ()
    levels: Callable[["array[float]", Baseline], list[Level]] = lambda _values, _baseline: []


def slots_of(*names: str) -> tuple[int, ...]:
    """Every slot of these readings, whatever their labels."""
    found = {at: metric.name for at, (metric, _) in enumerate(SLOTS) if metric.name in names}
    if unknown := set(names).difference(found.values()):
        raise KeyError(f"there is no reading called {unknown.pop()}")
    return tuple(found)


def flag_check(
    reason: str,
    vendors: tuple[Vendor, ...] | None,
    *reading: str,
    text: str = "the driver's flag is set",
) -> Check:
    """A check that is bad while one reading, given by its name and labels, is above zero."""
    position, evidence = slot(*reading), Evidence(text)

    def evaluate(cycle: DeviceCycle) -> Finding:
        value = cycle.values[position]
        if value == 0:
            return False
        return evidence if value > 0 else None

    return Check(reason=reason, evaluate=evaluate, vendors=vendors, reads=(position,))
