"""Says in one line why a request to the API server has failed. No I/O."""

import contextlib
import json
import re
import socket
import ssl
from collections.abc import Iterator

from urllib3 import exceptions

from gpuward.cluster.api_types import FORBIDDEN, UNAUTHORIZED

LONGEST_QUOTE = 500
_RESOURCE_PATH = re.compile(
    r"/(?:api|apis/[^/]+)/[^/]+(?:/namespaces/(?P<namespace>[^/]+))?"
    r"/(?P<resource>[^/?]+)(?:/(?P<name>[^/?]+)(?P<part>/[^/?]+)?)?(?:\?.*)?"
)


def one_line(text: str) -> str:
    return " ".join(text.split())[:LONGEST_QUOTE]


def right_for(method: str, path: str, *, is_watch: bool = False) -> str:
    """What RBAC must allow for a request, as in "list pods in namespace ml"."""
    match = _RESOURCE_PATH.fullmatch(path)
    if match is None:
        return f"{method.lower()} {path}"
    reading = "get" if match["name"] else "watch" if is_watch else "list"
    verb = {"GET": reading, "POST": "create"}.get(method, method.lower())
    where = f" in namespace {match['namespace']}" if match["namespace"] else ""
    return f"{verb} {match['resource']}{match['part'] or ''}{where}"


def refusal(server: str, status: int, body: bytes, right: str) -> str:
    """Of an answer with an error's status. It may come from a proxy, and be a whole web page."""
    said = re.sub(r"<[^>]*>", " ", body[: 20 * LONGEST_QUOTE].decode(errors="replace"))
    is_from_kubernetes = False
    with contextlib.suppress(ValueError, LookupError, TypeError):
        said, is_from_kubernetes = str(json.loads(body)["message"]), True
    said = one_line(said) if is_from_kubernetes else one_line(said)[: LONGEST_QUOTE // 4]
    if status == UNAUTHORIZED:
        said = f"the API server at {server} does not accept the credentials"
    elif status == FORBIDDEN and not is_from_kubernetes:  # Its own words name the right.
        said = f"the server at {server} forbids you to {right}: {said or 'it gives no reason'}"
    elif not is_from_kubernetes:
        said = f"the server at {server} could not {right}: {said or 'it gives no reason'}"
    return f"{said} (HTTP {status})"


def causes(body: bytes) -> dict[str, str]:
    """The details of a refusal, by their reason. Only these name the budget that keeps a pod."""
    try:
        listed = json.loads(body)["details"]["causes"]
        return {str(cause["reason"]): one_line(str(cause["message"])) for cause in listed}
    except (ValueError, LookupError, TypeError):
        return {}


def no_answer(server: str, error: BaseException) -> str:
    """The client's own text differs in each attempt, and has the cause at its far end."""
    causes = list(_chain(error))
    for cause in causes:
        if isinstance(cause, ssl.SSLCertVerificationError):
            return (
                f"the TLS certificate of the API server at {server} is not trusted: "
                f"{cause.verify_message.rstrip('.')}"
            )
        if isinstance(cause, ssl.SSLError) and not isinstance(cause, ssl.SSLEOFError):
            why = (getattr(cause, "reason", None) or str(cause)).lower().replace("_", " ")
            return f"TLS with the API server at {server} has failed: {one_line(why)}"
    is_proxy = any(isinstance(cause, exceptions.ProxyError) for cause in causes)
    way = " through the proxy" if is_proxy else ""
    return f"the API server at {server} does not answer{way}: {_why_not(causes)}"


def _why_not(causes: list[BaseException]) -> str:
    for cause in reversed(causes):
        if isinstance(cause, socket.gaierror):
            return "its name cannot be resolved"
        if isinstance(cause, TimeoutError | exceptions.ReadTimeoutError):
            is_connecting = any(isinstance(one, exceptions.ConnectTimeoutError) for one in causes)
            return "the connection timed out" if is_connecting else "the request timed out"
        if isinstance(cause, OSError) and cause.strerror:
            return cause.strerror.lower()
        if isinstance(cause, exceptions.ResponseError) and "redirect" in str(cause):
            return "the request is redirected, as to a proxy's login page"
    return one_line(str(causes[-1]))


def _chain(error: BaseException) -> Iterator[BaseException]:
    """The error, and then each that it wraps. urllib3 has several ways of wrapping one."""
    seen: list[BaseException] = []
    current: BaseException | None = error
    while current is not None and current not in seen:
        yield current
        seen.append(current)
        inner = (getattr(current, "reason", None), *current.args, current.__cause__)
        current = next((one for one in inner if isinstance(one, BaseException)), None)
