"""The admin socket's messages, one JSON line each way, and the tool's end of it."""

import contextlib
import os
import shlex
import socket
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

import msgspec
from msgspec import Meta, Struct, field

from gpuward.model.faults import Fault
from gpuward.model.interventions import Intervention, Silence
from gpuward.model.repair import Rung
from gpuward.model.rules import Rule
from gpuward.model.validation import Validation, ValidationStatus
from gpuward.outputs.http.paths import RECORDING
from gpuward.util.errors import InputError, UserError

SOCKET_NAME = "admin.sock"
TIMEOUT = 30
LONGEST_COMMAND = 2**16  # The bytes that asyncio takes in one line.
LONGEST_SILENCE = "90d"
LONGEST_WHY, LONGEST_NAME = 500, 253
LONGEST_DRIVER_TIMEOUT = 120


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

    name: ClassVar[str] = ""  # As it is typed. Only orders need one.

    @property
    def only_reads(self) -> bool:
        """If not, it is an order, which a viewer may not give."""
        return False

    @property
    def longest(self) -> float:
        """The seconds within which the agent answers it."""
        return TIMEOUT

    @property
    def as_typed(self) -> str:
        words = self.name.split()
        if reason := getattr(self, "reason", None):
            words.append(reason)
        if device := getattr(self, "device", None):
            words += ["--device", device]
        if seconds := getattr(self, "seconds", None):
            words += ["--for", f"{seconds:.0f}s"]
        return shlex.join(word[:LONGEST_NAME] for word in words)


class Clear(Command):
    """Clear all faults, or those of one reason or device."""

    name = "clear"
    reason: str | None = None
    device: str | None = None


class Inject(Command):
    """Raise a fault as a drill, for so many seconds."""

    name = "inject"
    reason: str
    seconds: float
    device: str | None = None


class Pause(Command):
    """Close the vendors' libraries, so that a driver can be reset or unloaded."""

    name = "pause"
    by: str = ""
    why: str = ""


class Resume(Command):
    """Open them again."""

    name = "resume"


class Validate(Command):
    """Ask how validation stands. `retry` a failed command now, or validate all `again`."""

    retry: bool = False
    again: bool = False

    @property
    def only_reads(self) -> bool:
        return not (self.retry or self.again)

    @property
    def as_typed(self) -> str:
        return "validate --again" if self.again else "validate"


class Repair(Command):
    """Start the repair ladder, and ask how it stands. A `dry_run` asks only for its plan."""

    up_to: Rung | None = None
    dry_run: bool = False

    @property
    def only_reads(self) -> bool:
        return self.dry_run

    @property
    def longest(self) -> float:
        return 2 * TIMEOUT

    @property
    def as_typed(self) -> str:
        return f"repair --up-to {self.up_to}" if self.up_to else "repair"


class StartSilence(Command):
    """Make one fault, or every one, only a notice on one device or on all."""

    name = "silence"
    seconds: float
    why: str
    by: str = ""
    reason: str | None = None
    device: str | None = None


class ListSilences(Command):
    """Ask for the silences, or for those of one reason or device."""

    reason: str | None = None
    device: str | None = None

    @property
    def only_reads(self) -> bool:
        return True


class EndSilences(ListSilences):
    """End the silences that `ListSilences` would give."""

    name = "silence --end"

    @property
    def only_reads(self) -> bool:
        return False


class StartMaintenance(Command):
    """Take the node out of service."""

    name = "maintenance start"
    why: str
    by: str = ""


class EndMaintenance(Command):
    """Validate the node, and put it back."""

    name = "maintenance end"


class StartLoadTest(Command):
    """Start a load test. This and the next two are answered with the JSON of its `Request`."""

    name = "loadtest"
    device: str | None = None
    duration: Annotated[float, Meta(ge=0.1, le=86400)] | None = None

    @property
    def as_typed(self) -> str:
        return super().as_typed + (f" --duration {self.duration:g}s" if self.duration else "")


class GetLoadTest(Command):
    """Ask how far it has come."""

    id: str

    @property
    def only_reads(self) -> bool:
        return True


class StopLoadTest(Command):
    """Call it off or, with no `id`, whichever is under way."""

    name = "loadtest --stop"
    id: str | None = None


class GetCatalogue(Command):
    """Ask for the overrides and the rules in force, as the JSON of a `SiteCatalogue`."""

    @property
    def only_reads(self) -> bool:
        return True


class SiteCatalogue(Struct):
    """What the agent's settings, with its pool's, add to the fault catalogue."""

    overrides: dict[str, dict[str, Any]]
    rules: list[Rule]  # Their commands have no arguments here, since those may be secret.


class Get(Command):
    """A JSON route, for a caller that has no password for the HTTP port and needs none."""

    path: str
    query: str = ""

    @property
    def only_reads(self) -> bool:
        return self.path != RECORDING  # That has the kernel's lines, which are not for viewers.


class RunTool(Command):
    """Run `doctor` or `report` on the node, with the agent's settings."""

    tool: Literal["doctor", "report"]
    driver_timeout: Annotated[float, Meta(ge=1, le=LONGEST_DRIVER_TIMEOUT)]
    device: str | None = None

    @property
    def longest(self) -> float:
        return 2 * self.driver_timeout + 3 * TIMEOUT

    @property
    def as_typed(self) -> str:
        return f"{self.tool} {super().as_typed}".strip()


# A new command needs its class here, and its case in `AdminCommands.obey`.
Unsigned = (
    Clear
    | Get
    | GetCatalogue
    | Inject
    | Pause
    | Resume
    | Repair
    | Validate
    | StartSilence
    | ListSilences
    | EndSilences
    | StartMaintenance
    | EndMaintenance
    | RunTool
    | StartLoadTest
    | GetLoadTest
    | StopLoadTest
)


class Signed(Command):
    """An order with who gives it and why, which become an event."""

    order: Unsigned
    by: str
    why: str = ""


AnyCommand = Unsigned | Signed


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


def encoded(command: AnyCommand) -> bytes:
    try:
        line = msgspec.json.encode(command) + b"\n"
    except UnicodeEncodeError as error:
        raise InputError(f"{error.object[:64]!a} is not UTF-8") from None
    if len(line) > LONGEST_COMMAND:
        raise InputError("an argument is far too long")
    return line


def decoded(reply: bytes) -> Reply:
    return msgspec.json.decode(reply, type=Reply)


def send(folder: Path, command: AnyCommand, timeout: float = TIMEOUT) -> Reply:
    line = encoded(command)
    try:
        with socket.socket(socket.AF_UNIX) as channel, socket_address(folder) as address:
            channel.settimeout(timeout)
            channel.connect(address)
            channel.sendall(line)
            reply = decoded(channel.makefile("rb").read())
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
            "start one, give its state_dir with --config or --set, or name its --node"
        ) from None
    older = "the running agent is of an older release, without this command: restart it"
    return checked(reply, command, older)


def checked(reply: Reply, command: AnyCommand, if_unknown: str) -> Reply:
    """Raises the reply's error, if it has one. `if_unknown` is for a command that is too new."""
    if reply.error == f"Invalid value {type(command).__name__!r} - at `$.type`":
        raise UserError(if_unknown)
    if reply.error and reply.exit_status == InputError.exit_status:
        raise InputError(reply.error)
    if reply.error:
        raise UserError(reply.error)
    return reply
