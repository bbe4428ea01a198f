"""The agent's HTTP ports: /metrics, the probes, the JSON routes, the page and dcu-exporter's."""

import asyncio
import socket
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from gpuward.config import Settings
from gpuward.health.node_state import NodeState
from gpuward.model.problems import Problem
from gpuward.outputs.http import Request, Response, Route, api, page, runbooks
from gpuward.outputs.http.access import AccessControl, AccessRules
from gpuward.outputs.http.server import HttpServer, listen
from gpuward.outputs.output import Output
from gpuward.outputs.prometheus.route import MetricsRoute
from gpuward.outputs.view import NodeView
from gpuward.util.reload import Reloaded

if TYPE_CHECKING:
    from gpuward.outputs.dcgm.counters import CounterRow
    from gpuward.outputs.dcgm.exporter import DcgmExporter

OK = Response(b"ok\n")


class HttpOutput(Output):
    """The one output that is always on. Call `listen` before `run`."""

    def __init__(self, settings: Settings, counters: "list[CounterRow] | None" = None) -> None:
        """`counters` replace dcgm-exporter's default list."""
        self._settings = settings
        self._web_config: Reloaded[AccessRules] | None = None
        self._dcgm: DcgmExporter | None = None
        self._metrics: MetricsRoute | None = None
        self._listener: socket.socket | None = None
        self._dcu_listener: socket.socket | None = None
        if file := settings.http.web_config_file:
            from gpuward.outputs.http.web_config import read_rules

            self._web_config = Reloaded(file, read_rules, lambda rules: rules.files)
        if settings.compat.dcgm.enabled:
            from gpuward.outputs.dcgm import exporter

            self._dcgm = exporter.DcgmExporter(settings, counters)
        self._access = AccessControl(self._web_config.value if self._web_config else AccessRules())

    def listen(self) -> str:
        """Opens the ports, and returns the main one's URL."""
        settings = self._settings
        self._listener = listen(*settings.http.listen, "http.listen")
        if settings.compat.dcu.enabled:
            self._dcu_listener = listen(*settings.compat.dcu.listen, "compat.dcu.listen")
        host, port = self._listener.getsockname()[:2]
        if host in ("::", "0.0.0.0"):
            host = "localhost"
        elif ":" in host:
            host = f"[{host}]"
        scheme = "https" if self._access.tls else "http"
        return f"{scheme}://{host}:{port}"

    def problems(self) -> Iterator[Problem]:
        for part in (self._web_config, self._dcgm):
            if part:
                yield from part.problems()

    def state_changed(self, state: NodeState) -> None:
        if self._metrics:
            self._metrics.expire()

    async def run(self, view: NodeView) -> None:
        assert self._listener is not None
        node, dcu = self._settings.node, self._settings.compat.dcu
        render_dcgm = None
        if self._dcgm:
            self._dcgm.request_readings(view)
            render_dcgm = partial(self._dcgm.render, view)
        self._metrics = MetricsRoute(node, view, render_dcgm)
        routes: dict[str, Route] = {
            "/metrics": self._metrics,
            "/healthz": lambda _: OK,
            "/health": lambda _: OK,  # dcgm-exporter's, which the GPU Operator probes.
            "/readyz": partial(_readiness, view),
            **api.routes(view),
            **page.routes(view),
            "/runbooks": runbooks.serve,
        }
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(HttpServer(self._listener, routes, self._access).run())
            if self._web_config:
                tasks.create_task(self._web_config.run(self._access.renew))
            if self._dcgm:
                tasks.create_task(self._dcgm.run(view))
            if self._dcu_listener:
                from gpuward.outputs.dcu import DcuRoute

                routes = {"/metrics": DcuRoute(node, view, dcu.names)}
                tasks.create_task(HttpServer(self._dcu_listener, routes, self._access).run())


def _readiness(view: NodeView, _request: Request) -> Response:
    return OK if view.state.is_ready else Response(b"discovering\n", status=503)
