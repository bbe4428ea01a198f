"""Which taint, or which DeviceTaintRules, a verdict calls for. No I/O."""

from msgspec import Struct

from gpuward.cluster import capacity, dra, names
from gpuward.cluster.errors import Json
from gpuward.model.cards import NodeRecord
from gpuward.model.devices import Vendor
from gpuward.model.faults import Fault, Scope, Severity, Verdict
from gpuward.model.validation import Stage, Validation


class Desired(Struct, frozen=True):
    """`inventory` is None while some device cannot be seen. `ready`: discovery has ended.

    `record` is None while the one on the Node should stay as it is.
    """

    verdict: Verdict
    validation: Validation
    inventory: dict[str, str] | None = None
    ready: bool = True
    record: NodeRecord | None = None

    @property
    def failed(self) -> list[Fault]:
        return [fault for fault in self.verdict.faults if fault.severity is Severity.FAILED]

    @property
    def is_fit(self) -> bool:
        return (
            self.validation.stage is Stage.PASSED
            and self.verdict.sees_everything
            and not self.failed
        )


class Containment(Struct, frozen=True):
    taint: Json | None = None
    rules: dict[str, Json] = {}

    def __bool__(self) -> bool:
        return bool(self.taint or self.rules)

    def goes_beyond(self, present: "Containment") -> bool:
        return bool((self.taint and not present.taint) or self.rules.keys() - present.rules.keys())

    def within(self, present: "Containment") -> "Containment":
        """What is there and still called for, with nothing added or changed."""
        wanted = {_uuid_of(rule) for rule in self.rules.values()}
        rules = {name: rule for name, rule in present.rules.items() if _uuid_of(rule) in wanted}
        return Containment(present.taint if self.taint else None, rules)

    def describe(self) -> str:
        if self.taint:
            return f"{self.taint['key']}={self.taint.get('value', '')}:{self.taint['effect']}"
        devices = sorted(rule["spec"]["deviceSelector"]["device"] for rule in self.rules.values())
        return f"DeviceTaintRules on {', '.join(devices)}" if devices else ""


def find_taint(node: Json, key: str) -> Json | None:
    return next((taint for taint in names.taints_of(node) if taint["key"] == key), None)


def is_overridden(node: Json) -> bool:
    return names.annotations_of(node).get(names.OVERRIDE_ANNOTATION, "").lower() == "true"


def taint_for(key: str, faults: list[Fault], effect: str, old: Json | None) -> Json:
    """The old one for as long as it fits, so that a second fault rewrites nothing."""
    reasons = [fault.reason for fault in faults if not fault.drill]
    if not reasons:
        reasons = [f"drill-{fault.reason}" for fault in faults]
        effect = "NoSchedule" if effect == "NoExecute" else effect  # A drill evicts nobody.
    if old and old.get("value") in reasons and old["effect"] == effect:
        return old
    return {"key": key, "value": reasons[0], "effect": effect}


def plan(
    node: Json, present: Containment, desired: Desired, offers: list[dra.Offer], effect: str
) -> Containment:
    """As if enforcing, and with room in the budget. `offers` is empty if rules cannot be made."""
    if is_overridden(node) or desired.is_fit:
        return Containment()
    # A fault that may be another machine's keeps what is there, and adds nothing.
    failed = [fault for fault in desired.failed if fault.key not in desired.verdict.doubted]
    by_plugin = any(capacity.resources_of(node, vendor) for vendor in Vendor)
    reachable = {offer.gpu for offer in offers} | set(map(_uuid_of, present.rules.values()))
    by_device = not by_plugin and all(
        fault.scope is Scope.DEVICE and fault.uuid and fault.uuid in reachable for fault in failed
    )
    taint = present.taint
    if failed and (taint or not by_device):
        taint = taint_for(names.UNHEALTHY_TAINT, failed, effect, taint)
    return Containment(taint, _rules(node, present, desired, offers, effect, add=by_device))


def _rules(
    node: Json,
    present: Containment,
    desired: Desired,
    offers: list[dra.Offer],
    effect: str,
    *,
    add: bool,
) -> dict[str, Json]:
    held: dict[str, tuple[str, Json]] = {}
    for rule in present.rules.values():
        subject = names.annotations_of(rule).get(names.SUBJECT_ANNOTATION, "")
        if subject not in desired.validation.passed:
            held[_uuid_of(rule)] = subject, rule["spec"]["taint"]
    effect = "NoSchedule" if effect == "PreferNoSchedule" else effect  # DRA has no soft effect.
    for fault in desired.failed:
        old = held.get(fault.uuid)
        if old or (add and fault.key not in desired.verdict.doubted):
            its = [other for other in desired.failed if other.uuid == fault.uuid]
            taint = taint_for(names.UNHEALTHY_TAINT, its, effect, old[1] if old else None)
            held[fault.uuid] = fault.subject, taint
    rules = {}
    for uuid, (subject, taint) in held.items():
        # Names follow minor numbers and the MIG layout, so they are looked up every time.
        made = [dra.rule_for(node, offer, subject, taint) for offer in offers if offer.gpu == uuid]
        for rule in made or [old for old in present.rules.values() if _uuid_of(old) == uuid]:
            rules[rule["metadata"]["name"]] = rule
    return rules


def _uuid_of(rule: Json) -> str:
    return names.annotations_of(rule).get(names.UUID_ANNOTATION, "")
