"""Throwaway certificates, made by OpenSSL."""

import subprocess
from typing import NamedTuple

from tests.support import tools


class Certificates(NamedTuple):
    """The paths of a CA and of a certificate for 127.0.0.1, which suits a server or a client."""

    ca: str
    cert: str
    key: str

    def settings(self, section):
        return [f"{section}.{name}_file={path}" for name, path in self._asdict().items()]


def certificates(folder):
    folder.mkdir(exist_ok=True)
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    for arguments in (
        "-keyout ca.key -out ca.crt -subj /CN=authority -addext keyUsage=keyCertSign",
        "-keyout tls.key -out tls.crt -subj /CN=peer -CA ca.crt -CAkey ca.key"
        " -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
    ):
        command = [tools.require("openssl"), *request.split(), *arguments.split()]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return Certificates(*(str(folder / name) for name in ("ca.crt", "tls.crt", "tls.key")))
