"""The steps that drop a power reading which is impossibly far above the device's limit."""

from collections.abc import Iterator

from gpuward._fast.derived import LimitRefresh, PowerCheck
from gpuward._fast.step import Step
from gpuward.model.metrics import slot
from gpuward.sources.sampler.backend import present


def checked_against(*limit_steps: Step | None) -> Iterator[Step]:
    """The steps that read the limit, and the check. Put them after those that read the draw."""
    power = slot("power_watts")
    for step in present(limit_steps):
        yield LimitRefresh(power, step)
        yield step
    yield PowerCheck(power, slot("power_limit_watts"))
