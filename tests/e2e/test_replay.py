import bz2
import gzip
import json
import lzma
import os
import pty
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
    assert (result.returncode, json.loads(result.stdout)) == (1, EXPECTED)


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
    assert (result.returncode, "No GPU or DCU fault reports" in result.stdout) == (0, True)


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
        (FORMS["gzip"][:-12], "cannot be read past"),
        (b"PK\x03\x04....", "zip archive"),
    ],
    ids=range(5),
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
