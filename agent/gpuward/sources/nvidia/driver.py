"""What the GPUs of one open NVML have in common."""

import re
from typing import Any, NamedTuple

from gpuward.model.readings import Periods
from gpuward.sources.sampler.backend import Symbols


class OpenDriver(NamedTuple):
    """The state of an open NVML that all its GPUs share."""

    symbols: Symbols
    periods: Periods
    release: str  # As in "580.82.07".
    events: Any  # The event set, or None.
    indexes: dict[int, int]  # Each GPU's index, by the handle's address that its events carry.
    extras: frozenset[str]  # As in the sampler's job.

    @property
    def version(self) -> tuple[int, ...]:
        """As in (580, 82, 7), or (0,) if the driver does not say."""
        return tuple(map(int, re.findall(r"\d+", self.release))) or (0,)
