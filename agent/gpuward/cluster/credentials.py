"""Loads the server's address and the credentials, from a kubeconfig or the pod's account."""

import contextlib
import logging
from collections.abc import Iterator
from pathlib import Path

from kubernetes import config
from kubernetes.client.configuration import Configuration

from gpuward.cluster.api_failures import one_line


def load(settings: Configuration, kubeconfig: Path | str | None, context: str | None) -> str:
    """Returns why the kubeconfig's exec plugin has given no credentials, or else ""."""
    if kubeconfig is None:
        config.load_incluster_config(settings)
        return ""
    # The client calls an absent file "invalid", so get the real error first.
    files = [Path(name).expanduser() for name in str(kubeconfig).split(":") if name]
    if len(files) == 1 or (files and not any(file.exists() for file in files)):
        files[0].read_bytes()
    with _loaders_complaints() as complaints:
        config.load_kube_config(str(kubeconfig), context, settings, False)
    if not complaints:
        return ""
    why = one_line(complaints[0]).removeprefix("exec: ")
    if "'NoneType'" in why:  # On a terminal the client trips over the output that it has not kept.
        why = "it has printed why"
    return f"cannot log in: the exec plugin of the kubeconfig {kubeconfig} has failed: {why}"


@contextlib.contextmanager
def _loaders_complaints() -> Iterator[list[str]]:
    """The loader only logs that a plugin has failed, and would go on as an anonymous user."""
    complaints: list[str] = []

    def is_anothers(record: logging.LogRecord) -> bool:
        if record.module != "kube_config" or record.levelno < logging.ERROR:
            return True
        complaints.append(record.getMessage())
        return False

    # With no handler, `logging.error` would install one for good.
    root, placeholder = logging.getLogger(), logging.NullHandler()
    root.addFilter(is_anothers)
    root.addHandler(placeholder)
    try:
        yield complaints
    finally:
        root.removeHandler(placeholder)
        root.removeFilter(is_anothers)


def without_contents(error: Exception) -> str:
    """The error's message, unless that may quote the file, which holds credentials."""
    if isinstance(error, OSError):
        return error.strerror or str(error)
    if isinstance(error, config.ConfigException):
        return one_line(str(error))
    return "it is not a valid kubeconfig"
