"""Runs `validation.commands`: with no shell, and never for longer than their timeout."""

import asyncio
import contextlib
import os
import shlex
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from functools import partial

from gpuward.model.devices import Device
from gpuward.runtime.logs import printable
from gpuward.runtime.tasks import off_loop

TAIL_BYTES = 300


async def run_all(
    commands: Sequence[Sequence[str]], devices: list[Device], seconds: float
) -> str | None:
    """Why the first one that fails did, or None."""
    gpus = ",".join(str(device.index) for device in devices)
    uuids = ",".join(device.uuid for device in devices)
    for command in commands:
        words = [word.replace("{gpus}", gpus).replace("{uuids}", uuids) for word in command]
        if problem := await _run(words, seconds):
            return f"`{shlex.join(words)}` {problem}"
    return None


async def _run(words: list[str], seconds: float) -> str | None:
    with tempfile.TemporaryFile() as output:
        start = partial(
            subprocess.Popen,
            words,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        try:
            process = await off_loop(start)
        except OSError as error:
            return f"cannot start: {error.strerror}"
        try:
            async with asyncio.timeout(seconds):
                status = await off_loop(process.wait)
        except TimeoutError:
            return f"did not end in {seconds:g} s"
        finally:
            if process.returncode is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
        output.seek(max(output.seek(0, os.SEEK_END) - TAIL_BYTES, 0))
        tail = printable(" ".join(output.read().decode(errors="replace").split()))
    return f"ended with status {status}: {tail}".removesuffix(": ") if status else None
