"""The real programs that `make test` fetches, and small helpers for running them."""

import contextlib
import os
import random
import shutil
import socket
import subprocess
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
DEBIAN, CONDA = ROOT / ".tools/debian", ROOT / ".tools/conda"
SEARCH_PATH = f"{DEBIAN}/usr/bin:{CONDA}/bin:{CONDA}/sbin:{os.environ.get('PATH', '')}"
# Below the kernel's own range, so that no outgoing connection takes one first.
PORTS = range(20000, 32000)


def missing(what):
    import pytest

    message = f"{what} is not available; `make test` fetches it"
    return pytest.fail(message) if os.environ.get("CI") else pytest.skip(message)


def require(program):
    return shutil.which(program, path=SEARCH_PATH) or missing(program)


def require_debian_file(pattern):
    return next(DEBIAN.glob(pattern), None) or missing(pattern)


def outside_data(name):
    """Reference files that are no part of the project, and may be absent."""
    import pytest

    path = Path(os.environ.get("REFERENCE_DATA", ROOT.parent / "shared/data")) / name
    return path if path.exists() else pytest.skip(f"no reference data {name}")


def free_ports(count):
    found = []
    for port in random.sample(PORTS, 500):
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            found.append(port)
        if len(found) == count:
            return found
    raise RuntimeError(f"fewer than {count} free ports")


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def stop(process):
    process.terminate()
    try:
        process.wait(timeout=15)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()


def processes_marked(mark):
    """The command line of each other process that has this in its environment, by its id."""
    found = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if mark.encode() in (folder / "environ").read_bytes():
                found[int(folder.name)] = (folder / "cmdline").read_text().replace("\0", " ")
    return found


def eventually(condition, what="the condition", timeout=60, pause=0.03):
    """The timeout only keeps a broken test from hanging: it is far beyond any promised time."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(pause)
    return result
