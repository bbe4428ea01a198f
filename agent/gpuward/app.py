"""The agent: wires sources to health and health to sinks, supervises them, and stops in order."""

import asyncio
import logging
import os
import signal
import time
from collections.abc import Callable, Coroutine, Iterator
from functools import partial

from gpuward import __version__
from gpuward.admin import server as admin
from gpuward.cluster.node_view import Quarantine
from gpuward.cluster.reconciler import NodeReconciler
from gpuward.config import Settings
from gpuward.config.loader import without_effect
from gpuward.health.state import BusScan, HealthState
from gpuward.model.devices import Vendor
from gpuward.model.faults import Fault, Verdict
from gpuward.model.metrics import PAUSED, Measurement
from gpuward.model.readings import Sample
from gpuward.model.signals import Signal
from gpuward.monitor.monitor import Monitor, now
from gpuward.monitor.status import StatusApi
from gpuward.runtime.errors import InputError, UserError
from gpuward.runtime.tasks import off_loop
from gpuward.sinks import http
from gpuward.sinks.prometheus.route import MetricsRoute
from gpuward.sources.dcu import library as dcu_library
from gpuward.sources.kernel_log.follower import KernelLog
from gpuward.sources.nvidia import library as nvidia_library
from gpuward.sources.pci import PciBus
from gpuward.sources.sampler.supervisor import Supervisor
from gpuward.store.keeper import Keeper

log = logging.getLogger(__name__)

Work = Callable[[], Coroutine[None, None, None]]

PCI_SCAN_SECONDS = 5.0
RELEASE_PATIENCE = 10.0


class Agent:
    def __init__(self, settings: Settings, *, use_service_account: bool = True) -> None:
        self._settings = settings
        boot_id = self._read_boot_id()
        self._listener = http.listen(*settings.http.listen)
        self._admin_listener = admin.claim(settings.state_dir)
        self._keeper = Keeper(settings.state_dir)
        self.monitor = Monitor(
            settings.node, boot_id, settings.health.policy(), self._keeper, self._verdict_changed
        )
        self.ready = self._paused = self._stopping = False
        self._bus: BusScan | None = None
        self._supervisors = list(self._make_supervisors())
        path, monitor = settings.host.kernel_log, self.monitor
        self._kernel_log = KernelLog(path, monitor.position, monitor.on_log) if path else None
        self._reconciler = self._make_reconciler(use_service_account)
        self._metrics = MetricsRoute(settings.node, self, self._measurements)

    @property
    def url(self) -> str:
        host, port = self._listener.getsockname()[:2]
        host = "localhost" if host in ("::", "0.0.0.0") else f"[{host}]" if ":" in host else host
        return f"http://{host}:{port}"

    @property
    def health(self) -> HealthState:
        return self.monitor.health

    @property
    def verdict(self) -> Verdict:
        return self.monitor.health.verdict

    def samples(self, now: float) -> list[Sample]:
        return [sample for source in self._supervisors for sample in source.samples(now)]

    def devices_changed(self) -> None:
        if self._stopping:  # Devices that we let go of are not to be reported as unknown.
            return
        moment = now()
        samples = self.samples(moment.uptime)
        self.monitor.on_samples(samples, self._bus, moment)
        if (
            not self.ready
            and all(source.has_looked(moment.uptime) for source in self._supervisors)
            and (self._kernel_log is None or self._kernel_log.has_looked)
        ):
            self.ready = True
            log.info("Ready, with %d devices", len(samples))
            self._verdict_changed()

    def signals_arrived(self, signals: list[Signal]) -> None:
        self.monitor.on_signals(signals)

    def recall(self, faults: list[Fault]) -> None:
        self.monitor.recall(faults)

    def forget_missing_devices(self) -> None:
        for source in self._supervisors:
            source.forget_missing()

    async def set_paused(self, paused: bool) -> None:
        log.info("Pausing: letting go of the drivers" if paused else "Resuming")
        self._paused = paused
        for source in self._supervisors:
            source.set_paused(paused)
        deadline = time.monotonic() + RELEASE_PATIENCE
        while self._paused and any(source.holds_driver for source in self._supervisors):
            if time.monotonic() > deadline:
                raise UserError(
                    "a sampler is stuck in the driver and cannot be ended: reboot the node"
                )
            await asyncio.sleep(0.05)
        self.devices_changed()

    def _verdict_changed(self) -> None:
        self._metrics.expire()
        if self._reconciler:
            self._reconciler.nudge()

    async def run(self, *companions: Work) -> None:
        """Until SIGTERM or SIGINT. A part that fails ends the agent, for its supervisor to see."""
        stop = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        self._announce()
        routes: dict[str, http.Route] = {
            "/metrics": self._metrics,
            "/healthz": lambda _: http.Response(b"ok\n"),
            "/readyz": self._readiness,
            **StatusApi(self.monitor, self.samples, self._about).routes,
        }
        commands = admin.AdminServer(self._admin_listener, self) if self._admin_listener else None
        server = http.HttpServer(self._listener, routes)
        parts = (server, self.monitor, self._kernel_log, self._reconciler, commands)
        bus = PciBus(self._settings.host.sysfs)
        self._bus = await self._scan(bus)
        work: list[Work] = [
            *(part.run for part in parts if part),
            self._judge_every_interval,
            partial(self._watch_pci_bus, bus),
            *companions,
        ]
        try:
            async with asyncio.TaskGroup() as group:
                samplers = [group.create_task(source.run()) for source in self._supervisors]
                others = [group.create_task(start()) for start in work]
                await stop.wait()
                log.info("Stopping")
                self._stopping = True
                for tasks in (samplers, others):  # The vendors' libraries close first.
                    for task in tasks:
                        task.cancel()
                    await asyncio.gather(*tasks, return_exceptions=True)
        except* UserError as errors:
            raise errors.exceptions[0] from None

    def _announce(self) -> None:
        settings = self._settings
        log.info("gpuward %s on node %s serves %s/metrics", __version__, settings.node, self.url)
        if self._reconciler is None:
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

    async def _watch_pci_bus(self, bus: PciBus) -> None:
        while True:
            await asyncio.sleep(PCI_SCAN_SECONDS)
            before, self._bus = self._bus, await self._scan(bus)
            if before and self._bus:
                new = set(self._bus.functions) - set(before.functions)
                for source in self._supervisors:
                    if any(found.vendor is source.vendor and found.driver for found in new):
                        source.reopen()

    async def _scan(self, bus: PciBus) -> BusScan | None:
        functions = await off_loop(bus.scan)
        if functions is None:
            return None
        watched = {source.vendor for source in self._supervisors}
        return BusScan(
            tuple(found for found in functions if found.vendor in watched), time.monotonic()
        )

    def _about(self) -> dict[str, object]:
        parts = (*self._supervisors, self._kernel_log, self._keeper, self._reconciler)
        return {
            "node": self._settings.node,
            "ready": self.ready,
            "paused": self._paused,
            "problems": [part.problem for part in parts if part and part.problem],
        }

    def _readiness(self, _request: http.Request) -> http.Response:
        if not self.ready:
            self.devices_changed()
        return http.Response(b"ok\n") if self.ready else http.Response(b"discovering\n", status=503)

    def _measurements(self) -> Iterator[Measurement]:
        for part in (*self._supervisors, self._kernel_log, self._keeper, self._reconciler):
            if part:
                yield from part.measurements()
        yield PAUSED, {}, self._paused

    def _make_supervisors(self) -> Iterator[Supervisor]:
        settings, root = self._settings, self._settings.host.root
        nvidia, dcu, sampling = settings.nvidia, settings.dcu, settings.sampling
        for vendor, setting, locate in (
            (Vendor.NVIDIA, nvidia.library, partial(nvidia_library.locate, nvidia.library, root)),
            (
                Vendor.HYGON,
                dcu.library,
                partial(dcu_library.locate, dcu.library, dcu.dmi_library, root),
            ),
        ):
            if setting != "none":
                yield Supervisor(
                    vendor, locate, self, interval=sampling.interval, processes=sampling.processes
                )

    def _make_reconciler(self, use_service_account: bool) -> NodeReconciler | None:
        settings, kubeconfig = self._settings, self._settings.kubernetes.kubeconfig
        if kubeconfig is None and not (use_service_account and in_pod_with_token()):
            return None
        quarantine = Quarantine(settings.quarantine.mode == "enforce", settings.quarantine.effect)
        return NodeReconciler(settings.node, kubeconfig, quarantine, self)

    def _read_boot_id(self) -> str:
        path = self._settings.host.procfs / "sys/kernel/random/boot_id"
        try:
            return path.read_text().strip()
        except OSError as error:
            raise InputError(
                f"cannot read the boot id from {path}: {error.strerror}; check host.procfs"
            ) from None


def in_pod_with_token() -> bool:
    token = "/var/run/secrets/kubernetes.io/serviceaccount/token"
    return "KUBERNETES_SERVICE_HOST" in os.environ and os.access(token, os.F_OK)
