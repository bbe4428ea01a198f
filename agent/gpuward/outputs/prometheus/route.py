"""The route GET /metrics."""

import time

from gpuward.outputs.http import Request, Response
from gpuward.outputs.prometheus.exposition import Format
from gpuward.outputs.prometheus.first_scrapes import FirstScrapes
from gpuward.outputs.prometheus.negotiation import negotiate
from gpuward.outputs.prometheus.page import MetricsPage, RenderDcgm
from gpuward.outputs.view import NodeView

VARY = (b"vary", b"Accept, Accept-Encoding")
GZIPPED = (b"content-encoding", b"gzip")


class MetricsRoute:
    """The answer to a scrape. It keeps one page for each format that has been asked for."""

    def __init__(self, node: str, view: NodeView, dcgm: RenderDcgm | None) -> None:
        """`dcgm` renders dcgm-exporter's series, if those are on."""
        self._node, self._view, self._dcgm = node, view, dcgm
        self._pages: dict[Format, MetricsPage] = {}
        self._first_scrapes = FirstScrapes(time.monotonic())

    def __call__(self, request: Request) -> Response:
        self._view.note_collection()
        # OpenMetrics forbids the names of DCGM's counters, so with those the page is always text.
        accept = b"" if self._dcgm else request.header(b"accept")
        style, encode, gzip = negotiate(accept, request.header(b"accept-encoding"))
        if style not in self._pages:
            self._pages[style] = MetricsPage(self._node, self._view, style, encode, self._dcgm)
        headers = (VARY, GZIPPED) if gzip else (VARY,)
        shows_counts = not self._view.state.health.awaits_node
        is_first = shows_counts and self._first_scrapes.includes(request, time.monotonic())
        body = self._pages[style].body(gzip=gzip, is_first=is_first)
        return Response(body, style.value, headers=headers)

    def expire(self) -> None:
        """Makes the next scrape show a change at once."""
        for page in self._pages.values():
            page.expire()
