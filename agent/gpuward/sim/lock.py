"""A driver that locks as a whole: one lock, which each call on a device holds until it returns.

The lock is a mutex in the shared state. It outlives a holder that is killed, and passes to the
longest waiter. A call that hangs or sleeps keeps it, which is the worst that a real driver does.
"""

import ctypes
import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

PTHREAD_PROCESS_SHARED = PTHREAD_MUTEX_ROBUST = PTHREAD_PRIO_INHERIT = 1

_libc = ctypes.CDLL(None)


class LockFigures(NamedTuple):
    """What the lock has seen, since it came into use or since `reset_figures`."""

    longest_queue: int  # The holder, even if that is a test, and those who wait.
    waits: int  # Calls that found it taken.
    seconds_held: float  # By calls.


class DriverLock:
    def __init__(self, state: Any) -> None:
        self._state = state

    def use(self) -> None:
        if self._state.is_used:
            return
        attributes = (ctypes.c_int64 * 8)()
        _libc.pthread_mutexattr_init(attributes)
        _libc.pthread_mutexattr_setpshared(attributes, PTHREAD_PROCESS_SHARED)
        _libc.pthread_mutexattr_setrobust(attributes, PTHREAD_MUTEX_ROBUST)
        # The kernel hands such a mutex to a waiter. Any other is often retaken by its last holder.
        _libc.pthread_mutexattr_setprotocol(attributes, PTHREAD_PRIO_INHERIT)
        if code := _libc.pthread_mutex_init(self._state.mutex, attributes):
            raise OSError(code, os.strerror(code))
        self._state.is_used = 1

    @contextmanager
    def held(self) -> Iterator[None]:
        self.use()
        mutex = self._state.mutex
        if _libc.pthread_mutex_lock(mutex) == errno.EOWNERDEAD:
            _libc.pthread_mutex_consistent(mutex)
        self._state.queue[0] = os.getpid()
        try:
            yield
        finally:
            self._state.queue[0] = 0
            _libc.pthread_mutex_unlock(mutex)

    @property
    def figures(self) -> LockFigures:
        return LockFigures(self._state.longest_queue, self._state.waits, self._state.held_ns / 1e9)

    def reset_figures(self) -> None:
        self._state.longest_queue = self._state.waits = self._state.held_ns = 0
