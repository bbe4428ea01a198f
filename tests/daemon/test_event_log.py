"""Kernel lines that follow a fault are packed into its recording only when that is wanted."""

from gpuward.daemon.event_log import EventLog
from gpuward.daemon.history import History
from gpuward.daemon.recorder import unpack
from gpuward.model.events import EventType, HealthEvent
from tests.support.verdicts import FAILED


def test_whoever_reads_a_recording_finds_the_lines_that_came_after_it():
    events = EventLog("node", History({}, {}), lambda _event: None)
    events.add_faults([HealthEvent(EventType.RAISED, FAILED.verdict.faults[0])], ())
    as_first_packed = dict(events.packed_history.recordings)
    assert events.add_kernel_lines(["a later line"])
    assert events.packed_history.recordings == as_first_packed
    (packed,) = events.history.recordings.values()
    assert unpack(packed).kernel_lines == ["a later line"]
