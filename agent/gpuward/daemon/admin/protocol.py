"""The admin socket's messages, one JSON line each way, and the tool's end of it."""

import contextlib
import os
import socket
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct, field

from gpuward.model.faults import Fault
from gpuward.model.interventions import Intervention, Silence
from gpuward.model.rules import Rule
from gpuward.model.validation import Validation, ValidationStatus
from gpuward.util.errors import InputError, UserError

SOCKET_NAME = "admin.sock"
TIMEOUT = 30
LONGEST_COMMAND = 2**16  # The bytes that asyncio takes in one line.
LONGEST_SILENCE = "90d"
LONGEST_WHY, LONGEST_NAME = 500, 253


def checked_why(text: str) -> str:
    """An operator's reason, on one line. Raises InputError."""
    words = " ".join(text.split())
    if not words:
        raise InputError("--why is empty: say why, for whoever is on call next")
    if len(words) > LONGEST_WHY:
        raise InputError(f"--why has {len(words)} characters, and may have {LONGEST_WHY}")
    return words


class Command(Struct, tag=True):
    """A request to the running agent. Its JSON names its class."""


class Clear(Command):
    """Clear all faults, or those of one reason or device."""

    reason: str | None = None
    device: str | None = None


class Inject(Command):
    """Raise a fault as a drill, for so many seconds."""

    reason: str
    seconds: float
    device: str | None = None


class Pause(Command):
    """Close the vendors' libraries, so that a driver can be reset or unloaded."""

    by: str = ""


class Resume(Command):
    """Open them again."""


class Validate(Command):
    """Ask how validation stands. `retry` a failed command now, or validate all `again`."""

    retry: bool = False
    again: bool = False


class StartSilence(Command):
    """Make one fault, or every one, only a notice on one device or on all."""

    seconds: float
    why: str
    by: str = ""
    reason: str | None = None
    device: str | None = None


class ListSilences(Command):
    """Ask for the silences, or for those of one reason or device."""

    reason: str | None = None
    device: str | None = None


class EndSilences(ListSilences):
    """End the silences that `ListSilences` would give."""


class StartMaintenance(Command):
    """Take the node out of service."""

    why: str
    by: str = ""


class EndMaintenance(Command):
    """Validate the node, and put it back."""


class GetCatalogue(Command):
    """Ask for the overrides and the rules in force, as the JSON of a `SiteCatalogue`."""


class SiteCatalogue(Struct):
    """What the agent's settings, with its pool's, add to the fault catalogue."""

    overrides: dict[str, dict[str, Any]]
    rules: list[Rule]  # Their commands have no arguments here, since those may be secret.


class Get(Command):
    """A JSON route, for a caller that has no password for the HTTP port and needs none."""

    path: str
    query: str = ""


AnyCommand = (
    Clear
    | Get
    | GetCatalogue
    | Inject
    | Pause
    | Resume
    | Validate
    | StartSilence
    | ListSilences
    | EndSilences
    | StartMaintenance
    | EndMaintenance
)


class Reply(Struct):
    """The answer to any command. With an `error`, the rest is empty.

    Keep its JSON as it is: between an upgrade and a restart, tool and agent are of two releases.
    """

    text: str = field(default="", name="body")  # The JSON that a `Get` asked for.
    record: Validation = field(default=Validation(), name="validation")
    faults: list[Fault] = []
    given_up: str = ""  # What validation was waiting for, until a `clear` told it not to.
    error: str | None = None
    exit_status: int = 0
    silences: list[Silence] = []  # Those that were started, listed or ended, or are in force.
    maintenance: Intervention | None = None  # The one that was started or ended.
    warning: str = ""

    @property
    def body(self) -> bytes:
        return self.text.encode()

    @property
    def validation(self) -> ValidationStatus:
        return self.record.status


def address_through(folder_fd: int) -> str:
    """A Unix socket's path may have only 108 bytes, so the folder is named by a descriptor."""
    return f"/proc/self/fd/{folder_fd}/{SOCKET_NAME}"


@contextlib.contextmanager
def socket_address(folder: Path) -> Iterator[str]:
    fd = os.open(folder, os.O_PATH | os.O_DIRECTORY)
    try:
        yield address_through(fd)
    finally:
        os.close(fd)


def is_listening(folder: Path) -> bool:
    """Also true if we may not ask, so that `send` can say why."""
    try:
        with socket.socket(socket.AF_UNIX) as channel, socket_address(folder) as address:
            channel.setblocking(False)  # A stuck agent's backlog may be full.
            channel.connect(address)
    except OSError as error:
        return isinstance(error, PermissionError | BlockingIOError)
    return True


def _encoded(command: AnyCommand) -> bytes:
    try:
        line = msgspec.json.encode(command) + b"\n"
    except UnicodeEncodeError as error:
        raise InputError(f"{error.object[:64]!a} is not UTF-8") from None
    if len(line) > LONGEST_COMMAND:
        raise InputError("an argument is far too long")
    return line


def send(folder: Path, command: AnyCommand, timeout: float = TIMEOUT) -> Reply:
    line = _encoded(command)
    try:
        with socket.socket(socket.AF_UNIX) as channel, socket_address(folder) as address:
            channel.settimeout(timeout)
            channel.connect(address)
            channel.sendall(line)
            reply = msgspec.json.decode(channel.makefile("rb").read(), type=Reply)
    except PermissionError:
        raise UserError(
            f"no permission to use {folder / SOCKET_NAME}: run as the agent's user"
        ) from None
    except TimeoutError:
        raise UserError(
            f"the agent at {folder / SOCKET_NAME} did not answer in {timeout:g} s: restart it"
        ) from None
    except (OSError, msgspec.DecodeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise UserError(
            f"no agent answers at {folder / SOCKET_NAME} ({cause}): "
            "start one, or give its state_dir with --config or --set"
        ) from None
    if reply.error == f"Invalid value {type(command).__name__!r} - at `$.type`":
        raise UserError(
            "the running agent is of an older release, without this command: restart it"
        )
    if reply.error and reply.exit_status == InputError.exit_status:
        raise InputError(reply.error)
    if reply.error:
        raise UserError(reply.error)
    return reply
