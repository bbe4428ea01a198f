"""Values that hold credentials, and print without them."""

import base64
import re
from collections.abc import Sequence
from urllib.parse import unquote, urlsplit

HIDDEN = "<hidden>"
SHORTEST_HIDDEN_ARGUMENT = 8  # Shorter ones, such as `diag`, are also ordinary words.
_PLAIN_WORD = r"[A-Z]?[a-z/._-]+[:,!]?"  # Such as a program, a flag or a word of a message.
_PATH = r"/[a-z]+(?:/[\w.-]+)*[/:,]?"  # A check's evidence often names the one that it was given.
_SECRET_VALUE = (
    r"(?i)(?:token|secret|passw(?:or)?d|key|auth\w*)[=:\s]+(?:(?:bearer|basic)\s+)?['\"]?([^\s'\"]{3,})"
    r"|://([^\s/@]+)@|(?<!\S)--?[\w-]+=['\"]?([^\s'\"]{8,})"
)


def program_of(command: Sequence[str]) -> str:
    """What may be shown of a command. Its first word may by mistake be a line, or NAME=VALUE."""
    name, is_assignment, _ = command[0].partition(" ")[0].partition("=")
    return f"{name}={HIDDEN}" if is_assignment else name


def without_arguments(output: str, arguments: Sequence[str]) -> str:
    """A command's output, without what may be secret. A usage message may repeat its arguments."""
    for secret in _secrets_in(arguments):
        output = output.replace(secret, HIDDEN)
    return output


def _secrets_in(arguments: Sequence[str]) -> list[str]:
    """Longest first, so that none is left half hidden."""
    found = {word for word in arguments if len(word) >= SHORTEST_HIDDEN_ARGUMENT}
    inner_words = re.findall(r"[^\s'\";]+", " ".join(arguments))  # As in a script for `sh -c`.
    found.update(
        word
        for word in inner_words
        if len(word) >= SHORTEST_HIDDEN_ARGUMENT and not re.fullmatch(_PLAIN_WORD, word)
    )
    found = {word for word in found if not re.fullmatch(_PATH, word)}
    for values in re.findall(_SECRET_VALUE, " ".join(arguments)):
        found.update(filter(None, values))
    return sorted(found, key=len, reverse=True)


class _ComparedByValue:
    """So that settings which are read a second time equal those of the first."""

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash(tuple(vars(self).values()))


class Secret(_ComparedByValue):
    """Text, such as a password, that prints as `<hidden>`."""

    def __init__(self, text: str) -> None:
        self._text = text

    def reveal(self) -> str:
        return self._text

    def __repr__(self) -> str:
        return HIDDEN


class Url(_ComparedByValue):
    """A URL that may hold a user and a password. `public` is the URL without them."""

    def __init__(self, text: str) -> None:
        parts = urlsplit(text)
        self.scheme, self.host, self.port = parts.scheme, parts.hostname or "", parts.port
        self.public = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
        self.username = Secret(unquote(parts.username)) if parts.username else None
        self.password = Secret(unquote(parts.password)) if parts.password else None

    def basic_auth(self) -> str:
        """Its user and password, as the value of an Authorization header."""
        login = ":".join(part.reveal() if part else "" for part in (self.username, self.password))
        return f"Basic {base64.b64encode(login.encode()).decode()}"

    def __repr__(self) -> str:
        has_login = self.username or self.password
        return self.public.replace("://", f"://{HIDDEN}@", 1) if has_login else self.public
