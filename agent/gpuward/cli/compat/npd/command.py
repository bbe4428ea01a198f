"""The options of `gpuward compat npd`, and its exit status."""

import sys
from pathlib import Path

import click

from gpuward.cli.options import with_json
from gpuward.cli.printing import echo_json, echo_text


@click.command()
@click.argument(
    "files",
    metavar="FILE...",
    nargs=-1,
    required=True,
    type=click.Path(allow_dash=True, readable=False, path_type=Path),
)
@click.option(
    "--permanent",
    type=click.Choice(["notice", "degraded", "failed"]),
    help="The severity of every permanent problem. Default: degraded, but notice for one that "
    "could be raised on a healthy node.",
)
@with_json
def npd(files: tuple[Path, ...], permanent: str | None, as_json: bool) -> None:
    """Turn node-problem-detector's monitors into rules.

    Each FILE is a log monitor's or a custom plugin monitor's JSON, or a ConfigMap or Helm values
    that hold some. Give - for standard input. It prints a settings file with `health.rules`, and
    names what it cannot carry over. Exits with 1 if it has left something out.
    """
    from gpuward.cli.compat.npd import rendering
    from gpuward.cli.compat.npd.conversion import convert
    from gpuward.cli.compat.npd.monitors import read_all
    from gpuward.model.faults import Severity

    conversion = convert(read_all(files), Severity(permanent) if permanent else None)
    if as_json:
        echo_json(rendering.as_json(conversion))
    else:
        echo_text(rendering.settings_file(conversion))
        echo_text(rendering.summary(conversion), err=True)
    if conversion.left_out:
        sys.exit(1)
