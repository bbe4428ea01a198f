"""Readers of single values as people type them. Each raises a ValueError that gives the fix."""

import contextlib
import re
import shlex
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

# After `xid-13: notice` and `--set ...xid-13.action=reset`, "notice" is kept under this key.
BARE = ""
# Durations are parsed here because durationpy refuses `0.5`, `1H` and `5 minutes`, which we take.
SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
NUMBER = r"(?:\d+(?:\.\d*)?|\.\d+)"
SPAN = rf"({NUMBER})\s*(ms|s|m|h|d)\s*"
UNIT_IN_WORDS = r"(?:(m)illi)?(s)ec(?:ond)?s?|(m)in(?:ute)?s?|(h)(?:ou)?rs?|(d)ays?"
_DOMAIN_PART = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
QUALIFIED_NAME = (
    rf"(?:{_DOMAIN_PART}(?:\.{_DOMAIN_PART})*/)?[A-Za-z0-9](?:[-A-Za-z0-9_.]{{0,61}}[A-Za-z0-9])?"
)
DNS_LABEL = r"[a-z0-9](?:[-a-z0-9]{0,61}[a-z0-9])?"
# None is a bare number, which is a count of ports to other tools. Every node would lack that port.
PORT_NAMES = r"[, \t\r\n]*([0-9]*[-A-Za-z_.:/][-A-Za-z0-9_.:/]*([, \t\r\n]+|$))*"
# Taints that Kubernetes, Karpenter or a cloud provider sets.
FOREIGN_TAINTS = (
    r"(?:node|node-role|node\.cloudprovider)\.kubernetes\.io/.*|karpenter\.sh/.*|nvidia\.com/gpu"
)


class Key(NamedTuple):
    """The description of one setting."""

    default: str | None  # As a user would write it.
    read: Callable[[Any], object]  # Turns what the user wrote into the typed value.
    help: str
    nested: bool = False  # If true, `read` may get lists and mappings of text, and not only text.
    secret: bool = False  # Its text is never shown. What `read` makes of it is safe to print.


class PartError(ValueError):
    """A mistake in one part of a nested setting, so that the message can give that part's line."""

    def __init__(self, names: tuple[str, ...], message: str) -> None:
        super().__init__(message)
        self.names = names  # The keys and list positions that lead to the part.


@contextlib.contextmanager
def within(name: str) -> Iterator[None]:
    """Mark any ValueError in the block as being about the part called `name`."""
    try:
        yield
    except ValueError as error:
        below = error.names if isinstance(error, PartError) else ()
        raise PartError((name, *below), str(error)) from None


class Address(NamedTuple):
    """A host and port to listen on."""

    host: str  # Empty for every interface.
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def single(value: object) -> str:
    """The text of one field within a nested setting."""
    if not isinstance(value, str):
        raise ValueError("it is empty" if value is None else "it takes a single value")
    return value.strip()


def text(value: str) -> str:
    if not value.isprintable():
        raise ValueError("it must not hold control characters")
    return value


def path(value: str) -> Path:
    try:
        return Path(text(value)).expanduser()
    except RuntimeError:
        raise ValueError("that user's home folder is unknown") from None


def path_or_none(value: str) -> Path | None:
    return None if value.lower() in ("none", "off") else path(value)


def library(value: str) -> str:
    return value.lower() if value.lower() in ("auto", "none") else str(path(value))


def flag(value: str) -> bool:
    if value.lower() in ("true", "yes", "on", "1"):
        return True
    if value.lower() in ("false", "no", "off", "0"):
        return False
    raise ValueError("write true or false")


def count(value: str) -> int:
    if not re.fullmatch(r"\d{1,9}", value, re.ASCII):
        raise ValueError("write a whole number, 0 or more")
    return int(value)


def percent(value: str) -> float:
    number = value.removesuffix("%").strip()
    if not re.fullmatch(NUMBER, number, re.ASCII) or float(number) > 100:
        raise ValueError("write a percentage from 0 to 100")
    return float(number)


def duration(shortest: str = "0s", longest: str = "365d") -> Callable[[str], float]:
    """Make a reader of durations within these limits, which returns seconds."""
    return partial(_duration, shortest, longest)


def is_duration(key: Key) -> bool:
    return isinstance(key.read, partial) and key.read.func is _duration


def duration_text(seconds: float) -> str:
    """Write a duration in the largest unit that gives a whole number."""
    if seconds == 0:
        return "0s"
    whole_units = (unit for unit in "dhms" if seconds % SECONDS[unit] == 0)
    unit = next(whole_units, "ms" if seconds < 1 else "s")
    return f"{seconds / SECONDS[unit]:.12g}{unit}"


def _duration(shortest: str, longest: str, value: str) -> float:
    # Only the groups of a unit in words are kept, so `5 minutes` becomes `5 m`.
    seconds = _seconds(re.sub(UNIT_IN_WORDS, r"\1\2\3\4\5", value.lower()))
    if not _seconds(shortest) <= seconds <= _seconds(longest):
        raise ValueError(f"it must be from {shortest} to {longest}")
    return seconds


def _seconds(value: str) -> float:
    if re.fullmatch(NUMBER, value, re.ASCII):
        return float(value)
    if len(value) > 40 or not re.fullmatch(f"(?:{SPAN})+", value, re.ASCII):
        raise ValueError("write a duration such as 500ms, 30s or 1m30s")
    return float(sum(float(number) * SECONDS[unit] for number, unit in re.findall(SPAN, value)))


def choice(*options: str) -> Callable[[str], str]:
    """Make a reader that takes any one of the options, in any case."""

    def read(value: str) -> str:
        for option in options:
            if option.lower() == value.lower():
                return option
        raise ValueError(f"write one of {', '.join(options)}")

    return read


def address(value: str) -> Address:
    host, _, port = text(value).rpartition(":")
    if not re.fullmatch(r"\d{1,5}", port, re.ASCII) or int(port) > 65535 or "/" in host:
        raise ValueError("write HOST:PORT, or :PORT for every interface")
    return Address(host.removeprefix("[").removesuffix("]"), int(port))


def dns_label(value: str) -> str:
    if not re.fullmatch(DNS_LABEL, value):
        raise ValueError("write at most 63 lower-case letters, digits and hyphens")
    return value


def taint_key(value: str) -> str:
    if not re.fullmatch(QUALIFIED_NAME, value) or len(value.rpartition("/")[0]) > 253:
        raise ValueError("write a taint's key with no value or effect, such as example.com/broken")
    if re.fullmatch(FOREIGN_TAINTS, value):
        raise ValueError("something else sets that taint, and the agent would remove it")
    return value


def some_of(*options: str) -> Callable[[object], list[str]]:
    """Make a reader that takes a list of the options, or one text with commas between them."""

    def read(given: object) -> list[str]:
        parts = given if isinstance(given, list) else [given]
        if not all(isinstance(part, str) for part in parts):
            raise ValueError(f"write a list of some of {', '.join(options)}")
        return list(map(choice(*options), " ".join(map(str, parts)).replace(",", " ").split()))

    return read


def port_names(given: object) -> list[str]:
    parts = given if isinstance(given, list) else [given]
    if not all(isinstance(part, str) and re.fullmatch(PORT_NAMES, part) for part in parts):
        raise ValueError(
            "write a list of devices, ports or PCI addresses, such as [mlx5_0, mlx5_1/1]"
        )
    return list(dict.fromkeys(" ".join(map(str, parts)).replace(",", " ").split()))


def commands(given: object) -> list[list[str]]:
    """Each command is a list of words, or a line, which is split as a shell would split it."""
    found = []
    for position, one in enumerate(given if isinstance(given, list) else [given]):
        with within(str(position)):
            found.append(command(one))
    return found


def command(given: object) -> list[str]:
    words = shlex.split(given) if isinstance(given, str) else given
    if not (isinstance(words, list) and words and all(isinstance(word, str) for word in words)):
        raise ValueError("write each command as a line, or as a list of words")
    if isinstance(given, str) and set(words) & {"|", "||", "&&", ";", ">", "<"}:
        raise ValueError("commands run with no shell: write sh -c '...' if one is needed")
    return words
