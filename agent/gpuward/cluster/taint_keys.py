"""Which of a Node's taints are ours. No I/O.

`quarantine.keys` can change while a taint is on. So the Node lists, in an annotation, each key
other than the defaults that is in use there, and any later agent or clean-up can lift it.
"""

from collections.abc import Mapping

from gpuward.cluster import names
from gpuward.cluster.api_types import Json
from gpuward.model.quarantine import DEFAULT_KEYS, Role


def roles_on(node: Json, configured: Mapping[Role, str] = DEFAULT_KEYS) -> dict[str, Role]:
    """The role of each of our keys. The Node's list wins: it says what a taint was added for."""
    roles = {key: role for keys in (DEFAULT_KEYS, configured) for role, key in keys.items()}
    for entry in names.annotations_of(node).get(names.KEYS_ANNOTATION, "").split(","):
        role, _, key = entry.partition("=")
        if key and role in list(Role):
            roles[key] = Role(role)
    return roles


def find(node: Json, role: Role, configured: Mapping[Role, str] = DEFAULT_KEYS) -> Json | None:
    roles = roles_on(node, configured)
    return next((taint for taint in names.taints_of(node) if roles.get(taint["key"]) is role), None)


def is_unvalidated(node: Json, configured: Mapping[Role, str]) -> bool:
    """Whether it has the taint that marks a new node."""
    return find(node, Role.UNVALIDATED, configured) is not None


def annotation(configured: Mapping[Role, str], still_on: Mapping[str, Role]) -> str | None:
    """The Node's list: the configured keys, and the earlier ones that a taint still has."""
    roles = {key: role for role, key in configured.items()} | dict(still_on)
    entries = sorted(f"{role}={key}" for key, role in roles.items() if key != role.default_key)
    return ",".join(entries) or None
