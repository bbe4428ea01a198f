"""The parts of the `kubernetes` library that we use, imported without the rest.

Importing any of it would load all of it, with pydantic, websocket-client and oauthlib. So during
the import those modules have stand-ins, which make the real import only when they are used. That
happens when the token of a kubeconfig's OIDC provider has expired.
"""

import contextlib
import importlib
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

__all__ = ["ApiException", "Configuration", "RESTClientObject", "config"]

# Each module, with the classes that the library imports from it by name.
_DEFERRED = {
    "kubernetes.client.api_client": ["ApiClient"],
    "kubernetes.dynamic": [],
    "kubernetes.informer": [],
    "kubernetes.leaderelection": [],
    "kubernetes.stream": [],
    "kubernetes.watch": [],
    "oauthlib": [],
    "oauthlib.oauth2": [],
    "requests_oauthlib": ["OAuth2Session"],
}


class _StandIn(ModuleType):
    """A module that is imported once one of its classes is called, or another name is read."""

    def __init__(self, module: str, classes: list[str]) -> None:
        super().__init__(module)
        for name in classes:
            setattr(self, name, lambda *args, _name=name, **kw: self._real(_name)(*args, **kw))

    def __getattr__(self, name: str) -> Any:
        if sys.modules.get(self.__name__) is self:  # Python's importer looks for `__path__`.
            raise AttributeError(name)
        return self._real(name)

    def _real(self, name: str) -> Any:
        return getattr(importlib.import_module(self.__name__), name)


@contextlib.contextmanager
def _deferring() -> Iterator[None]:
    absent = _DEFERRED.keys() - sys.modules.keys()
    sys.modules.update({module: _StandIn(module, _DEFERRED[module]) for module in absent})
    try:
        yield
    finally:
        for module in absent:
            del sys.modules[module]


with _deferring():
    from kubernetes import client, config
    from kubernetes.client.configuration import Configuration
    from kubernetes.client.exceptions import ApiException
    from kubernetes.client.rest import RESTClientObject

vars(client).pop("ApiClient", None)  # It has cached the stand-in, and will now look it up anew.
