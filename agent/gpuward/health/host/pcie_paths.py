"""Judges the PCIe path of each accelerator and rail: its errors, and the width of its links.

Either end of a link may be the one that counts an error, so whatever happens on a path is a fault
of the device at its end. A function that is on no such path is ignored.
"""

from collections import Counter
from collections.abc import Iterable

from msgspec.structs import replace

from gpuward.health import components
from gpuward.health.catalogue import FaultSpec
from gpuward.health.components import Owner
from gpuward.health.debounce import Evidence, Finding
from gpuward.health.host import occurrences, ports
from gpuward.health.transition import Transition
from gpuward.model.components import Component
from gpuward.model.devices import slot_of
from gpuward.model.faults import Fault, Origin
from gpuward.model.host import HostScan, PcieHop, PciePath, rise_of

SOURCE = "pcie"
CORRECTED, NONFATAL, FATAL = "pcie-corrected", "pcie-nonfatal", "pcie-fatal"
WIDTH = "pcie-path-width"
TOLERATED_A_MINUTE = 100


def evaluate(
    transition: Transition, scan: HostScan, before: HostScan | None, seconds: float
) -> None:
    """`seconds` have passed since the scan `before`."""
    record = transition.memory.host
    routes = {path.hops[0].address: tuple(hop.address for hop in path.hops) for path in scan.paths}
    transition.memory.host = replace(record, paths=record.paths | routes)
    _take_uncorrected_errors(transition, scan)
    corrected = {hop.address: hop.corrected for hop in _hops(before)} if before else {}
    widths = _Widths(transition, scan.paths)
    findings = {
        owner: {CORRECTED: _corrected(path, corrected, seconds), WIDTH: widths.finding(path)}
        for path in scan.paths
        if (owner := _owner_at(transition, path.hops[0].address))
    }
    components.evaluate(transition, SOURCE, _with_departed(transition, findings))
    widths.learn()


def _hops(scan: HostScan) -> Iterable[PcieHop]:
    return {hop.address: hop for path in scan.paths for hop in path.hops}.values()


def _owner_at(transition: Transition, address: str) -> Owner | None:
    """None for a NIC that is not expected, and for a card that is not ours to watch."""
    for key in (address, slot_of(address)):
        if key in transition.state.answering or key in transition.memory.inventory:
            return key
    return next((port.component for port in ports.expected_on(transition, address)), None)


def _with_departed(
    transition: Transition, findings: dict[Owner, dict[str, Finding]]
) -> dict[Owner, dict[str, Finding]]:
    """A NIC that is no longer expected must not keep its fault for ever."""
    state, judged = transition.state, set(map(components.subject_of, findings))
    if transition.now.uptime < state.started + transition.policy.startup_grace:
        return findings
    departed: dict[Owner, dict[str, Finding]] = {
        fault.component: {CORRECTED: False, WIDTH: False}
        for fault in transition.faults.values()
        if fault.component and fault.reason in (CORRECTED, WIDTH) and fault.subject not in judged
    }
    return findings | departed


def _take_uncorrected_errors(transition: Transition, scan: HostScan) -> None:
    counts = dict(transition.memory.host.counts)
    for hop in _hops(scan):
        for reason, count in ((FATAL, hop.fatal), (NONFATAL, hop.nonfatal)):
            if count is None:
                continue
            counter = f"{hop.address} {reason}"
            rise = rise_of(counts.get(counter), count)
            counts[counter] = count
            if rise:
                kind = "fatal" if reason == FATAL else "non-fatal"
                text = f"{hop.address} has counted {rise} more {kind} PCIe errors"
                for owner, entry in below(transition, hop.address, reason):
                    occurrences.take(transition, owner, entry, text)
    transition.memory.host = replace(transition.memory.host, counts=counts)


def below(transition: Transition, address: str, reason: str) -> list[tuple[str, FaultSpec]]:
    """The subject of each device whose path has this address, with the entry to raise on it."""
    ends = [end for end, route in transition.memory.host.paths.items() if address in route]
    entry = transition.policy.catalogue[reason]
    if len(ends) > 1:
        entry = replace(entry, origin=Origin.SHARED)
    found = []
    for owner in filter(None, (_owner_at(transition, end) for end in ends)):
        if isinstance(owner, Component):
            components.introduce(transition, owner)
        found.append((components.subject_of(owner), components.entry_for(owner, entry)))
    return found


def _corrected(path: PciePath, before: dict[str, int | None], seconds: float) -> Finding:
    rises = {
        hop.address: max(hop.corrected - earlier, 0)
        for hop in path.hops
        if hop.corrected is not None and (earlier := before.get(hop.address)) is not None
    }
    if not rises or seconds <= 0:
        return None
    rate = sum(rises.values()) * 60 / seconds
    if rate <= TOLERATED_A_MINUTE:
        return False
    noisiest = max(rises, key=rises.__getitem__)
    return Evidence(f"{rate:.0f} corrected PCIe errors a minute, most of them at {noisiest}")


def _link_key(hop: PcieHop) -> str:
    """With its model, so that another part in the same place starts afresh."""
    return f"{hop.address} {hop.model}"


class _Widths:
    """Compares each link with what it has been, and with its siblings."""

    def __init__(self, transition: Transition, paths: Iterable[PciePath]) -> None:
        self._transition, self._record = transition, transition.memory.host
        self._links: dict[str, PcieHop] = {}
        # Siblings are the same part at the same distance from the root, as a board repeats them.
        self._kinds: dict[str, object] = {}
        for path in paths:
            if _owner_at(transition, path.hops[0].address):
                for depth, hop in enumerate(reversed(path.hops)):
                    if hop.width:
                        self._links[hop.address] = hop
                        self._kinds[hop.address] = depth, hop.model, hop.max_width

    def finding(self, path: PciePath) -> Finding:
        links = [hop for hop in path.hops if hop.address in self._links]
        for hop in links:
            if why := self._why_narrow(hop):
                is_its_own = hop is path.hops[0]
                text = f"{hop.address} has {hop.width} PCIe lanes, where {why}"
                return Evidence(text, secondhand=not is_its_own)
        is_unread = any(hop.max_width and not hop.width for hop in path.hops)
        return None if is_unread else False

    def _why_narrow(self, hop: PcieHop) -> str | None:
        width, key = hop.width or 0, _link_key(hop)
        if width < (widest := self._record.widest.get(key, 0)):
            return f"it has had {widest}"
        if width >= self._record.accepted_widths.get(key, width + 1):
            return None
        siblings = Counter(
            other.width or 0
            for address, other in self._links.items()
            if address != hop.address and self._kinds[address] == self._kinds[hop.address]
        )
        # Some boards wire half of their links narrower, so most of the others must be wider.
        wider = sum(count for lanes, count in siblings.items() if lanes > width)
        if wider > siblings.total() + 1 - wider:
            return f"its siblings have {max(siblings)}"
        return None

    def learn(self) -> None:
        widest = self._record.widest | {
            _link_key(hop): hop.width
            for hop in self._links.values()
            if hop.width and hop.width > self._record.widest.get(_link_key(hop), 0)
        }
        self._transition.memory.host = replace(self._transition.memory.host, widest=widest)


def accept_present(transition: Transition, fault: Fault) -> None:
    """An operator has cleared a narrow link, so the widths on that path are normal."""
    scan, record = transition.state.host, transition.memory.host
    widths = {
        _link_key(hop): hop.width
        for path in (scan.paths if scan else ())
        if (owner := _owner_at(transition, path.hops[0].address))
        and components.subject_of(owner) == fault.subject
        for hop in path.hops
        if hop.width
    }
    transition.memory.host = replace(
        record, widest=record.widest | widths, accepted_widths=record.accepted_widths | widths
    )
