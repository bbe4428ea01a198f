"""Pauses between attempts."""

import random


class Backoff:
    """Each pause is twice the last, with jitter, so that a fleet does not come back at once."""

    def __init__(self, first: float, longest: float) -> None:
        self._first, self._longest = min(first, longest), longest
        self._ceiling = self._first

    def next_pause(self) -> float:
        pause = self._ceiling * random.uniform(0.5, 1)
        self._ceiling = min(2 * self._ceiling, self._longest)
        return pause

    def reset(self) -> None:
        self._ceiling = self._first
