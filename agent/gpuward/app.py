"""The agent: wires sources to health and health to sinks, supervises them, and stops in order."""

import asyncio
import logging
import os
import signal
import time
from collections.abc import Callable, Coroutine, Iterator
from functools import partial

from gpuward import __version__
from gpuward.cluster.node_view import Quarantine
from gpuward.cluster.reconciler import NodeReconciler
from gpuward.config import Settings
from gpuward.config.loader import without_effect
from gpuward.health import machine
from gpuward.health.state import HealthState
from gpuward.model.devices import Vendor
from gpuward.model.faults import Fault, Verdict
from gpuward.model.metrics import Measurement
from gpuward.model.readings import Sample
from gpuward.model.signals import Signal
from gpuward.runtime.errors import InputError, UserError
from gpuward.runtime.tasks import off_loop
from gpuward.sinks import http
from gpuward.sinks.prometheus.route import MetricsRoute
from gpuward.sources.dcu import library as dcu_library
from gpuward.sources.kernel_log.follower import KernelLog
from gpuward.sources.nvidia import library as nvidia_library
from gpuward.sources.pci import PciBus
from gpuward.sources.sampler.supervisor import Supervisor

log = logging.getLogger(__name__)

Work = Callable[[], Coroutine[None, None, None]]

PCI_SCAN_SECONDS = 5.0


class Agent:
    def __init__(self, settings: Settings, *, use_service_account: bool = True) -> None:
        self._settings = settings
        self._listener = http.listen(*settings.http.listen)
        self.health = HealthState(self._read_boot_id())
        self.ready = False
        self._supervisors = list(self._make_supervisors())
        path = settings.host.kernel_log
        self._kernel_log = KernelLog(path, self.signals_arrived) if path else None
        self._reconciler = self._make_reconciler(use_service_account)
        self._metrics = MetricsRoute(settings.node, self, self._measurements)

    @property
    def url(self) -> str:
        host, port = self._listener.getsockname()[:2]
        host = "localhost" if host in ("::", "0.0.0.0") else f"[{host}]" if ":" in host else host
        return f"http://{host}:{port}"

    @property
    def verdict(self) -> Verdict:
        return self.health.verdict

    def samples(self, now: float) -> list[Sample]:
        return [sample for source in self._supervisors for sample in source.samples(now)]

    def devices_changed(self) -> None:
        now = _now()
        samples = self.samples(now.uptime)
        self._adopt(machine.on_samples(self.health, samples, now))
        if (
            not self.ready
            and all(source.has_looked(now.uptime) for source in self._supervisors)
            and (self._kernel_log is None or self._kernel_log.has_looked)
        ):
            self.ready = True
            log.info("Ready, with %d devices", len(samples))
            if self._reconciler:
                self._reconciler.nudge()

    def signals_arrived(self, signals: list[Signal]) -> None:
        self._adopt(machine.on_signals(self.health, signals, _now()))

    def recall(self, faults: list[Fault]) -> None:
        self._adopt(machine.on_recall(self.health, faults))

    def _adopt(self, state: HealthState) -> None:
        before, self.health = self.health, state
        for key in state.faults.keys() - before.faults.keys():
            log.error("Fault %s on %s: %s", key[1], key[0], state.faults[key].evidence)
        for subject, reason in before.faults.keys() - state.faults.keys():
            log.info("Fault %s on %s has cleared", reason, subject)
        if state.verdict != before.verdict:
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
        }
        optional = (self._kernel_log, self._reconciler)
        work = [
            http.HttpServer(self._listener, routes).run,
            self._judge_every_interval,
            self._watch_pci_bus,
            *(part.run for part in optional if part),
            *companions,
        ]
        try:
            async with asyncio.TaskGroup() as group:
                samplers = [group.create_task(source.run()) for source in self._supervisors]
                others = [group.create_task(start()) for start in work]
                await stop.wait()
                log.info("Stopping")
                # The rest goes on serving while the vendors' libraries close, but judges nothing:
                # devices that we let go of must not be reported as unknown.
                self._reconciler = None
                for tasks in (samplers, others):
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

    async def _watch_pci_bus(self) -> None:
        bus = PciBus(self._settings.host.sysfs)
        before = await off_loop(bus.scan)
        while True:
            await asyncio.sleep(PCI_SCAN_SECONDS)
            functions = await off_loop(bus.scan)
            if functions is not None and before is not None:
                arrived = {found.vendor for found in set(functions) - set(before) if found.driver}
                for source in self._supervisors:
                    if source.vendor in arrived:
                        source.reopen()
            before = functions if functions is not None else before

    def _readiness(self, _request: http.Request) -> http.Response:
        if not self.ready:
            self.devices_changed()
        return http.Response(b"ok\n") if self.ready else http.Response(b"discovering\n", status=503)

    def _measurements(self) -> Iterator[Measurement]:
        for part in (*self._supervisors, self._kernel_log, self._reconciler):
            if part:
                yield from part.measurements()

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


def _now() -> machine.Moment:
    return machine.Moment(time.monotonic(), time.time())
