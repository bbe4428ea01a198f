"""What the cluster's side needs of the node's devices."""

from typing import Protocol

from gpuward.health.state import BusScan
from gpuward.model.readings import Sample
from gpuward.model.vendors import Vendor


class DeviceControl(Protocol):
    """The readings, and the means to let go of a driver while the cluster needs it free."""

    bus: BusScan | None

    def samples(self, now: float) -> list[Sample]: ...

    async def scan_bus(self) -> None: ...

    def set_pause(self, who: str, vendors: set[Vendor]) -> None: ...
