"""The repair ladder's metrics."""

from collections.abc import Iterator

from gpuward.health.repair import Ladder
from gpuward.model import metrics
from gpuward.model.metrics import Measurement
from gpuward.model.repair import Phase, RepairStatus


def series_of(ladder: Ladder, status: RepairStatus | None) -> Iterator[Measurement]:
    for act in metrics.REPAIR_ACTS.labels["act"]:
        yield metrics.REPAIR_ACTS, {"act": act}, ladder.acts.get(act, 0)
    for outcome in metrics.REPAIR_OUTCOMES.labels["outcome"]:
        yield metrics.REPAIR_OUTCOMES, {"outcome": outcome}, ladder.outcomes.get(outcome, 0)
    yield metrics.REPLACEMENT_NEEDED, {}, ladder.replacement_needed
    yield metrics.REPAIR_DRY_RUN, {}, status is not None and status.dry_run
    if status is None:
        return
    yield metrics.REPAIR_PHASE, {"phase": status.phase, "rung": status.rung}, 1
    yield metrics.REPAIR_START, {}, status.since
    if status.phase is Phase.STOPPED:
        yield metrics.REPAIR_STOPPED, {"cause": status.cause}, 1
    elif status.cause and status.phase is not Phase.HANDED_OVER:
        yield metrics.REPAIR_WAITING, {"cause": status.cause}, 1
