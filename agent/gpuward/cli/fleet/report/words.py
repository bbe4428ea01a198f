"""Times and amounts, as the report writes them."""

import time

from gpuward.cli.fleet.spans import DAY, HOUR

UNKNOWN = "unknown"


def moment(at: float) -> str:
    """In UTC, so that a report reads the same wherever it is sent."""
    return time.strftime("%Y-%m-%d %H:%M", time.gmtime(at))


def length(seconds: float | None) -> str:
    """Such as `45s`, `12m`, `3h 20m` or `2d 4h`."""
    if seconds is None:
        return UNKNOWN
    if round(seconds) < 120:
        return f"{seconds:.0f}s"
    if round(seconds / 60) < 60:
        return f"{seconds / 60:.0f}m"
    if round(seconds / 60) < 2 * DAY / 60:
        return "{}h {}m".format(*divmod(round(seconds / 60), 60)).removesuffix(" 0m")
    return "{}d {}h".format(*divmod(round(seconds / HOUR), 24)).removesuffix(" 0h")


def amount(value: float | None) -> str:
    """With few digits, and yet 0 only for nothing at all."""
    if value is None:
        return UNKNOWN
    if value >= 100:
        return f"{value:,.0f}"
    if value >= 1 or not value:
        return f"{value:.1f}".removesuffix(".0")
    return f"{value:.2g}" if value >= 0.001 else "<0.001"
