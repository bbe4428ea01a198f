"""The child's side of `gpuward.sources.child`. It is apart so that a child needs no asyncio."""

import contextlib
import socket
import sys
import threading
from collections.abc import Iterator
from typing import Any, Generic, TypeVar

import msgspec

Incoming = TypeVar("Incoming")
Outgoing = TypeVar("Outgoing")
Job = TypeVar("Job")


class ParentChannel(Generic[Incoming, Outgoing]):
    """A child's connection to the agent, from its command line: `SOCKET_FD [FD ...] JOB`."""

    def __init__(self, *, receives: Any) -> None:
        """`receives` is the type of the agent's messages."""
        socket_fd, *descriptors, self._job = sys.argv[1:]
        self.descriptors = [int(descriptor) for descriptor in descriptors]
        self._socket = socket.socket(fileno=int(socket_fd))
        self._decoder: msgspec.json.Decoder[Incoming] = msgspec.json.Decoder(receives)
        self._sending = threading.Lock()

    def job(self, kind: type[Job]) -> Job:
        return msgspec.json.decode(self._job, type=kind)

    def messages(self) -> Iterator[Incoming]:
        """What the agent sends. When this ends, the child must clean up and exit."""
        with contextlib.suppress(OSError), self._socket.makefile("rb") as lines:
            for line in lines:
                if line.endswith(b"\n"):  # Else the agent went away in mid-message.
                    yield self._decoder.decode(line)

    def send(self, message: Outgoing) -> None:
        """Safe on any thread. The message is dropped if the agent has gone."""
        with self._sending, contextlib.suppress(OSError):
            self._socket.sendall(msgspec.json.encode(message) + b"\n")

    def stop_receiving(self) -> None:
        """End `messages`, from another thread or from a handler of a POSIX signal."""
        self._socket.shutdown(socket.SHUT_RD)
