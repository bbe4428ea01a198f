"""The OTLP sink. Each OTLP signal has one request under way at a time, so nothing piles up."""

import asyncio
import logging
import platform
import random
import time
from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING

from gpuward import __version__
from gpuward.model.events import CloudEvent
from gpuward.model.metrics import Measurement
from gpuward.model.problems import Problem
from gpuward.outputs.measurements import of_everything
from gpuward.outputs.otlp.collector import Collector
from gpuward.outputs.outbox import Outbox
from gpuward.outputs.output import Output
from gpuward.outputs.sink_status import SinkStatus
from gpuward.outputs.view import NodeView
from gpuward.util.backoff import Backoff
from gpuward.util.tasks import IMPORTING

if TYPE_CHECKING:
    from opentelemetry.sdk.resources import Resource

    from gpuward.outputs.otlp.exporter import Exporter
    from gpuward.outputs.otlp.records import ExportRequest

log = logging.getLogger(__name__)

MOST_EVENTS = 1000
FIRST_PAUSE, LONGEST_PAUSE = 0.5, 10.0  # Seconds between attempts.
ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


class _SdkWarnings(logging.Handler):
    """A handler that logs the SDK's warnings about bad variables as ours, with no traceback."""

    def emit(self, record: logging.LogRecord) -> None:
        log.warning("OpenTelemetry's SDK says: %s", record.getMessage())


_sdk_log = logging.getLogger("opentelemetry")
_sdk_log.addHandler(_SdkWarnings())
_sdk_log.setLevel(logging.WARNING)
_sdk_log.propagate = False


def _make_resource(node: str, in_cluster: bool) -> "Resource":
    """Describes this agent and its node. OTEL_RESOURCE_ATTRIBUTES and OTEL_SERVICE_NAME win."""
    with IMPORTING:
        from opentelemetry.sdk.resources import OTELResourceDetector, Resource

        # This import takes a third of a second, so it is done here, off the event loop.
        import gpuward.outputs.otlp.exporter  # noqa: F401

    ours = {
        "service.name": "gpuward",
        "service.version": __version__,
        "service.instance.id": node,
        "host.name": node,
        "host.arch": ARCHITECTURES.get(platform.machine(), platform.machine()),
        "os.type": "linux",
    }
    if in_cluster:
        ours["k8s.node.name"] = node
    return Resource.create(ours).merge(OTELResourceDetector().detect())


class OtlpSink(Output):
    """The sink of metrics and events. With no `collectors` it only reports `ignored` variables."""

    def __init__(
        self,
        collectors: list[Collector],
        node: str,
        *,
        interval: float,
        as_deltas: bool,
        in_cluster: bool,
        ignored: Iterable[Problem] = (),
    ) -> None:
        self._collectors = collectors
        self._ignored = list(ignored)
        self._interval, self._as_deltas = interval, as_deltas
        self._make_resource = partial(_make_resource, node, in_cluster)
        self.outbox: Outbox[CloudEvent] = Outbox(MOST_EVENTS, lambda event: event)
        self.status = SinkStatus("otlp", self.outbox, sends_points=True)
        self._wants_events = any(collector.signal == "logs" for collector in collectors)

    def problems(self) -> Iterable[Problem]:
        return [*self.status.problems(), *self._ignored]

    def measurements(self) -> Iterable[Measurement]:
        return self.status.measurements() if self._collectors else ()

    def event_happened(self, event: CloudEvent) -> None:
        if self._wants_events:
            self.outbox.add(event)

    async def run(self, view: NodeView) -> None:
        if not self._collectors:
            return
        resource = await asyncio.to_thread(self._make_resource)
        from gpuward.outputs.otlp.exporter import Exporter

        async with asyncio.TaskGroup() as tasks:
            for collector in self._collectors:
                exporter = Exporter(collector)
                backoff = Backoff(FIRST_PAUSE, min(self._interval, LONGEST_PAUSE))
                if collector.signal == "metrics":
                    tasks.create_task(self._send_metrics(view, exporter, resource, backoff))
                else:
                    tasks.create_task(self._send_events(exporter, resource, backoff))

    async def _send_metrics(
        self, view: NodeView, exporter: "Exporter", resource: "Resource", backoff: Backoff
    ) -> None:
        from gpuward.outputs.otlp.records import MetricRecords

        records = MetricRecords(resource, self._as_deltas)
        # A fleet that restarts together should not export together.
        await asyncio.sleep(self._interval * random.uniform(0.2, 1))
        is_first = True  # Until the collector has seen where `incidents_total` started from.
        while True:
            began, health = time.monotonic(), view.state.health
            measurements = list(of_everything(view, began, is_first=is_first))
            request = await asyncio.to_thread(records.request, measurements, time.time_ns())
            del measurements  # They are large, and not needed while we wait for the collector.
            lost = await self._attempt(exporter, request, backoff)
            while lost is None and time.monotonic() < began + self._interval:
                lost = await self._attempt(exporter, request, backoff)
            if lost is None:  # Newer values are due, and take the place of these.
                self.status.dropped_points += request.items
                continue
            self.status.dropped_points += lost
            if is_first and not health.awaits_node:
                is_first = False
                if health.memory.totals != health.totals_at_start:
                    continue  # The present counts follow at once.
            await asyncio.sleep(self._interval - (time.monotonic() - began) % self._interval)

    async def _send_events(
        self, exporter: "Exporter", resource: "Resource", backoff: Backoff
    ) -> None:
        """Sends each in a request of its own, since a refused batch would lose good events too."""
        from gpuward.outputs.otlp.records import event_request

        while True:
            number, event = await self.outbox.first()
            request = event_request(event, resource)
            while number in self.outbox.waiting:  # A full outbox may push it out meanwhile.
                lost = await self._attempt(exporter, request, backoff)
                if lost:
                    self.outbox.drop(number)
                elif lost is not None:
                    self.outbox.remove(number)

    async def _attempt(
        self, exporter: "Exporter", request: "ExportRequest", backoff: Backoff
    ) -> int | None:
        """Sends once, and returns how many items were lost.

        If the request may be repeated, it waits until that is due, and returns None.
        """
        outcome = await asyncio.to_thread(exporter.send, request)
        if outcome.retry_after is not None:
            self.status.failed(exporter.channel, outcome.message)
            await asyncio.sleep(outcome.retry_after + backoff.next_pause())
            return None
        backoff.reset()
        if outcome.rejected:
            self.status.refused(exporter.channel, outcome.message or "it gave no reason")
        else:
            self.status.worked(exporter.channel)
            if outcome.message:
                self.status.warn(exporter.channel, f"it warns: {outcome.message}")
        return outcome.rejected
