"""The page at `/`. The browser draws it from /api/v1/status, so the agent only hands out files."""

import json
from functools import partial
from pathlib import Path

from gpuward.model.vendors import Vendor
from gpuward.outputs.http import Request, Response, Route

_POLICY = (
    b"default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:"
)
_HEADERS = (
    (b"content-security-policy", _POLICY),
    (b"x-content-type-options", b"nosniff"),
    (b"cache-control", b"no-cache"),
)


def _serve(name: str, media_type: str, _request: Request) -> Response:
    body = Path(__file__).with_name(name).read_bytes()
    # The status names only a device's vendor, and the page also needs to say "GPU" or "DCU".
    nouns = {vendor.value: vendor.spec.noun for vendor in Vendor}
    body = body.replace(b"$DEVICE_NOUNS", json.dumps(nouns).encode())
    return Response(body, f"{media_type}; charset=utf-8", headers=_HEADERS)


ROUTES: dict[str, Route] = {
    "/": partial(_serve, "index.html", "text/html"),
    "/page.css": partial(_serve, "page.css", "text/css"),
    "/page.js": partial(_serve, "page.js", "text/javascript"),
}
