"""The options of `gpuward fleet cards`, and its exit status."""

import gc
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING

import click

from gpuward.cli.options import with_json, with_settings
from gpuward.cli.printing import echo, echo_json

if TYPE_CHECKING:
    from gpuward.cluster.api import Api


@click.command()
@click.argument("card", required=False)
@click.option(
    "--forget",
    is_flag=True,
    help="Delete CARD's records, once it has gone back to its vendor. This clears no fault.",
)
@with_json
@with_settings
def cards(
    card: str | None,
    forget: bool,
    as_json: bool,
    config_file: Path | None,
    assignments: tuple[str, ...],
) -> None:
    """List the cards that have failed, and those to return.

    It also names the nodes in which different cards keep failing. With CARD, a UUID or a serial
    number, it shows that card's incidents. Exits with 1 if a card is to be returned or a node is
    suspect, and otherwise with 0.
    """
    gc.disable()  # As in `fleet status`.
    from gpuward import config
    from gpuward.cli import layout
    from gpuward.cli.client.api_server import agents_namespace, connected
    from gpuward.cli.fleet.cards.overview import read_cards
    from gpuward.cli.fleet.cards.rendering import card_lines, overview_lines

    if card is not None and not card.strip():
        raise click.UsageError("CARD is empty: give a UUID or a serial number")
    if forget and card is None:
        raise click.UsageError("--forget needs a card's UUID or serial number")
    settings = config.load(config_file, assignments)
    with connected(settings) as api:
        namespace, now = agents_namespace(api, settings), time.time()
        if forget and card:
            _forget(api, namespace, card, as_json=as_json)
            return
        overview = read_cards(api, namespace, now)
    if card:
        overview = overview.only(card)
    console = layout.open_console()
    if as_json:
        echo_json(overview)
    elif card:
        layout.show(console, card_lines(overview, card, console.width))
    else:
        layout.show(console, overview_lines(overview, namespace, now, console.width))
    if overview.to_return or overview.suspect_nodes:
        sys.exit(1)


def _forget(api: "Api", namespace: str, card: str, *, as_json: bool) -> None:
    from gpuward.cli.fleet.cards.overview import is_named, read_records
    from gpuward.cli.phrases import counted
    from gpuward.cluster import names
    from gpuward.util.errors import InputError

    stored = read_records(api, namespace)
    records = [one.record for one in stored if one.record and is_named(one.record, card)]
    if not records:
        raise InputError(f"namespace {namespace} has no record of a card {card!r}")
    if len(uuids := sorted({record.uuid for record in records})) > 1:
        raise InputError(f"several cards have the serial {card!r}: write {' or '.join(uuids)}")
    for one in stored:
        if one.record in records:
            api.delete(names.leases_path(namespace), one.lease)
    writers = sorted(record.writer for record in records)
    text = f"Deleted {counted(len(records), 'record')} of {uuids[0]}, by {', '.join(writers)}."
    echo(as_json, {"uuid": uuids[0], "writers": writers}, text)
