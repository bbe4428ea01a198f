"""What DCGM's series derive from a run of readings."""

from array import array
from collections import Counter
from math import nan

from gpuward.model.demand import FAMILIES, FAMILY_NUMBERS
from gpuward.model.devices import Device
from gpuward.model.metrics import SLOTS, slot
from gpuward.model.readings import Sample, SampleStatus
from gpuward.model.vendors import Vendor
from gpuward.outputs.dcgm.history import DCGM_MEGABYTE, GpuHistory, Spans


def test_a_steady_link_has_a_steady_rate_though_its_counter_is_read_seldom():
    sample = Sample(
        Device(Vendor.NVIDIA, 0, links=1),
        array("d", [nan]) * len(SLOTS),
        SampleStatus.ANSWERING,
        freshness=array("d", [nan]) * (2 * FAMILY_NUMBERS),
    )
    history = GpuHistory(Spans(300, 300, 4.5), Counter())
    for now in range(60):
        sample.read_at = now
        if now % 15 == 0:
            sample.values[slot("nvlink_bytes_total", 0, "transmit")] = 7 * DCGM_MEGABYTE * now
            sample.freshness[2 * FAMILIES["nvlink_bytes_total"]] = now
        history.record(sample, Counter(), now)
        assert history.link_rates == ({(0, "transmit"): 7} if now >= 15 else {})
        assert history.awaits_link_rates == (now < 15)
