"""What the status and the metrics say of ports, rules, silences and maintenance."""

from collections.abc import Iterable, Iterator

from gpuward.health.host.ports import is_expected
from gpuward.health.state import HealthState, Policy
from gpuward.model import metrics
from gpuward.model.faults import Fault, Health, Verdict, worst
from gpuward.model.metrics import Measurement
from gpuward.model.problems import Problem, ProblemCode
from gpuward.model.rdma import LinkState, PortReading
from gpuward.model.status import PortStatus, RuleStatus


def _health_with(faults: Iterable[Fault], *, is_seen_well: bool) -> Health:
    own = Health.HEALTHY if is_seen_well else Health.UNKNOWN
    return worst([own, *(Health(fault.severity) for fault in faults)])


def ports(state: HealthState, policy: Policy) -> list[PortStatus]:
    """Those that the host lists, and the expected ones that it no longer does."""
    known = state.memory.ports
    readings = {reading.port.id: reading for reading in state.rdma.readings} if state.rdma else {}
    expected = {key for key, one in known.items() if is_expected(one, state, policy)}
    unlisted = [PortReading(known[key].port) for key in sorted(expected - readings.keys())]
    return [
        _port(reading, state.verdict, is_judged=reading.port.id in expected)
        for reading in (*readings.values(), *unlisted)
    ]


def _port(reading: PortReading, verdict: Verdict, *, is_judged: bool) -> PortStatus:
    port, component = reading.port, reading.port.component
    faults = [fault for fault in verdict.faults if fault.subject == component.subject]
    health = _health_with(faults, is_seen_well=reading.state is LinkState.ACTIVE)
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


def rules(state: HealthState, policy: Policy, problems: Iterable[Problem]) -> list[RuleStatus]:
    """A problem of a rule's has that rule's reason as its source."""
    unknown = {one.source: one.cause for one in problems if one.code == ProblemCode.RULE_UNKNOWN}
    found = []
    for reason, rule in policy.catalogue.rules.items():
        faults = [fault for fault in state.verdict.faults if fault.reason == reason]
        has_run = not rule.command or reason in state.sources
        health = _health_with(faults, is_seen_well=has_run and reason not in unknown)
        detail = unknown.get(reason, "") if has_run else "it has not run yet"
        found.append(RuleStatus(reason, rule.kind, health, detail))
    return found


def intervention_series(verdict: Verdict) -> Iterator[Measurement]:
    yield metrics.MAINTENANCE, {}, verdict.maintenance is not None
    for silence in verdict.silences:
        labels = {"reason": silence.reason, "subject": silence.subject, "uuid": silence.uuid}
        yield metrics.SILENCE_ACTIVE, labels, 1
        yield metrics.SILENCE_END, labels, silence.until
