"""The job of a load test's child, and the messages that it sends."""

from msgspec import Struct

from gpuward.model.load_test import Part, Target

UNFINISHED = "it did not run to its end"


class Job(Struct, frozen=True):
    """What the child is to do."""

    target: Target
    seconds: float
    library: str
    cpus: str = ""  # Those near the device, as sysfs lists them.


class Message(Struct, frozen=True, tag=True):
    """The base of all messages. The JSON of each carries the name of its class."""


class Opened(Message, frozen=True):
    """The device is open, and is the one that was asked for."""

    memory_bytes: int
    sms: int
    shares_host_memory: bool = False


class Progress(Message, frozen=True):
    """What a part has found so far. It replaces the last such message, and is a sign of life."""

    part: Part


class Ended(Message, frozen=True):
    """The child's last word."""

    error: str = ""
    is_wrong_library: bool = False  # It does not go with this driver, though another copy may.


ChildMessage = Opened | Progress | Ended
