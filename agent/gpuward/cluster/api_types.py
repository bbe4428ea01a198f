"""The API's types and status codes. Unlike `api`, importing this does not import the client."""

from typing import Any

from gpuward.util.backoff import Backoff

Json = dict[str, Any]

MERGE_PATCH = "application/merge-patch+json"
APPLY_PATCH = "application/apply-patch+yaml"
JSON_PATCH = "application/json-patch+json"
STRATEGIC_PATCH = "application/strategic-merge-patch+json"

NO_ANSWER = 0  # In place of an HTTP status, where there was no answer that could be used.
UNAUTHORIZED = 401
FORBIDDEN = 403
NOT_FOUND = 404
CONFLICT = 409
GONE = 410
TOO_MANY_REQUESTS = 429
TIMEOUT = 504


class ApiError(Exception):
    """A request to the API server that has failed."""

    def __init__(
        self, status: int, message: str, retry_after: float = 0, causes: Json | None = None
    ) -> None:
        super().__init__(message)
        self.status = status  # HTTP's, or NO_ANSWER.
        self.retry_after = retry_after  # The seconds that the server asks us to wait first.
        self.causes = causes or {}  # The server's further messages, each by its reason.

    @property
    def affects_every_request(self) -> bool:
        return self.status in (NO_ANSWER, UNAUTHORIZED)

    @property
    def is_temporary(self) -> bool:
        return self.affects_every_request or self.status == TOO_MANY_REQUESTS or self.status >= 500


def api_backoff() -> Backoff:
    """The pauses between failed requests. Wait the error's `retry_after` on top of each."""
    return Backoff(first=0.2, longest=10.0)
