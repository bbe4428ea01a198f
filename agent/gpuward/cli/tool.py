"""The list of commands, and the program's entry point."""

import sys
from collections import UserDict
from pkgutil import resolve_name
from typing import Any

import click

from gpuward import __version__
from gpuward.cli.kubectl import with_cluster
from gpuward.cli.printing import echo_text
from gpuward.util.errors import UserError

COMMANDS = {
    "clear": "gpuward.cli.clear:clear",
    "compat": "gpuward.cli.compat.command:compat",
    "completion": "gpuward.cli.completion:completion",
    "config": "gpuward.cli.config:config",
    "demo": "gpuward.cli.demo:demo",
    "doctor": "gpuward.cli.doctor.command:doctor",
    "events": "gpuward.cli.events.command:events",
    "explain": "gpuward.cli.explain:explain",
    "fleet": "gpuward.cli.fleet.command:fleet",
    "inject": "gpuward.cli.inject:inject",
    "loadtest": "gpuward.cli.loadtest:loadtest",
    "maintenance": "gpuward.cli.maintenance:maintenance",
    "pause": "gpuward.cli.pause:pause",
    "repair": "gpuward.cli.repair:repair",
    "replay": "gpuward.cli.replay.command:replay",
    "report": "gpuward.cli.report.command:report",
    "resume": "gpuward.cli.resume:resume",
    "run": "gpuward.cli.run:run",
    "silence": "gpuward.cli.silence:silence",
    "status": "gpuward.cli.status.command:status",
    "validate": "gpuward.cli.validate:validate",
}


class LazyCommands(UserDict[str, Any]):
    """Imports each command when it is looked up, so that a running agent holds no other."""

    def __getitem__(self, name: str) -> Any:
        return resolve_name(self.data[name])


@click.group(
    commands=LazyCommands(COMMANDS),
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, message="gpuward %(version)s")
@with_cluster
def gpuward() -> None:
    """Watch a node's NVIDIA GPUs and Hygon DCUs, export their metrics, and taint the Kubernetes
    node when one fails.

    To try it without any hardware, run `gpuward demo`. `gpuward COMMAND --help` says more about
    each command.
    """


def main() -> None:
    is_plugin = sys.argv[0].endswith("kubectl-gpuward")
    try:
        gpuward(prog_name="kubectl gpuward" if is_plugin else "gpuward")
    except UserError as error:
        echo_text(f"Error: {error}", err=True)
        sys.exit(error.exit_status)
