"""Reading the kernel's log, and finding the drivers' reports in it."""

import json
import os
import re
import socket
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuward.model.faults import NODE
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
    """The reference labels only lines with a code, and GPUs that fell off the bus."""
    rows = [json.loads(row) for row in outside_data("kernel-lines.jsonl").read_text().splitlines()]
    for row in rows:
        expected = [] if row["kind"] == "none" else [(row["kind"], row["code"], row["pci"])]
        found = signals_in(row["line"].removeprefix("MESSAGE="))
        assert [report for report in found if report[0] is not Kind.REPORT] == expected, row["line"]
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
        '<3>1 2026-02-02T09:00:01Z gpu-7 kernel - - [origin ip="192.0.2.1"] ',
        "<4>2026-02-02T09:00:01.5+01:00 gpu-7.example.org kernel: ",
        "Feb  2 09:00:01 gpu-7 kern.warn kernel: ",
        "Feb  2 09:00:01 nvidia kernel: ",
        "Feb  2 09:00:01 gpu-7 kernel: message repeated 4 times: [ ",
        "[   12.500000] gpu-7 kernel: ",
        "1770022801.500000 gpu-7 kernel: ",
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
        "mallory: ",
        "mallory:",
        "python[77]: ",
        "[INFO] ",
        "MESSAGE=",
        " " * 30,
        "Feb  2 09:00:01 gpu-7 ",
        "Feb  2 09:00:01 gpu-7 mallory kernel: ",
        "Feb  2 09:00:01 gpu-7 user.notice kernel: ",
        "Feb  2 09:00:01 gpu-7 mallory: Feb  2 09:00:01 gpu-7 kernel: ",
        "2026-02-02T09:00:01Z stdout F [12.5] ",
        "<14>1 2026-02-02T09:00:01Z gpu-7 kernel - - - ",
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
    assert [signal.place for signal in batch.signals] == [(0, 10), (0, 15)]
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


@pytest.mark.parametrize(
    ("where", "instance"), [("", None), (" GPU-I:00", 0), (" GPU-I:13 GPU-CI:02", 13)]
)
def test_an_xid_names_its_mig_instance(where, instance):
    signal = Parser().parse_message(f"NVRM: Xid (PCI:0000:5e:00{where}): 43, name=GPU-I:07")
    assert signal.instance == instance


def backlog_of(path, start):
    signals = []
    for batch in readers.read(path, start):
        signals += batch.signals
        if batch.position.caught_up:
            break
    return signals, batch.position


def test_a_lines_place_is_its_offset_wherever_reading_began(tmp_path):
    path, report = tmp_path / "log", f"[1.5] {FATAL}\r\n".encode()
    others = [b"\xef\xbb\xbf\n", b"\xff\xc3\xa9\n\n", b"x" * 100_000 + b"\n", b"y\n" * 14_750]
    content = b"".join(other + report * 40 for other in others)
    path.write_bytes(content)
    inode = path.stat().st_ino
    places = [(inode, found.start()) for found in re.finditer(re.escape(report), content)]
    for skipped in (0, 1, 79):
        start = LogPosition(inode, places[skipped][1] if skipped else 0)
        assert [signal.place for signal in backlog_of(path, start)[0]] == places[skipped:]


def test_reading_never_resumes_inside_a_long_line(tmp_path):
    path = tmp_path / "log"
    path.write_text("one\n" + "x" * 100_000)
    assert backlog_of(path, LogPosition())[1].next == len("one\n")


def test_a_pipes_lines_have_no_place(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    batches = readers.read(path, LogPosition())
    next(batches)
    path.write_text(f"{FATAL}\n")
    assert [signal.place for signal in next(batches).signals] == [None]
    batches.close()


def test_only_a_backlogs_boot_banners_are_signals(tmp_path):
    path, banner = tmp_path / "log", "[0.000000] Linux version 6.1.0-9 (builder@example)\n"
    forged = "12,1,1,-;Linux version 6.1.0\n[2.5] Linux version 6[41]: segfault at 0\n"
    path.write_text(f"{FATAL}\n{banner}{forged}{FATAL}\n")
    signals, position = backlog_of(path, LogPosition())
    assert [signal.kind for signal in signals] == [Kind.XID, Kind.BOOT, Kind.XID]
    assert (signals[1].subject, signals[1].historic) == (NODE, True)
    with path.open("a") as log:
        log.write(f"{banner}{FATAL}\n")
    batches = readers.read(path, position)
    next(batches)
    assert codes_of(next(batches)) == [(79, False)]


def test_a_log_is_read_to_its_present_end(tmp_path, monkeypatch):
    path = tmp_path / "log"
    path.write_bytes(b"\xef\xbb\xbffirst\r\nsecond \xff\nunfinished")
    assert list(readers.lines_so_far(path)) == ["first", "second \ufffd", "unfinished"]
    monkeypatch.setattr(readers, "LONGEST_TAIL", len("unfinished"))
    assert list(readers.lines_so_far(path)) == ["unfinished"]
    assert list(readers.lines_so_far(Path("/dev/null"))) == []
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(OSError, match="it is a pipe"):
        list(readers.lines_so_far(tmp_path / "pipe"))
