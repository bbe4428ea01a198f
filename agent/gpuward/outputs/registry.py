"""Everything that the agent serves or sends, as the settings ask. What is off is not imported."""

import asyncio
import logging
import math
import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from gpuward.cluster.account import has_service_account
from gpuward.config import Settings
from gpuward.config.otel_variables import OtelVariables
from gpuward.model.events import CloudEvent
from gpuward.model.metrics import Measurement
from gpuward.model.readings import Periods
from gpuward.outputs import measurements
from gpuward.outputs.http import Route
from gpuward.outputs.http.access import Gate, Rules
from gpuward.outputs.http.server import HttpServer, listen
from gpuward.outputs.outbox import DurableOutbox, Outbox
from gpuward.outputs.prometheus.route import MetricsRoute
from gpuward.outputs.sink_status import SinkStatus
from gpuward.util.reload import POLL_SECONDS, Reloaded
from gpuward.util.tasks import Work, off_loop
from gpuward.util.tls import TlsFiles

if TYPE_CHECKING:
    from gpuward.outputs.dcgm.counters import Counter
    from gpuward.outputs.dcgm.view import DcgmView
    from gpuward.outputs.mqtt.sink import Broker, MqttSink
    from gpuward.outputs.otlp.collector import Collector

log = logging.getLogger(__name__)


class Subject(measurements.Subject, Protocol):
    def summary(self) -> dict[str, object] | None:
        """The node's state without readings, or None until it is known."""

    def read_also(self, extras: frozenset[str]) -> None:
        """Called when `Outputs.extras` may have changed."""


class Destinations:
    """Reads every file that the outputs' settings name, so that a bad one stops the start."""

    def __init__(self, settings: Settings) -> None:
        self.web: Reloaded[Rules] | None = None
        self.counters: Reloaded[list[Counter]] | None = None
        self.collectors: list[Collector] = []
        self.broker: Broker | None = None
        otlp, mqtt, dcgm = settings.otlp, settings.mqtt, settings.compat.dcgm
        if file := settings.http.web_config_file:
            from gpuward.outputs.http.web_config import read_rules

            self.web = Reloaded(file, read_rules, lambda rules: rules.files)
        if dcgm.enabled and dcgm.counters:
            from gpuward.outputs.dcgm.counters import read_counters

            self.counters = Reloaded(dcgm.counters, read_counters)
        variables = OtelVariables(os.environ, otlp.protocol)
        self.ignored_variables = variables.ignored
        for warning in variables.ignored.values():
            log.warning("%s", warning)
        if otlp.endpoint or otlp.metrics_endpoint or otlp.logs_endpoint:
            from gpuward.outputs.otlp.settings import collectors_of

            self.collectors = list(collectors_of(otlp, variables))
            for collector in self.collectors:
                collector.check()
        if mqtt.url:
            from gpuward.outputs.mqtt import sink as mqtt_sink

            tls = TlsFiles(mqtt.ca_file, mqtt.cert_file, mqtt.key_file)
            login = mqtt.username, mqtt.username_file, mqtt.password_file
            self.broker = mqtt_sink.Broker(mqtt.url, mqtt.version, *login, tls)
            self.broker.login()


class Outputs:
    """`outbox` is the broker's, for the monitor to fill and to save."""

    def __init__(
        self, settings: Settings, subject: Subject, counters: "list[Counter] | None"
    ) -> None:
        """`counters` stand in for the default list."""
        self._settings, self._subject = settings, subject
        to = Destinations(settings)
        self._listener = listen(*settings.http.listen, "http.listen")
        self._gate = Gate(to.web.value if to.web else Rules())
        self._work: list[Work] = [partial(to.web.run, self._gate.renew)] if to.web else []
        self._files = [file for file in (to.web, to.counters) if file]
        self._standings: list[SinkStatus] = []
        self.outbox: DurableOutbox | None = None
        self._for_collector: Outbox | None = None
        self._mqtt = self._add_mqtt(to.broker) if to.broker else None
        self._dcgm = self._add_dcgm(to.counters, counters) if settings.compat.dcgm.enabled else None
        self._metrics = MetricsRoute(
            settings.node, subject, self._dcgm.render if self._dcgm else None
        )
        if to.collectors:
            self._add_otlp(to.collectors)
        # Where nobody asks for OTLP, a variable that was meant for other programs is no problem.
        self._ignored = [
            warning
            for name, warning in to.ignored_variables.items()
            if to.collectors or name.endswith("ENDPOINT")
        ]
        if settings.compat.dcu.enabled:
            self._add_dcu()

    @property
    def url(self) -> str:
        host, port = self._listener.getsockname()[:2]
        host = "localhost" if host in ("::", "0.0.0.0") else f"[{host}]" if ":" in host else host
        return f"{'https' if self._gate.tls else 'http'}://{host}:{port}"

    @property
    def problem(self) -> str | None:
        texts = [one.problem for one in self._standings] + [one.problem for one in self._files]
        return "; ".join(filter(None, [*texts, *self._ignored])) or None

    @property
    def extras(self) -> frozenset[str]:
        """What is read only because an output needs it."""
        return self._dcgm.extras if self._dcgm else frozenset()

    def measurements(self) -> Iterator[Measurement]:
        for standing in self._standings:
            yield from standing.measurements()

    def work(self, routes: dict[str, Route]) -> list[Work]:
        server = HttpServer(self._listener, {"/metrics": self._metrics, **routes}, self._gate)
        return [server.run, *self._work]

    def cycle_ended(self, now: float) -> None:
        if self._dcgm:
            self._dcgm.observe(now)

    def state_changed(self) -> None:
        self._metrics.expire()
        if self._mqtt:
            self._mqtt.nudge()

    def event_happened(self, event: CloudEvent) -> None:
        if self._for_collector:
            self._for_collector.add(event)

    def _add_mqtt(self, broker: "Broker") -> "MqttSink":
        from gpuward.outputs.mqtt.sink import MqttSink

        node, mqtt = self._settings.node, self._settings.mqtt
        self.outbox = DurableOutbox(mqtt.outbox_size)
        sink = MqttSink(broker, mqtt.topic_prefix, node, self.outbox, self._subject.summary)
        self._work.append(sink.run)
        self._standings.append(sink.standing)
        return sink

    def _add_otlp(self, collectors: "list[Collector]") -> None:
        from gpuward.outputs.otlp.sink import OtlpSink

        settings = self._settings
        in_cluster = bool(settings.kubernetes.kubeconfig) or has_service_account()
        sink = OtlpSink(
            collectors,
            self._subject,
            settings.node,
            interval=settings.otlp.interval,
            as_deltas=settings.otlp.temporality == "delta",
            in_cluster=in_cluster,
        )
        self._for_collector = sink.outbox if sink.wants_events else None
        self._work.append(sink.run)
        self._standings.append(sink.standing)

    def _add_dcgm(
        self, file: "Reloaded[list[Counter]] | None", counters: "list[Counter] | None"
    ) -> "DcgmView":
        from gpuward.outputs.dcgm.counters import read_counters
        from gpuward.outputs.dcgm.history import Spans
        from gpuward.outputs.dcgm.labels import read_jobs
        from gpuward.outputs.dcgm.view import DcgmView

        dcgm, interval = self._settings.compat.dcgm, self._settings.sampling.interval
        between_links = (math.ceil(Periods.at(interval).slow / interval - 1e-6) - 0.5) * interval
        spans = Spans(dcgm.xid_window, dcgm.clock_events_window, between_links)
        counters = file.value if file else counters or read_counters(None)
        view = DcgmView(self._settings.node, self._subject, counters, dcgm, spans)

        async def follow_jobs(folder: Path) -> None:
            while True:
                view.jobs = await off_loop(partial(read_jobs, folder))
                await asyncio.sleep(POLL_SECONDS)

        def use_edited(edited: "list[Counter]") -> None:
            view.use(edited)
            self._subject.read_also(view.extras)

        if file:
            self._work.append(partial(file.run, use_edited))
        if dcgm.hpc_job_mapping_dir:
            self._work.append(partial(follow_jobs, dcgm.hpc_job_mapping_dir))
        return view

    def _add_dcu(self) -> None:
        from gpuward.outputs.dcu import DcuRoute

        dcu = self._settings.compat.dcu
        route = DcuRoute(self._settings.node, self._subject, dcu.names)
        listener = listen(*dcu.listen, "compat.dcu.listen")
        self._work.append(HttpServer(listener, {"/metrics": route}, self._gate).run)
