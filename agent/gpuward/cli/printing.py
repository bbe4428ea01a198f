"""Prints a command's result, as text or as JSON, with no character that could drive a terminal."""

import click


def echo_json(result: object) -> None:
    """Print one line of JSON, in ASCII: JSON itself lets some control characters through."""
    import json

    import msgspec

    click.echo(json.dumps(msgspec.to_builtins(result), separators=(",", ":")))


def echo_text(text: str, *, err: bool = False) -> None:
    from gpuward.util.logs import printable

    click.echo("\n".join(map(printable, text.split("\n"))), err=err)


def echo(as_json: bool, result: dict[str, object], text: str) -> None:
    """Print `result` if --json was given, and otherwise `text`."""
    if as_json:
        echo_json(result)
    else:
        echo_text(text)
