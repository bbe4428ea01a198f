"""Where one signal goes, and what can come back."""

import re
from pathlib import Path
from typing import Literal, NamedTuple
from urllib.parse import unquote

from gpuward import __version__
from gpuward.model.secrets import Secret, Url
from gpuward.util.errors import InputError
from gpuward.util.text import read_text
from gpuward.util.tls import TlsFiles

OtlpSignal = Literal["metrics", "logs"]
SIGNALS: tuple[OtlpSignal, ...] = ("metrics", "logs")
USER_AGENT = f"gpuward/{__version__} (Python)"

_HEADER = re.compile(r"([\w.-]+)\s*[=:]\s*(.*)", re.ASCII)


class Collector(NamedTuple):
    """`url` is a base, to which HTTP adds the signal's path, unless `is_whole_url`."""

    signal: OtlpSignal
    url: Url
    is_whole_url: bool
    protocol: str
    timeout: float
    compression: str
    headers: list[Secret]
    headers_file: Path | None
    tls: TlsFiles

    def header_values(self) -> dict[str, str]:
        """Reads the file afresh. Blocks."""
        pairs = [unquote(pair) for text in self.headers for pair in text.reveal().split(",")]
        if self.headers_file:
            pairs += read_text(self.headers_file, "the OTLP headers").splitlines()
        found = {"authorization": self.url.basic_auth()} if self.url.username else {}
        for pair in filter(None, map(str.strip, pairs)):
            if not (pair.isascii() and pair.isprintable() and (match := _HEADER.fullmatch(pair))):
                raise InputError("an OTLP header is not NAME=VALUE in plain ASCII")
            found[match[1].lower()] = match[2]
        return found

    def check(self) -> None:
        self.header_values()
        if any(self.tls):
            if self.url.scheme != "https":
                raise InputError("otlp has certificates, but its endpoint is not https://")
            self.tls.client_context()


class RefusedError(Exception):
    """OTLP forbids sending the same data again."""


class TransientError(Exception):
    """The same data may be sent again, after the `wait` seconds that the collector asks for."""

    def __init__(self, cause: str, wait: float = 0) -> None:
        super().__init__(cause)
        self.wait = wait
