"""Translates our taints between Kubernetes objects and `health.quarantine`'s types. No I/O."""

from collections.abc import Iterable, Mapping

from gpuward.cluster import dra, names, taint_keys
from gpuward.cluster.api_types import Json
from gpuward.health.quarantine import HARD, DeviceTaint, DraDevice, Taint, Taints
from gpuward.model.quarantine import Role


def is_overridden(node: Json) -> bool:
    return names.annotations_of(node).get(names.OVERRIDE_ANNOTATION, "").lower() == "true"


def in_maintenance(node: Json) -> bool:
    """Whether it has the taint, which stays after the maintenance until the node has passed."""
    return any(taint["key"] == names.MAINTENANCE_TAINT for taint in names.taints_of(node))


def _read(taint: Json) -> Taint:
    return Taint(taint["key"], taint.get("value", ""), taint["effect"])


def present(node: Json, keys: Mapping[Role, str], rules: Iterable[Json] = ()) -> Taints:
    """Our taints that are on the Node, and in these DeviceTaintRules."""
    found = {role: _read(taint) for role in Role if (taint := taint_keys.find(node, role, keys))}
    devices = {}
    for rule in rules:
        annotations, selector = names.annotations_of(rule), rule["spec"]["deviceSelector"]
        uuid = annotations.get(names.UUID_ANNOTATION, "")
        device = DraDevice(uuid, selector.get("driver", ""), selector.get("device", ""))
        subject = annotations.get(names.SUBJECT_ANNOTATION, "")
        devices[DeviceTaint(device, _read(rule["spec"]["taint"]))] = subject
    unhealthy, degraded = found.get(Role.UNHEALTHY), found.get(Role.DEGRADED)
    return Taints(unhealthy, degraded, Role.UNVALIDATED in found, devices, in_maintenance(node))


def for_node(node: Json, keys: Mapping[Role, str], wanted: Taints) -> tuple[list[Json], str | None]:
    """The Node's new taints, and its annotation of keys. Others' taints stay, in their order."""
    roles = taint_keys.roles_on(node, keys)
    ours = {Role.UNHEALTHY: wanted.unhealthy, Role.DEGRADED: wanted.degraded}
    still_on = {taint.key: role for role, taint in ours.items() if taint}
    taints = []
    for old in names.taints_of(node):
        role = roles.get(old["key"])
        if old["key"] == names.MAINTENANCE_TAINT:
            if wanted.in_maintenance:
                taints.append(old)
        elif role is None:
            taints.append(old)
        elif role is Role.UNVALIDATED and wanted.is_unvalidated:
            taints.append(old)
            still_on[old["key"]] = role
        elif new := ours.pop(role, None):
            taints.append(old if _read(old) == new else new._asdict())
    taints += [new._asdict() for new in ours.values() if new]
    if wanted.in_maintenance and not any(map(_is_hard_maintenance, taints)):
        taints.append({"key": names.MAINTENANCE_TAINT, "effect": HARD})
    return taints, taint_keys.annotation(keys, still_on)


def _is_hard_maintenance(taint: Json) -> bool:
    """Someone may have added our key by hand, with an effect that keeps no work off."""
    return (taint["key"], taint["effect"]) == (names.MAINTENANCE_TAINT, HARD)


def rules_for(node: Json, wanted: Taints) -> dict[str, Json]:
    """The DeviceTaintRules that the wanted taints need, by name."""
    pool = node["metadata"]["name"]
    rules = {}
    for (device, taint), subject in wanted.devices.items():
        offer = dra.Offer(device.driver, pool, device.name, device.uuid, parent="")
        rule = dra.rule_for(node, offer, subject, taint._asdict())
        rules[rule["metadata"]["name"]] = rule
    return rules
