"""When `validation.commands` may run, and on which devices."""

from msgspec import Struct

from gpuward.health.provisions import UnmetCheck
from gpuward.health.state import HealthState
from gpuward.model.readings import Sample
from gpuward.model.vendors import Vendor
from gpuward.model.workloads import Tenancy

RETRY_SECONDS = 300.0
FAILED_ADVICE = (
    "Mend what it has found, or the command. It is tried again every 5 minutes, and at once on "
    "`gpuward validate`."
)
_SKIP_ADVICE = "To go on without the commands, run `gpuward clear`."


class Run(Struct, frozen=True):
    """One run of the commands, on some of one vendor's devices. Each has its own `number`."""

    number: int
    vendor: Vendor
    subjects: frozenset[str]


class Failure(Struct, frozen=True):
    """How, and at what uptime, a vendor's last run failed."""

    error: str
    at: float


class Runs(Struct, frozen=True):
    """The state of `validation.commands` on this node."""

    current: Run | None = None  # Only its result counts. Any other that is under way must be ended.
    started: int = 0
    failures: dict[Vendor, Failure] = {}


def _is_kubelet_silent(tenancy: Tenancy) -> bool:
    """Until it is first asked a run may be planned, since each starts only on a fresh answer."""
    return not tenancy.known and tenancy.asked_at is not None


def allocated(health: HealthState) -> set[str]:
    """The devices that a pod has been given, or may have been."""
    tenancy = health.tenancy
    if _is_kubelet_silent(tenancy):
        return set(health.answering)
    of_doubtful_vendors = {
        key for key, vendor in health.vendors.items() if vendor in tenancy.unplaced
    }
    return of_doubtful_vendors.union(key for key, held in tenancy.holders.items() if held)


def in_use(samples: list[Sample]) -> set[str]:
    return {sample.device.key for sample in samples if sample.processes}


def plan(runs: Runs, due: set[str], health: HealthState, samples: list[Sample], now: float) -> Runs:
    """`due` are the devices that have met every other check."""
    free = set() if health.is_paused else due - allocated(health)
    if runs.current and runs.current.subjects <= free:  # Its own processes do not end it.
        return runs
    idle = free - in_use(samples) - health.under_load
    for vendor in Vendor:
        subjects = frozenset(key for key in idle if health.vendors.get(key) is vendor)
        failure = runs.failures.get(vendor)
        if subjects and (failure is None or now - failure.at >= RETRY_SECONDS):
            return Runs(Run(runs.started + 1, vendor, subjects), runs.started + 1, runs.failures)
    return Runs(None, runs.started, runs.failures)


def why_waiting(runs: Runs, due: set[str], health: HealthState) -> UnmetCheck:
    if runs.current:
        return UnmetCheck("commands", "validation.commands", "they are running")
    if _is_kubelet_silent(health.tenancy):
        detail = "the kubelet does not say which devices are allocated"
        way_out = f"Check kubernetes.pod_resources_socket. {_SKIP_ADVICE}"
        return UnmetCheck("commands", "the kubelet", detail, way_out)
    if health.is_paused:
        return UnmetCheck("commands", "the end of the pause", "the agent is paused")
    taken = sorted(due & allocated(health))
    what = "pods have been given" if taken else "processes are running on"
    way_out = f"They run once that work has ended. {_SKIP_ADVICE}"
    return UnmetCheck(
        "commands", "idle devices", f"{what} {', '.join(taken or sorted(due))}", way_out
    )
