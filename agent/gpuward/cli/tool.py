"""The `gpuward` command. Each subcommand's module imports its heavy parts only when it runs."""

import sys

import click

from gpuward import __version__
from gpuward.cli.clear import clear, inject, pause, resume
from gpuward.cli.compat.command import compat
from gpuward.cli.completion import completion
from gpuward.cli.demo import demo
from gpuward.cli.doctor.command import doctor
from gpuward.cli.explain import explain
from gpuward.cli.fleet.command import fleet
from gpuward.cli.options import echo_text
from gpuward.cli.replay.command import replay
from gpuward.cli.report.command import report
from gpuward.cli.run import run
from gpuward.cli.config import config
from gpuward.cli.status.command import events, status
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
    """Metrics, health and auto-taint for nodes with NVIDIA GPUs and Hygon DCUs."""


def main() -> None:
    try:
        gpuward(prog_name="gpuward")
    except UserError as error:
        echo_text(f"Error: {error}", err=True)
        sys.exit(error.exit_status)
