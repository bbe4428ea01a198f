"""From vendors' units to base units, as (multiplier, divisor): dividing keeps decimals exact."""

Scale = tuple[float, float]

SAME: Scale = (1, 1)
PERCENT: Scale = (1, 100)
MILLI: Scale = (1, 1e3)
MICRO: Scale = (1, 1e6)
NANO: Scale = (1, 1e9)
MEGA: Scale = (1e6, 1)
KIBI: Scale = (2**10, 1)
MEBI: Scale = (2**20, 1)
