"""GET /metrics: picks the format and the encoding that the client asks for."""

from collections.abc import Callable
from functools import lru_cache

from gpuward.outputs.http import Request, Response
from gpuward.outputs.prometheus.exposition import Format
from gpuward.outputs.prometheus.page import Page
from gpuward.outputs.view import NodeView

VARY = (b"vary", b"Accept, Accept-Encoding")
GZIPPED = (b"content-encoding", b"gzip")


def _qualities(header: bytes) -> dict[str, float]:
    found: dict[str, float] = {}
    for offer in header.decode("latin-1").lower().split(","):
        name, *parameters = (part.strip() for part in offer.split(";"))
        try:
            quality = next((float(text[2:]) for text in parameters if text.startswith("q=")), 1.0)
        except ValueError:
            continue
        found[name] = max(quality, found.get(name, 0))
    return found


@lru_cache(maxsize=16)
def negotiate(accept: bytes, accept_encoding: bytes) -> tuple[Format, bool]:
    types = _qualities(accept)
    wanted = types.get("application/openmetrics-text", 0)
    style = (
        Format.OPENMETRICS if wanted > 0 and wanted >= types.get("text/plain", 0) else Format.TEXT
    )
    return style, _qualities(accept_encoding).get("gzip", 0) > 0


class MetricsRoute:
    def __init__(self, node: str, view: NodeView, more: Callable[[], bytes] | None) -> None:
        """`more` gives further series, in the text format: OpenMetrics forbids their names."""
        styles = [Format.TEXT] if more else Format
        self._pages = {style: Page(node, style, view, more or bytes) for style in styles}

    def __call__(self, request: Request) -> Response:
        style, gzip = negotiate(request.header(b"accept"), request.header(b"accept-encoding"))
        style = style if style in self._pages else Format.TEXT
        headers = (VARY, GZIPPED) if gzip else (VARY,)
        return Response(self._pages[style].body(gzip=gzip), style.value, headers=headers)

    def expire(self) -> None:
        for page in self._pages.values():
            page.expire()
