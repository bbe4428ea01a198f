"""ctypes views of the structs in state.h, so that their layout is written down only once."""

import ctypes
import re
from enum import IntEnum
from pathlib import Path
from typing import Any

ABSENT = -(2**63)  # As a reading: the device does not support it.


class Fault(IntEnum):
    """A way for a simulated device to misbehave, in every call that is made on it."""

    NONE = 0
    LOST = 1  # NVML says so. ROCm SMI says "not supported".
    HANG = 2  # Blocks until the fault is lifted.
    CRASH = 3  # SIGSEGV.
    ERROR = 4  # NVML's "unknown error"; ROCm SMI's "no permission".
    EXIT = 5  # Ends the process with no POSIX signal.


def _parse(header: str) -> dict[str, Any]:
    types: dict[str, Any] = {"char": ctypes.c_char, "int64_t": ctypes.c_int64}
    header = re.sub(r"/\*.*?\*/", "", header, flags=re.DOTALL)
    for body, name in re.findall(r"typedef struct \{(.*?)\} (\w+);", header, re.DOTALL):
        members = [
            (member, types[kind] * int(length) if length else types[kind])
            for kind, declarators in re.findall(r"(\w+) ([^;]+);", body)
            for member, length in re.findall(r"(\w+)(?:\[(\d+)\])?", declarators)
        ]
        # With no __dict__, a misspelt member is an error.
        types[name] = type(name, (ctypes.Structure,), {"_fields_": members, "__slots__": ()})
    return types


_TYPES = _parse(Path(__file__).with_name("state.h").read_text())
NodeState, Event = _TYPES["sim_node"], _TYPES["sim_event"]
