"""The text of a site's command: its placeholders, and what is shown of its name, output and end."""

import signal
from collections.abc import Mapping, Sequence
from pathlib import PurePath

from gpuward.model.secrets import program_of, without_arguments
from gpuward.util.logs import printable

SHOWN_CHARACTERS = 300


def filled_in(command: Sequence[str], values: Mapping[str, str]) -> list[str]:
    """Each placeholder becomes its value, within the word that it stands in."""
    words = list(command)
    for placeholder, value in values.items():
        words = [word.replace(placeholder, value) for word in words]
    return words


def secret_arguments(words: Sequence[str], values: Mapping[str, str]) -> list[str]:
    """All arguments but those that are only a placeholder's value, such as a card's UUID."""
    return [word for word in words[1:] if word not in values.values()]


def shown_name(words: Sequence[str]) -> str:
    return printable(PurePath(program_of(words)).name)


def shown_end(output: bytes, secrets: Sequence[str]) -> str:
    """The end of what a command has printed, on one line and without `secrets`."""
    text = without_arguments(output.decode(errors="replace"), secrets)
    return printable(" ".join(text.split())[-SHOWN_CHARACTERS:])


def shown_first_line(output: bytes, secrets: Sequence[str]) -> str:
    text = without_arguments(output.decode(errors="replace"), secrets).strip()
    return printable(text.partition("\n")[0].rstrip()[:SHOWN_CHARACTERS])


def how_it_ended(status: int, shown_output: str) -> str:
    """Words to follow the command's name."""
    how = f"ended with status {status}"
    if status < 0:
        how = f"was ended by a signal ({signal.strsignal(-status)})"
    return f"{how}: {shown_output}" if shown_output else how


def why_not_started(error: OSError | ValueError) -> str:
    """Words to follow the command's name. A ValueError is for a NUL in an argument."""
    return f"cannot start: {getattr(error, 'strerror', None) or error}"
