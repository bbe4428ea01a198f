"""The list of commands, and the program's entry point."""

import sys

import click

from gpuward import __version__
from gpuward.cli.clear import clear
from gpuward.cli.compat.command import compat
from gpuward.cli.completion import completion
from gpuward.cli.config import config
from gpuward.cli.demo import demo
from gpuward.cli.doctor.command import doctor
from gpuward.cli.events.command import events
from gpuward.cli.explain import explain
from gpuward.cli.fleet.command import fleet
from gpuward.cli.inject import inject
from gpuward.cli.pause import pause
from gpuward.cli.printing import echo_text
from gpuward.cli.replay.command import replay
from gpuward.cli.report.command import report
from gpuward.cli.resume import resume
from gpuward.cli.run import run
from gpuward.cli.status.command import status
from gpuward.cli.validate import validate
from gpuward.util.errors import UserError


@click.group(
    commands=[
        *(run, demo, status, events, doctor, report, explain, replay, validate),
        *(clear, inject, pause, resume, fleet, config, compat, completion),
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, message="gpuward %(version)s")
def gpuward() -> None:
    """Watch a node's NVIDIA GPUs and Hygon DCUs, export their metrics, and taint the Kubernetes
    node when one fails.

    To try it without any hardware, run `gpuward demo`. `gpuward COMMAND --help` says more about
    each command.
    """


def main() -> None:
    try:
        gpuward(prog_name="gpuward")
    except UserError as error:
        echo_text(f"Error: {error}", err=True)
        sys.exit(error.exit_status)
