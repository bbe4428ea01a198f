"""Asks the kubelet which workloads hold which devices, and keeps the ledger up to date."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from gpuward.cluster.api_types import Json
from gpuward.cluster.dra import GPU_DRIVER, Offer
from gpuward.cluster.workloads import admin_access, grants, pods
from gpuward.cluster.workloads.claims import Claims
from gpuward.cluster.workloads.ledger import Ledger
from gpuward.cluster.workloads.shares import Owners, Use, holders_by_device, owner_of
from gpuward.model.metrics import KUBELET_UP, Measurement
from gpuward.model.problems import Problem, ProblemCode
from gpuward.model.readings import Sample
from gpuward.model.workloads import Holding, Tenancy
from gpuward.util import clock
from gpuward.util.service import ProblemLog, Service
from gpuward.util.tasks import IMPORTING, wait_for_event

if TYPE_CHECKING:
    from gpuward.cluster.api import Api

log = logging.getLogger(__name__)

PERIOD_CYCLES = 5
SHORTEST_PERIOD, LONGEST_PERIOD = 0.5, 5.0
FIRST_PAUSE = 1.0  # For the devices to be discovered.
FAST_PAUSE = 0.5
NO_KUBELET_PAUSE = 10.0


def period_for(sampling_interval: float) -> float:
    """How often to ask the kubelet."""
    return min(max(PERIOD_CYCLES * sampling_interval, SHORTEST_PERIOD), LONGEST_PERIOD)


class PodSource(Protocol):
    """What the API server shows of the node's pods, and of the devices that DRA offers them."""

    @property
    def api(self) -> "Api | None": ...

    @property
    def offers(self) -> list[Offer]: ...

    @property
    def expects_kubelet(self) -> bool: ...

    def pods(self) -> list[Json]: ...


def _ask_kubelet(socket: Path) -> list[grants.Grant]:
    socket.stat()  # Most of gRPC's cost is its import, which a host with no kubelet is spared.
    with IMPORTING:
        from gpuward.cluster.workloads.kubelet import list_grants

    return list_grants(socket)


class Tracker(Service):
    """The loop that polls the kubelet, and reports each answer to health as a `Tenancy`."""

    def __init__(
        self,
        socket: Path,
        procfs: Path,
        period: float,
        cluster: PodSource | None,
        samples: Callable[[float], list[Sample]],
        report: Callable[[Tenancy], None],
    ) -> None:
        self._socket, self._procfs, self._period = socket, procfs, period
        self._cluster, self._samples, self._report = cluster, samples, report
        self._ledger = Ledger()
        self._owners: Owners = {}
        self._owners_read_for: object = None
        self._allocations: list[grants.Allocation] = []
        self._resolved_for: object = None
        self._claims = Claims(
            lambda: cluster.api if cluster else None, "admin-access claims may count as holders"
        )
        self._problems = ProblemLog(log)
        self._is_kubelet_up: bool | None = None  # None while its socket has never been there.
        self._polls_fast = False
        self._wake = asyncio.Event()
        self._askers: list[asyncio.Future[Tenancy]] = []
        # Both are replaced at every round, and are empty while no kubelet answers.
        self.series: list[Measurement] = []
        self.holdings: list[Holding] = []

    def problems(self) -> tuple[Problem, ...]:
        if self._is_kubelet_up is None:  # A host need not have a kubelet.
            return ()
        return self._problems.current or self._claims.problems()

    def measurements(self) -> list[Measurement]:
        return [] if self._is_kubelet_up is None else [(KUBELET_UP, {}, self._is_kubelet_up)]

    def poll_fast(self, on: bool) -> None:
        """While on, the kubelet is asked at once and then every `FAST_PAUSE`."""
        if on and not self._polls_fast:
            self._wake.set()
        self._polls_fast = on

    async def ask_now(self) -> Tenancy:
        """Asks the kubelet anew. If it does not answer, the result is not `known`."""
        answer: asyncio.Future[Tenancy] = asyncio.Future()
        self._askers.append(answer)
        self._wake.set()
        return await answer

    def start(self) -> None:
        """Until the kubelet has been asked, health must not take any device for idle."""
        self._report(Tenancy(known=False))

    async def run(self) -> None:
        pause = min(self._period, FIRST_PAUSE)
        while True:
            await wait_for_event(self._wake, FAST_PAUSE if self._polls_fast else pause)
            asked_at, tenancy = time.monotonic(), Tenancy(known=False)
            askers, self._askers = self._askers, []
            try:
                granted = await asyncio.to_thread(_ask_kubelet, self._socket)
                tenancy = await self._account(granted, asked_at)
            except OSError as error:
                pause = self._note_failure(error, asked_at)
            else:
                pause = clock.next_multiple(self._period) - time.monotonic()
                self._is_kubelet_up = True
                self._problems.resolve("The kubelet answers, so workloads are known")
            for answer in askers:
                if not answer.cancelled():
                    answer.set_result(tenancy)

    def _note_failure(self, error: OSError, asked_at: float) -> float:
        """Returns how long to wait before asking again."""
        never_existed = self._is_kubelet_up is None and isinstance(error, FileNotFoundError)
        cause = error.strerror or error
        text = f"Workloads are unknown: no kubelet answers at {self._socket} ({cause})"
        self._problems.report(
            Problem("kubelet", ProblemCode.KUBELET_SILENT, text),
            level=logging.INFO if never_existed else logging.WARNING,
        )
        self._is_kubelet_up = None if never_existed else False
        self.series = []
        self.holdings = []
        self._ledger.interrupt()
        if never_existed and not (self._cluster and self._cluster.expects_kubelet):
            self._report(Tenancy())  # With no kubelet, no pod holds a device.
            return clock.next_multiple(NO_KUBELET_PAUSE) - time.monotonic()
        self._report(Tenancy(known=False, asked_at=asked_at))
        return self._period

    async def _account(self, granted: list[grants.Grant], asked_at: float) -> Tenancy:
        cluster = self._cluster
        known_pods = cluster.pods() if cluster and granted else []
        offers = cluster.offers if cluster else []
        named_pods = pods.by_name(known_pods)
        granted = await self._without_admin_access(granted, offers, named_pods)
        distinct = frozenset(granted)  # The kubelet lists them in another order each time.
        owners = await self._find_owners(distinct, known_pods)
        now = time.monotonic()
        samples = self._samples(now)
        devices, hami = [sample.device for sample in samples], pods.hami_choices(known_pods)
        if (inputs := (distinct, devices, offers, hami)) != self._resolved_for:
            self._allocations = grants.resolve(granted, devices, offers, hami)
            self._resolved_for = inputs
        allocations = self._allocations
        self.series = self._ledger.account(samples, allocations, owners, now)
        self.holdings = list(self._holdings(allocations, named_pods))
        self._report(tenancy := _tenancy(samples, allocations, offers, owners, asked_at))
        return tenancy

    async def _find_owners(self, granted: frozenset[grants.Grant], known: list[Json]) -> Owners:
        """A process that has ended may still be listed. It keeps its owner, so that it is not
        taken for one of the device's next holder."""
        samples = self._samples(time.monotonic())
        pids = {process.pid for sample in samples for process in sample.processes}
        owners = {pid: owner for pid, owner in self._owners.items() if pid in pids}
        inputs = granted, known
        unread = pids - owners.keys() if inputs == self._owners_read_for else pids
        if unread:
            owners |= await asyncio.to_thread(pods.owners_of, unread, known, self._procfs)
        self._owners, self._owners_read_for = owners, inputs
        return owners

    async def _without_admin_access(
        self, granted: list[grants.Grant], offers: list[Offer], known: dict[pods.PodName, Json]
    ) -> list[grants.Grant]:
        drivers = {GPU_DRIVER, *(offer.driver for offer in offers if offer.gpu)}
        claims = admin_access.claims_of(granted, drivers, known)
        if self._cluster is None:  # There is nobody to ask, so none of them can be read.
            return admin_access.held(granted, {claim: [] for claim in claims}, known)
        await self._claims.update(claims)
        return admin_access.held(granted, self._claims.results, known)

    def _holdings(
        self, allocations: list[grants.Allocation], known: dict[pods.PodName, Json]
    ) -> Iterator[Holding]:
        for grant, _, target in allocations:
            if target:
                who = grant.workload
                pod = known.get((who.namespace, who.pod))
                use = self._ledger.uses[target.key].get(who, Use())
                yield Holding(
                    who,
                    *target,
                    grant.id,
                    grant.claim,
                    grant.source if grant.claim else "",
                    grant.pool,
                    pod["metadata"]["uid"] if pod else "",
                    pod["labels"] if pod else {},
                    use.memory,
                    use.utilization,
                )


def _tenancy(
    samples: list[Sample],
    allocations: list[grants.Allocation],
    offers: list[Offer],
    owners: Owners,
    asked_at: float,
) -> Tenancy:
    holders = holders_by_device(allocations)
    by_device = {key: tuple(sorted({who for who, _ in held})) for key, held in holders.items()}
    by_pid = {
        process.pid: owner
        for sample in samples
        for process in sample.processes
        if (owner := owner_of(process, holders.get(sample.device.key, set()), owners))
    }
    unplaced = grants.unplaced(allocations, offers)
    parts = {
        key: frozenset(part for _, part in held)
        for key, held in holders.items()
        if all(part is not None for _, part in held)
    }
    return Tenancy(by_device, by_pid, unplaced=unplaced, asked_at=asked_at, parts=parts)
