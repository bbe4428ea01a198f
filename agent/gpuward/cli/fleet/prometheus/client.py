"""A client of Prometheus's query API.

A command gets one from `options.with_prometheus`. It uses only `query` and
`query_range`, which Thanos, Mimir and the like have too. All times are seconds since 1970.
"""

import contextlib
import math
import re
import ssl
from collections.abc import Iterator
from http import HTTPStatus
from pathlib import Path
from typing import Any, NamedTuple, Self
from urllib.parse import urlencode

import msgspec
import requests
import urllib3

from gpuward import __version__
from gpuward.cli.fleet.prometheus.labels import Labels
from gpuward.cli.fleet.prometheus.promql import duration
from gpuward.model.secrets import HIDDEN, Url
from gpuward.util.errors import InputError, UserError
from gpuward.util.text import read_secret
from gpuward.util.tls import TlsFiles

CONNECT_TIMEOUT = 10.0
LONGEST_GET = 2000  # Proxies refuse long URLs, but some that only let you read refuse a POST.
LONGEST_QUOTE = 200  # Of the server's own words, in a message.
# A URL that is pasted from a browser or from another tool may end with one of these.
_PAGE = re.compile(r"(/(graph|query|alerts|targets|api/v1(/query(_range)?)?))?/*$")
_TOO_MUCH = re.compile(r"too many samples|exceeded (the )?max|limit .*exceeded|maxSamples", re.I)


class Sample(NamedTuple):
    """One series at one moment."""

    labels: Labels
    value: float


class Series(NamedTuple):
    """One series over time."""

    labels: Labels
    points: list[tuple[float, float]]  # (time, value), oldest first.


class PrometheusError(UserError):
    """Prometheus gave no answer to a query. The message names the cause."""


class TooManySamplesError(PrometheusError):
    """The query is too large for the server. One for less time or fewer nodes may do."""


class _Row(msgspec.Struct, gc=False):
    metric: Labels
    value: tuple[float, str] | None = None
    values: list[tuple[float, str]] = []


class _Data(msgspec.Struct):
    result: list[_Row] | None


class _Answer(msgspec.Struct, rename="camel"):
    status: str
    data: _Data | None = None
    error_type: str = ""
    error: str = ""
    warnings: list[str] | None = None


class Prometheus:
    """A client of one server. Queries raise PrometheusError, and may come from several threads."""

    def __init__(
        self,
        url: str | None,
        token_file: Path | None = None,
        ca_file: Path | None = None,
        timeout: float = 60.0,
    ) -> None:
        parsed = _read_url(url)
        self.where = _PAGE.sub("", parsed.public, count=1)  # It has no login, so it may be shown.
        self.warnings: list[str] = []  # The server's, once each. Its answers may be incomplete.
        self._timeout = timeout
        self._authorization = _authorization(parsed, token_file)
        self._secrets = [self._authorization.partition(" ")[2]]
        if parsed.password:
            self._secrets.append(parsed.password.reveal())
        if ca_file:
            TlsFiles(ca_file).client_context()  # For its errors, which name the file.
        self._verify = str(ca_file) if ca_file else True
        self._session = requests.Session()
        self._session.headers["User-Agent"] = f"gpuward/{__version__}"
        if self._authorization:
            self._session.auth = self._log_in  # A plain header would lose against ~/.netrc.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._session.close()

    def now(self) -> float:
        """The time by the server's clock, which its samples have too. Ours may differ."""
        for sample in self.instant("vector(time())"):
            return sample.value
        raise self._not_prometheus("it does not tell the time")

    def instant(self, query: str, at: float | None = None) -> list[Sample]:
        """The value of a vector expression at one moment, by default now."""
        rows = self._ask("query", query, {} if at is None else {"time": at})
        return [Sample(row.metric, float(row.value[1])) for row in rows if row.value]

    def range(self, query: str, start: float, end: float, step: float) -> list[Series]:
        """The values of an expression at `start`, and at each step from there to `end`."""
        rows = self._ask("query_range", query, {"start": start, "end": end, "step": step})
        return list(map(_series, rows))

    def samples(self, selector: str, start: float, end: float) -> list[Series]:
        """The samples as they were scraped, from `start` to `end`, both included."""
        # Prometheus 3 leaves out a sample at the very start of a range, and Prometheus 2 does not.
        rows = self._ask("query", f"{selector}[{duration(end - start + 0.001)}]", {"time": end})
        first = round(start, 3)
        found = (
            Series(labels, [point for point in points if point[0] >= first])
            for labels, points in map(_series, rows)
        )
        return [series for series in found if series.points]

    def _log_in(self, request: Any) -> Any:
        request.headers["Authorization"] = self._authorization
        return request

    def _ask(self, route: str, query: str, times: dict[str, float]) -> list[_Row]:
        form = {name: f"{seconds:.3f}" for name, seconds in times.items()}
        form |= {"query": query, "timeout": str(math.ceil(self._timeout))}
        response = self._send(route, form)
        try:
            answer = msgspec.json.decode(response.content, type=_Answer)
        except (msgspec.DecodeError, ValueError):
            raise self._http_error(response) from None
        if answer.status != "success" or answer.data is None:
            raise self._query_error(answer, response)
        for warning in map(self._quote, answer.warnings or ()):
            if warning not in self.warnings:
                self.warnings.append(warning)
        return answer.data.result or []

    def _send(self, route: str, form: dict[str, str]) -> Any:
        is_short = len(urlencode(form)) <= LONGEST_GET
        try:
            return self._session.request(
                "GET" if is_short else "POST",
                f"{self.where}/api/v1/{route}",
                params=form if is_short else None,
                data=None if is_short else form,
                timeout=(min(CONNECT_TIMEOUT, self._timeout), self._timeout),
                verify=self._verify,  # On the session, it would lose against REQUESTS_CA_BUNDLE.
                allow_redirects=False,  # A login goes only where it was meant to.
            )
        except (OSError, urllib3.exceptions.HTTPError) as error:
            raise self._connection_error(error) from None

    def _connection_error(self, error: Exception) -> PrometheusError:
        causes = list(_causes(error))
        root = causes[-1]
        if any(isinstance(cause, urllib3.exceptions.ReadTimeoutError) for cause in causes):
            return self._too_slow()
        if isinstance(error, requests.exceptions.ProxyError):
            cause = "the proxy failed; check HTTPS_PROXY, HTTP_PROXY and NO_PROXY"
        elif isinstance(root, ssl.SSLCertVerificationError):
            cause = f"its certificate is refused ({root.verify_message}); see --prometheus-ca-file"
        elif isinstance(root, ssl.SSLError):
            cause = f"TLS failed ({root.reason}); it may expect http://, or a client's certificate"
        elif isinstance(error, requests.Timeout):
            cause = "the connection timed out; check --prometheus"
        elif isinstance(root, OSError) and root.strerror:
            cause = f"{root.strerror}; check --prometheus"
        else:
            cause = "its answer broke off, or is not HTTP; check --prometheus"
        return PrometheusError(f"cannot reach Prometheus at {self.where}: {cause}")

    def _http_error(self, response: Any) -> PrometheusError:
        """For an answer that is not the API's own, such as a proxy's."""
        status, server = response.status_code, f"Prometheus at {self.where}"
        is_plain = response.headers.get("Content-Type", "text/plain").startswith("text/plain")
        said = self._quote(response.content[:4096].decode(errors="replace")) if is_plain else ""
        what = f"HTTP {status}: {said}" if said and status >= 400 else f"HTTP {status}"
        if status == HTTPStatus.UNAUTHORIZED and not self._authorization:
            return PrometheusError(
                f"{server} wants a login ({what}); "
                "give --prometheus-token-file, or USER:PASSWORD@ in the URL"
            )
        if status == HTTPStatus.UNAUTHORIZED:
            return PrometheusError(f"{server} refused the login ({what})")
        if status == HTTPStatus.FORBIDDEN:
            return PrometheusError(
                f"{server} refused the query ({what}); you need the right to GET and POST "
                "/api/v1/query and /api/v1/query_range"
            )
        if response.is_redirect:
            target = self._quote(re.sub(r"(?<=//)[^/]*@|[?#].*", "", response.headers["Location"]))
            return PrometheusError(
                f"{self.where} redirects to {target}; give Prometheus's own URL, or a login"
            )
        if status >= 500 or status == HTTPStatus.TOO_MANY_REQUESTS:
            return PrometheusError(f"{server} is not ready ({what}); try again")
        if "HTTPS" in said:
            return PrometheusError(f"{server} expects TLS; give an https:// URL")
        return self._not_prometheus(what)

    def _query_error(self, answer: _Answer, response: Any) -> PrometheusError:
        said = self._quote(answer.error)
        if not said or response.status_code in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            return self._http_error(response)
        if _TOO_MUCH.search(answer.error):
            return TooManySamplesError(
                f"the query needs too many samples for Prometheus at {self.where} ({said}); "
                "ask about less time, or raise its --query.max-samples"
            )
        if answer.error_type == "timeout":
            return self._too_slow()
        return PrometheusError(f"Prometheus at {self.where} could not run a query: {said}")

    def _not_prometheus(self, sign: str) -> PrometheusError:
        return PrometheusError(
            f"what answers at {self.where} is not Prometheus ({sign}); check the port and the path"
        )

    def _too_slow(self) -> PrometheusError:
        return PrometheusError(
            f"Prometheus at {self.where} did not answer in time; ask about less time, or raise "
            f"--prometheus-timeout (now {self._timeout:g}s) and its own --query.timeout"
        )

    def _quote(self, said: str) -> str:
        """The server's words, on one short line. A proxy may repeat the login in them."""
        for secret in filter(None, self._secrets):
            said = said.replace(secret, HIDDEN)
        line = " ".join(said.split())
        return line if len(line) <= LONGEST_QUOTE else f"{line[:LONGEST_QUOTE]}..."


def _series(row: _Row) -> Series:
    return Series(row.metric, [(time, float(value)) for time, value in row.values])


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """An error and those behind it. requests wraps urllib3's, which wrap the system's."""
    while error is not None:
        yield error
        wrapped = (part for part in error.args if isinstance(part, BaseException))
        error = error.__cause__ or next(wrapped, None) or error.__context__


def _read_url(text: str | None) -> Url:
    text = (text or "").strip()
    if not text:
        raise InputError(
            "give --prometheus URL, or set GPUWARD_PROMETHEUS; for one in the cluster, use "
            "`kubectl port-forward` and http://localhost:9090"
        )
    with contextlib.suppress(ValueError):  # Its message could quote a password.
        url = Url(text if "://" in text else f"http://{text}")
        # An @ outside the login shows a password with a / ? or #, which was taken for the host.
        if url.scheme in ("http", "https") and url.host and "@" not in url.public:
            url.public = re.sub(r"[?#].*", "", url.public)
            if url.public.isprintable() and " " not in url.public:
                return url
    raise InputError(
        "write --prometheus as http[s]://[USER:PASSWORD@]HOST[:PORT][/PREFIX]; "
        "percent-encode a password"
    )


def _authorization(url: Url, token_file: Path | None) -> str:
    has_login = url.username or url.password
    if token_file is None:
        return url.basic_auth() if has_login else ""
    if has_login:
        raise InputError("give either a login in --prometheus or --prometheus-token-file")
    token = read_secret(token_file, "the token file").strip().removeprefix("Bearer ")
    if not re.fullmatch(r"[!-~]+", token):
        raise InputError(f"{token_file} must hold a bearer token alone, on one line")
    return f"Bearer {token}"
