"""Reads things that may block, as a NIC's files do while its firmware hangs."""

from collections.abc import Callable, Iterable
from concurrent.futures import wait
from typing import TypeVar

from gpuward.util.tasks import in_background

Thing = TypeVar("Thing")
T = TypeVar("T")

READ_TIMEOUT = 10.0


def each_in_time(read: Callable[[Thing], T], things: Iterable[Thing]) -> dict[Thing, T]:
    """Read them all at once. One that blocks is left out, and costs the others nothing."""
    running = {thing: in_background(read, thing) for thing in dict.fromkeys(things)}
    wait(running.values(), READ_TIMEOUT)
    return {thing: result.result() for thing, result in running.items() if result.done()}
