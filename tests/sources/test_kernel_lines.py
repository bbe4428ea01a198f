"""The kernel's lines that carry no code."""

import time

import pytest

from gpuward.health import patterns
from gpuward.health.catalogue import reasons
from gpuward.model.faults import NODE
from gpuward.model.signals import Kind
from gpuward.sources.kernel_log.parser import MARKERS, Parser

SLOT = "0000:5e:00"
RESET = "failed: Reset required [NV_ERR_RESET_REQUIRED] (0x00000062) returned from rc @ a.c:1"
BUS_ERROR = "PCIe Bus Error: severity={}, type=Transaction Layer, (Receiver ID)"
REPORTS = {
    ("gpu-init-failed", SLOT): [
        "NVRM: GPU 0000:5e:00.0: RmInitAdapter failed! (0x31:0x40:2020)",
        "NVRM: GPU 0000:5E:00.0: rm_init_adapter failed, device minor number 6",
    ],
    ("gpu-init-failed", NODE): [
        "NVRM: RmInitAdapter failed! (0x31:0xffff:700)",
        "NVRM: rm_init_adapter failed for device bearing minor number 6",
        "NVRM: rm_init_adapter(6) failed",
    ],
    ("reset-required", NODE): [
        f"NVRM: nvAssertOkFailedNoLog: Assertion {RESET}",
        f"NVRM: GPU5 nvCheckOkFailedNoLog: Check {RESET}",
        f"NVRM: Assertion {RESET}",
    ],
    ("nvlink-detection", NODE): [
        "NVRM: GPU5 knvlinkUpdatePostRxDetectLinkMask_IMPL: Failed to update Rx Detect Link mask!",
        "NVRM: knvlinkDiscoverPostRxDetLinks_GB100: Getting peer1's postRxDetLinkMask failed!",
    ],
    ("pcie-fatal", SLOT): [
        "nvidia 0000:5e:00.0: AER: can't recover (no error_detected callback)",
        "nvidia 0000:5e:00.0: " + BUS_ERROR.format("Uncorrected (Fatal)"),
        "nvidia 0000:5e:00.0: AER: " + BUS_ERROR.format("Uncorrected (Fatal)"),
        "hycu 0000:5e:00.0: " + BUS_ERROR.format("Uncorrectable (Fatal)"),
        "hydcu 0000:5e:00.0: AER: can't recover (no error_detected callback)",
    ],
}
CASES = [(*what, message) for what, messages in REPORTS.items() for message in messages]


@pytest.mark.parametrize(("reason", "subject", "message"), CASES)
def test_a_report_counts_only_at_the_start_of_the_kernels_message(reason, subject, message):
    signal = Parser().parse_line(f"3,1,1,-;{message}")
    assert (signal.kind, signal.code, signal.text) == (Kind.REPORT, None, message)
    assert (signal.reason, signal.subject) == (reason, subject)
    assert any(marker in message for marker in MARKERS)
    for forged in ("11,1,1,-;", "3,1,1,-;usb 1-1: Product: ", "3,1,1,-;NVRM: a b\\x0a", "job[7]: "):
        assert Parser().parse_line(forged + message) is None


@pytest.mark.parametrize(
    "message",
    [
        "snd_hda_intel 0000:5e:00.1: AER: can't recover (no error_detected callback)",
        "nvidia-gpu 0000:5e:00.3: AER: can't recover (no error_detected callback)",
        "NVRM: nvAssertFailedNoLog: Assertion failed: rc != NV_ERR_RESET_REQUIRED @ a.c:1",
        "NVRM: GPU 0000:5e:00.0: RmInitAdapter succeeded!",
        # A process name, and then the name of the library in which it crashed.
        "hycu 5e:00: [41]: segfault at 0 ip 0 sp 0 error 4 in PCIe link lost[1000+1000]",
        "hycu 0000:5e:00.0: UMC instance 2 was read by process UE 3",
    ],
)
def test_lines_that_raise_nothing(message):
    assert Parser().parse_message(message) is None


def test_a_dcu_phrase_keeps_its_kind():
    assert Parser().parse_message("hycu 0000:5e:00.0: PCIe link lost").kind is Kind.DCU_XID


def test_every_reason_is_in_the_catalogue():
    assert {line.reason for line in patterns._TABLE.lines} <= set(reasons())


@pytest.mark.parametrize("filler", ["a", " ", "a ", "1:", "[1.1]", "UMC instance ", "kern "])
def test_hostile_text_is_quick(filler):
    noise, began = filler * (900 // len(filler)), time.process_time()
    for start in ("NVRM: ", "hycu 0000:5e:00.0: ", "nvidia 0000:5e:00.0: "):
        for line in (start + noise * 99, f"{noise}!{start}", f"09:00:01 {noise}!{start}"):
            assert Parser().parse_line(line) is None
    assert time.process_time() - began < 0.1
