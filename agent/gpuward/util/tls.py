"""Certificates from files, with errors that name the file."""

import ssl
from pathlib import Path
from typing import NamedTuple, NoReturn

from gpuward.util.errors import InputError


class TlsFiles(NamedTuple):
    """With no `key_file`, the key is in `cert_file`."""

    ca_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None

    def load_into(self, context: ssl.SSLContext) -> ssl.SSLContext:
        if self.key_file and not self.cert_file:
            raise InputError(f"the key {self.key_file} needs its certificate: set cert_file")
        current = self.ca_file
        try:
            for current in filter(None, self):
                current.open("rb").close()
            if current := self.ca_file:
                context.load_verify_locations(current)
            if current := self.cert_file:
                context.load_cert_chain(current, self.key_file, password=self._refuse_passphrase)
        except ssl.SSLError:
            matching = " with its key" if current == self.cert_file else ""
            raise InputError(f"{current} is not a PEM certificate{matching}") from None
        except OSError as error:
            raise InputError(f"cannot read {current}: {error.strerror}") from None
        return context

    def client_context(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if self.ca_file is None:
            context.load_default_certs()
        return self.load_into(context)

    def _refuse_passphrase(self) -> NoReturn:
        raise InputError(f"{self.key_file or self.cert_file} has a passphrase: remove it")
