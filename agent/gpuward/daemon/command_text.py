"""The text of a site's command: its placeholders, and what may be shown of its name and output."""

import os
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import IO

from gpuward.model.secrets import program_of, without_arguments
from gpuward.util.logs import printable

READ_BYTES, SHOWN_CHARACTERS = 2**16, 300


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


def shown_output(output: IO[bytes], secrets: Sequence[str]) -> str:
    """The end of what a command has written to this file, on one line and without `secrets`."""
    start = max(os.fstat(output.fileno()).st_size - READ_BYTES, 0)
    text = os.pread(output.fileno(), READ_BYTES, start).decode(errors="replace")
    return printable(" ".join(without_arguments(text, secrets).split())[-SHOWN_CHARACTERS:])
