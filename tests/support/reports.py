"""Runs `gpuward report`, and unpacks its archive."""

import io
import tarfile

from tests.support.agent import gpuward
from tests.support.commands import settings_of


def unpacked(content):
    with tarfile.open(fileobj=io.BytesIO(content)) as archive:
        assert len({entry.name.split("/")[0] for entry in archive}) == 1
        return {
            entry.name.partition("/")[2]: archive.extractfile(entry).read().decode()
            for entry in archive
        }


def report(host, *words, also=()):
    given = settings_of(host.node, *host.settings, *also)
    result = gpuward("report", "-o", "-", *words, *given, text=False)
    assert result.returncode == 0, result.stderr
    return unpacked(result.stdout), result.stderr.decode()
