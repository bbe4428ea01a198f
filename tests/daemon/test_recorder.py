"""Which cycles the flight recorder keeps."""

from gpuward.daemon.recorder import Recorder
from gpuward.model.vendors import Vendor
from tests.support.bench import Card


def frames_kept(times):
    recorder, card = Recorder(), Card(Vendor.NVIDIA, 0, "H100", "G0")
    for time in times:
        recorder.see_samples([card.take_sample(time)])
    return recorder.tape_of(card.key).times()


def test_a_cycle_that_waited_for_its_turn_does_not_cost_the_next_its_frame():
    times = [100, 101.11, 102, 103.11, 104]
    assert frames_kept(times) == times


def test_a_short_interval_still_gives_a_frame_a_second():
    assert frames_kept([100 + cycle / 4 for cycle in range(9)]) == [100, 101, 102]
