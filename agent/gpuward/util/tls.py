"""Loads TLS certificates from files, with errors that name the file."""

import contextlib
import ssl
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, NoReturn

from gpuward.util.errors import InputError


@contextlib.contextmanager
def _errors_naming(file: Path, expected: str = "a PEM certificate") -> Iterator[None]:
    try:
        yield
    except ssl.SSLError:
        raise InputError(f"{file} is not {expected}") from None
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}") from None


class TlsFiles(NamedTuple):
    """The PEM files of one end of a TLS connection."""

    ca_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None  # If None, the key is in `cert_file`.

    def load_into(self, context: ssl.SSLContext) -> ssl.SSLContext:
        if self.key_file and not self.cert_file:
            raise InputError(f"the key {self.key_file} needs its certificate: set cert_file")
        for file in filter(None, self):
            with _errors_naming(file):  # The ssl module does not say which file it cannot open.
                file.open("rb").close()
        if self.ca_file:
            with _errors_naming(self.ca_file):
                context.load_verify_locations(self.ca_file)
        if self.cert_file:
            with _errors_naming(self.cert_file, "a PEM certificate with its key"):
                context.load_cert_chain(self.cert_file, self.key_file, self._refuse_passphrase)
        return context

    def client_context(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if self.ca_file is None:
            context.load_default_certs()
        return self.load_into(context)

    def _refuse_passphrase(self) -> NoReturn:
        raise InputError(f"{self.key_file or self.cert_file} has a passphrase: remove it")
