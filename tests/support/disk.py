"""A small disk that can really be filled."""

import contextlib
import subprocess
from pathlib import Path

from tests.support import tools


class SmallDisk(contextlib.ExitStack):
    """In a namespace that a process of its own keeps, so that it outlives each agent.

    A command that starts with `enter` finds it at `folder`. From outside it is at `path`.
    """

    def __init__(self, folder):
        super().__init__()
        folder.mkdir()
        script = 'mount -t tmpfs -o size=16m none "$0" && echo && exec cat'
        keeper = self.enter_context(
            subprocess.Popen(
                [tools.require("unshare"), "-Urm", "sh", "-c", script, folder],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
            )
        )
        if not keeper.stdout.readline():
            tools.missing("unprivileged user namespaces")
        self.folder, self.path = folder, Path(f"/proc/{keeper.pid}/root{folder}")
        self.enter = (
            tools.require("nsenter"),
            f"-t{keeper.pid}",
            "-U",
            "-m",
            "--preserve-credentials",
        )

    def fill(self):
        with contextlib.suppress(OSError), (self.path / "filler").open("wb", buffering=0) as file:
            while file.write(bytes(4096)):
                pass

    def free(self):
        (self.path / "filler").unlink()
