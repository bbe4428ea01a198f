"""Running the operator's commands against a simulated node, in a pipe or on a terminal."""

import contextlib
import http.server
import json
import os
import pty
import signal
import subprocess
import termios
import threading

import click
from click.testing import CliRunner

from gpuward.cli import tool
from gpuward.util.errors import UserError
from tests.support.agent import GPUWARD, clean_environment, gpuward
from tests.support.tools import eventually, stop

# Sets the window's title, clears the screen and reverses the text; then is markup of three kinds.
HOSTILE = "\x1b]0;owned\x07\x9b2J\u202e[bold]<img src=x onerror=alert(1)>`<b>`"
CONTROLS = "\x1b\x07\x9b\u202e"


def prose(text):
    return " ".join(text.split())


def settings_of(node, *assignments):
    """With port 0 a command looks for the agent at its admin socket, and nowhere else."""
    given = ("http.listen=127.0.0.1:0", *node.assignments(), *assignments)
    return [word for setting in given for word in ("--set", setting)]


def on_node(node, *words, also=(), **options):
    result = gpuward(*words, *settings_of(node, *also), **options)
    assert "Traceback" not in result.stderr
    return result


def in_process(node, line, *more):
    """Quicker than `on_node`. Gives what `invoke` does."""
    return invoke([*line.split(), *more, *settings_of(node)], SUDO_USER="ada")


def context_of(command, **options):
    """Use it in place of a bare `click.Context`, which would take `-h` from later tests.

    Click builds a command's help option from the first context that it sees, and keeps it.
    """
    return click.Context(command, **tool.gpuward.context_settings, **options)


def invoke(words, **variables):
    """Runs the tool in this process. Gives the exit status, and the error, JSON or prose."""
    result = CliRunner().invoke(tool.gpuward, words, env=variables)
    if isinstance(result.exception, UserError):
        return result.exception.exit_status, str(result.exception)
    if isinstance(result.exception, Exception):
        raise result.exception
    assert not set(CONTROLS) & set(result.stdout)
    read = json.loads if "--json" in words else prose
    return result.exit_code, read(result.stdout)


@contextlib.contextmanager
def web_server(answer_for):
    """Yields its address. `answer_for` gives the HTTP status and the body for a path."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            status, body = answer_for(self.path)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


class Running:
    """A command that is still running, on a terminal that is `columns` wide or else in a pipe."""

    def __init__(self, *words, columns=None, keyboard=False, **variables):
        self._ours, theirs = pty.openpty() if columns else os.pipe()
        if columns:
            termios.tcsetwinsize(theirs, (50, columns))
            self.first_modes = self.modes
        inherited = ("COLUMNS", "LINES", "NO_COLOR", "FORCE_COLOR")
        environment = {k: v for k, v in clean_environment().items() if k not in inherited}
        self.process = subprocess.Popen(
            # A test run in the background inherits a SIGINT that is ignored. A preexec_fn would
            # undo that in a fork, which the gRPC servers of other fixtures can crash.
            ["env", "--default-signal=INT", *GPUWARD, *words],
            stdin=theirs if keyboard else subprocess.DEVNULL,
            stdout=theirs,
            stderr=theirs,
            env=environment | {"TERM": "xterm", "PYTHONIOENCODING": "utf-8", **variables},
        )
        os.close(theirs)
        self._output = b""
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        with contextlib.suppress(OSError):  # How a terminal reports its end.
            while chunk := os.read(self._ours, 65536):
                self._output += chunk

    @property
    def text(self):
        return self._output.decode(errors="replace")

    @property
    def modes(self):
        """The terminal's, such as whether it echoes."""
        return termios.tcgetattr(self._ours)

    def press(self, keys):
        os.write(self._ours, keys.encode())

    def expect(self, words):
        """Wait until the command prints these words. What it printed before does not count."""
        start = len(self._output)
        eventually(lambda: words.encode() in self._output[start:], repr(words))

    def finish(self, *, interrupt=False):
        if interrupt:
            self.process.send_signal(signal.SIGINT)
        self.process.wait(60)
        self._reader.join(60)
        return self.process.returncode

    def __enter__(self):
        return self

    def __exit__(self, *_):
        stop(self.process)
        self._reader.join(60)
        os.close(self._ours)
        print(self.text[-3000:])
