"""Reads a moment from an option: a time, or how long ago."""

import contextlib
import re
from datetime import datetime

from gpuward.cli.options import read_duration
from gpuward.util.errors import InputError

EARLIEST = 10**9  # In 2001.


def read_moment(option: str, text: str, now: float) -> float:
    """Unix time. A duration counts back from `now`, and a time with no zone is local."""
    given, moment = text.strip(), None
    if re.fullmatch(r"\d{10}(\.\d+)?", given, re.ASCII):
        moment = float(given)
    elif re.match(r"\d{4}-", given):
        with contextlib.suppress(ValueError, OverflowError, OSError):
            moment = datetime.fromisoformat(re.sub(r" ?UTC$", "Z", given.upper())).timestamp()
    elif not given.replace(".", "").isdigit():  # A bare number could be an hour of the day.
        with contextlib.suppress(InputError):
            ago = given.removesuffix("ago").strip().removeprefix("-")
            in_days = re.sub(r"^(\d{1,3}) ?w(eeks?)?$", lambda n: f"{7 * int(n[1])}d", ago)
            moment = now - read_duration(option, in_days, "0s", "3650d")
    if moment is None or moment < EARLIEST:
        raise InputError(
            f"{option} {text!r}: write a time such as 2026-03-01T02:30Z, "
            "or how long ago, such as 3h"
        )
    return moment
