"""Runs `gpuward doctor` or `gpuward report` beside the agent, for a caller on a workstation.

It is a process of its own, as it would be under `kubectl exec`, so it costs the agent nothing.
"""

import asyncio
import base64
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from typing import IO

from gpuward.daemon.admin.protocol import Reply, RunTool
from gpuward.util import processes
from gpuward.util.errors import InputError, UserError
from gpuward.util.tasks import in_background

SECONDS_TO_END = 5.0
LARGEST_OUTPUT, LONGEST_WARNING = 8 << 20, 8192


class Tools:
    """Runs one at a time."""

    def __init__(self, settings_words: Sequence[str]) -> None:
        """`settings_words` are the agent's own `--config` and `--set` options."""
        self._settings_words = settings_words
        self._is_busy = False

    async def run(self, command: RunTool) -> Reply:
        """The reply's body is the tool's output in base64, and its warning the tool's stderr."""
        if self._is_busy:
            raise UserError("doctor or report is running on this node already: try again shortly")
        self._is_busy = True
        try:
            with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
                status = await self._run(command, output, errors)
                printed, said = _start_of(output, LARGEST_OUTPUT + 1), _start_of(errors)
        except OSError as error:
            raise UserError(f"{command.tool} cannot run: {error.strerror}") from None
        finally:
            self._is_busy = False
        warning = said.decode(errors="replace").strip()
        if not printed:
            kind = InputError if status == InputError.exit_status else UserError
            raise kind(warning.removeprefix("Error: ") or f"{command.tool} ended with {status}")
        if len(printed) > LARGEST_OUTPUT:
            raise UserError(f"the {command.tool} is too large for --node: run it on the node")
        return Reply(base64.b64encode(printed).decode(), warning=warning)

    async def _run(self, command: RunTool, output: IO[bytes], errors: IO[bytes]) -> int:
        words = [sys.executable, "-P", "-m", "gpuward", command.tool]
        words += [f"--timeout={command.driver_timeout:f}", *self._settings_words]
        words.append("--json" if command.tool == "doctor" else "--output=-")
        if command.device is not None:
            words.append(f"--device={command.device}")
        starting = in_background(
            lambda: subprocess.Popen(
                words,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=errors,
                start_new_session=True,
            )
        )
        limit = command.longest - SECONDS_TO_END  # So that the caller still hears why it failed.
        try:
            async with asyncio.timeout(limit):
                return await asyncio.to_thread(lambda: starting.result().wait())
        except TimeoutError:
            raise UserError(f"{command.tool} did not end in {limit:g} s") from None
        finally:
            in_background(processes.end, starting, SECONDS_TO_END)


def _start_of(file: IO[bytes], size: int = LONGEST_WARNING) -> bytes:
    file.seek(0)
    return file.read(size)
