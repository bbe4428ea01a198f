"""Exports on threads of their own, one at a time for each signal, so nothing piles up."""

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
    from gpuward.outputs.otlp.records import Request

log = logging.getLogger(__name__)

MOST_EVENTS = 1000
FIRST_PAUSE, LONGEST_PAUSE = 0.5, 10.0
ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


class _SdkWarnings(logging.Handler):
    """The SDK reads some variables itself. What it says of a bad one needs no traceback."""

    def emit(self, record: logging.LogRecord) -> None:
        log.warning("OpenTelemetry's SDK says: %s", record.getMessage())


_sdk_log = logging.getLogger("opentelemetry")
_sdk_log.addHandler(_SdkWarnings())
_sdk_log.setLevel(logging.WARNING)
_sdk_log.propagate = False


def _describe(node: str, in_cluster: bool) -> "Resource":
    """OTEL_RESOURCE_ATTRIBUTES and OTEL_SERVICE_NAME have the last word."""
    with IMPORTING:
        from opentelemetry.sdk.resources import OTELResourceDetector, Resource

        import gpuward.outputs.otlp.exporter  # noqa: F401  A third of a second, so not on the loop.

    ours = {
        "service.name": "gpuward",
        "service.version": __version__,
        "service.instance.id": node,
        "host.name": node,
        "host.arch": ARCHITECTURES.get(platform.machine(), platform.machine()),
        "os.type": "linux",
        **({"k8s.node.name": node} if in_cluster else {}),
    }
    return Resource.create(ours).merge(OTELResourceDetector().detect())


class OtlpSink(Output):
    """Exports metrics and events. With no `collectors` it only tells of `ignored` variables."""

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
        self._collectors, self._ignored = collectors, list(ignored)
        self._interval, self._as_deltas = interval, as_deltas
        self._describe = partial(_describe, node, in_cluster)
        self.outbox = Outbox(MOST_EVENTS)
        self.status = SinkStatus("otlp", self.outbox, sends_points=True)
        self._wants_events = any(one.signal == "logs" for one in collectors)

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
        resource = await asyncio.to_thread(self._describe)
        from gpuward.outputs.otlp.exporter import Exporter

        async with asyncio.TaskGroup() as tasks:
            for collector in self._collectors:
                send = (
                    partial(self._send_metrics, view)
                    if collector.signal == "metrics"
                    else self._send_events
                )
                backoff = Backoff(FIRST_PAUSE, min(self._interval, LONGEST_PAUSE))
                tasks.create_task(send(Exporter(collector), resource, backoff))

    async def _send_metrics(
        self, view: NodeView, exporter: "Exporter", resource: "Resource", backoff: Backoff
    ) -> None:
        from gpuward.outputs.otlp.records import MetricRecords

        records = MetricRecords(resource, self._as_deltas)
        # A fleet that restarts together should not export together.
        await asyncio.sleep(self._interval * random.uniform(0.2, 1))
        while True:
            began = time.monotonic()
            found = list(of_everything(view, began))
            request = await asyncio.to_thread(records.request, found, time.time_ns())
            del found  # Large, and not needed while the collector takes its time.
            lost = await self._attempt(exporter, request, backoff)
            while lost is None and time.monotonic() < began + self._interval:
                lost = await self._attempt(exporter, request, backoff)
            if lost is None:  # Newer values are due, and take the place of these.
                self.status.dropped_points += request.items
            else:
                self.status.dropped_points += lost
                await asyncio.sleep(self._interval - (time.monotonic() - began) % self._interval)

    async def _send_events(
        self, exporter: "Exporter", resource: "Resource", backoff: Backoff
    ) -> None:
        """One to a request. No part of a refused batch may be resent, however good it is."""
        from gpuward.outputs.otlp.records import event_request

        while True:
            number, payload = await self.outbox.first()
            request = event_request(payload, resource)
            while number in self.outbox.waiting:  # A full outbox may push it out meanwhile.
                lost = await self._attempt(exporter, request, backoff)
                if lost:
                    self.outbox.drop(number)
                elif lost is not None:
                    self.outbox.remove(number)

    async def _attempt(
        self, exporter: "Exporter", request: "Request", backoff: Backoff
    ) -> int | None:
        """How many items were lost. None, after the due pause, if the request may be repeated."""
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
                self.status.remark(exporter.channel, f"it warns: {outcome.message}")
        return outcome.rejected
