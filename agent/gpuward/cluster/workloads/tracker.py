"""Asks the kubelet who holds what, and keeps the ledger."""

import asyncio
import logging
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from gpuward.cluster.workloads import grants, pods
from gpuward.cluster.workloads.ledger import Ledger, holders_by_device, owner_of
from gpuward.model.metrics import KUBELET_UP, Measurement
from gpuward.model.readings import Sample
from gpuward.model.workloads import Tenancy
from gpuward.runtime.logs import Complaint
from gpuward.runtime.tasks import off_loop

if TYPE_CHECKING:
    from gpuward.cluster.link import ClusterLink

log = logging.getLogger(__name__)

NO_KUBELET_PAUSE = 10.0


def _ask(socket: Path) -> list[grants.Grant]:
    socket.stat()  # Most of gRPC's cost is its import, which a host with no kubelet is spared.
    from gpuward.cluster.workloads.kubelet import list_grants

    return list_grants(socket)


class Tracker:
    """`series` is replaced at every round, and is empty while the kubelet does not answer."""

    def __init__(
        self,
        socket: Path,
        procfs: Path,
        period: float,
        cluster: "ClusterLink | None",
        samples: Callable[[float], list[Sample]],
        tell: Callable[[Tenancy], None],
    ) -> None:
        self._socket, self._procfs, self._period = socket, procfs, period
        self._cluster, self._samples, self._tell = cluster, samples, tell
        self._ledger = Ledger()
        self._complaint = Complaint(log)
        self._answers: bool | None = None
        self.series: list[Measurement] = []

    @property
    def problem(self) -> str | None:
        return None if self._answers is None else self._complaint.text

    def measurements(self) -> list[Measurement]:
        return [] if self._answers is None else [(KUBELET_UP, {}, self._answers)]

    async def run(self) -> None:
        while True:
            await asyncio.sleep(min(self._period, 1) if self._answers is None else self._period)
            try:
                await self._account(await off_loop(partial(_ask, self._socket)))
            except OSError as error:
                never_was = self._answers is None and isinstance(error, FileNotFoundError)
                self._complaint.make(
                    f"Workloads are unknown: no kubelet answers at {self._socket} "
                    f"({error.strerror or error})",
                    logging.INFO if never_was else logging.WARNING,
                )
                self._answers, self.series = None if never_was else False, []
                self._ledger.interrupt()
                self._tell(Tenancy())
                if never_was:
                    await asyncio.sleep(NO_KUBELET_PAUSE)
            else:
                self._answers = True
                self._complaint.withdraw("The kubelet answers, so workloads are known")

    async def _account(self, granted: list[grants.Grant]) -> None:
        cluster = self._cluster
        known_pods = cluster.pods() if cluster and granted else []
        pids = {
            process.pid
            for sample in self._samples(time.monotonic())
            for process in sample.processes
        }
        owners = await off_loop(partial(pods.owners_of, pids, known_pods, self._procfs))
        now = time.monotonic()
        samples = self._samples(now)
        allocations = grants.resolve(
            granted,
            [sample.device for sample in samples],
            cluster.offers if cluster else [],
            pods.hami_choices(known_pods),
        )
        self.series = self._ledger.account(samples, allocations, owners, now)
        holders = holders_by_device(allocations)
        placed = {
            process.pid: owner
            for sample in samples
            for process in sample.processes
            if (owner := owner_of(process, holders.get(sample.device.key, set()), owners))
        }
        by_device = {key: tuple(sorted({who for who, _ in held})) for key, held in holders.items()}
        self._tell(Tenancy(by_device, placed))
