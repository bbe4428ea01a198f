"""The memory test: a hash of each word's place, then its inverse, over 90% of what is free."""

import contextlib
from typing import NamedTuple

from gpuward.sources.load_test.device import Device, whole_pages
from gpuward.sources.load_test.errors import OUT_OF_MEMORY, CallError, UntestableError
from gpuward.sources.load_test.findings import Findings, is_mostly_wrong, is_other_data
from gpuward.sources.load_test.reference import Pattern

SHARE = 0.9
LARGEST_CHUNK = 2**30  # One launch: 10 ms at 100 GB/s.
MOST_OF_THE_HOST = 64 * 2**20  # Where the GPU has no memory of its own, more could starve the node.
LEAST_COVERED = 0.5  # Of all that the device has.


class Chunk(NamedTuple):
    """One allocation."""

    address: int
    size: int
    offset: int  # Its place in all the memory under test.


def run(device: Device, findings: Findings) -> None:
    _check_the_test(device)
    with contextlib.ExitStack() as stack:
        chunks = _allocate(device, stack, findings)
        total = sum(chunk.size for chunk in chunks)
        for _ in findings.rounds(least=1):
            pattern = Pattern.fresh()
            for each in (pattern, pattern.inverse()):  # So every bit has been both 0 and 1.
                _one_pass(device, chunks, each, findings)
            findings.bytes_covered = total
    if total < LEAST_COVERED * device.memory_bytes and not device.shares_host_memory:
        share = total / device.memory_bytes
        raise UntestableError(f"only {share:.0%} of its memory could be allocated")


def _check_the_test(device: Device) -> None:
    """Make sure that the kernels, as this driver compiled them, do what the CPU's do.

    If they did not, every card would fail, or none could.
    """
    size, pattern = whole_pages(device.pinned_size / 32), Pattern.fresh()
    with device.buffer(size) as address:
        device.fill(address, size, pattern)
        if is_other_data(device.check_on_host(address, size, pattern)[0], size, pattern):
            raise UntestableError("what the device writes is nothing like what the CPU expects")
        report, _ = device.check(address, size, pattern)
        if is_other_data(report, size, pattern):
            raise UntestableError("the device's check rejects what the CPU's accepts")
        if not is_mostly_wrong(device.check(address, size, pattern.inverse())[0], size):
            raise UntestableError("the device's check misses words that are known to be wrong")


def _allocate(device: Device, stack: contextlib.ExitStack, findings: Findings) -> list[Chunk]:
    """What is free may be in fragments, so a refusal is met with smaller chunks."""
    wanted = whole_pages(SHARE * device.free_bytes())
    if device.shares_host_memory:
        wanted = min(wanted, MOST_OF_THE_HOST)
    largest = limit = whole_pages(min(LARGEST_CHUNK, device.memory_bytes / 4))
    chunks: list[Chunk] = []
    total = 0
    while total < wanted and limit > largest / 32:
        size = min(limit, wanted - total)
        try:
            chunks.append(Chunk(stack.enter_context(device.buffer(size)), size, total))
            total += size
        except CallError as error:
            if error.code != OUT_OF_MEMORY:
                raise
            limit = 0 if size == whole_pages(size / 2) else whole_pages(size / 2)
        findings.heartbeat()
    if not chunks:
        raise UntestableError("none of its memory could be allocated")
    return chunks


def _one_pass(device: Device, chunks: list[Chunk], pattern: Pattern, findings: Findings) -> None:
    """All is written before any is read, so no cache can answer, and crossed addresses show.

    Each of the largest chunks is timed by itself. A launch lasts under a millisecond, so on a busy
    host the sum of them all would include the times at which this process waited for a CPU.
    """
    fill_seconds = []
    for address, size, offset in chunks:
        fill_seconds.append(device.fill(address, size, pattern.at(offset)))
        findings.heartbeat()
    for (address, size, offset), seconds in zip(chunks, fill_seconds, strict=True):
        report, check_seconds = device.check(address, size, pattern.at(offset))
        if size == chunks[0].size:
            findings.add_speed(2 * size, seconds + check_seconds)
        findings.add_report(report, pattern.at(offset), "of the memory under test", offset)
        findings.heartbeat()
