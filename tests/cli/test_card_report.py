"""`report --device`, and the wall-clock times of kernel lines."""

import json
import time
from datetime import datetime

import pytest

from gpuward.cli.report import kernel
from tests.support.agent import gpuward
from tests.support.commands import CONTROLS, HOSTILE, in_process, prose
from tests.support.host import Host
from tests.support.reports import report
from tests.support.tools import eventually

FILES = {"summary.txt", "card.json", "events.json", "events.txt", "kernel.log", "machine.json"}


def times_in(log):
    return [datetime.fromisoformat(line.split()[0]).timestamp() for line in log.splitlines()]


def test_one_cards_report_while_it_is_here_and_after_it_has_left(node, start_agent, tmp_path):
    host = Host(node)
    gpus = host.install("h100", 2)
    other, serial = (card.serial.decode() for card in gpus.devices)
    agent = start_agent()
    eventually(lambda: agent.events("validation.passed"))
    assert in_process(node, "inject xid-119 --device 1 --for 1s")[0] == 0
    began = time.time()
    node.xid(0, 13, "the other card's")
    node.xid(1, 31, f"pid=7, name={HOSTILE}")
    gpus.devices[1].remap_failed = 1
    node.xid(1, 64, "Row Remapper: Error recording a remapping entry")
    eventually(lambda: {"xid-64", "row-remap-failed"} <= {f[1] for f in agent.scrape().faults()})
    ended = time.time()

    here, stderr = report(host, "--device", "1")
    assert ({name for name in here if "/" not in name}, stderr) == (FILES, "")
    assert list(json.loads(here["machine.json"])["pci"]) == ["0000:3c:00.0"]
    assert json.loads(here["card.json"])["readings"]["row_remap_failed"] == 1
    assert "Fault row-remap-failed since 20" in prose(here["summary.txt"])
    assert "row_remap_failed 1" in prose(here["summary.txt"])
    (tmp_path / "kernel.log").write_text(here["kernel.log"])
    replayed = json.loads(gpuward("replay", "--json", tmp_path / "kernel.log").stdout)
    assert [signal["code"] for signal in replayed["signals"]] == [31, 64]

    agent.stop()
    gpus.replace_card(1)
    gpus.devices[1].remap_failed = 0
    node.reboot()
    agent = start_agent()
    eventually(lambda: len(agent.events("validation.passed")) == 2)
    node.xid(1, 43, "its successor's")
    eventually(lambda: any("successor" in str(event) for event in agent.events("notice")))
    assert in_process(node, "report --device 7")[0] == 2
    assert in_process(node, "report --device node")[0] == 2
    agent.stop()
    left, _ = report(host, "--device", serial.lower())
    assert "has left it" in left["summary.txt"]
    assert "ecc_errors_total" in left["summary.txt"]  # From its last recording.

    for files in (here, left):
        card, everything = json.loads(files["card.json"]), "".join(files.values())
        assert (card["serial"], card["record"]["failures"]) == (serial, 1)
        assert card["record"]["condemnation"]["reason"] == "row-remap-failed"
        assert [xid["reason"] for xid in card["xids"]] == ["xid-31", "xid-64"]
        assert "Condemned 20" in prose(files["summary.txt"])
        assert any(name.endswith("xid-64.json") for name in files)
        dates = times_in(files["kernel.log"])
        assert len(dates) == 2
        assert all(began - 1 < date < ended + 1 for date in dates)
        strangers = (other, "other card", "successor", "xid-119", *CONTROLS)
        assert [word for word in strangers if word in everything] == []


@pytest.mark.parametrize(
    ("line", "booted", "date"),
    [
        ("4,7,2500000,-;NVRM: a", 1.7e9, "2023-11-14T22:13:22.500Z "),
        ("4,7,2500000;NVRM: a, b", 1.7e9, "2023-11-14T22:13:22.500Z "),
        ("4,7,2500000,-;NVRM: of a recording by an earlier release", None, ""),
        (f"4,7,{'9' * 5000},-;NVRM: of a longer boot than this", 1.7e9, ""),
        ("Nov 14 22:13:22 host kernel: NVRM: a", 1.7e9, ""),
        ("[    2.500000] NVRM: of any boot", 1.7e9, ""),
    ],
    ids=range(6),
)
def test_a_line_is_dated_only_where_its_time_is_known(line, booted, date):
    assert kernel.dated(line, booted) == date + line
