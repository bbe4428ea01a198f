"""DCGM_EXP_GPU_HEALTH_STATUS and DCGM_EXP_P2P_STATUS, from made-up samples and faults."""

from array import array

import pytest

from gpuward.health.catalogue import reason_named
from gpuward.model.devices import Device
from gpuward.model.faults import Action, Fault, Scope, Severity
from gpuward.model.readings import Peers, Sample, SampleStatus
from gpuward.model.vendors import Vendor
from gpuward.outputs.dcgm.health_status import BY_REASON, WATCHES, health_status
from gpuward.outputs.dcgm.p2p_status import p2p_status

KEY = "0000:10:00"


def gpu(index=0, status=SampleStatus.ANSWERING, peers=None):
    device = Device(Vendor.NVIDIA, index, uuid=f"GPU-{index}", pci=f"0000:1{index}:00.0")
    return Sample(device, array("d"), status, peers=peers)


def fault(reason, severity=Severity.FAILED, subject=KEY, **more):
    texts = dict.fromkeys(("summary", "evidence", "way_out", "boot_id"), "")
    fixed = {"action": Action.NONE, "scope": Scope.DEVICE, "clears": (), "since": 0}
    return Fault(subject=subject, reason=reason, severity=severity, **texts, **fixed, **more)


def watches(sample, *faults, is_checked=True):
    found = health_status(sample, faults, is_checked=is_checked)
    return {
        labels["health_watch"]: (labels["health_error_code"].removeprefix("DCGM_FR_"), value)
        for labels, value in found
    }


PASSING = dict.fromkeys(WATCHES, ("OK", 0))


@pytest.mark.parametrize(
    ("status", "is_checked"),
    [
        (SampleStatus.ANSWERING, False),
        (SampleStatus.UNWATCHED, False),
        (SampleStatus.STALLED, True),
    ],
)
def test_a_gpu_that_is_unknown_passes_no_watch(status, is_checked):
    assert watches(gpu(status=status), is_checked=is_checked) == {}
    assert watches(gpu(status=status), fault("xid-79", drill=True), is_checked=is_checked) == {}


def test_a_gpu_that_is_lost_shows_its_fault_and_passes_nothing():
    lost = gpu(status=SampleStatus.LOST)
    assert watches(lost, fault("xid-79")) == {"ALL": ("FALLEN_OFF_BUS", 20)}


def test_each_watch_shows_its_gravest_fault_and_of_equals_the_oldest():
    faults = [
        fault("row-remap-pending", Severity.DEGRADED),
        fault("row-remap-failed"),
        fault("sram-threshold"),
        fault("thermal-slowdown", Severity.DEGRADED),
        fault("xid-48"),
    ]
    assert watches(gpu(), *faults) == PASSING | {
        "MEM": ("ROW_REMAP_FAILURE", 20),
        "THERMAL": ("CLOCK_THROTTLE_THERMAL", 10),
        "ALL": ("XID_ERROR", 20),
    }


def test_a_fault_that_dcgm_has_no_code_for_still_shows():
    found = watches(gpu(), fault("hw-slowdown", Severity.DEGRADED))
    assert found == PASSING | {"ALL": ("UNKNOWN", 10)}


@pytest.mark.parametrize("other", [{"drill": True}, {"uuid": "GPU-gone"}, {"subject": "node"}])
def test_a_drill_and_the_faults_of_others_do_not_show(other):
    assert watches(gpu(), fault("xid-79", **other)) == PASSING


def test_a_series_has_dcgms_severity_and_category():
    ((labels, _),) = health_status(gpu(), [fault("nvlink-down")], is_checked=False)
    assert labels == {
        "health_watch": "NVLINK",
        "health_error_code": "DCGM_FR_NVLINK_DOWN",
        "health_error_severity": "TRIAGE",
        "health_error_category": "HARDWARE_NVLINK",
    }


def test_the_table_names_only_faults_and_watches_that_exist():
    assert [reason_named(reason) for reason in BY_REASON] == list(BY_REASON)
    assert {watch for watch, _ in BY_REASON.values()} <= set(WATCHES)


def test_a_peers_status_is_shown_while_both_answer_and_it_is_fresh():
    first = gpu(peers=Peers({1: 4, 2: 0, 3: 6}, until=100))
    gpus = [first, gpu(1), gpu(2, SampleStatus.STALLED), gpu(3)]
    assert p2p_status(first, gpus, now=99) == [
        ({"peer_gpu": "1", "link_status": "DisabledByRegKey"}, 4),
        ({"peer_gpu": "3", "link_status": "Unknown"}, 6),
    ]
    assert p2p_status(first, gpus, now=101) == []
    first.status = SampleStatus.LOST
    assert p2p_status(first, gpus, now=99) == []
