"""The agent: wires sources to health and health to sinks, supervises them, and stops in order."""

import asyncio
import logging
import signal
import time
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from gpuward import __version__
from gpuward.cluster.account import has_service_account
from gpuward.cluster.passthrough import Passthrough
from gpuward.cluster.surroundings import SurroundingsWatch
from gpuward.cluster.workloads.tracker import Cluster, Tracker
from gpuward.config import Settings
from gpuward.daemon.admin import server as admin
from gpuward.daemon.command_runner import CommandRunner
from gpuward.daemon.command_tester import CommandTester
from gpuward.daemon.health_loop import HealthLoop, now
from gpuward.daemon.history import NOTICE
from gpuward.daemon.status import StatusApi
from gpuward.daemon.store.state_store import StateStore
from gpuward.health import machine
from gpuward.health.command_runs import Run
from gpuward.health.identity import locate_silent
from gpuward.health.provisions import Surroundings, UnmetCheck
from gpuward.health.state import HealthState
from gpuward.health.validation import ValidationPolicy
from gpuward.model import metrics
from gpuward.model.devices import Device
from gpuward.model.events import CloudEvent, identity
from gpuward.model.faults import Health
from gpuward.model.metrics import Measurement
from gpuward.model.quarantine import QuarantineState
from gpuward.model.readings import Sample
from gpuward.model.signals import Signal
from gpuward.model.validation import Stage
from gpuward.model.workloads import Holding, Tenancy
from gpuward.outputs import http
from gpuward.outputs.registry import Outputs
from gpuward.sources.devices import Devices
from gpuward.sources.kernel_log.follower import KernelLog
from gpuward.sources.locators import locators_of
from gpuward.util import memory
from gpuward.util.errors import InputError, UserError
from gpuward.util.tasks import DaemonThreads, Work

if TYPE_CHECKING:
    from gpuward.cluster.node_sync import NodeSync
    from gpuward.outputs.dcgm.counters import Counter

log = logging.getLogger(__name__)

TRIM_SECONDS = 15.0
_DISCOVERING = UnmetCheck("devices", "discovery", "discovery has not ended")


class Agent:
    def __init__(
        self,
        settings: Settings,
        *,
        writes_to_cluster: bool = True,
        onlooker: Cluster | None = None,
        counters: "list[Counter] | None" = None,
    ) -> None:
        """`onlooker` tells about pods where nothing is written. `counters` are dcgm-exporter's."""
        self._settings, self._writes = settings, writes_to_cluster
        boot_id = self._read_boot_id()
        self.outputs = Outputs(settings, self, counters)
        self._admin_listener = admin.claim(settings.state_dir)
        self._keeper = StateStore(settings.state_dir)
        self.ready = False
        self._stop = asyncio.Event()
        self.devices = Devices(
            locators_of(settings),
            self,
            root=settings.host.root,
            validations=settings.host.validations,
            sysfs=settings.host.sysfs,
            interval=settings.sampling.interval,
            hang_timeout=settings.health.hang_timeout,
        )
        self.read_also(self.outputs.extras)
        self._cluster = self._join_cluster(boot_id) if writes_to_cluster else None
        keys, effect = settings.quarantine.keys.by_role, settings.quarantine.effect
        self._surroundings = SurroundingsWatch(
            settings.host.validations, self._cluster, keys, effect
        )
        self.shows_processes = settings.sampling.processes
        policy, checks = settings.health.policy(settings.node), settings.validation
        terms = ValidationPolicy(
            checks.settle,
            policy.startup_grace,
            bool(checks.commands),
            policy.hang_timeout,
            frozenset(checks.skip or ()),
        )
        monitor = self.monitor = HealthLoop(
            settings.node, boot_id, policy, terms, self._keeper, self, self.outputs.outbox
        )
        path = settings.host.kernel_log
        self._kernel_log = KernelLog(path, monitor.position, monitor.on_log) if path else None
        cluster = self._cluster or onlooker
        self._tracker = self._make_tracker(cluster)
        self._passthrough = Passthrough(cluster, self.devices) if cluster else None
        self.tester = CommandTester(
            CommandRunner(checks.commands or [], checks.command_timeout),
            self._tracker.hurry if self._tracker else lambda _: None,
            monitor.on_commands_ended,
        )
        parts = (self.devices, self._kernel_log, self._keeper, self._cluster, self._tracker)
        others = (self._passthrough, self._surroundings, self.outputs)
        self._reporting = [part for part in (*parts, *others) if part]

    @property
    def health(self) -> HealthState:
        return self.monitor.health

    @property
    def workload_series(self) -> list[Measurement]:
        return self._tracker.series if self._tracker else []

    @property
    def holdings(self) -> list[Holding]:
        return self._tracker.holdings if self._tracker else []

    def samples(self, now: float) -> list[Sample]:
        return self.devices.samples(now)

    def read_also(self, extras: frozenset[str]) -> None:
        self.devices.read_also(extras)

    def devices_changed(self) -> None:
        if self._stop.is_set():  # Devices that we let go of are not to be reported as unknown.
            return
        moment = now()
        samples, bus, drivers = (
            self.samples(moment.uptime),
            self.devices.bus,
            self.devices.drivers(),
        )
        scene = machine.scene_of(samples, bus, drivers, moment)
        if located := locate_silent(self.health.memory, scene):
            for sample, address in located:
                self.devices.place(sample, address)
            samples = self.samples(moment.uptime)
            scene = machine.scene_of(samples, bus, drivers, moment)
        self.monitor.on_samples(samples, scene, moment)
        self.devices.forget_missing(but=self.monitor.known_cards)
        if (
            not self.ready
            and self.devices.has_looked(moment.uptime)
            and (self._kernel_log is None or self._kernel_log.has_looked)
        ):
            self.ready = True
            log.info("Ready, with %d devices", len(samples))
            self.monitor.look_again()
            self.verdict_changed()

    def signals_arrived(self, signals: list[Signal]) -> None:
        self.monitor.on_signals(signals)

    def verdict_changed(self) -> None:
        self.outputs.state_changed()
        if self._cluster:
            self._cluster.nudge()

    def event_happened(self, event: CloudEvent) -> None:
        self.outputs.event_happened(event)
        if self._cluster:
            self._cluster.events.add(event)
            if event.type == NOTICE:  # Every other kind comes with a change that nudges.
                self._cluster.nudge()

    def surroundings(self, devices: list[Device]) -> Surroundings:
        if not self.ready:  # Another vendor's devices may be yet to show.
            return Surroundings(unread=_DISCOVERING)
        return self._surroundings.now(devices)

    def commands_wanted(self, run: Run | None, devices: list[Device], tenancy: Tenancy) -> None:
        self.tester.follow(run, devices, tenancy)

    def summary(self) -> dict[str, object] | None:
        if not self.ready:
            return None
        verdict, devices = self.health.verdict, [s.device for s in self.samples(time.monotonic())]
        return {
            "node": self._settings.node,
            "health": verdict.node,
            "devices": [
                {**identity(device), "health": verdict.devices.get(device.key, Health.UNKNOWN)}
                for device in devices
            ],
            "faults": verdict.faults,
            "incidents": verdict.incidents,
            "validation": self.monitor.validation.public,
            "quarantine": self._cluster.quarantine if self._cluster else None,
        }

    def stop(self) -> None:
        self._stop.set()

    async def run(self, *companions: Work) -> None:
        """Until SIGTERM or SIGINT. A part that fails ends the agent, for its supervisor to see."""
        memory.share_one_heap()
        loop = asyncio.get_running_loop()
        loop.set_default_executor(DaemonThreads())
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, self.stop)
        self._announce()
        routes: dict[str, http.Route] = {
            # The second is dcgm-exporter's, which the GPU Operator probes.
            **dict.fromkeys(("/healthz", "/health"), lambda _: http.Response(b"ok\n")),
            "/readyz": self._readiness,
            **StatusApi(self.monitor, self.samples, self._about).routes,
        }
        admin_server = (
            admin.AdminServer(self._admin_listener, self, routes) if self._admin_listener else None
        )
        parts = (self.monitor.saves, self._kernel_log, self._cluster, self._tracker, admin_server)
        await self.devices.scan_bus()
        await self._surroundings.read_files()
        work: list[Work] = [
            *self.outputs.work(routes),
            *(part.run for part in (*parts, self._passthrough) if part),
            self._judge_every_interval,
            self._surroundings.follow_files,
            partial(self._surroundings.follow_daemon_sets, lambda: self.monitor.validation),
            _trim_memory,
            self.tester.run,
            *companions,
        ]
        try:
            async with asyncio.TaskGroup() as group:
                samplers = [group.create_task(self.devices.run())]
                others = [group.create_task(start()) for start in work]
                await self._stop.wait()
                log.info("Stopping")
                for tasks in (samplers, others):  # The vendors' libraries close first.
                    for task in tasks:
                        task.cancel()
                    await asyncio.gather(*tasks, return_exceptions=True)
        except* UserError as errors:
            raise errors.exceptions[0] from None

    def _announce(self) -> None:
        settings = self._settings
        log.info(
            "gpuward %s on node %s serves %s/metrics", __version__, settings.node, self.outputs.url
        )
        if self._cluster is None:
            why = (
                "Not in a pod, and kubernetes.kubeconfig is unset" if self._writes else "Read-only"
            )
            log.info("%s: no Node will be tainted", why)

    async def _judge_every_interval(self) -> None:
        interval = self._settings.sampling.interval
        # Samplers read on multiples of the interval; this follows them.
        lag = min(interval / 5, 0.2)
        while True:
            self.devices_changed()
            if self.ready:
                self.outputs.cycle_ended(time.monotonic())
            await asyncio.sleep(interval - (time.monotonic() - lag) % interval)

    def _about(self) -> dict[str, object]:
        return {
            "node": self._settings.node,
            "ready": self.ready,
            "paused": self.devices.is_paused,
            "quarantine": self._cluster.quarantine if self._cluster else None,
            "problems": [part.problem for part in self._reporting if part.problem],
        }

    def _readiness(self, _request: http.Request) -> http.Response:
        if not self.ready:
            self.devices_changed()
        return http.Response(b"ok\n") if self.ready else http.Response(b"discovering\n", status=503)

    def measurements(self) -> Iterator[Measurement]:
        for part in self._reporting:
            yield from part.measurements()
        quarantine = self._cluster.quarantine if self._cluster else None
        is_on = bool(
            quarantine and quarantine.standing is QuarantineState.APPLIED and not quarantine.dry_run
        )
        yield from self._surroundings.awaited(self.monitor.validation, is_quarantined=is_on)
        yield metrics.UNKNOWN_OVERDUE, {}, self.monitor.unknown_is_overdue
        for stage in Stage:
            yield metrics.VALIDATION_STATE, {"state": stage}, self.monitor.validation.stage is stage

    def _join_cluster(self, boot_id: str) -> "NodeSync | None":
        if self._settings.kubernetes.kubeconfig is None and not has_service_account():
            return None
        from gpuward.daemon.membership import Membership

        return Membership(self._settings, boot_id, self).link

    def _make_tracker(self, cluster: Cluster | None) -> Tracker | None:
        settings, socket = self._settings, self._settings.kubernetes.pod_resources_socket
        if socket is None:
            return None
        period = min(max(5 * settings.sampling.interval, 0.5), 5)
        return Tracker(
            socket,
            settings.host.procfs,
            period,
            cluster,
            self.samples,
            self.monitor.on_tenancy,
        )

    def _read_boot_id(self) -> str:
        path = self._settings.host.procfs / "sys/kernel/random/boot_id"
        try:
            return path.read_text().strip()
        except OSError as error:
            raise InputError(
                f"cannot read the boot id from {path}: {error.strerror}; check host.procfs"
            ) from None


async def _trim_memory() -> None:
    while True:
        await asyncio.sleep(TRIM_SECONDS)
        memory.give_back()
