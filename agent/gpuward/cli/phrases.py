"""Times, counts and lists, as several commands write them."""

from collections.abc import Sequence

from gpuward.model.events import timestamp


def to_the_second(time: float | str) -> str:
    """Such as `2026-03-01T02:30:00Z`, from a Unix time or from a longer timestamp in UTC."""
    text = time if isinstance(time, str) else timestamp(time)
    return f"{text[:19]}Z"


def time_and_age(time: float, now: float) -> str:
    """Such as `2026-03-01T02:30:00Z, 3h ago`."""
    return f"{to_the_second(time)}, {age(now - time)} ago"


def age(seconds: float) -> str:
    """A short duration such as `90s` or `3h`, in the largest unit of which there are two."""
    for unit, length in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * length:
            return f"{seconds // length:.0f}{unit}"
    return f"{max(seconds, 0):.0f}s"


def counted(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number} {noun}s"


def some_of(names: Sequence[str], most: int = 5) -> str:
    """Such as `a, b and 1,200 more`."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
