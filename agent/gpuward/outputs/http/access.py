"""Decides who may read from the HTTP ports, by TLS and basic auth."""

import asyncio
import base64
import ssl
from collections.abc import Mapping
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

from gpuward.util.errors import InputError

MOST_REMEMBERED = 100  # Good logins.
MOST_WAITING = 16  # Logins in the queue for bcrypt. Any more are refused.
LONGEST_PASSWORD = 72  # bcrypt reads no further.


class AccessRules(NamedTuple):
    """The contents of a web configuration file. The defaults let everybody in."""

    tls: ssl.SSLContext | None = None
    users: Mapping[bytes, bytes] = MappingProxyType({})  # Each name's bcrypt hash.
    headers: tuple[tuple[bytes, bytes], ...] = ()  # They are added to every response.
    files: tuple[Path, ...] = ()  # The files that `tls` was made from.


class AccessControl:
    """The rules in force, which can be replaced while the server runs."""

    def __init__(self, rules: AccessRules) -> None:
        self.rules = rules
        self.tls = rules.tls  # Every connection starts with this context, and then gets the newest.
        self._admitted: set[bytes] = set()
        self._checking = asyncio.Lock()
        self._waiting = 0
        if self.tls:
            self.tls.sni_callback = self._use_newest_certificate

    def renew(self, rules: AccessRules) -> None:
        if _tls_mode(rules.tls) != _tls_mode(self.tls):
            raise InputError("turning TLS or client certificates on or off takes a restart")
        self.rules = rules
        self._admitted = set()

    async def admits(self, authorization: bytes) -> bool:
        """bcrypt is slow on purpose: one check runs at a time, and a good login is remembered."""
        # Taken now, so that a login that old rules admit is not remembered under new ones.
        admitted, users = self._admitted, self.rules.users
        if authorization in admitted:
            return True
        if not authorization or self._waiting >= MOST_WAITING:
            return False
        self._waiting += 1
        try:
            async with self._checking:
                if not await asyncio.to_thread(_matches, authorization, users):
                    return False
        finally:
            self._waiting -= 1
        if len(admitted) < MOST_REMEMBERED:
            admitted.add(authorization)
        return True

    def _use_newest_certificate(
        self, connection: ssl.SSLSocket | ssl.SSLObject, *_: object
    ) -> None:
        if self.rules.tls:
            connection.context = self.rules.tls


def _tls_mode(tls: ssl.SSLContext | None) -> object:
    """Whether TLS and client certificates are on. A newer context cannot change either."""
    return tls and tls.verify_mode


def _matches(authorization: bytes, users: Mapping[bytes, bytes]) -> bool:
    import bcrypt

    scheme, _, encoded = authorization.partition(b" ")
    try:
        name, _, password = base64.b64decode(encoded).partition(b":")
        # An unknown name takes as long as a known one.
        hashed = users.get(name) or next(iter(users.values()))
        is_right = bcrypt.checkpw(password[:LONGEST_PASSWORD], hashed)
    except ValueError:
        return False
    return is_right and name in users and scheme.lower() == b"basic"
