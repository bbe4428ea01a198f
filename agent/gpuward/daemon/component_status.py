"""What the status and the metrics say of ports, rules, silences and maintenance."""

from collections.abc import Iterable, Iterator

from gpuward.health.host.ports import is_expected
from gpuward.health.state import HealthState, Policy
from gpuward.model import metrics
from gpuward.model.faults import Fault, Health, Verdict, worst
from gpuward.model.metrics import Measurement
from gpuward.model.problems import Problem, ProblemCode
from gpuward.model.rdma import LinkState, PortReading
from gpuward.model.rules import Rule
from gpuward.model.status import DeviceStatus, PortStatus, RuleStatus

IN_MAINTENANCE = "maintenance has made its fault a notice"


def _health_with(faults: Iterable[Fault], *, is_seen_well: bool) -> Health:
    own = Health.HEALTHY if is_seen_well else Health.UNKNOWN
    return worst([own, *(Health(fault.severity) for fault in faults)])


def _put_off(state: HealthState) -> list[Fault]:
    """The faults that maintenance keeps from being raised. What has one is not healthy."""
    silenced = (notice for notice in state.verdict.notices if notice.silenced_severity)
    return [fault for fault in silenced if not state.memory.silence_of(fault)]


def ports(state: HealthState, policy: Policy) -> list[PortStatus]:
    """Those that the host lists, and the expected ones that it no longer does."""
    known = state.memory.ports
    readings = {reading.port.id: reading for reading in state.rdma.readings} if state.rdma else {}
    expected = {key for key, one in known.items() if is_expected(one, state, policy)}
    unlisted = [PortReading(known[key].port) for key in sorted(expected - readings.keys())]
    return [
        _port(reading, state, is_judged=reading.port.id in expected)
        for reading in (*readings.values(), *unlisted)
    ]


def _port(reading: PortReading, state: HealthState, *, is_judged: bool) -> PortStatus:
    port, component = reading.port, reading.port.component
    faults = [fault for fault in state.verdict.faults if fault.subject == component.subject]
    is_put_off = any(fault.subject == component.subject for fault in _put_off(state))
    health = _health_with(faults, is_seen_well=reading.state is LinkState.ACTIVE and not is_put_off)
    return PortStatus(
        name=port.name,
        subject=component.subject,
        device=port.device,
        port=port.number,
        pci=component.slot,
        link_layer=port.link_layer,
        state=reading.state,
        rate_bytes_per_second=reading.rate,
        accelerators=port.accelerators,
        expected=is_judged,
        health=health if is_judged else None,
    )


def rules(
    state: HealthState, policy: Policy, problems: list[Problem], devices: list[DeviceStatus]
) -> list[RuleStatus]:
    put_off = {fault.reason: IN_MAINTENANCE for fault in _put_off(state)}
    found = []
    for reason, rule in policy.catalogue.rules.items():
        faults = [fault for fault in state.verdict.faults if fault.reason == reason]
        detail = _why_blind(rule, state, problems, devices) or put_off.get(reason, "")
        health = _health_with(faults, is_seen_well=not detail)
        found.append(RuleStatus(reason, rule.kind, health, detail))
    return found


def _why_blind(
    rule: Rule, state: HealthState, problems: list[Problem], devices: list[DeviceStatus]
) -> str:
    """Empty if the rule can see what it watches. A problem of its own has its reason as source."""
    for problem in problems:
        if problem.code == ProblemCode.RULE_UNKNOWN and problem.source == rule.reason:
            return problem.cause or problem.text
        if problem.code == ProblemCode.KERNEL_LOG_UNREADABLE and rule.log:
            return "the kernel log cannot be read"
    if rule.reading and not any(rule.reading in device.readings for device in devices):
        return f"no device gives {rule.reading}"
    return "it has not run yet" if rule.command and rule.reason not in state.sources else ""


def intervention_series(verdict: Verdict) -> Iterator[Measurement]:
    yield metrics.MAINTENANCE, {}, verdict.maintenance is not None
    for silence in verdict.silences:
        labels = {"reason": silence.reason, "subject": silence.subject, "uuid": silence.uuid}
        yield metrics.SILENCE_ACTIVE, labels, 1
        yield metrics.SILENCE_END, labels, silence.until
