"""Lets `q` end a watch, and gives the terminal back as it was, however the watch ends."""

import contextlib
import os
import signal
import sys
import termios
import threading
import tty
from collections.abc import Callable, Iterator

STDIN = 0
SHOW_CURSOR = "\x1b[?25h"
# The thread that reads keys sends it, so that `q` also ends a request that is not answered.
LEAVE = signal.SIGUSR1


@contextlib.contextmanager
def leaving_on_q() -> Iterator[bool]:
    """`q` raises KeyboardInterrupt, as Ctrl-C does. Yields whether there is a keyboard to read."""
    # In a pipeline the keys are another program's, such as a pager's.
    if not (os.isatty(STDIN) and sys.stdout.isatty() and _is_in_front()):
        yield False
        return
    before = termios.tcgetattr(STDIN)

    def give_back() -> None:
        if _is_in_front():
            with contextlib.suppress(termios.error):  # The terminal may have hung up.
                termios.tcsetattr(STDIN, termios.TCSAFLUSH, before)

    def take(*_: object) -> None:
        if _is_in_front():
            tty.setcbreak(STDIN, termios.TCSANOW)

    def suspend(*_: object) -> None:
        give_back()
        os.write(sys.stdout.fileno(), SHOW_CURSOR.encode())
        signal.raise_signal(signal.SIGSTOP)

    handlers: dict[int, Callable[..., object]] = {
        LEAVE: signal.default_int_handler,
        signal.SIGTSTP: suspend,
        signal.SIGCONT: take,
        **dict.fromkeys((signal.SIGTERM, signal.SIGQUIT), _exit_tidily),
    }
    with contextlib.ExitStack() as undo:
        for number, handler in handlers.items():
            undo.callback(signal.signal, number, signal.signal(number, handler))
        undo.callback(give_back)
        take()
        threading.Thread(target=_wait_for_q, daemon=True).start()
        yield True


def _is_in_front() -> bool:
    """A job in the background would be stopped if it touched the terminal."""
    try:
        return os.tcgetpgrp(STDIN) == os.getpgrp()
    except OSError:  # It is not our controlling terminal, so there is no job control.
        return True


def _exit_tidily(number: int, _frame: object) -> None:
    sys.exit(128 + number)


def _wait_for_q() -> None:
    with contextlib.suppress(OSError):
        while keys := os.read(STDIN, 64):
            if b"q" in keys.lower():
                signal.pthread_kill(threading.main_thread().ident or 0, LEAVE)
                return
