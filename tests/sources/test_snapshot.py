"""A reader gets a whole cycle or none, whatever the writer is doing."""

import ctypes
import mmap
import os
import threading
from array import array

import pytest

from gpuward._fast import nvml
from gpuward._fast.engine import DeviceSampler
from gpuward._fast.snapshot import RowCopy, Snapshot, new_memory
from gpuward._fast.turns import Turns
from gpuward.sources.sampler.backend import Symbols

# Long rows and far-apart flags, so that a copy which overlaps a write would mix two cycles.
SLOTS = 20_000
MASK = 2
FLAGS = range(3, SLOTS, SLOTS // 9)[:9]


@pytest.fixture
def rig(node):
    driver = node.add("t4", 1)
    library, handle = ctypes.CDLL(str(driver.library)), ctypes.c_void_p()
    assert library.nvmlInit_v2() == library.nvmlDeviceGetHandleByIndex_v2(0, ctypes.byref(handle))
    memory, (stop, stopper) = new_memory(), os.pipe()
    snapshot = Snapshot(memory, 1, SLOTS)
    limits = {"low": array("d", [0]) * SLOTS, "high": array("d", [1]) * SLOTS}
    sampler = DeviceSampler(
        snapshot,
        0,
        interval=3e-5,
        stop_fd=stop,
        watched=bytes(SLOTS),
        families=bytes(SLOTS),
        turns=Turns(0),
        side_turns=Turns(0),
        dropped_slot=0,
        errors_slot=1,
        energy_slot=0,
        **limits,
    )
    function = Symbols(library)["nvmlDeviceGetCurrentClocksEventReasons"]
    reasons = nvml.ClockReasons(function, handle.value, [MASK, *FLAGS], [len(FLAGS)], vital=True)
    sampler.set_plan([reasons], 1)
    yield driver.devices[0], sampler, snapshot, memory, stopper
    for descriptor in (memory, stop, stopper):
        os.close(descriptor)


def test_a_row_that_is_being_written_is_never_read_torn(rig):
    device, sampler, snapshot, _, stopper = rig
    writer = threading.Thread(target=sampler.run, args=(300,))
    writer.start()
    row, seen, pulled = RowCopy(SLOTS), set(), 0
    try:
        while pulled < 5000 or len(seen) < 2:
            device.throttle_reasons ^= 0x1FF
            if row.pull(snapshot, 0, 1):
                pulled += 1
                seen.add(tuple(row.values[slot] for slot in FLAGS))
    finally:
        os.write(stopper, b"!")
        writer.join()
    assert seen == {(0,) * 9, (1,) * 9}


def test_a_row_whose_writer_died_halfway_is_not_read(rig):
    device, sampler, snapshot, memory, _ = rig
    row = RowCopy(SLOTS)
    assert sampler.run(0)
    assert row.pull(snapshot, 0, 1)
    device.throttle_reasons = 0x1FF
    assert sampler.run(0)
    with mmap.mmap(memory, 0) as raw:
        raw[0] += 1  # The sequence number is odd while a write is under way.
        assert not row.pull(snapshot, 0, 1)
        assert row.values[FLAGS[0]] == 0
        raw[0] += 1
        assert row.pull(snapshot, 0, 1)
    assert row.values[FLAGS[0]] == 1
