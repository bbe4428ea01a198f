"""The agent's handle on one sampler process."""

import asyncio
import os
import signal
import socket
import subprocess
import sys
from collections.abc import AsyncIterator

import msgspec

from gpuward._fast.snapshot import Snapshot, new_memory
from gpuward.model.metrics import SLOTS
from gpuward.sources.sampler import protocol

# Killing a client in mid-call can freeze a GPU, so a sampler gets time to close its library.
STOP_GRACE = 4.0
REPORTS = msgspec.json.Decoder(protocol.Report)


def _start(job: protocol.Job, channel: int) -> "tuple[subprocess.Popen[bytes], Snapshot]":
    memory = new_memory()
    try:
        snapshot = Snapshot(memory, protocol.ROWS, len(SLOTS))
        arguments = [str(channel), str(memory), msgspec.json.encode(job).decode()]
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "gpuward.sources.sampler", *arguments],
            pass_fds=(channel, memory),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            # An arena for each device's thread would only spread the heap.
            env={"MALLOC_ARENA_MAX": "2", **os.environ},
            # Ctrl-C is for the agent, which then stops its samplers in order.
            start_new_session=True,
        )
    finally:
        os.close(memory)
    return process, snapshot


class Child:
    def __init__(
        self,
        process: "subprocess.Popen[bytes]",
        snapshot: Snapshot,
        streams: tuple[asyncio.StreamReader, asyncio.StreamWriter],
    ) -> None:
        self._process, self.snapshot = process, snapshot
        self._reader, self._writer = streams

    @classmethod
    async def spawn(cls, job: protocol.Job) -> "Child":
        ours, theirs = socket.socketpair()
        with theirs:
            try:
                process, snapshot = await asyncio.to_thread(_start, job, theirs.fileno())
            except BaseException:
                ours.close()
                raise
        return cls(process, snapshot, await asyncio.open_unix_connection(sock=ours))

    async def reports(self) -> AsyncIterator[protocol.Report]:
        try:
            while (line := await self._reader.readline()).endswith(b"\n"):
                yield REPORTS.decode(line)
        except ConnectionError:
            return

    def admit(self, row: int) -> None:
        self._writer.write(msgspec.json.encode(protocol.Admit(row)) + b"\n")

    def hang_up(self) -> None:
        """It takes this as the word to close its library and end."""
        self._writer.transport.abort()

    async def stop(self) -> None:
        """Ask it to end, and kill it if it has not in time. It may still be there afterwards."""
        self.hang_up()
        try:
            async with asyncio.timeout(STOP_GRACE):
                await self.wait(0.01)
        except TimeoutError:
            self._process.kill()

    async def wait(self, pause: float = 0.5) -> None:
        # Polled, and only while one is ending: pidfds need a newer kernel than DCU hosts have.
        while self._process.poll() is None:  # noqa: ASYNC110
            await asyncio.sleep(pause)

    @property
    def failure(self) -> str | None:
        code = self._process.returncode
        if not code:
            return None
        return f"exit status {code}" if code > 0 else signal.strsignal(-code) or f"signal {-code}"
