"""What this package needs of the node's devices. The daemon supplies it."""

from typing import Protocol

from gpuward.health.state import BusScan
from gpuward.model.interventions import PauseCause
from gpuward.model.readings import Sample
from gpuward.model.vendors import Vendor


class DeviceControl(Protocol):
    """The devices' readings, and a way to close a library while its driver must be free."""

    bus: BusScan | None

    def samples(self, now: float) -> list[Sample]: ...

    async def scan_bus(self) -> None: ...

    def set_pause(self, cause: PauseCause, vendors: set[Vendor]) -> None: ...
