"""A point in time, on both of the machine's clocks."""

from typing import NamedTuple


class Moment(NamedTuple):
    """Durations are measured in `uptime`, which never jumps. `wall`, Unix time, dates things."""

    uptime: float
    wall: float
