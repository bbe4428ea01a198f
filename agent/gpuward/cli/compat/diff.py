"""The options of `gpuward compat diff`, and its exit status."""

import sys
from pathlib import Path

import click

from gpuward.cli.options import with_json
from gpuward.cli.printing import echo
from gpuward.util.errors import InputError


@click.command()
@click.argument("old", metavar="OLD_URL")
@click.argument("new", metavar="NEW_URL")
@click.option(
    "--tolerance",
    default="10%",
    show_default=True,
    metavar="PERCENT",
    help="How far apart two values may be, and still count as equal.",
)
@click.option(
    "--ca-file",
    type=click.Path(path_type=Path),
    help="For https URLs, trust the certificate authority in this PEM file.",
)
@with_json
def diff(old: str, new: str, tolerance: str, ca_file: Path | None, as_json: bool) -> None:
    """Compare the metrics of two running exporters.

    Exits with 1 if the one at NEW_URL lacks or changes anything that the one at OLD_URL serves.
    Metrics and labels that it adds are allowed.
    """
    from gpuward.cli.compat.comparison import compare, scrape
    from gpuward.config import values

    try:
        share = values.percent(tolerance) / 100
    except ValueError as error:
        raise InputError(f"--tolerance {tolerance}: {error}") from None
    comparison = compare(scrape(old, ca_file), scrape(new, ca_file), tolerance=share)
    echo(as_json, comparison._asdict(), comparison.text)
    if comparison.differences:
        sys.exit(1)
