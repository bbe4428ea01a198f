"""Who may read: TLS and basic auth."""

import asyncio
import base64
import ssl
from collections.abc import Mapping
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

from gpuward.util.errors import InputError

MOST_REMEMBERED = 100
MOST_WAITING = 16
LONGEST_PASSWORD = 72  # bcrypt reads no further.


class Rules(NamedTuple):
    """`users` maps each name to its bcrypt hash. `files` are those that `tls` was made from."""

    tls: ssl.SSLContext | None = None
    users: Mapping[bytes, bytes] = MappingProxyType({})
    headers: tuple[tuple[bytes, bytes], ...] = ()
    files: tuple[Path, ...] = ()


class Gate:
    def __init__(self, rules: Rules) -> None:
        self.rules, self.tls = rules, rules.tls
        self._admitted: set[bytes] = set()
        self._turn, self._waiting = asyncio.Lock(), 0
        if self.tls:
            self.tls.sni_callback = self._use_newest_certificate

    def renew(self, rules: Rules) -> None:
        if _shape(rules.tls) != _shape(self.tls):
            raise InputError("turning TLS or client certificates on or off takes a restart")
        self.rules, self._admitted = rules, set()

    async def admits(self, authorization: bytes) -> bool:
        """bcrypt is slow on purpose: one check runs at a time, and a good login is remembered."""
        admitted, users = self._admitted, self.rules.users
        if authorization in admitted:
            return True
        if not authorization or self._waiting >= MOST_WAITING:
            return False
        self._waiting += 1
        try:
            async with self._turn:
                if not await asyncio.to_thread(_matches, authorization, users):
                    return False
        finally:
            self._waiting -= 1
        if len(admitted) < MOST_REMEMBERED:
            admitted.add(authorization)
        return True

    def _use_newest_certificate(self, link: ssl.SSLSocket | ssl.SSLObject, *_: object) -> None:
        if self.rules.tls:
            link.context = self.rules.tls


def _shape(tls: ssl.SSLContext | None) -> object:
    """What a connection takes from the first context, before it can be given a newer one."""
    return tls and tls.verify_mode


def _matches(authorization: bytes, users: Mapping[bytes, bytes]) -> bool:
    import bcrypt

    scheme, _, encoded = authorization.partition(b" ")
    try:
        name, _, password = base64.b64decode(encoded).partition(b":")
        # An unknown name takes as long as a known one.
        hashed = users.get(name) or next(iter(users.values()))
        fits = bcrypt.checkpw(password[:LONGEST_PASSWORD], hashed)
    except ValueError:
        return False
    return fits and name in users and scheme.lower() == b"basic"
