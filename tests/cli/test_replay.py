"""`replay`, from the command line."""

import bz2
import gzip
import json
import lzma
import os
import pty
import re
import subprocess

import pytest

from tests.support.agent import GPUWARD, gpuward
from tests.support.tools import outside_data

MESSAGES = [
    "pci 0000:5e:00.0: enabling device",
    "NVRM: Xid (PCI:0000:5e:00): 31, pid=7, name=a): 48, b, Ch 8",
    "NVRM: Xid (PCI:0000:5e:00): 79, GPU has fallen off the bus.",
]
EXPECTED = {
    "would_taint": True,
    "signals": [
        {"kind": "xid", "code": 31, "pci": "0000:5e:00", "line": 2},
        {"kind": "xid", "code": 79, "pci": "0000:5e:00", "line": 3},
    ],
    "faults": [{"reason": "xid-79", "pci": "0000:5e:00", "severity": "failed", "action": "reboot"}],
}


def lines(prefix, messages=MESSAGES):
    return "".join(f"{prefix}{message}\n" for message in messages)


def journal(messages, **fields):
    entries = ({"_TRANSPORT": "kernel", "MESSAGE": message, **fields} for message in messages)
    return "".join(f"{json.dumps(entry)}\n" for entry in entries)


DMESG = lines("[   12.500000] ")
FORMS = {
    "dmesg": DMESG,
    "dmesg -T": lines("[Mo Feb  2 09:00:01 2026] "),
    "dmesg -t": lines(""),
    "kmsg": lines("4,7,12500000,-;"),
    "journalctl": lines("févr. 02 09:00:01 gpu-7 kernel: "),
    "journalctl json": journal(MESSAGES),
    "grep": lines("/var/log/kern.log:17:Feb  2 09:00:01 gpu-7 kernel: "),
    "colours": lines("\x1b[32m[   12.500000] \x1b[0m").replace("NVRM:", "\x1b[33mNVRM\x1b[0m:"),
    "quoted": lines("> [   12.500000] "),
    "no-break spaces": DMESG.replace(" ", "\u00a0"),
    "crlf": DMESG.replace("\n", "\r\n"),
    "cr": DMESG.replace("\n", "\r"),
    "no last newline": DMESG.rstrip(),
    "bom": DMESG.encode("utf-8-sig"),
    "utf-16": DMESG.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 without a mark": DMESG.encode("utf-16-le"),
    "stray bytes": DMESG.encode().replace(b"\n[", b"\xff\xfe\n\0\0\x80["),
    "gzip": gzip.compress(DMESG.encode()),
    "bzip2": bz2.compress(DMESG.encode()),
    "xz": lzma.compress(DMESG.encode()),
}


@pytest.fixture
def replay(tmp_path):
    def run(content, *arguments):
        (tmp_path / "log").write_bytes(content if isinstance(content, bytes) else content.encode())
        return gpuward("replay", tmp_path / "log", *arguments)

    return run


@pytest.mark.parametrize("form", FORMS)
def test_a_log_as_people_keep_it(replay, form):
    result = replay(FORMS[form], "--json")
    named = {"host": "gpu-7"} if form in ("journalctl", "grep") else {}
    rows = {key: [row | named for row in EXPECTED[key]] for key in ("signals", "faults")}
    assert (result.returncode, json.loads(result.stdout)) == (1, EXPECTED | rows)


def test_standard_input():
    result = gpuward("replay", "-", "--json", input=FORMS["gzip"], text=False)
    assert json.loads(result.stdout) == EXPECTED


def test_every_reference_line(replay):
    rows = [json.loads(row) for row in outside_data("kernel-lines.jsonl").read_text().splitlines()]
    signals = json.loads(replay(lines("", [row["line"] for row in rows]), "--json").stdout)[
        "signals"
    ]
    labelled = [found for found in signals if found["kind"] != "report"]
    assert [(found["kind"], found["code"], found["pci"]) for found in labelled] == [
        (row["kind"], row["code"], row["pci"]) for row in rows if row["kind"] != "none"
    ]


def test_line_numbers_hold_across_chunks(replay):
    result = replay((lines("[1.000000] ", ["x" * 77] * 9_999 + MESSAGES[1:2])) * 3, "--json")
    assert [found["line"] for found in json.loads(result.stdout)["signals"]] == [
        10_000,
        20_000,
        30_000,
    ]
    assert result.returncode == 0


@pytest.mark.parametrize(
    "forged",
    [
        journal(MESSAGES, _TRANSPORT="syslog"),
        journal(MESSAGES, SYSLOG_FACILITY="1"),
        lines("Feb  2 09:00:01 gpu-7 mallory[7]: "),
        lines("12,7,1,-;"),
    ],
)
def test_what_a_program_wrote_is_not_believed(replay, forged):
    result = replay(f"[1.000000] usb 1-1: new device\n{forged}")
    assert result.returncode == 2
    assert "Passed over 2 lines that look like a driver's report, first at line 3" in result.stdout
    assert not re.search("No GPU or DCU fault reports|Would (not )?taint|Timeline", result.stdout)


def test_a_quiet_log_gets_the_all_clear(replay):
    result = replay("[1.000000] NVRM: loading NVIDIA UNIX x86_64 Kernel Module  1.2.3\n")
    assert (result.returncode, "No GPU or DCU fault reports" in result.stdout) == (0, True)


def test_a_line_that_was_passed_over_is_shown_escaped(replay):
    log = f"what\x07\u202e is this? {MESSAGES[2]}\n"
    shown = f"what\\x07\\u202e is this? {MESSAGES[2]}"
    assert shown in replay(log).stdout
    result = replay(log, "--json")
    passed_over = {"count": 1, "line": 1, "text": shown}
    assert (result.returncode, json.loads(result.stdout)["passed_over"]) == (2, passed_over)
    assert replay(log + DMESG).returncode == 1


@pytest.mark.parametrize(("messages", "status"), [(MESSAGES, 1), (MESSAGES[:2], 2), ([], 2)])
def test_a_file_that_is_cut_short(replay, messages, status):
    cut = gzip.compress(lines("[1.000000] ", messages).encode())[:-4]
    result = replay(cut)
    assert (result.returncode, "Would not taint" in result.stdout) == (status, False)
    assert f"The rest of the log is missing after line {len(messages)}" in result.stdout
    missing = {"after_line": len(messages), "why": "the file is cut short"}
    assert json.loads(replay(cut, "--json").stdout)["missing"] == missing


@pytest.mark.parametrize(("code", "status"), [("7", 2), ("11", 2), ("79", 1), ("13, pid=1", 0)])
def test_a_plain_file_that_may_end_inside_a_code(replay, code, status):
    assert replay(f"[1.000000] NVRM: Xid (PCI:0000:3b:00): {code}").returncode == status


def test_a_damaged_file_in_a_pipe():
    damaged = FORMS["xz"][:-30] + b"?" * 30
    result = json.loads(gpuward("replay", "-", "--json", input=damaged, text=False).stdout)
    assert (result["signals"], "damaged" in result["missing"]["why"]) == (EXPECTED["signals"], True)


def test_hosts_are_named(replay):
    log = lines("Feb  2 09:00:01 gpu-7 kernel: ") + "gpu-8: [0.000000] Linux version 6.1.0\n"
    text = replay(log).stdout
    assert re.search(r"line 3  gpu-7  failed .* \[at Feb  2 09:00:01\]", text)
    assert "at line 3 (still active) on gpu-7." in text


def test_a_records_time_is_shown_in_seconds(replay):
    assert "[at 12.500000]" in replay(FORMS["kmsg"]).stdout


def test_a_gpu_that_fails_to_initialise(replay):
    messages = ["NVRM: GPU 0000:5e:00.0: RmInitAdapter failed!", "NVRM: rm_init_adapter(1) failed"]
    result = replay(lines("[1.000000] ", messages), "--json")
    report = {"kind": "report", "code": None, "reason": "gpu-init-failed"}
    assert result.returncode == 1
    assert json.loads(result.stdout)["signals"] == [
        report | {"pci": "0000:5e:00", "line": 1},
        report | {"pci": None, "line": 2},
    ]


@pytest.mark.parametrize(
    "reboot",
    ["[    0.000000] Linux version 6.8.0\n", f"-- Boot {'a' * 32} --\n", "-- Reboot --\n"],
)
def test_the_timeline_shows_a_reboot_clearing_the_fault(replay, reboot):
    result = replay(DMESG + reboot + lines("[2.000000] ", [MESSAGES[1] + "\x07"]))
    assert result.returncode == 1
    order = ["notice", "failed", "the node rebooted --", "cleared", "2  0000:5e:00  xid-31"]
    places = [result.stdout.index(text) for text in order]
    assert places == sorted(places)
    assert "gpuward.io/unhealthy=xid-79, for 0000:5e:00 at line 3 (since cleared)" in result.stdout


def test_boot_ids_in_a_journal(replay):
    log = journal(MESSAGES, _BOOT_ID="a") + journal(MESSAGES[1:2], _BOOT_ID="b")
    assert "since cleared" in replay(log).stdout


def test_overrides_apply(replay):
    result = replay(DMESG, "--json", "--set", "health.overrides.xid-79=degraded")
    assert (result.returncode, json.loads(result.stdout)["faults"][0]["severity"]) == (
        0,
        "degraded",
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no kernel lines"),
        ("[2026-02-02 09:00:01] INFO step 7, loss 0.3\n", "no kernel lines"),
        (bytes(range(256)) * 50, "no kernel lines"),
        (b"PK\x03\x04....", "zip archive"),
    ],
    ids=range(4),
)
def test_what_is_no_kernel_log_is_not_called_healthy(replay, content, message):
    result = replay(content, "--json")
    assert (result.returncode, result.stdout, message in result.stderr) == (2, "", True)


def test_a_missing_file(tmp_path):
    result = gpuward("replay", tmp_path / "absent")
    assert (result.returncode, "No such file" in result.stderr) == (2, True)


def test_a_terminal_gets_a_progress_bar(tmp_path):
    (tmp_path / "log").write_text(lines("[1.000000] ", ["x" * 1000] * 20_000))
    screen, terminal = pty.openpty()
    with subprocess.Popen([*GPUWARD, "replay", tmp_path / "log"], stderr=terminal):
        shown = b""
        while b"100%" not in shown:
            shown += os.read(screen, 4096)
    os.close(screen)
    os.close(terminal)
    assert b"Reading" in shown
