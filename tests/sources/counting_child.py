"""A small child for test_child.py: it adds up the numbers that it is sent."""

import os
import signal
import sys
import threading

from msgspec import Struct

from gpuward.sources.child_channel import ParentChannel


class Job(Struct):
    start: int = 0
    ignores_stop: bool = False


class Add(Struct, tag=True):
    number: int


class Exit(Struct, tag=True):
    status: int  # As in `Child.exit_status`.


class Total(Struct):
    total: int


def main():
    channel = ParentChannel(receives=Add | Exit)
    job = channel.job(Job)
    total = job.start
    for message in channel.messages():
        if isinstance(message, Add):
            total += message.number
            channel.send(Total(total))
        elif message.status >= 0:
            sys.exit(message.status)
        else:
            signal.raise_signal(-message.status)
    if job.ignores_stop:
        threading.Event().wait(60)
    for descriptor in channel.descriptors:
        os.write(descriptor, f"cleaned up at {total}".encode())


if __name__ == "__main__":
    main()
