"""The route GET /runbooks, where the alerts' links lead. `make docs` writes its page."""

from pathlib import Path

from gpuward.outputs.http import Request, Response

_HEADERS = ((b"content-security-policy", b"default-src 'none'; style-src 'unsafe-inline'"),)


def serve(_request: Request) -> Response:
    body = Path(__file__).with_name("runbooks.html").read_bytes()
    return Response(body, "text/html; charset=utf-8", headers=_HEADERS)
