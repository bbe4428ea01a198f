"""The destination of one OTLP signal, and the two ways in which an export to it can fail."""

import re
from pathlib import Path
from typing import Literal, NamedTuple
from urllib.parse import unquote

from gpuward import __version__
from gpuward.model.secrets import Secret, Url
from gpuward.util.errors import InputError
from gpuward.util.text import read_secret
from gpuward.util.tls import TlsFiles

OtlpSignal = Literal["metrics", "logs"]
SIGNALS: tuple[OtlpSignal, ...] = ("metrics", "logs")
USER_AGENT = f"gpuward/{__version__} (Python)"

# The value is printable ASCII. The spaces before it may be of any kind, as from a web page.
_HEADER = re.compile(r"([A-Za-z0-9_.-]+)\s*[=:]\s*([ -~]*)")


class Collector(NamedTuple):
    """Where and how one OTLP signal is sent."""

    signal: OtlpSignal
    url: Url
    is_whole_url: bool  # If not, it is a base to which HTTP adds a path, such as /v1/logs.
    protocol: str
    timeout: float
    compression: str
    headers: list[Secret]
    headers_file: Path | None
    tls: TlsFiles

    def header_values(self) -> dict[str, str]:
        """The headers of a request. This reads the file again each time, and so blocks."""
        pairs = [unquote(pair) for text in self.headers for pair in text.reveal().split(",")]
        if self.headers_file:
            pairs += read_secret(self.headers_file, "the OTLP headers").splitlines()
        found = {"authorization": self.url.basic_auth()} if self.url.username else {}
        for pair in filter(None, map(str.strip, pairs)):
            match = _HEADER.fullmatch(pair)
            if not match:
                raise InputError("an OTLP header is not NAME=VALUE in plain ASCII")
            found[match[1].lower()] = match[2]
        return found

    def check(self) -> None:
        """Raises InputError if a header or a certificate cannot be used."""
        self.header_values()
        if any(self.tls):
            if self.url.scheme != "https":
                raise InputError("otlp has certificates, but its endpoint is not https://")
            self.tls.client_context()


class ExportRefusedError(Exception):
    """A failure after which OTLP forbids sending the same data again."""


class TransientError(Exception):
    """A failure after which the same data may be sent again, in `wait` seconds at the soonest."""

    def __init__(self, cause: str, wait: float = 0) -> None:
        super().__init__(cause)
        self.wait = wait
