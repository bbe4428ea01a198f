import json
import os
import socket
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuward.model.signals import Kind, LogPosition
from gpuward.sources.kernel_log import readers
from gpuward.sources.kernel_log.parser import Parser
from tests.support.tools import outside_data

XID = "NVRM: Xid (PCI:0000:5e:00): {}, some text"
FATAL = XID.format(79)


def signals_in(text):
    parser = Parser()
    found = (parser.parse_line(line) for line in text.split("\n"))
    return [(signal.kind, signal.code, signal.subject) for signal in found if signal]


def codes_of(batch):
    return [(signal.code, signal.historic) for signal in batch.signals]


def test_every_reference_line():
    rows = [json.loads(row) for row in outside_data("kernel-lines.jsonl").read_text().splitlines()]
    for row in rows:
        expected = [] if row["kind"] == "none" else [(row["kind"], row["code"], row["pci"])]
        assert signals_in(row["line"]) == expected, row["line"]
    assert rows


@pytest.mark.parametrize(
    "prefix",
    [
        "",
        "[   12.500000] ",
        "[12.5] [  T99] ",
        "[Mo 2. Feb 09:00:01 2026] ",
        "[ <    0.000112>] ",
        "<3>[12.5] ",
        "3,10,125,-,caller=T1;",
        "kern  :err   : [12.5] ",
        "2026-02-02T09:00:01,000001+01:00 ",
        "févr. 02 09:00:01 gpu-7 kernel: ",
        "2月 02 09:00:01 gpu-7 kernel: [12.5] ",
        "Mon 2026-02-02 09:00:01 CET gpu-7 kernel: ",
        "<3>1 2026-02-02T09:00:01Z gpu-7 kernel - - - ",
        "/var/log/kern.log.1:412:Feb  2 09:00:01 gpu-7 kernel: ",
        "dmesg.txt:[12.5] ",
        "    MESSAGE=",
    ],
)
def test_prefixes_of_the_kernels_own_lines(prefix):
    assert signals_in(prefix + FATAL + "\r") == [(Kind.XID, 79, "0000:5e:00")]


@pytest.mark.parametrize(
    "prefix",
    [
        "12,10,125,-;",
        "12,10,125,-;kernel: ",
        "12,10,125,-; kernel: ",
        "4,10,125,-;usb 1-1 kernel: ",
        "12,10,125,-;file:",
        "<12>[12.5] ",
        "<12>[12.5] kernel: ",
        "user  :warn  : [12.5] ",
        "daemon:warn  : [12.5] ",
        "Feb  2 09:00:01 gpu-7 python[77]: ",
        "Feb  2 09:00:01 gpu-7 mallory: kernel: ",
        "[12.5] usb 1-1: Product: ",
        '[12.5] audit: type=1400 name="',
    ],
)
def test_other_writers_are_not_believed(prefix):
    assert signals_in(prefix + FATAL) == []


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("NVRM: Xid (PCI:0002:AF:00 GPU-I:03 GPU-CI:01): 94, x", (Kind.XID, 94, "0002:af:00")),
        ("NVRM: Xid (0000:01:00): 8", (Kind.XID, 8, "0000:01:00")),
        ("NVRM: GPU 0000:5e:00.0: GPU has fallen off the bus.", (Kind.OFF_BUS, None, "0000:5e:00")),
        (
            "nvidia-nvswitch2: SXid (PCI:0000:c4:00.0): 12020, Fatal",
            (Kind.SXID, 12020, "0000:c4:00"),
        ),
        ("hycu 0000:43:00.0: hycu:(serial:T1)XID:160, pasid:0", (Kind.DCU_XID, 160, "0000:43:00")),
        (
            "NVRM: The NVIDIA GPU 0000:5e:00.0\n"
            "[1.1] NVRM: (PCI ID: 10de:2330) installed in this system has\n"
            "[1.1] NVRM: fallen off the bus and is not responding to commands.",
            (Kind.OFF_BUS, None, "0000:5e:00"),
        ),
    ],
)
def test_shapes(line, expected):
    assert signals_in(line) == [expected]


def test_a_gpu_that_is_merely_unsupported_has_not_fallen_off():
    lines = "NVRM: The NVIDIA GPU 0000:5e:00.0\nNVRM: is not supported\nNVRM: by this driver\n"
    assert signals_in(lines + "NVRM: fallen off the bus and is not responding") == []


@settings(deadline=None, derandomize=True)
@given(st.text(), st.sampled_from([FATAL, "\\x0a" + FATAL, ""]))
def test_the_code_comes_from_the_header_alone(name, lure):
    signal = Parser().parse_message(f"NVRM: Xid (PCI:0000:01:00): 31, pid=1, name={name}{lure}")
    assert (signal.code, signal.subject) == (31, "0000:01:00")


@settings(deadline=None, derandomize=True, max_examples=500)
@given(st.lists(st.binary(max_size=40) | st.sampled_from([b"NVRM: ", b"kernel: ", b"\n", b"["])))
def test_arbitrary_bytes_give_no_signal_and_hide_none(noise):
    text = b"".join(noise).decode(errors="replace")
    assert signals_in(f"{text}\n{FATAL}") == [(Kind.XID, 79, "0000:5e:00")]


def test_a_file_is_followed_through_partial_lines_truncation_and_rotation(tmp_path):
    path = tmp_path / "log"
    path.write_text(f"{XID.format(1)}\n")
    batches = readers.read(path, LogPosition())
    assert codes_of(next(batches)) == []
    with path.open("ab", buffering=0) as log:
        log.write(f"{XID.format(2)}\nNVRM: Xid (PCI:0000:5e:00): 7".encode())
        assert codes_of(next(batches)) == [(1, True)]
        assert codes_of(next(batches)) == [(2, False)]
        log.write(b"0, \xff\r\n")
        assert codes_of(next(batches)) == [(70, False)]
    path.write_text(f"{XID.format(3)}\n")
    last = next(batches)
    assert codes_of(last) == [(3, False)]
    path.rename(tmp_path / "log.1")
    path.write_text(f"{XID.format(4)}\n" * 2)
    assert list(batches) == []
    batches = readers.read(path, last.position)
    next(batches)
    assert codes_of(next(batches)) == [(4, False)] * 2


def test_records_resume_by_sequence_number_and_gaps_are_counted():
    """A datagram socket gives one record for each read, as /dev/kmsg does."""
    kernel, reader = socket.socketpair(type=socket.SOCK_DGRAM)
    with kernel, reader:
        reader.setblocking(False)
        for priority, sequence in ((4, 8), (4, 9), (4, 10), (12, 11), (4, 15)):
            kernel.send(f"{priority},{sequence},1,-;{XID.format(sequence)}\n DEVICE=x\n".encode())
        batches = readers.read_records(reader.fileno(), LogPosition(0, 10, True))
        next(batches)
        batch = next(batches)
    assert codes_of(batch) == [(10, False), (15, False)]
    assert (batch.overruns, batch.position.next) == (3, 16)


def test_the_real_kernel_log_is_read_to_its_end():
    try:
        os.close(os.open("/dev/kmsg", os.O_RDONLY))
    except OSError as error:
        pytest.skip(f"/dev/kmsg: {error}")
    batches = readers.read(Path("/dev/kmsg"), LogPosition())
    next(batches)
    assert next(batch for batch in batches if batch.position.caught_up).position.next > 0
    batches.close()


@pytest.mark.parametrize(
    ("text", "reasons"),
    [
        ("hycu: pcie LINK lost", ["dcu-pcie-link-lost"]),
        ("hycu: UMC instance 2 has CE 0 UE 3", ["dcu-memory-error"]),
        ("hycu: UMC instance 2 has CE 4 UE 0", []),
        ("hycu: retry page fault for process PCIe link lost pid 7", []),
        ("hycu:(serial:T1)SXID:201, info:x", []),
    ],
)
def test_dcu_lines_without_a_code(text, reasons):
    signal = Parser().parse_line(f"[1.5] hycu 0000:43:00.0: {text}")
    assert ([signal.name] if signal else []) == reasons
