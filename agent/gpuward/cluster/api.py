"""Blocking JSON requests to the API server.

The `kubernetes` client does the credentials and the connections. Its typed methods would load model
classes that cost memory, so we call the generated layer beneath them. That layer is not promised to
stay: pyproject.toml caps the client's version, and tests/cluster/test_api.py fails if it changes.
"""

import contextlib
import json
import random
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import urllib3
from kubernetes import config
from kubernetes.client.api_client import ApiClient
from kubernetes.client.configuration import Configuration
from kubernetes.client.exceptions import ApiException

from gpuward import __version__
from gpuward.cluster import api_failures, credentials
from gpuward.cluster.api_types import CONFLICT, NO_ANSWER, NOT_FOUND, UNAUTHORIZED, ApiError, Json
from gpuward.util.errors import InputError

JSON = "application/json"
CONNECT_TIMEOUT, READ_TIMEOUT = 5.0, 15.0
# A proxy that has dropped a connection can stay silent, and bookmarks come only once a minute. So
# the server is asked to end each watch soon, and one that outlasts that is dead.
WATCH_SECONDS_RANGE = (35, 45)
WATCH_MARGIN = 8.0
PAGE_SIZE = "500"
MOST_CONNECTIONS = 10
LONGEST_RETRY_AFTER = 60
LOGIN_PAUSE = 10.0  # An exec plugin that has failed is not run again sooner: it may ask a person.
_CONNECTION_ERRORS = (ApiException, config.ConfigException, urllib3.exceptions.HTTPError, OSError)


class Api:
    """A client of one API server. A request that fails raises ApiError, and is not retried."""

    def __init__(self, kubeconfig: Path | str | None, context: str | None = None) -> None:
        """With no `kubeconfig` it uses the pod's service account, and never ~/.kube/config."""
        self._kubeconfig, self._context = kubeconfig, context
        self._client = self._connect()

    def _connect(self) -> ApiClient:
        settings = Configuration()
        # Callers try again themselves. A retry here would double the wait on a dead connection.
        settings.retries = urllib3.Retry(0, respect_retry_after_header=False)
        settings.keep_alive = True
        settings.connection_pool_maxsize = MOST_CONNECTIONS
        try:
            login_failure = credentials.load(settings, self._kubeconfig, self._context)
            client = ApiClient(settings)
        except Exception as error:  # Its loader lets parsers' own exceptions through.
            source = f"kubeconfig {self._kubeconfig}" if self._kubeconfig else "service account"
            why = credentials.without_contents(error)
            raise InputError(f"cannot use the {source}: {why}") from None
        self._login_failure, self._connected_at = login_failure, time.monotonic()
        self._server = str(settings.host).rpartition("://")[2].rpartition("@")[2]
        client.user_agent = f"gpuward/{__version__}"
        return client

    def get(self, path: str, query: dict[str, str] | None = None) -> Json:
        return self._call("GET", path, query=query)

    def list(
        self, path: str, query: dict[str, str] | None = None, page_size: int | None = None
    ) -> Iterator[Json]:
        """Each page is asked for only when its first item is."""
        query = {**(query or {}), "limit": str(page_size or PAGE_SIZE)}
        while True:
            page = self.get(path, query)
            if not page.keys() >= {"items", "metadata"}:
                raise self._not_kubernetes("is no list")
            yield from page["items"] or []
            if not page["metadata"].get("continue"):
                return
            query.pop("resourceVersion", None)  # The first page has fixed it.
            query["continue"] = page["metadata"]["continue"]

    def patch(self, path: str, body: Json | Sequence[Json], kind: str) -> Json:
        return self._call("PATCH", path, body, kind)

    def create(self, path: str, body: Json) -> Json:
        return self._call("POST", path, body)

    def create_in(self, namespace: str, path: str, body: Json) -> Json:
        """As `create`, but first tries to create the namespace if that is missing."""
        try:
            return self.create(path, body)
        except ApiError as error:
            if error.status != NOT_FOUND:
                raise
        with contextlib.suppress(ApiError):
            self.create("/api/v1/namespaces", {"metadata": {"name": namespace}})
        return self.create(path, body)

    def delete(self, path: str, thing: Json) -> None:
        """Deletes that very object, and not another that has taken its name since."""
        name, uid = thing["metadata"]["name"], thing["metadata"]["uid"]
        try:
            self._call("DELETE", f"{path}/{name}", {"preconditions": {"uid": uid}})
        except ApiError as error:
            if error.status not in (NOT_FOUND, CONFLICT):
                raise

    def watch(self, path: str, query: dict[str, str], version: str) -> Iterator[bytes]:
        """Yields an empty line once the server has accepted, and then one line for each event."""
        seconds = random.randint(*WATCH_SECONDS_RANGE)
        query = {**query, "watch": "true", "resourceVersion": version}
        query |= {"allowWatchBookmarks": "true", "timeoutSeconds": str(seconds)}
        with self._as_api_errors():
            stream = self._send("GET", path, None, JSON, query, seconds + WATCH_MARGIN).response
            with contextlib.closing(stream):
                yield b""
                yield from stream
            stream.release_conn()

    def _call(
        self,
        method: str,
        path: str,
        body: Json | Sequence[Json] | None = None,
        kind: str = JSON,
        query: dict[str, str] | None = None,
    ) -> Json:
        with self._as_api_errors():
            answer: Json = json.loads(
                self._send(method, path, body, kind, query, READ_TIMEOUT).read()
            )
        if not isinstance(answer, dict):
            raise self._not_kubernetes("is no object")
        return answer

    def _not_kubernetes(self, how: str) -> ApiError:
        text = f"the answer from {self._server} {how}, so that may not be an API server"
        return ApiError(NO_ANSWER, text)

    def _send(
        self,
        method: str,
        path: str,
        body: Json | Sequence[Json] | None,
        kind: str,
        query: dict[str, str] | None,
        read_timeout: float,
    ) -> Any:
        if self._login_failure and time.monotonic() > self._connected_at + LOGIN_PAUSE:
            self._reload_credentials()
        if self._login_failure:
            raise ApiError(UNAUTHORIZED, self._login_failure)
        request = self._client.param_serialize(
            method,
            path,
            query_params=[*(query or {}).items()],
            header_params={"Accept": JSON, "Content-Type": kind},
            body=body,
            auth_settings=["BearerToken"],
        )
        response = self._client.call_api(*request, _request_timeout=(CONNECT_TIMEOUT, read_timeout))
        if response.status < 300:
            return response
        right = api_failures.right_for(method, path, is_watch="watch" in (query or {}))
        said = response.read()
        message = api_failures.refusal(self._server, response.status, said, right)
        if response.status == UNAUTHORIZED:
            self._reload_credentials()
        wait = response.headers.get("Retry-After", "")
        seconds = min(int(wait), LONGEST_RETRY_AFTER) if wait.isdigit() else 0
        raise ApiError(response.status, message, seconds, api_failures.causes(said))

    def _reload_credentials(self) -> None:
        """The client would go on with a rotated token for up to a minute."""
        try:
            self._client = self._connect()
        except InputError as error:
            raise ApiError(UNAUTHORIZED, str(error)) from None

    @contextlib.contextmanager
    def _as_api_errors(self) -> Iterator[None]:
        try:
            yield
        except _CONNECTION_ERRORS as error:
            self._client.rest_client.close()  # The idle connections are probably dead as well.
            raise ApiError(NO_ANSWER, api_failures.no_answer(self._server, error)) from None
        except ValueError:
            raise self._not_kubernetes("is not JSON") from None
