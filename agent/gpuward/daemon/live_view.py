"""The `NodeView` that the running agent gives its outputs."""

import time
from collections.abc import Iterator, Sequence
from math import isnan

from msgspec import UNSET
from msgspec.structs import asdict, replace

from gpuward import __version__
from gpuward.cluster.service import Cluster
from gpuward.config import Settings
from gpuward.daemon import component_status
from gpuward.daemon.health_loop import HealthLoop
from gpuward.daemon.recorder import unpack
from gpuward.health.card_records import history
from gpuward.health.node_state import NodeState
from gpuward.model import metrics
from gpuward.model.demand import FAMILIES
from gpuward.model.faults import Health
from gpuward.model.metrics import Measurement
from gpuward.model.problems import ProblemCode
from gpuward.model.readings import Sample
from gpuward.model.status import (
    DeviceStatus,
    DeviceSummary,
    EventList,
    NodeStatus,
    NodeSummary,
    NodeVerdict,
    Recording,
    with_repair_advice,
)
from gpuward.model.validation import Stage
from gpuward.model.workloads import Holding
from gpuward.model.workstation import all_for_node, verdict_for_node
from gpuward.sources.device_source import DeviceSource
from gpuward.util import clock
from gpuward.util.service import Service


class LiveView:
    """Gathers the readings, the verdicts and the services' own news, whenever it is asked."""

    def __init__(
        self,
        settings: Settings,
        loop: HealthLoop,
        source: DeviceSource,
        cluster: Cluster,
        services: Sequence[Service],
        banner: str,
        command_options: str,
    ) -> None:
        self._banner, self._command_options = banner, command_options
        self._node, self.shows_processes = settings.node, settings.sampling.processes
        self._loop, self._cluster, self._services = loop, cluster, services
        self._source, self._devices = source, source.devices

    @property
    def state(self) -> NodeState:
        return self._loop.state

    @property
    def workload_series(self) -> list[Measurement]:
        return self._cluster.workload_series

    @property
    def holdings(self) -> list[Holding]:
        return self._cluster.holdings

    def samples(self, now: float) -> list[Sample]:
        return self._devices.samples(now)

    def note_collection(self) -> None:
        self._devices.pacer.note_collection()

    def read_also(self, extras: frozenset[str]) -> None:
        self._devices.read_also(extras)

    def measurements(self) -> Iterator[Measurement]:
        for service in self._services:
            yield from service.measurements()
        yield metrics.UNKNOWN_OVERDUE, {}, self._loop.unknown_is_overdue
        yield from component_status.intervention_series(self.state.health.verdict)
        for stage in Stage:
            yield metrics.VALIDATION_STATE, {"state": stage}, self.state.validation.stage is stage

    def summary(self) -> NodeSummary | None:
        if not self.state.is_ready:
            return None
        devices = [
            DeviceSummary.of(sample.device, self._health_of(sample))
            for sample in self.samples(time.monotonic())
        ]
        return NodeSummary(**asdict(self._verdict()), devices=devices)

    def status(self, *, with_trends: bool = False) -> NodeStatus:
        self.note_collection()
        state, now = self.state, clock.now()
        devices = [self._device(one, now.uptime, with_trends) for one in self.samples(now.uptime)]
        problems = [
            problem
            for service in self._services
            for problem in service.problems()
            # With one vendor's devices here, it is no news that another's library is not.
            if not (devices and problem.code == ProblemCode.LIBRARY_ABSENT)
        ]
        notices, takes_requests = state.health.verdict.notices, self._loop.events.takes_requests
        return NodeStatus(
            **asdict(self._verdict()),
            version=__version__,
            time=round(now.wall, 3),
            boot_id=state.health.memory.boot_id,
            ready=state.is_ready,
            paused=self._devices.is_paused,
            paused_for=self._devices.paused_for,
            devices=devices,
            notices=all_for_node(notices, self._node) if takes_requests else notices,
            quarantine_summary=state.quarantine.summary if state.quarantine else None,
            problems=[problem.text for problem in problems],
            problem_details=problems,
            cycles=self._source.cycles,
            reconciles=self._cluster.reconciles,
            suspect=history.suspicion(state.health.memory, now.wall),
            pause=state.health.memory.pause,
            ports=component_status.ports(state.health, self._loop.policy),
            rules=component_status.rules(state.health, self._loop.policy, problems, devices),
            takes_requests=takes_requests,
            command_options=self._command_options,
            banner=self._banner,
        )

    def events(self, after: str) -> EventList:
        return self._loop.events.history.after(after)

    def recording(self, event_id: str) -> Recording | None:
        packed = self._loop.events.history.recording_of(event_id)
        return unpack(packed) if packed else None

    def _verdict(self) -> NodeVerdict:
        state, verdict = self.state, self.state.health.verdict
        found = NodeVerdict(
            node=self._node,
            health=verdict.node,
            faults=verdict.faults,
            incidents=verdict.incidents,
            validation=state.validation.status,
            quarantine=state.quarantine,
            silences=verdict.silences,
            maintenance=verdict.maintenance,
            pool=self._loop.policy.pool or None,
            repair=state.repair,
        )
        found = with_repair_advice(found)
        return verdict_for_node(found) if self._loop.events.takes_requests else found

    def _health_of(self, sample: Sample) -> Health:
        return self.state.health.verdict.devices.get(sample.device.key, Health.UNKNOWN)

    def _device(self, sample: Sample, uptime: float, with_trends: bool) -> DeviceStatus:
        key, health = sample.device.key, self.state.health
        known = health.memory.inventory.get(key)
        card = health.memory.cards.get(known.id) if known else None
        return replace(
            DeviceStatus.from_sample(sample),
            health=self._health_of(sample),
            sample_age_seconds=sample.read_at and round(max(uptime - sample.read_at, 0), 3),
            reading_age_seconds=_reading_ages(sample, uptime),
            record=history.summary(card) if card else None,
            workloads=health.tenancy.holders.get(key, ()),
            under_load_test=key in health.under_load,
            trends=self._loop.events.recorder.trends(key, uptime) if with_trends else UNSET,
        )


def _reading_ages(sample: Sample, uptime: float) -> dict[str, float]:
    return {
        name: round(max(uptime - read_at, 0), 3)
        for name in FAMILIES
        if not isnan(read_at := sample.time_of(name))
    }
