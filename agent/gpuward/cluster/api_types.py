"""The API's errors and terms, apart from `api` so that naming them does not import the client."""

import random
from typing import Any

Json = dict[str, Any]

MERGE_PATCH = "application/merge-patch+json"
STRATEGIC_PATCH = "application/strategic-merge-patch+json"
FORBIDDEN, NOT_FOUND, CONFLICT, GONE, TIMEOUT = 403, 404, 409, 410, 504
TOO_MANY_REQUESTS = 429


class ApiError(Exception):
    """`status` is HTTP's, or 0 if there was no answer."""

    def __init__(self, status: int, message: str, retry_after: float = 0) -> None:
        super().__init__(message)
        self.status, self.retry_after = status, retry_after


class Backoff:
    """Jittered, so that a thousand agents do not come back at once."""

    FIRST, LONGEST = 0.2, 10.0

    def __init__(self) -> None:
        self._ceiling = self.FIRST

    def after(self, error: ApiError) -> float:
        pause = error.retry_after + self._ceiling * random.uniform(0.5, 1)
        self._ceiling = min(self._ceiling * 2, self.LONGEST)
        return pause

    def reset(self) -> None:
        self._ceiling = self.FIRST
