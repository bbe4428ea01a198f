"""Blocking JSON calls through the `kubernetes` client, without its model classes."""

import json
from pathlib import Path
from typing import Any

import urllib3
from kubernetes import config
from kubernetes.client.api_client import ApiClient
from kubernetes.client.configuration import Configuration
from kubernetes.client.exceptions import ApiException

from gpuward import __version__
from gpuward.runtime.errors import InputError

Json = dict[str, Any]

MERGE_PATCH = "application/merge-patch+json"
STRATEGIC_PATCH = "application/strategic-merge-patch+json"
TIMEOUTS = (5.0, 15.0)  # To connect, and to read.


class ApiError(Exception):
    """`status` is HTTP's, or 0 if there was no answer."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Api:
    def __init__(self, kubeconfig: Path | None) -> None:
        """Without a kubeconfig, the pod's service account. Never ~/.kube/config."""
        self._kubeconfig = kubeconfig
        self._client = self._connect()

    def _connect(self) -> ApiClient:
        settings = Configuration()
        settings.retries = 1  # For a kept connection that the server has closed.
        try:
            if self._kubeconfig is None:
                config.load_incluster_config(settings)
            else:
                self._kubeconfig.read_bytes()  # The client calls every unreadable file "invalid".
                config.load_kube_config(str(self._kubeconfig), None, settings, False)
            client = ApiClient(settings)
        except Exception as error:  # Its loader lets parsers' own exceptions through.
            source = f"kubeconfig {self._kubeconfig}" if self._kubeconfig else "service account"
            raise InputError(f"cannot use the {source}: {_without_contents(error)}") from None
        client.user_agent = f"gpuward/{__version__}"
        return client

    def get(self, path: str) -> Json:
        return self._call("GET", path)

    def patch(self, path: str, body: Json, kind: str) -> Json:
        return self._call("PATCH", path, body, kind)

    def _call(
        self, method: str, path: str, body: Json | None = None, kind: str = "application/json"
    ) -> Json:
        try:
            request = self._client.param_serialize(
                method,
                path,
                header_params={"Accept": "application/json", "Content-Type": kind},
                body=body,
                auth_settings=["BearerToken"],
            )
            response = self._client.call_api(*request, _request_timeout=TIMEOUTS)
            content = response.read()
        except (
            ApiException,
            config.ConfigException,
            urllib3.exceptions.HTTPError,
            OSError,
        ) as error:
            cause = getattr(error, "reason", None) or error
            raise ApiError(0, f"the API server does not answer: {cause}") from None
        try:
            answer: Json = json.loads(content)
        except ValueError:
            raise ApiError(response.status, f"HTTP {response.status}, and no JSON") from None
        if response.status == 401:
            self._reload_credentials()
        if response.status >= 300:
            raise ApiError(response.status, f"{answer.get('message')} (HTTP {response.status})")
        return answer

    def _reload_credentials(self) -> None:
        """The client would go on with a rotated token for up to a minute."""
        try:
            self._client = self._connect()
        except InputError as error:
            raise ApiError(401, str(error)) from None


def _without_contents(error: Exception) -> str:
    """A YAML error quotes the file, which holds credentials."""
    if isinstance(error, OSError):
        return error.strerror or str(error)
    return (
        str(error) if isinstance(error, config.ConfigException) else "it is not a valid kubeconfig"
    )
