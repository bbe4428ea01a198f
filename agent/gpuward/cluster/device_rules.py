"""The requests that list, create and delete our DeviceTaintRules for one node. They all block."""

from typing import TYPE_CHECKING

from gpuward.cluster import dra
from gpuward.cluster.api_types import Json

if TYPE_CHECKING:
    from gpuward.cluster.api import Api


class DeviceRules:
    """The node's rules as they were last listed, with our own changes since."""

    def __init__(self, api: "Api", node_name: str) -> None:
        self._api, self._node_name = api, node_name
        self._by_name: dict[str, Json] | None = None  # None while they are not known.

    @property
    def known(self) -> list[Json]:
        return list((self._by_name or {}).values())

    @property
    def may_exist(self) -> bool:
        return self._by_name != {}

    def forget(self) -> None:
        self._by_name = None

    def assume_none(self) -> None:
        self._by_name = {}

    def read(self, path: str) -> None:
        self._by_name = dra.own_rules(self._api, path, self._node_name)

    def add_missing(self, path: str, wanted: dict[str, Json]) -> None:
        if self._by_name is None:
            return
        for name in wanted.keys() - self._by_name.keys():
            self._by_name[name] = self._api.create(path, wanted[name])

    def delete_unwanted(self, path: str, wanted: dict[str, Json]) -> None:
        if self._by_name is None:
            return
        for name in self._by_name.keys() - wanted.keys():
            self._api.delete(path, self._by_name[name])
            del self._by_name[name]
