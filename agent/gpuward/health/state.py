"""All that health remembers. It is never changed in place."""

from msgspec import Struct

from gpuward.model.faults import Fault, Verdict
from gpuward.model.signals import Kind

CountKey = tuple[str, Kind, int]


class Unpaired(Struct, frozen=True):
    """Xids that one source has reported, and the other not yet."""

    from_driver: bool
    count: int
    at: float


class HealthState(Struct, frozen=True):
    boot_id: str
    faults: dict[tuple[str, str], Fault] = {}
    counts: dict[CountKey, int] = {}
    unpaired: dict[CountKey, Unpaired] = {}
    answering: dict[str, bool] = {}
    verdict: Verdict = Verdict()
