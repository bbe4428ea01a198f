"""The `gpuward compat` group of commands."""

import click

from gpuward.cli.compat.check import check
from gpuward.cli.compat.dcgm_exporter import dcgm_exporter
from gpuward.cli.compat.diff import diff
from gpuward.cli.compat.npd.command import npd


@click.group(commands=[check, diff, dcgm_exporter, npd])
def compat() -> None:
    """Move from dcgm-exporter or node-problem-detector."""
