"""How fast an error counter rises, over windows of a minute."""

from math import inf, isnan

from gpuward.health.state import RateWindow

WINDOW_SECONDS = 60.0


def advance(
    window: RateWindow | None, previous: float, count: float, now: float
) -> RateWindow | None:
    """A window begins and ends on two readings, so that one odd sample is soon forgotten."""
    if isnan(count) or isnan(previous):
        return None
    if window is None or max(count, previous) < window.first:  # The counter has started again.
        return RateWindow(now, max(count, previous), 0)
    if now - window.began < WINDOW_SECONDS:
        return window
    certain = max(window.first, min(count, previous))
    return RateWindow(now, certain, _rate(window, certain, now))


def per_minute(window: RateWindow, count: float, now: float) -> float:
    return max(_rate(window, count, now), window.previous_rate)


def next_change(window: RateWindow | None, count: float) -> float:
    """When time alone changes the rate of a counter that stays at `count`."""
    if window is None or (count == window.first and not window.previous_rate):
        return inf
    return window.began + WINDOW_SECONDS


def _rate(window: RateWindow, count: float, now: float) -> float:
    return (count - window.first) * WINDOW_SECONDS / max(now - window.began, WINDOW_SECONDS)
