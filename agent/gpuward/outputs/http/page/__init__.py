"""The page at `/`: the files in static/, and /page.json, from which the browser draws it."""

import gzip
from functools import partial
from pathlib import Path

import msgspec
from prometheus_client.exposition import gzip_accepted

from gpuward.outputs.http import Request, Response, Route
from gpuward.outputs.view import NodeView

_FILES = Path(__file__).with_name("static")
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_POLICY = (
    b"default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:"
)
_HEADERS = (
    (b"content-security-policy", _POLICY),
    (b"x-content-type-options", b"nosniff"),
    (b"cache-control", b"no-cache"),
    (b"vary", b"Accept-Encoding"),
)


def routes(view: NodeView) -> dict[str, Route]:
    files = (file for file in sorted(_FILES.iterdir()) if file.suffix in (".css", ".js"))
    return {
        "/": partial(_serve_file, _FILES / "index.html"),
        "/page.json": partial(_serve_content, view),
        **{f"/{file.name}": partial(_serve_file, file) for file in files},
    }


def _serve_file(file: Path, request: Request) -> Response:
    return _response(file.read_bytes(), _MEDIA_TYPES[file.suffix], request)


def _serve_content(view: NodeView, request: Request) -> Response:
    from gpuward.outputs.http.page.content import content_of  # Most agents are never looked at.

    content = content_of(view, with_trends=b"trends=1" in request.query.split(b"&"))
    return _response(msgspec.json.encode(content), "application/json", request)


def _response(body: bytes, media_type: str, request: Request) -> Response:
    headers: tuple[tuple[bytes, bytes], ...] = _HEADERS
    if gzip_accepted(request.header(b"accept-encoding").decode("latin-1")):
        body = gzip.compress(body, compresslevel=6, mtime=0)
        headers = (*headers, (b"content-encoding", b"gzip"))
    return Response(body, f"{media_type}; charset=utf-8", headers=headers)
