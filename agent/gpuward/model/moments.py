"""A point in time, on both of the machine's clocks."""

from typing import NamedTuple


class Moment(NamedTuple):
    """One instant, as read from two clocks."""

    uptime: float  # It never jumps, so durations are measured in it.
    wall: float  # Unix time, for dates.
