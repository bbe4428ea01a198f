"""The `gpuward compat` group of commands."""

import click

from gpuward.cli.compat.check import check
from gpuward.cli.compat.dcgm_exporter import dcgm_exporter
from gpuward.cli.compat.diff import diff


@click.group(commands=[check, diff, dcgm_exporter])
def compat() -> None:
    """Replace dcgm-exporter, or see what that would change."""
