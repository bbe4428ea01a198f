"""The tests of the host link and of the links to peers: timed copies, each of them verified."""

from gpuward.model.load_test import LOST_COPIES, Target
from gpuward.sources.load_test import reference
from gpuward.sources.load_test.device import Device, whole_pages
from gpuward.sources.load_test.errors import (
    NVLINK_UNCORRECTABLE,
    CallError,
    UntestableError,
)
from gpuward.sources.load_test.findings import Findings, is_other_data
from gpuward.sources.load_test.reference import Pattern, Report

LARGEST_PEER_COPY = 256 * 2**20
LEAST_ROUNDS = 3  # The first copy also wakes the link.


def run_host_link(device: Device, findings: Findings) -> None:
    size = device.pinned_size
    with device.buffer(size) as address:
        for _ in findings.rounds(LEAST_ROUNDS):
            pattern = Pattern.fresh()
            reference.fill(device.pinned, size, pattern)
            findings.add_speed(size, device.upload(address, size), "up")
            report, _ = device.check(address, size, pattern)
            _require_arrival(report, size, pattern)
            findings.add_report(report, pattern, "of a copy to the device")

            pattern = pattern.inverse()
            device.fill(address, size, pattern)
            report, seconds = device.check_on_host(address, size, pattern)
            findings.add_speed(size, seconds, "down")
            _require_arrival(report, size, pattern)
            findings.add_report(report, pattern, "of a copy to the host")
            findings.bytes_covered += 2 * size


def run_peer(device: Device, target: Target, findings: Findings) -> None:
    """A peer that cannot take part is no mark against this device, and does not end its test."""
    try:
        with device.open_peer(target) as peer:
            smaller = min(device.memory_bytes, peer.memory_bytes)
            size = whole_pages(min(LARGEST_PEER_COPY, smaller / 8))
            with device.buffer(size) as ours, peer.buffer(size) as theirs:
                for _ in findings.rounds(LEAST_ROUNDS):
                    _there_and_back((device, ours), (peer, theirs), size, findings)
    except CallError as error:
        if error.code == NVLINK_UNCORRECTABLE:
            raise
        device.free_bytes()  # If the error was this device's own, every call gives it again.
        raise UntestableError(str(error)) from None


def _there_and_back(
    ours: tuple[Device, int], theirs: tuple[Device, int], size: int, findings: Findings
) -> None:
    (device, address), (peer, peer_address) = ours, theirs
    pattern = Pattern.fresh()
    device.fill(address, size, pattern)
    findings.add_speed(size, device.copy(theirs, ours, size), "out")
    device.fill(address, size, pattern.inverse())  # So that a copy that does nothing shows.
    findings.add_speed(size, device.copy(ours, theirs, size), "back")
    report, _ = device.check(address, size, pattern)
    if report.wrong:
        peer.fill(peer_address, size, pattern)
        if peer.check(peer_address, size, pattern)[0].wrong:
            raise UntestableError("the peer's own memory gives wrong bits")
        _require_arrival(report, size, pattern)
        findings.add_report(report, pattern, "of a copy to the peer and back")
    findings.bytes_covered += 2 * size


def _require_arrival(report: Report, size: int, pattern: Pattern) -> None:
    """A host's IOMMU or ACS settings can send copies astray without an error, on good cards."""
    if is_other_data(report, size, pattern):
        raise UntestableError(LOST_COPIES)
