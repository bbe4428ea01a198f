"""The agent: wires sources to health and health to sinks, supervises them, and stops in order."""

import asyncio
import logging
import signal
import time
from collections.abc import Callable, Coroutine, Iterator
from functools import partial

from gpuward import __version__
from gpuward.admin import server as admin
from gpuward.cluster.budget import Limits
from gpuward.cluster.containment import Desired
from gpuward.cluster.link import ClusterLink, has_service_account
from gpuward.cluster.node_view import inventory_of
from gpuward.cluster.reconciler import Options
from gpuward.cluster.workloads.tracker import Tracker
from gpuward.config import Settings
from gpuward.config.loader import without_effect
from gpuward.health.state import HealthState
from gpuward.health.validation import Obstacle, Terms
from gpuward.model import metrics
from gpuward.model.devices import Device, Vendor
from gpuward.model.events import CloudEvent, EventType
from gpuward.model.faults import Fault
from gpuward.model.metrics import Measurement
from gpuward.model.quarantine import Mode, Quarantine, describe_change
from gpuward.model.readings import Sample
from gpuward.model.signals import Signal
from gpuward.model.validation import Stage
from gpuward.monitor import commands
from gpuward.monitor.history import NOTICE
from gpuward.monitor.monitor import Monitor, now
from gpuward.monitor.status import StatusApi
from gpuward.monitor.surroundings import Surroundings
from gpuward.runtime.errors import InputError, UserError
from gpuward.sinks import http
from gpuward.sinks.prometheus.route import MetricsRoute
from gpuward.sources.dcu import library as dcu_library
from gpuward.sources.devices import Devices
from gpuward.sources.kernel_log.follower import KernelLog
from gpuward.sources.libraries import Locator
from gpuward.sources.nvidia import library as nvidia_library
from gpuward.store.keeper import Keeper

log = logging.getLogger(__name__)

Work = Callable[[], Coroutine[None, None, None]]

# How often the GPU Operator's files are looked at, while validating and otherwise.
EAGER_SECONDS, IDLE_SECONDS = 1.0, 5.0


class Agent:
    def __init__(self, settings: Settings, *, use_service_account: bool = True) -> None:
        self._settings = settings
        boot_id = self._read_boot_id()
        self._listener = http.listen(*settings.http.listen)
        self._admin_listener = admin.claim(settings.state_dir)
        self._keeper = Keeper(settings.state_dir)
        self.ready = False
        self._stop = asyncio.Event()
        self._maintenance: str | None = None
        self.devices = Devices(
            _locators(settings), settings.host.sysfs, settings.sampling.interval, self
        )
        self._cluster = self._make_cluster_link(use_service_account)
        self._surroundings = Surroundings(settings.host.validations, self._cluster)
        self._metrics = MetricsRoute(settings.node, self, self._measurements)
        self.shows_processes = settings.sampling.processes
        policy, checks = settings.health.policy(), settings.validation
        terms = Terms(checks.settle, policy.startup_grace, bool(checks.commands))
        monitor = self.monitor = Monitor(settings.node, boot_id, policy, terms, self._keeper, self)
        path = settings.host.kernel_log
        self._kernel_log = KernelLog(path, monitor.position, monitor.on_log) if path else None
        self._tracker = self._make_tracker()
        parts = (self.devices, self._kernel_log, self._keeper, self._cluster, self._tracker)
        self._reporting = [part for part in parts if part]

    @property
    def url(self) -> str:
        host, port = self._listener.getsockname()[:2]
        host = "localhost" if host in ("::", "0.0.0.0") else f"[{host}]" if ":" in host else host
        return f"http://{host}:{port}"

    @property
    def health(self) -> HealthState:
        return self.monitor.health

    @property
    def workload_series(self) -> list[Measurement]:
        return self._tracker.series if self._tracker else []

    def samples(self, now: float) -> list[Sample]:
        return self.devices.samples(now)

    def devices_changed(self) -> None:
        if self._stop.is_set():  # Devices that we let go of are not to be reported as unknown.
            return
        moment = now()
        samples = self.samples(moment.uptime)
        self.monitor.on_samples(samples, self.devices.bus, moment)
        if (
            not self.ready
            and self.devices.has_looked(moment.uptime)
            and (self._kernel_log is None or self._kernel_log.has_looked)
        ):
            self.ready = True
            log.info("Ready, with %d devices", len(samples))
            self.verdict_changed()

    def signals_arrived(self, signals: list[Signal]) -> None:
        self.monitor.on_signals(signals)

    def recall(self, faults: list[Fault]) -> None:
        self.monitor.recall(faults)

    def verdict_changed(self) -> None:
        self._metrics.expire()
        if self._cluster:
            self._cluster.nudge()

    def event_happened(self, event: CloudEvent) -> None:
        if self._cluster:
            self._cluster.events.add(event)
            if event.type == NOTICE:  # Every other kind comes with a change that nudges.
                self._cluster.nudge()

    def obstacles(self, devices: list[Device]) -> list[Obstacle]:
        if not self.ready:  # Another vendor's devices may be yet to show.
            return [Obstacle("devices", "discovery has not ended")]
        return self._surroundings.obstacles(devices)

    def desired(self) -> Desired:
        inventory = inventory_of(self.samples(time.monotonic())) if self.ready else None
        return Desired(self.health.verdict, self.monitor.validation, inventory, self.ready)

    def cluster_changed(self) -> None:
        before, self._maintenance = self._maintenance, self._surroundings.maintenance
        if self._maintenance != before:
            reason = self._maintenance
            log.info("%s", f"Letting go of NVML: {reason}" if reason else "Opening NVML again")
            self.devices.set_pause("the GPU Operator", {Vendor.NVIDIA} if reason else set())

    def quarantine_changed(self, before: Quarantine, after: Quarantine) -> None:
        if change := describe_change(before, after, self.health.verdict):
            kind, data = change
            level = logging.INFO if kind is EventType.LIFTED else logging.WARNING
            self.monitor.announce(kind, self._settings.node, data, level)

    def stop(self) -> None:
        self._stop.set()

    async def run(self, *companions: Work) -> None:
        """Until SIGTERM or SIGINT. A part that fails ends the agent, for its supervisor to see."""
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, self.stop)
        self._announce()
        routes: dict[str, http.Route] = {
            "/metrics": self._metrics,
            "/healthz": lambda _: http.Response(b"ok\n"),
            "/readyz": self._readiness,
            **StatusApi(self.monitor, self.samples, self._about).routes,
        }
        checks = self._settings.validation
        test = partial(commands.run_all, checks.commands or [], seconds=checks.command_timeout)
        admin_server = (
            admin.AdminServer(self._admin_listener, self) if self._admin_listener else None
        )
        server = http.HttpServer(self._listener, routes)
        parts = (server, self.monitor, self._kernel_log, self._cluster, self._tracker, admin_server)
        await self.devices.scan_bus()
        work: list[Work] = [
            *(part.run for part in parts if part),
            self._judge_every_interval,
            self._watch_surroundings,
            partial(self.monitor.test_devices, test),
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
        log.info("gpuward %s on node %s serves %s/metrics", __version__, settings.node, self.url)
        if self._cluster is None:
            log.info("Not in a pod, and kubernetes.kubeconfig is unset: no Node will be tainted")
        for key in without_effect(settings):
            log.warning("The setting %s has no effect in this version", key)

    async def _judge_every_interval(self) -> None:
        interval = self._settings.sampling.interval
        # Samplers read on multiples of the interval; this follows them.
        lag = min(interval / 5, 0.2)
        while True:
            self.devices_changed()
            await asyncio.sleep(interval - (time.monotonic() - lag) % interval)

    async def _watch_surroundings(self) -> None:
        while True:
            validating = self.monitor.validation.stage is not Stage.PASSED
            devices = [sample.device for sample in self.samples(time.monotonic())]
            await self._surroundings.refresh(devices, validating=validating)
            await asyncio.sleep(EAGER_SECONDS if validating and devices else IDLE_SECONDS)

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

    def _measurements(self) -> Iterator[Measurement]:
        for part in self._reporting:
            yield from part.measurements()
        yield from self._surroundings.measurements()
        yield metrics.UNKNOWN_OVERDUE, {}, self.monitor.unknown_is_overdue
        for stage in Stage:
            yield metrics.VALIDATION_STATE, {"state": stage}, self.monitor.validation.stage is stage

    def _make_cluster_link(self, use_service_account: bool) -> ClusterLink | None:
        cluster, rules = self._settings.kubernetes, self._settings.quarantine
        if cluster.kubeconfig is None and not (use_service_account and has_service_account()):
            return None
        limits = Limits(rules.max_nodes, rules.max_percent, rules.pool_label)
        options = Options(
            self._settings.node, cluster.namespace, Mode(rules.mode), rules.effect, limits
        )
        return ClusterLink(cluster.kubeconfig, options, self)

    def _make_tracker(self) -> Tracker | None:
        settings, socket = self._settings, self._settings.kubernetes.pod_resources_socket
        if socket is None:
            return None
        period = min(max(5 * settings.sampling.interval, 0.5), 5)
        return Tracker(
            socket,
            settings.host.procfs,
            period,
            self._cluster,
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


def _locators(settings: Settings) -> dict[Vendor, Locator]:
    nvidia, dcu, root = settings.nvidia, settings.dcu, settings.host.root
    found: dict[Vendor, Locator] = {}
    if nvidia.library != "none":
        found[Vendor.NVIDIA] = partial(nvidia_library.locate, nvidia.library, root)
    if dcu.library != "none":
        found[Vendor.HYGON] = partial(dcu_library.locate, dcu.library, dcu.dmi_library, root)
    return found
