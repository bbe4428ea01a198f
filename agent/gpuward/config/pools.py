"""Reads `pools`: settings that hold only on the Nodes with certain labels."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from msgspec import Struct

from gpuward.config import values

MOST_POOLS = 64
# The settings that can change while the agent runs. All but `_WHOLE_FLEET` can be a pool's.
_POLICY = ("health.", "validation.", "load_test.", "rdma.", "quarantine.", "repair.", "pools")
_FIXED = ("quarantine.keys.",)
_WHOLE_FLEET = ("quarantine.pool_label", "repair.max_nodes", "pools")
LABEL_VALUE = r"(?:[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?"


def is_policy(key: str) -> bool:
    return key.startswith(_POLICY) and not key.startswith(_FIXED)


def is_allowed_in_a_pool(key: str) -> bool:
    return is_policy(key) and key not in _WHOLE_FLEET


class Pool(Struct, frozen=True):
    """One entry of `pools`."""

    name: str
    match: dict[str, str]
    given: dict[str, Any]  # Its `settings`, as they were written.
    # By dotted key, the settings that it changes, each laid over the fleet's. `loader` fills it in.
    changes: dict[str, Any] = {}

    def takes(self, labels: Mapping[str, str]) -> bool:
        return all(labels.get(name) == value for name, value in self.match.items())


def pool_for(pools: Iterable[Pool], labels: Mapping[str, str]) -> Pool | None:
    """The first that takes a Node with these labels."""
    return next((pool for pool in pools if pool.takes(labels)), None)


def unreachable(pools: Sequence[Pool]) -> Iterator[str]:
    """A sentence for each pool whose Nodes all go to an earlier one."""
    for position, pool in enumerate(pools):
        if earlier := pool_for(pools[:position], pool.match):
            yield f"No Node can be in the pool {pool.name}: {earlier.name} takes them all first."


def read_pools(given: object) -> list[Pool]:
    if not isinstance(given, list):
        raise ValueError(
            "write a list, such as [{name: train, match: {pool: train}, settings: {}}]"
        )
    if len(given) > MOST_POOLS:
        raise ValueError(f"there may be at most {MOST_POOLS} pools")
    pools: list[Pool] = []
    for position, item in enumerate(given):
        with values.within(str(position)):
            pool = _read_pool(item)
            if any(other.name == pool.name for other in pools):
                raise ValueError(f"there is a pool called {pool.name} already")
            pools.append(pool)
    return pools


def _read_pool(given: object) -> Pool:
    if not (isinstance(given, dict) and isinstance(given.get("name"), str) and "match" in given):
        raise ValueError("write each pool as a mapping of name, match and settings")
    for key in given.keys() - {"name", "match", "settings"}:
        with values.within(key):
            raise ValueError(f"a pool has no key {key!r}; there are name, match and settings")
    with values.within("name"):
        name = given["name"]
        if not re.fullmatch(values.DNS_LABEL, name):
            raise ValueError("a pool's name is at most 63 of a to z, 0 to 9 and hyphens")
    with values.within("match"):
        match = _labels(given["match"])
    settings = given.get("settings") or {}
    if not isinstance(settings, dict):
        raise values.PartError(("settings",), f"write the settings of {name} as `key: value`")
    return Pool(name, match, settings)


def _labels(given: object) -> dict[str, str]:
    if not isinstance(given, dict):
        raise ValueError("write the Node's labels, such as {pool: train}, or {} for every Node")
    for name, value in given.items():
        with values.within(name):
            if not re.fullmatch(values.QUALIFIED_NAME, name):
                raise ValueError(f"no label can be called {name!r}")
            if not (isinstance(value, str) and re.fullmatch(LABEL_VALUE, value)):
                raise ValueError(f"give the label {name} one value, as the Node has it")
    return dict(given)


def written(pool: Pool) -> dict[str, object]:
    """The pool as a user would write it."""
    return {"name": pool.name, "match": pool.match, "settings": pool.given}
