"""Tells whether a command's program could be started, without running it."""

import contextlib
import os
import shutil
from pathlib import Path

COMMAND_FIX = "Put it where the agent runs, as an executable file, and give its full path."
LONGEST_FIRST_LINE = 256  # The kernel reads no more of a script's.


def obstacle_to(program: str) -> str:
    """Why the program cannot be started, or "" if it can."""
    path = shutil.which(program)
    if path is None:
        return _why_not_found(program)
    try:
        with Path(path).open("rb") as file:
            start = file.read(LONGEST_FIRST_LINE)
    except PermissionError:  # A binary needs only the right to execute it.
        return ""
    if start.startswith(b"\x7fELF"):
        return ""
    if not start.startswith(b"#!"):
        return f"{program} does not begin with a line such as #!/bin/sh"
    first_line = os.fsdecode(start[2:].partition(b"\n")[0])
    if first_line.endswith("\r"):
        return f"{program} has Windows line ends"
    words = first_line.split()
    needed = words[:1]
    if needed and Path(needed[0]).name == "env":
        programs = [word for word in words[1:] if word[0] != "-" and "=" not in word]
        needed += programs[:1]
    for interpreter in needed or ["an interpreter"]:
        if shutil.which(interpreter) is None:
            return f"{program} needs {interpreter}, which is not here"
    return ""


def _why_not_found(program: str) -> str:
    if "/" not in program:
        return f"{program} is not on the PATH"
    with contextlib.suppress(PermissionError):
        if not Path(program).exists():
            return f"there is no {program}"
        if not Path(program).is_file():
            return f"{program} is not a file"
    return f"user {os.geteuid()} may not execute {program}"
