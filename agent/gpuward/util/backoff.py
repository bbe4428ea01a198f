"""Pauses between attempts."""

import random


class Backoff:
    """Growing pauses between retries, with jitter so that a fleet's agents do not retry at once."""

    def __init__(self, first: float, longest: float) -> None:
        self._first = min(first, longest)
        self._longest = longest
        self._ceiling = self._first

    def next_pause(self) -> float:
        pause = self._ceiling * random.uniform(0.5, 1)
        self._ceiling = min(2 * self._ceiling, self._longest)
        return pause

    def reset(self) -> None:
        self._ceiling = self._first
