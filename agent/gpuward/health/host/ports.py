"""Judges RDMA ports.

Only an *expected* port is judged: one that `rdma.ports` names or, where that is unset, a rail that
has been active in this boot. So an uncabled port is never a fault, and nor is a management NIC.
"""

from msgspec.structs import replace

from gpuward.health import components, lifecycle
from gpuward.health.debounce import Evidence, Finding
from gpuward.health.host import port_history
from gpuward.health.state import HealthState, Policy
from gpuward.health.transition import Transition
from gpuward.model.components import FABRIC, PORT, Component
from gpuward.model.faults import Clears, Fault, fault_key
from gpuward.model.rdma import KnownPort, LinkState, Port, PortReading, RdmaScan, rate_text

SOURCE = "rdma"
PORT_DOWN, FABRIC_DOWN, ABSENT = "rdma-port-down", "rdma-fabric-down", "rdma-port-absent"
NIC_LOST, FLAPPING, RATE = "rdma-nic-lost", "rdma-flapping", "rdma-rate"
LINK_ERRORS = "rdma-link-errors"
WHOLE_FABRIC = Component(FABRIC, "rdma-fabric", name="the RDMA fabric")
TOLERATED_SYMBOL_ERRORS, MINUTES_WITH_ERRORS = 120, 3
MOST_PORTS = 256

_ALL_WELL: dict[str, Finding] = dict.fromkeys((PORT_DOWN, ABSENT, NIC_LOST, RATE), False)


def is_expected(known: KnownPort, state: HealthState, policy: Policy) -> bool:
    if policy.rdma_ports is not None:
        return known.port.is_among(policy.rdma_ports)
    # A port that went down in an earlier boot is awaited for as long as its fault lasts.
    is_awaited = fault_key(known.port.id, PORT_DOWN) in state.memory.faults
    return known.port.is_rail and (known.has_been_up or is_awaited)


def expected_ports(state: HealthState) -> dict[str, Port]:
    """By `Port.id`, under the policy by which they were last judged."""
    source = state.sources.get(SOURCE)
    if source is None or source.policy is None:
        return {}
    policy, known = source.policy, state.memory.ports
    return {key: one.port for key, one in known.items() if is_expected(one, state, policy)}


def expected_on(transition: Transition, address: str) -> list[Port]:
    """The expected ports of the NIC at this address."""
    return [
        known.port
        for known in transition.memory.ports.values()
        if known.port.nic == address and is_expected(known, transition.state, transition.policy)
    ]


def is_uneventful(state: HealthState, scan: RdmaScan, policy: Policy, now: float) -> bool:
    """True if this scan would change nothing: it is as the last, and nothing waits on the clock."""
    source, last = state.sources.get(SOURCE), state.rdma
    if last is None or (scan.readings, scan.gone) != (last.readings, last.gone):
        return False
    if source is None or source.tracks or policy is not source.policy:
        return False
    if source.judged_at < state.started + policy.startup_grace <= now:
        return False
    if any(known.broken for known in state.memory.ports.values()):
        return False
    return not any(_is_ours(fault) for fault in state.memory.faults.values())


def _is_ours(fault: Fault) -> bool:
    return bool(fault.component) and fault.reason.startswith("rdma-") and not fault.drill


def evaluate(transition: Transition, scan: RdmaScan) -> None:
    last_scan, transition.state.rdma = transition.state.rdma or RdmaScan(), scan
    readings = {reading.port.id: reading for reading in scan.readings}
    before = dict(transition.memory.ports)
    new_outages = _learn(transition, readings, last_scan)
    judge = _Judge(transition, readings, scan.gone)
    components.evaluate(transition, SOURCE, judge.findings())
    seen = (key for key in judge.expected if key in readings)
    _count_outages(transition, readings, {key: new_outages.get(key, 0) for key in seen})
    for key in judge.expected:
        _check_symbol_errors(transition, transition.memory.ports[key], before.get(key))
    _clear_what_has_stopped(transition, judge)


def _learn(
    transition: Transition, readings: dict[str, PortReading], last_scan: RdmaScan
) -> dict[str, int]:
    """Returns each port's new outages."""
    ports, outages = transition.memory.ports, {}
    for key in ports.keys() - readings.keys():
        if not ports[key].port.component.slot:
            del ports[key]  # With no address, a new name cannot be told from a loss.
        elif ports[key].broken:  # If it is listed and active again, its driver has started anew.
            ports[key] = replace(ports[key], is_up=False)
    just_counted = {one.port.id for one in last_scan.readings if one.outages is not None}
    for key, reading in readings.items():
        port = reading.port
        if not (port.is_rail or port.is_among(transition.policy.rdma_ports)):
            ports.pop(key, None)
        elif key in ports or len(ports) < MOST_PORTS:
            known = ports.get(key, KnownPort(port))
            ports[key], outages[key] = port_history.learn(known, reading, transition.now.uptime)
            if key not in just_counted:  # The counter may have risen over days.
                outages[key] = min(outages[key], 1)
    return outages


class _Judge:
    """The findings that one scan gives, for each port and for the fabric as a whole."""

    def __init__(
        self, transition: Transition, readings: dict[str, PortReading], gone: frozenset[str]
    ) -> None:
        self._transition, self._readings, self._gone = transition, readings, gone
        state, policy = transition.state, transition.policy
        self._known = transition.memory.ports
        self.expected = [key for key, one in self._known.items() if is_expected(one, state, policy)]
        self.is_past_grace = transition.now.uptime >= state.started + policy.startup_grace
        self._active = [
            reading
            for key, reading in readings.items()
            if key in self._known and reading.state is LinkState.ACTIVE
        ]

    def findings(self) -> dict[Component, dict[str, Finding]]:
        found = {known.port.component: self._of_port(known) for known in self._known.values()}
        for name in self._transition.policy.rdma_ports or ():
            if not any(name in known.port.names for known in self._known.values()):
                text = f"rdma.ports names {name}, and the host has no such port"
                evidence = Evidence(text, coming_up=True)
                found[Component(PORT, name, name=name)] = {PORT_DOWN: evidence}
        if self._known:
            found[WHOLE_FABRIC] = {FABRIC_DOWN: self._fabric_down()}
        return found

    def _of_port(self, known: KnownPort) -> dict[str, Finding]:
        key = known.port.id
        reading = self._readings.get(key)
        if key not in self.expected:
            return {**_ALL_WELL, ABSENT: self._absent(known, reading)}
        if reading is None:
            return self._unlisted(known)
        broken: Finding = Evidence(known.broken) if known.broken else False
        return {
            NIC_LOST: broken,
            PORT_DOWN: None if broken else self._port_down(known, reading),
            RATE: self._slow(known, reading),
            ABSENT: False,
        }

    def _unlisted(self, known: KnownPort) -> dict[str, Finding]:
        port = known.port
        if known.has_been_up:
            if port.nic in self._gone:
                return {NIC_LOST: Evidence(f"{port.name} ({port.nic}) has left the PCI bus")}
            # A device that is given to a pod vanishes from the host, and is none the worse.
            return {NIC_LOST: Evidence(known.broken) if known.broken else None}
        if port.is_among(self._transition.policy.rdma_ports):
            text = f"rdma.ports names {port.name}, and the host no longer has it"
            return {NIC_LOST: False, PORT_DOWN: Evidence(text, coming_up=True)}
        return _ALL_WELL if self.is_past_grace else {}

    def _absent(self, known: KnownPort, reading: PortReading | None) -> Finding:
        """A rail that has not come up in this boot, though there is a sign that it could."""
        port, state = known.port, reading.state if reading else LinkState.DOWN
        if state is None:
            return None
        if self._transition.policy.rdma_ports is not None or state is LinkState.DISABLED:
            return False
        if known.was_up_last_boot:
            return Evidence(f"{port.name} was active in the last boot", coming_up=True)
        # The spare port of a card that has another one cabled is not compared with other NICs.
        is_spare = any(_card_of(other.port) == _card_of(port) for other in self._active)
        if reading and not is_spare and self._alike(port):
            return Evidence(
                f"{port.name} is {state}, and other NICs of its model are active", coming_up=True
            )
        return False

    def _port_down(self, known: KnownPort, reading: PortReading) -> Finding:
        if reading.state is LinkState.ACTIVE:
            return False
        if reading.state in (None, LinkState.INIT) or not self._active:
            return None  # It cannot be seen, or it is the fabric's trouble.
        text = f"{known.port.name} is {reading.state}, while {self._active[0].port.name} is active"
        return Evidence(text, coming_up=not known.has_been_up)

    def _fabric_down(self) -> Finding:
        readings = [self._readings[key] for key in self.expected if key in self._readings]
        readings = [one for one in readings if not self._known[one.port.id].broken]
        coming_up = not any(self._known[one.port.id].has_been_up for one in readings)
        if waiting := [one.port for one in readings if one.state is LinkState.INIT]:
            text = f"no subnet manager has configured {', '.join(port.name for port in waiting)}"
            coming_up = not any(self._known[port.id].has_been_up for port in waiting)
            return Evidence(text, coming_up=coming_up)
        if self._active:
            return False
        if not readings:  # Just after a reboot, no port is expected yet.
            return False if self.is_past_grace and not self._awaits_the_fabric() else None
        if any(one.state is None for one in readings):
            return None
        names = ", ".join(one.port.name for one in readings)
        return Evidence(f"every expected port is down: {names}", coming_up=coming_up)

    def _awaits_the_fabric(self) -> bool:
        """A reboot does not mend a switch: the ports that were up before it are still down."""
        return any(
            known.was_up_last_boot and key in self._readings for key, known in self._known.items()
        )

    def _slow(self, known: KnownPort, reading: PortReading) -> Finding:
        if reading.rate is None:
            return None
        text = f"{known.port.name} runs at {rate_text(reading.rate)}"
        if reading.rate < known.best_rate:
            return Evidence(f"{text}, where it has had {rate_text(known.best_rate)}")
        fastest = max((other.rate or 0 for other in self._alike(known.port)), default=0)
        if reading.rate < fastest:
            return Evidence(
                f"{text}, and other NICs of its model at {rate_text(fastest)}", is_hint=True
            )
        return False

    def _alike(self, port: Port) -> list[PortReading]:
        return [
            other
            for other in self._active
            if other.port.id != port.id
            and (other.port.model, other.port.link_layer) == (port.model, port.link_layer)
        ]


def _card_of(port: Port) -> str:
    return port.nic.rpartition(".")[0] or port.nic


def _is_caused_by_the_switch(
    transition: Transition, readings: dict[str, PortReading], new_outages: dict[str, int]
) -> bool:
    """What every port suffers at once is no cable's fault.

    A port that cannot be seen, or that was already at fault, says nothing either way.
    """
    suffers = [
        bool(count) or readings[key].state is not LinkState.ACTIVE
        for key, count in new_outages.items()
        if count or (readings[key].state is not None and not _was_at_fault(transition, key))
    ]
    return len(suffers) > 1 and all(suffers)


def _was_at_fault(transition: Transition, key: str) -> bool:
    return any(fault_key(key, reason) in transition.faults for reason in (PORT_DOWN, NIC_LOST))


def _count_outages(
    transition: Transition, readings: dict[str, PortReading], new_outages: dict[str, int]
) -> None:
    """`new_outages` has every expected port that is listed."""
    if _is_caused_by_the_switch(transition, readings, new_outages):
        return
    ports, now = transition.memory.ports, transition.now.uptime
    entry = transition.policy.catalogue[FLAPPING]
    for key, count in new_outages.items():
        if not count:
            continue
        ports[key] = known = port_history.with_outages(ports[key], count, now)
        subject, name = known.port.component.subject, known.port.name
        if port_history.outages_in_the_hour(known, now) < port_history.OUTAGES_THAT_FLAP:
            lifecycle.notice(transition, subject, entry, f"{name} went down")
        else:
            text = f"{name} has gone down {port_history.OUTAGES_THAT_FLAP} times within an hour"
            lifecycle.raise_fault(transition, subject, entry, text)


def _check_symbol_errors(
    transition: Transition, known: KnownPort, before: KnownPort | None
) -> None:
    if before is None or known.symbol_errors == before.symbol_errors:
        return
    errors, minutes = sum(count for _, count in known.symbol_errors), len(known.symbol_errors)
    if errors > TOLERATED_SYMBOL_ERRORS and minutes >= MINUTES_WITH_ERRORS:
        text = f"{known.port.name} had {errors} symbol errors in {minutes} minutes of the last hour"
        entry = transition.policy.catalogue[LINK_ERRORS]
        lifecycle.raise_fault(transition, known.port.component.subject, entry, text)


def _clear_what_has_stopped(transition: Transition, judge: _Judge) -> None:
    """Faults that no finding speaks of: those that time ends, and those of ports that are gone."""
    memory, judged = transition.memory, transition.state.sources[SOURCE].components
    for fault in filter(_is_ours, list(transition.faults.values())):
        known = memory.ports.get(fault.subject)
        if fault.subject not in judged:
            if judge.is_past_grace or fault.boot_id == transition.boot_id:
                lifecycle.clear(transition, fault, "the port is no longer expected")
        elif known and fault.reason in (FLAPPING, LINK_ERRORS):
            _clear_if_quiet(transition, fault, known)


def _clear_if_quiet(transition: Transition, fault: Fault, known: KnownPort) -> None:
    if lifecycle.has_been_repaired(transition, fault):
        lifecycle.clear(transition, fault, "the node rebooted")
        return
    times = known.outages if fault.reason == FLAPPING else [at for at, _ in known.symbol_errors]
    # With no times left, the machine has rebooted or the state file was lost.
    quiet_from = transition.state.started if fault.boot_id == transition.boot_id else 0
    latest = max(times, default=quiet_from)
    seconds = transition.policy.catalogue[fault.reason].clear_after
    if Clears.RECOVERY in fault.clears and transition.now.uptime - latest >= seconds:
        lifecycle.clear(transition, fault, f"it has not happened for {seconds:g} s")
        _forget_past(transition, fault)


def accept_present(transition: Transition, fault: Fault) -> None:
    """An operator has cleared it, so what the port is like now is its new normal."""
    ports, policy = transition.memory.ports, transition.policy
    if fault.reason == FABRIC_DOWN:
        for key in [key for key, known in ports.items() if not known.is_up]:
            del ports[key]
    elif fault.subject not in ports:
        return
    elif fault.reason in (PORT_DOWN, ABSENT, NIC_LOST):
        if policy.rdma_ports is None and not ports[fault.subject].broken:
            del ports[fault.subject]  # It is expected again once it has been active.
        else:
            ports[fault.subject] = replace(ports[fault.subject], broken="")
    elif fault.reason == RATE:
        ports[fault.subject] = replace(ports[fault.subject], best_rate=0)
    else:
        _forget_past(transition, fault)


def _forget_past(transition: Transition, fault: Fault) -> None:
    """So that the next outage or error is the first again."""
    ports = transition.memory.ports
    if fault.reason == FLAPPING:
        ports[fault.subject] = replace(ports[fault.subject], outages=())
    elif fault.reason == LINK_ERRORS:
        ports[fault.subject] = replace(ports[fault.subject], symbol_errors=())


def stop_watching(transition: Transition) -> None:
    """`rdma.enabled` is off, so nothing else would ever clear these."""
    for fault in list(transition.faults.values()):
        if fault.component and fault.component.kind in (PORT, FABRIC) and _is_ours(fault):
            lifecycle.clear(transition, fault, "rdma.enabled is off")
    transition.memory.ports.clear()
    transition.state.sources.pop(SOURCE, None)
    transition.state.rdma = None
