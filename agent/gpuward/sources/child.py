"""A child process that the agent starts, talks to and stops.

Work that can hang or crash inside a vendor's library runs in such a child. The child is a Python
module, which talks to the agent through `gpuward.sources.child_channel`. Each message is one line
of JSON, and is checked against its type when it arrives.

asyncio's own subprocesses are not used: they kill their child when the loop closes, and need a
thread for each child or a newer kernel than DCU hosts have.
"""

import asyncio
import os
import signal
import socket
import subprocess
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any, Generic, Self, TypeVar

import msgspec

Incoming = TypeVar("Incoming")
Outgoing = TypeVar("Outgoing")

# Killing a driver's client in mid-call can freeze a GPU, so a child gets time to close its library.
STOP_GRACE = 4.0
LONGEST_MESSAGE = 1 << 20


def _start(
    module: str, job: str, descriptors: list[int], environment: Mapping[str, str]
) -> "subprocess.Popen[bytes]":
    """Start the process, and close our copies of the descriptors that it inherits."""
    try:
        return subprocess.Popen(
            [sys.executable, "-P", "-m", module, *map(str, descriptors), job],
            pass_fds=descriptors,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            # With a malloc arena for each of its threads, the child would use more memory.
            env={"MALLOC_ARENA_MAX": "2", **environment},
            # Ctrl-C is for the agent, which then stops its children in order.
            start_new_session=True,
        )
    finally:
        for descriptor in descriptors:
            os.close(descriptor)


class Child(Generic[Incoming, Outgoing]):
    """The agent's handle on one child process. Whoever spawns it must `stop` it."""

    def __init__(
        self,
        process: "subprocess.Popen[bytes]",
        streams: tuple[asyncio.StreamReader, asyncio.StreamWriter],
        decoder: msgspec.json.Decoder[Incoming],
    ) -> None:
        self._process = process
        self._reader, self._writer = streams
        self._decoder = decoder

    @classmethod
    async def spawn(
        cls,
        module: str,
        job: object,
        *,
        receives: Any,
        descriptors: Sequence[int] = (),
        environment: Mapping[str, str] = os.environ,
    ) -> Self:
        """Run `python -m module`. Raises OSError if the process cannot start.

        `job` tells the child what to do, and shows in its command line. `receives` is the type
        of the child's messages. The child gets copies of `descriptors`, which stay the caller's.
        """
        decoder = msgspec.json.Decoder(receives)
        job_text = msgspec.json.encode(job).decode()
        ours, theirs = socket.socketpair()
        try:
            with theirs:
                # The thread owns these copies, so they stay valid even if we are cancelled.
                copies = _duplicate([theirs.fileno(), *descriptors])
            process = await asyncio.to_thread(_start, module, job_text, copies, environment)
        except BaseException:
            ours.close()
            raise
        streams = await asyncio.open_unix_connection(sock=ours, limit=LONGEST_MESSAGE)
        return cls(process, streams, decoder)

    async def messages(self) -> AsyncIterator[Incoming]:
        """What the child sends, until it ends or the channel is closed."""
        try:
            while (line := await self._reader.readline()).endswith(b"\n"):
                yield self._decoder.decode(line)
        except ConnectionError:
            return

    def send(self, message: Outgoing) -> None:
        self._writer.write(msgspec.json.encode(message) + b"\n")

    def close_channel(self) -> None:
        """This is how a child is asked to clean up and end. It also happens if the agent dies."""
        self._writer.transport.abort()

    async def stop(self, grace: float = STOP_GRACE) -> None:
        """Ask the child to end, and kill it after `grace` seconds.

        A process that is stuck in a driver survives even that, so `wait` before starting another.
        """
        self.close_channel()
        try:
            async with asyncio.timeout(grace):
                await self.wait(0.01)
        except TimeoutError:
            self._process.kill()

    async def wait(self, pause: float = 0.5) -> None:
        """Return once the process has ended. It polls, so call it only when that is expected."""
        while self._process.poll() is None:  # noqa: ASYNC110
            await asyncio.sleep(pause)

    def has_ended(self) -> bool:
        return self._process.poll() is not None

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def exit_status(self) -> int | None:
        """None until `stop` or `wait` has seen it end. -N means that POSIX signal N ended it."""
        return self._process.returncode

    @property
    def failure(self) -> str | None:
        """How it ended, in words, unless that was with status 0."""
        status = self.exit_status
        if not status:
            return None
        if status > 0:
            return f"exit status {status}"
        return signal.strsignal(-status) or f"signal {-status}"


def _duplicate(descriptors: list[int]) -> list[int]:
    """Copies of all the descriptors or, on an error, of none."""
    copies: list[int] = []
    try:
        for descriptor in descriptors:
            copies.append(os.dup(descriptor))
    except OSError:
        for copy in copies:
            os.close(copy)
        raise
    return copies
