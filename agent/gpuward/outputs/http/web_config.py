"""Reads the web configuration file that Prometheus's exporters share.

A key that we cannot honour is an error, so that no protection is silently lost.
"""

import re
import ssl
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TypeVar

from gpuward.config import yaml_text
from gpuward.config.yaml_text import Located
from gpuward.outputs.http.access import AccessRules
from gpuward.util.errors import InputError
from gpuward.util.text import read_text
from gpuward.util.tls import TlsFiles

T = TypeVar("T")

FILE_KEYS = ("client_ca_file", "cert_file", "key_file")
TLS_KEYS = (
    *FILE_KEYS,
    *("client_auth_type", "min_version", "max_version"),
    *("cipher_suites", "prefer_server_cipher_suites"),
)
CLIENT_AUTH = {
    "NoClientCert": ssl.CERT_NONE,
    "VerifyClientCertIfGiven": ssl.CERT_OPTIONAL,
    "RequireAndVerifyClientCert": ssl.CERT_REQUIRED,
}
# TLS 1.0 and 1.1 may be named, but the server never goes below 1.2.
VERSIONS = {
    **dict.fromkeys(("TLS10", "TLS11", "TLS12"), ssl.TLSVersion.TLSv1_2),
    "TLS13": ssl.TLSVersion.TLSv1_3,
}
# OpenSSL's name for each of Go's.
CIPHERS = {
    f"TLS_ECDHE_{signer}_WITH_{theirs}": f"ECDHE-{signer}-{ours}"
    for signer in ("RSA", "ECDSA")
    for theirs, ours in {
        "AES_128_GCM_SHA256": "AES128-GCM-SHA256",
        "AES_256_GCM_SHA384": "AES256-GCM-SHA384",
        "CHACHA20_POLY1305_SHA256": "CHACHA20-POLY1305",
        "AES_128_CBC_SHA": "AES128-SHA",
        "AES_256_CBC_SHA": "AES256-SHA",
    }.items()
}
BCRYPT = re.compile(r"\$2[aby]\$\d\d\$[./A-Za-z0-9]{53}")


def read_rules(file: Path) -> AccessRules:
    return _Reader(file).read()


class _Reader:
    """The reader of one file. Its errors quote no value, since that may be a password."""

    def __init__(self, file: Path) -> None:
        self._file = file

    def read(self) -> AccessRules:
        root = yaml_text.parse(read_text(self._file, "the web configuration"), str(self._file))
        top = self._section(root, ("tls_server_config", "http_server_config", "basic_auth_users"))
        tls = self._section(top.get("tls_server_config"), TLS_KEYS)
        server = self._section(top.get("http_server_config"), ("http2", "headers"))
        users = {}
        for name, hashed in self._section(top.get("basic_auth_users")).items():
            if not BCRYPT.fullmatch(self._text(hashed)):
                raise self._error(hashed, "write a bcrypt hash, as `htpasswd -nB USER` prints")
            users[name.encode()] = self._text(hashed).encode()
        headers = []
        for name, value in self._section(server.get("headers")).items():
            if not re.fullmatch(r"[\w-]+", name, re.ASCII):
                raise self._error(value, "that is not a header's name")
            headers.append((name.lower().encode(), self._text(value).encode()))
        files = TlsFiles(
            *(self._file.parent / self._text(tls[key]) if key in tls else None for key in FILE_KEYS)
        )
        context = self._context(top["tls_server_config"], tls, files) if tls else None
        return AccessRules(context, users, tuple(headers), tuple(filter(None, files)))

    def _context(
        self, section: Located, given: dict[str, Located], files: TlsFiles
    ) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        if "client_auth_type" in given:
            context.verify_mode = self._one_of(given["client_auth_type"], CLIENT_AUTH)
        if not (files.cert_file and files.key_file):
            raise self._error(section, "TLS needs cert_file and key_file")
        if bool(files.ca_file) == (context.verify_mode == ssl.CERT_NONE):
            raise self._error(section, "client_ca_file and client_auth_type need one another")
        if "min_version" in given:
            context.minimum_version = self._one_of(given["min_version"], VERSIONS)
        if "max_version" in given:
            context.maximum_version = self._one_of(given["max_version"], VERSIONS)
        if suites := given.get("cipher_suites"):
            names = suites.value if isinstance(suites.value, list) else [suites]
            context.set_ciphers(":".join(self._one_of(name, CIPHERS) for name in names) or "HIGH")
        return files.load_into(context)

    def _section(self, node: Located | None, keys: Collection[str] = ()) -> dict[str, Located]:
        """The entries of a mapping. If `keys` are given, no others are allowed."""
        if node is None or node.value is None:
            return {}
        if not isinstance(node.value, dict):
            raise self._error(node, "write `key: value` lines here")
        for name, child in node.value.items():
            if keys and name not in keys:
                raise self._error(child, f"{name} is not supported here, only {', '.join(keys)}")
        return node.value

    def _text(self, node: Located) -> str:
        if not (isinstance(node.value, str) and node.value.isprintable()):
            raise self._error(node, "write one line of text")
        return node.value.strip()

    def _one_of(self, node: Located, options: Mapping[str, T]) -> T:
        if (text := self._text(node)) not in options:
            raise self._error(node, f"write one of {', '.join(options)}")
        return options[text]

    def _error(self, node: Located, fix: str) -> InputError:
        return InputError(f"{self._file}, line {node.line}: {fix}")
