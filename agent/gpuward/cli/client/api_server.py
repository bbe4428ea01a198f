"""Connects to the API server, for the fleet commands and for `--node`."""

import contextlib
import os
from collections.abc import Iterator
from http import HTTPStatus
from pathlib import Path

from gpuward.cli import kubectl
from gpuward.cli.client.api_objects import DEFAULT_NAMESPACE
from gpuward.cluster import names, writer
from gpuward.cluster.api import Api
from gpuward.cluster.api_types import FORBIDDEN, UNAUTHORIZED, ApiError
from gpuward.config import Settings
from gpuward.util.errors import InputError, UserError

USUAL_KUBECONFIG = "~/.kube/config"
NODES_IN_A_PAGE = 100  # The first Node usually settles it.


@contextlib.contextmanager
def connected(settings: Settings) -> Iterator[Api]:
    """An API client. Within the block, the server's errors become errors for the user."""
    with as_user_errors():
        yield open_api(settings)


def open_api(settings: Settings) -> Api:
    context = kubectl.given().get("context")
    kubeconfig = settings.kubernetes.kubeconfig or os.environ.get("KUBECONFIG") or None
    if kubeconfig is None and (context or not settings.kubernetes.is_in_cluster):
        kubeconfig = USUAL_KUBECONFIG
        if not Path(kubeconfig).expanduser().exists():
            raise InputError(
                f"there is no kubeconfig at {kubeconfig}: give --kubeconfig, or set $KUBECONFIG"
            )
    return Api(kubeconfig, context)


def chosen_namespace(settings: Settings) -> str | None:
    """None for the default, which is only a guess: each Node says which its agent uses."""
    namespace = settings.kubernetes.namespace
    return namespace if "namespace" in kubectl.given() or namespace != DEFAULT_NAMESPACE else None


def agents_namespace(api: Api, settings: Settings) -> str:
    """The chosen one, or else the default, unless the Nodes show that no agent uses that."""
    if chosen := chosen_namespace(settings):
        return chosen
    found: set[str] = set()
    for node in api.list(names.NODES_PATH, {"labelSelector": names.HEALTH_LABEL}, NODES_IN_A_PAGE):
        found.add(writer.namespace_of(node) or DEFAULT_NAMESPACE)
        if DEFAULT_NAMESPACE in found:
            return DEFAULT_NAMESPACE
    if len(found) > 1:
        raise InputError(
            f"the agents use several namespaces: give -n {' or -n '.join(sorted(found))}"
        )
    return found.pop() if found else DEFAULT_NAMESPACE


@contextlib.contextmanager
def as_user_errors() -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        if error.status == HTTPStatus.BAD_REQUEST:  # As for a mistyped --selector.
            raise InputError(str(error)) from None
        raise UserError(f"{error}{_advice(error)}") from None


def _advice(error: ApiError) -> str:
    is_anonymous = error.status == FORBIDDEN and '"system:anonymous"' in str(error)
    if is_anonymous or error.status == UNAUTHORIZED:
        return "; log in to the cluster again, or check the kubeconfig's user"
    if error.status == FORBIDDEN and "cannot " in str(error):  # And not an admission policy's.
        return "; ask for that right, or for a role in docs/workstation.md that has it"
    return ""
