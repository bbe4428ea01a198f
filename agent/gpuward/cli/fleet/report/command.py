"""The options of `gpuward fleet report`."""

import gc
import sys
import time
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from gpuward.cli.fleet.prometheus.options import with_labels, with_prometheus
from gpuward.cli.options import with_json, with_settings
from gpuward.cli.printing import echo_json, echo_text
from gpuward.cli.times import read_moment
from gpuward.util.errors import InputError

if TYPE_CHECKING:
    from gpuward.cli.fleet.cards.overview import CardOverview
    from gpuward.cli.fleet.prometheus.client import Prometheus
    from gpuward.cli.fleet.spans import Span
    from gpuward.config import Settings

LONGEST_DAYS = 366


@click.command()
@click.option(
    "--since",
    metavar="TIME",
    default="7d",
    show_default=True,
    help="When the report begins: how long before its end, or a time such as 2026-03-02T09:00Z.",
)
@click.option(
    "--until", metavar="TIME", help="When it ends: how long ago, or a time. Default: now."
)
@click.option(
    "--html",
    "html_file",
    metavar="FILE",
    type=click.Path(path_type=Path, dir_okay=False),
    help="Also write the report with charts, as one HTML file that loads nothing.",
)
@with_labels
@with_prometheus
@with_json
@with_settings
def report(
    since: str,
    until: str | None,
    html_file: Path | None,
    matchers: list[str],
    prometheus: "Prometheus",
    as_json: bool,
    config_file: Path | None,
    assignments: tuple[str, ...],
) -> None:
    """Sum up the week's failures, from Prometheus.

    It gives incidents by cause, the time between failures and to repair, device-hours lost, repeat
    offenders, cards to return and idle devices, and says where Prometheus has gaps. The cluster's
    card records are added if the API server can be reached. Exits with 0 once it has reported,
    and with 1 if Prometheus has no count of incidents.
    """
    from gpuward import config
    from gpuward.cli import layout
    from gpuward.cli.fleet.report.gather import gather
    from gpuward.cli.fleet.report.page import page_of
    from gpuward.cli.fleet.report.text import report_lines

    settings = config.load(config_file, assignments)
    if html_file and not html_file.parent.is_dir():
        raise InputError(f"cannot write {html_file}: there is no folder {html_file.parent}")
    for option, text in (("--since", since), ("--until", until or "0s")):
        read_moment(option, text, time.time())  # A mistake shows before any server is asked.
    now = prometheus.now()
    gc.disable()  # Looking for cycles among millions of samples would double the time.
    try:
        found = gather(
            prometheus,
            _window(since, until, now),
            now,
            matchers,
            partial(_read_records, settings, now),
        )
    finally:
        gc.enable()
    if as_json:
        echo_json(found)
    else:
        console = layout.open_console()
        layout.show(console, report_lines(found, console.width))
    if html_file:
        try:
            html_file.write_text(page_of(found), "utf-8")
        except OSError as error:
            raise InputError(f"cannot write {html_file}: {error.strerror}") from None
        echo_text(f"Wrote {html_file}", err=True)
    if found.incidents is None:
        sys.exit(1)


def _window(since: str, until: str | None, now: float) -> "Span":
    """`now` is by Prometheus's clock."""
    from gpuward.cli.fleet.spans import DAY, Span

    end = min(read_moment("--until", until, now), now) if until else now
    window = Span(round(read_moment("--since", since, end), 3), round(end, 3))
    if not 1 <= window.seconds <= LONGEST_DAYS * DAY:
        raise InputError(
            f"--since {since!r} must be from 1s to {LONGEST_DAYS}d before the report's end"
        )
    return window


def _read_records(settings: "Settings", now: float) -> "CardOverview":
    from gpuward.cli.client.api_server import agents_namespace, connected
    from gpuward.cli.fleet.cards.overview import read_cards

    with connected(settings) as api:
        return read_cards(api, agents_namespace(api, settings), now)
