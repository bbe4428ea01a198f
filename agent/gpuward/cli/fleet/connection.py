"""Connects a fleet command to the API server."""

import contextlib
import os
from collections.abc import Iterator
from http import HTTPStatus

from gpuward.cli import kubectl
from gpuward.cluster.api import Api
from gpuward.cluster.api_types import ApiError
from gpuward.config import Settings
from gpuward.util.errors import InputError, UserError


@contextlib.contextmanager
def connected(settings: Settings) -> Iterator[Api]:
    """An API client. Within the block, the server's errors become errors for the user."""
    with as_user_errors():
        yield open_api(settings)


def open_api(settings: Settings) -> Api:
    context = kubectl.given().get("context")
    kubeconfig = settings.kubernetes.kubeconfig or os.environ.get("KUBECONFIG") or None
    if kubeconfig is None and (context or not settings.kubernetes.is_in_cluster):
        kubeconfig = "~/.kube/config"
    return Api(kubeconfig, context)


@contextlib.contextmanager
def as_user_errors() -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        if error.status == HTTPStatus.BAD_REQUEST:  # As for a mistyped --selector.
            raise InputError(str(error)) from None
        raise UserError(str(error)) from None
