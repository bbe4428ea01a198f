"""Lets Prometheus see where `incidents_total` started from.

`increase()` misses whatever a series has counted before its first sample, and an agent often finds
a fault in its first second. So Prometheus's first scrape gets the counts as they were at the start.
Other clients, such as curl, always get the present ones.
"""

from gpuward.outputs.http import Request

# Prometheus sends this, as do the agents and collectors that scrape as it does.
SCRAPERS_HEADER = b"x-prometheus-scrape-timeout-seconds"
# For a Prometheus that first comes later than this, the incidents so far are no news.
LATEST_FIRST_SCRAPE = 600.0
MOST_SCRAPERS = 8


class FirstScrapes:
    """The first round of scrapes. It is over when a scraper comes back, so replicas share it."""

    def __init__(self, now: float) -> None:
        self._until = now + LATEST_FIRST_SCRAPE
        self._scrapers: set[str] = set()

    def includes(self, request: Request, now: float) -> bool:
        """Ask once for each scrape that shows the counts. `now` is the monotonic time."""
        if now >= self._until or not request.header(SCRAPERS_HEADER):
            return False
        address = request.client[0] if request.client else ""
        if address in self._scrapers or len(self._scrapers) >= MOST_SCRAPERS:
            self._until = now
            return False
        self._scrapers.add(address)
        return True
