"""Asks the kubelet who holds what, and keeps the ledger."""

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
from gpuward.cluster.workloads.ledger import Ledger, Use, holders_by_device, owner_of
from gpuward.model.metrics import KUBELET_UP, Measurement
from gpuward.model.problems import Problem, ProblemCode
from gpuward.model.readings import Sample
from gpuward.model.workloads import Holding, Tenancy
from gpuward.util.service import ProblemLog, Service
from gpuward.util.tasks import IMPORTING, wait_for_event

if TYPE_CHECKING:
    from gpuward.cluster.api import Api

log = logging.getLogger(__name__)

FIRST_PAUSE, HURRIED_PAUSE, NO_KUBELET_PAUSE = 1.0, 0.5, 10.0


class PodSource(Protocol):
    @property
    def api(self) -> "Api | None": ...

    @property
    def offers(self) -> list[Offer]: ...

    @property
    def expects_kubelet(self) -> bool: ...

    def pods(self) -> list[Json]: ...


def _ask(socket: Path) -> list[grants.Grant]:
    socket.stat()  # Most of gRPC's cost is its import, which a host with no kubelet is spared.
    with IMPORTING:
        from gpuward.cluster.workloads.kubelet import list_grants

    return list_grants(socket)


class Tracker(Service):
    """`series` and `holdings` are replaced at every round, and are empty with no kubelet."""

    def __init__(
        self,
        socket: Path,
        procfs: Path,
        period: float,
        cluster: PodSource | None,
        samples: Callable[[float], list[Sample]],
        tell: Callable[[Tenancy], None],
    ) -> None:
        self._socket, self._procfs, self._period = socket, procfs, period
        self._cluster, self._samples, self._tell = cluster, samples, tell
        self._ledger = Ledger()
        self._problems = ProblemLog(log)
        self._answers: bool | None = None
        self.series: list[Measurement] = []
        self.holdings: list[Holding] = []
        self._claims = Claims(
            lambda: cluster.api if cluster else None, "admin-access claims may count as holders"
        )
        self._is_hurried, self._wake = False, asyncio.Event()
        tell(Tenancy(known=False))

    def problems(self) -> tuple[Problem, ...]:
        return () if self._answers is None else self._problems.current or self._claims.problems()

    def measurements(self) -> list[Measurement]:
        return [] if self._answers is None else [(KUBELET_UP, {}, self._answers)]

    def hurry(self, on: bool) -> None:
        """While on, the kubelet is asked at once and then every `HURRIED_PAUSE`."""
        if on and not self._is_hurried:
            self._wake.set()
        self._is_hurried = on

    async def run(self) -> None:
        pause = min(self._period, FIRST_PAUSE)  # For the devices to be discovered.
        while True:
            await wait_for_event(self._wake, HURRIED_PAUSE if self._is_hurried else pause)
            pause, asked_at = self._period, time.monotonic()
            try:
                await self._account(await asyncio.to_thread(_ask, self._socket), asked_at)
            except OSError as error:
                never_was = self._answers is None and isinstance(error, FileNotFoundError)
                text = (
                    f"Workloads are unknown: no kubelet answers at {self._socket} "
                    f"({error.strerror or error})"
                )
                self._problems.report(
                    Problem("kubelet", ProblemCode.KUBELET_SILENT, text),
                    level=logging.INFO if never_was else logging.WARNING,
                )
                self._answers, self.series, self.holdings = None if never_was else False, [], []
                self._ledger.interrupt()
                if never_was and not (self._cluster and self._cluster.expects_kubelet):
                    self._tell(Tenancy())
                    pause = NO_KUBELET_PAUSE
                else:
                    self._tell(Tenancy(known=False, asked_at=asked_at))
            else:
                self._answers = True
                self._problems.resolve("The kubelet answers, so workloads are known")

    async def _account(self, granted: list[grants.Grant], asked_at: float) -> None:
        cluster = self._cluster
        known_pods = cluster.pods() if cluster and granted else []
        offers = cluster.offers if cluster else []
        named_pods = pods.by_name(known_pods)
        granted = await self._without_admin_access(granted, offers, named_pods)
        pids = {
            process.pid
            for sample in self._samples(time.monotonic())
            for process in sample.processes
        }
        owners = await asyncio.to_thread(pods.owners_of, pids, known_pods, self._procfs)
        now = time.monotonic()
        samples = self._samples(now)
        allocations = grants.resolve(
            granted,
            [sample.device for sample in samples],
            offers,
            pods.hami_choices(known_pods),
        )
        self.series = self._ledger.account(samples, allocations, owners, now)
        self.holdings = list(self._holdings(allocations, named_pods))
        holders = holders_by_device(allocations)
        placed = {
            process.pid: owner
            for sample in samples
            for process in sample.processes
            if (owner := owner_of(process, holders.get(sample.device.key, set()), owners))
        }
        by_device = {key: tuple(sorted({who for who, _ in held})) for key, held in holders.items()}
        unplaced = grants.unplaced(allocations, offers)
        self._tell(Tenancy(by_device, placed, unplaced=unplaced, asked_at=asked_at))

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
