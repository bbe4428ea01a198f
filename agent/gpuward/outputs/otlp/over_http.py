"""Sends OTLP requests over HTTP."""

import contextlib
import gzip
import time
from datetime import UTC
from email.utils import parsedate_to_datetime
from typing import Any

import requests
from google.protobuf.message import DecodeError
from google.rpc.status_pb2 import Status

from gpuward.outputs.otlp.collector import USER_AGENT, Collector, ExportRefusedError, TransientError

RETRYABLE = (429, 502, 503, 504)
LARGEST_ANSWER = 4 * 2**20


class HttpTransport:
    """An HTTP session with the collector. It makes one attempt for each call."""

    def __init__(self, collector: Collector) -> None:
        self._collector = collector
        self._url = collector.url.public
        if not collector.is_whole_url:
            self._url = f"{self._url.rstrip('/')}/v1/{collector.signal}"
        self._session = requests.Session()

    def send(self, request: bytes, headers: dict[str, str]) -> bytes:
        """Blocks, and returns the body of a success."""
        ours = {"user-agent": USER_AGENT, "content-type": "application/x-protobuf"}
        if self._collector.compression == "gzip":
            request = gzip.compress(request)
            ours["content-encoding"] = "gzip"
        tls = self._collector.tls
        certificate = None
        if tls.cert_file:
            certificate = str(tls.cert_file), str(tls.key_file or tls.cert_file)
        with self._session.post(
            self._url,
            data=request,
            headers=ours | headers,
            timeout=self._collector.timeout,
            # Given here, since REQUESTS_CA_BUNDLE would win over what is set on the session.
            verify=str(tls.ca_file) if tls.ca_file else True,
            cert=certificate,
            # A redirect could turn the POST into a GET, or take the headers' secrets elsewhere.
            allow_redirects=False,
            stream=True,
        ) as response:
            body = _body_of(response)
        if 200 <= response.status_code < 300:
            return body
        cause = f"HTTP {response.status_code} {_explanation(body) or response.reason}"
        if response.status_code in RETRYABLE:
            raise TransientError(cause, seconds_to_wait(response.headers.get("retry-after", "")))
        raise ExportRefusedError(cause)

    def close(self) -> None:
        self._session.close()


def _body_of(response: Any) -> bytes:
    """The status code has decided already, so a body that breaks off is no reason to resend."""
    body = b""
    with contextlib.suppress(requests.RequestException):
        for chunk in response.iter_content(2**18):
            body += chunk
            if len(body) > LARGEST_ANSWER:
                raise ExportRefusedError(f"its answer is larger than {LARGEST_ANSWER >> 20} MiB")
    return body


def _explanation(body: bytes) -> str:
    try:
        return str(Status.FromString(body).message)
    except DecodeError:  # A proxy's own page.
        return ""


def seconds_to_wait(retry_after: str) -> float:
    """The header holds either seconds or a date."""
    if retry_after.strip().isdecimal():
        return float(retry_after)
    try:
        date = parsedate_to_datetime(retry_after)
    except (ValueError, OverflowError):
        return 0
    return max(0, date.replace(tzinfo=date.tzinfo or UTC).timestamp() - time.time())
