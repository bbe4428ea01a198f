"""How writing to the Node is going, as problems and as metrics. No I/O."""

from collections.abc import Iterator, Mapping

from gpuward.cluster import names
from gpuward.cluster.api_types import FORBIDDEN, NOT_FOUND, ApiError, Json
from gpuward.cluster.budget_limits import BudgetId, Cap
from gpuward.cluster.writer import WriterClaim
from gpuward.model import metrics
from gpuward.model.metrics import Measurement
from gpuward.model.problems import Problem, ProblemCode
from gpuward.model.quarantine import Cause, Mode, Quarantine, QuarantineState


def api_problems(
    name: str, node: Json | None, last_error: ApiError | None, watch_errors: dict[str, ApiError]
) -> list[Problem]:
    """`last_error` is that of the last reconcile, and `watch_errors` are by path."""
    error = last_error or watch_errors.get(names.NODES_PATH)
    texts = []
    if error:
        texts.append(f"Cannot update Node {name}, still trying: {error}{_advice(error, node)}")
    if not (error and error.affects_every_request):
        # Each text is told once, so the Node's own watch is not named again here.
        texts += [
            f"Cannot watch {path}, still trying: {watch_error}"
            for path, watch_error in watch_errors.items()
            if str(watch_error) != str(error)
        ]
    return [Problem("kubernetes", ProblemCode.API_FAILING, text) for text in texts]


def _advice(error: ApiError, node: Json | None) -> str:
    if error.status == FORBIDDEN:
        return "; docs/security.md lists what the agent may do"
    if error.status == NOT_FOUND and node is None:
        return "; set `node` or $NODE_NAME to this Node's name"
    return ""


def rival_problem(name: str, rival: WriterClaim) -> Problem:
    where = f" on the host or pod {rival.host}," if rival.host else ""
    text = (
        f"Another agent,{where} with a state folder of its own and the namespace "
        f"{rival.namespace}, is writing to Node {name}. So this one does not write, and takes "
        "over only if that one stops answering. Stop one of them, or check their `node` setting"
    )
    return Problem("kubernetes", ProblemCode.ANOTHER_WRITER, text)


def sink_series(failures: int, dropped_events: int, *, is_up: bool) -> Iterator[Measurement]:
    labels = {"sink": "kubernetes"}
    yield metrics.SINK_UP, labels, is_up
    yield metrics.SINK_ERRORS, labels, failures
    yield metrics.SINK_DROPPED, labels, dropped_events


def quarantine_series(
    quarantine: Quarantine, mode: Mode, caps: Mapping[BudgetId, Cap]
) -> Iterator[Measurement]:
    yield metrics.QUARANTINE_MODE, {"mode": mode}, 1
    labels = {"dry_run": str(quarantine.dry_run).lower()}
    is_applied = quarantine.standing is QuarantineState.APPLIED
    yield metrics.QUARANTINE_APPLIED, labels, is_applied
    yield metrics.QUARANTINE_BY_DEVICE, labels, is_applied and quarantine.by_device
    for cause in Cause:
        yield metrics.QUARANTINE_WITHHELD, {**labels, "cause": cause}, quarantine.cause is cause
    if quarantine.standing is QuarantineState.NONE:
        return
    for budget, cap in caps.items():
        if budget.is_a_pools:
            yield metrics.POOL_CAP, {"pool": budget.name}, cap.nodes
            yield metrics.POOL_FULL, {"pool": budget.name}, quarantine.full_pool == budget.name
        else:
            yield metrics.QUARANTINE_CAP, {}, cap.nodes
