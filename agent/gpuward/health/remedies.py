"""What to do about a fault, in words and in commands that run as they are printed."""

import re
import shlex
from collections.abc import Iterable

from msgspec.structs import replace

from gpuward.health.catalogue import FaultSpec
from gpuward.model.components import RULE
from gpuward.model.devices import address_of
from gpuward.model.faults import NODE, Action, Clears, Fault, Incident, Severity
from gpuward.model.vendors import Vendor

_STEPS = {
    Action.NONE: "",
    Action.INSPECT: "Inspect the device, its cooling, power and links.",
    Action.RESET: "Drain the device and reset it, or reboot the node.",
    Action.REBOOT: "Drain and reboot the node.",
    Action.REPLACE: "Replace the card.",
}
_COMPONENT_STEPS = {
    **_STEPS,
    Action.INSPECT: "Inspect {id}.",
    Action.RESET: "Drain the node and reset {id}, or reboot the node.",
    Action.REPLACE: "Replace {id}.",
}
_RESET_A_CARD = (
    "Drain the {noun} and run `gpuward pause`, then `{command}` and "
    "`gpuward resume`. If the driver does not show the reset, run `{clear}`."
)
_CANNOT_TELL = (
    "Under MIG the driver does not show whether a row remap has failed, so gpuward cannot tell "
    "whether a reset mends this card or it must be replaced. To look, remove its MIG instances and "
    "run `nvidia-smi -q -d ROW_REMAPPER -i {card}`. The fault stays until that flag can be read."
)
_RULES = {
    Clears.RECOVERY: "the reading recovers",
    Clears.RESET: "the driver shows a reset",
    Clears.REBOOT: "the node reboots",
}
_PLACEHOLDER = "UUID"
_ANY_POD = "NAMESPACE/POD"
_CLEAR_A_DEVICE = re.compile(r"`gpuward clear (--device [^`]+)`")


def general_remedy(entry: FaultSpec) -> str:
    """For the catalogue, where there is no card to name."""
    if entry.severity is Severity.NOTICE and not entry.by_line:
        return _for_a_notice(entry)
    if entry.remedy:
        return entry.remedy
    clear = f"gpuward clear --device {_PLACEHOLDER}"
    action = Action.RESET if entry.by_line and entry.action is Action.NONE else entry.action
    if entry.of_component and entry.by_rule:
        return _for_a_rule(entry, action, entry.clears)
    if entry.of_component:
        return _for_a_component("the component", action, entry.clears, "ID")
    steps = _steps(action, _example_vendor(entry.reason), _PLACEHOLDER, clear)
    return f"{steps} {_ways(entry.clears, clear)}".lstrip()


def _example_vendor(reason: str) -> Vendor | None:
    """Whose reset command to show. For a fault of any vendor's, the first that has one."""
    if reason.startswith("sxid-"):
        return None  # It is an NVSwitch's, which that command does not reset.
    with_command = (vendor for vendor in Vendor if vendor.spec.reset_command)
    return Vendor.of_reason(reason) or next(with_command, None)


def with_remedy(fault: Fault, entry: FaultSpec, *, by_address: bool = False) -> Fault:
    """The fault with a `way_out` that names its card. `by_address`: its UUID is only presumed."""
    if fault.drill:
        return fault
    if fault.own_severity is Severity.NOTICE:
        return replace(fault, way_out=_for_a_notice(entry, _only_pod(fault)))
    if entry.remedy:
        return replace(fault, way_out=entry.remedy)
    if fault.component and fault.component.kind == RULE:
        return replace(fault, way_out=_for_a_rule(entry, fault.action, fault.clears))
    if fault.component:
        way_out = _for_a_component(fault.component.title, fault.action, fault.clears, fault.subject)
        return replace(fault, way_out=way_out)
    # Clearing the node must not take other faults of the whole node along.
    which = f"{fault.reason} " if fault.subject == NODE else ""
    uuid = "" if by_address else fault.uuid
    clear = f"gpuward clear {which}--device {shlex.quote(uuid or fault.subject)}"
    # Never its index, which shifts when another card is lost.
    name = shlex.quote(uuid) if uuid else address_of(fault.subject)
    parts = [
        _CANNOT_TELL.format(card=name) if fault.unverifiable else "",
        _steps(fault.action, fault.vendor, name, clear),
        _ways(fault.clears, clear),
    ]
    return replace(fault, way_out=" ".join(filter(None, parts)))


def sparing_others(incident: Incident, faults: Iterable[Fault]) -> Incident:
    """If its part has another incident too, its way out clears only its own faults, by name."""
    subject = incident.faults[0].subject  # The way out is this fault's.
    if all(one.incident == incident.id for one in faults if one.subject == subject):
        return incident
    reasons = [fault.reason for fault in incident.faults if fault.subject == subject]

    def by_name(found: re.Match[str]) -> str:
        return " and ".join(f"`gpuward clear {reason} {found[1]}`" for reason in reasons)

    return replace(incident, way_out=_CLEAR_A_DEVICE.sub(by_name, incident.way_out))


def _for_a_rule(entry: FaultSpec, action: Action, clears: tuple[Clears, ...]) -> str:
    """For a pattern's or a command's fault."""
    recovery = "its lines have stopped for a while" if entry.momentary else "its command succeeds"
    words = {**_RULES, Clears.RECOVERY: recovery}
    rules = ", ".join(words[rule] for rule in clears if rule is not Clears.RESET)
    steps = _COMPONENT_STEPS[action].format(id="what the rule has found")
    return f"{steps} {_clears_when(rules, f'gpuward clear {entry.reason}')}".lstrip()


def _clears_when(rules: str, clear: str) -> str:
    return f"It clears when {rules}, or on `{clear}`." if rules else f"It clears on `{clear}`."


def _for_a_component(name: str, action: Action, clears: tuple[Clears, ...], subject: str) -> str:
    """A new part under the same id cannot be told from the old, so replacing it clears nothing."""
    steps = _COMPONENT_STEPS[action].format(id=name)
    clear = f"gpuward clear --device {shlex.quote(subject)}"
    rules = ", ".join(_RULES[rule] for rule in clears if rule is not Clears.RESET)
    return f"{steps} {_clears_when(rules, clear)}".lstrip()


def _only_pod(fault: Fault) -> str:
    pods = {workload.pod_name for workload in fault.workloads}
    pod = pods.pop() if len(pods) == 1 else ""
    return pod if shlex.quote(pod) == pod else _ANY_POD


def _for_a_notice(entry: FaultSpec, pod: str = _ANY_POD) -> str:
    if entry.blame == "application":
        return (
            f"Nothing on the node. `gpuward fleet job {pod}` tells the application's owner "
            "whether it was the code, or a failure on another of the job's nodes."
        )
    if entry.action is Action.INSPECT:
        return _STEPS[entry.action]
    return "Nothing, unless other faults follow."


def _steps(action: Action, vendor: Vendor | None, card: str, clear: str) -> str:
    if action is Action.RESET and card and vendor and vendor.spec.reset_command:
        command = vendor.spec.reset_command.format(card=card)
        return _RESET_A_CARD.format(noun=vendor.spec.noun, command=command, clear=clear)
    return _STEPS[action]


def _ways(clears: tuple[Clears, ...], clear: str) -> str:
    rules = ", ".join([*(_RULES[rule] for rule in clears), "the card is replaced"])
    return _clears_when(rules, clear)
