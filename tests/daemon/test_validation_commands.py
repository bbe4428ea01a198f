"""`validation.commands`, as real processes."""

import asyncio
import json
import sys

import pytest

from gpuward.daemon.validation_commands.runner import CommandRunner
from gpuward.model.devices import Device
from gpuward.model.secrets import HIDDEN
from gpuward.model.vendors import Vendor
from tests.support import kubelet
from tests.support.commands import on_node
from tests.support.tools import eventually

# It notes its start and its end, and runs until the file `verdict` gives it a status.
CHECK = """
import pathlib, signal, sys, time
folder = pathlib.Path(__file__).parent
def note(text):
    with open(folder / "notes", "a") as notes:
        print(text, file=notes)
def end(*_):
    note("asked")
    time.sleep(1)
    note("ended")
    sys.exit(0)
signal.signal(signal.SIGTERM, end)
note("on " + sys.argv[1])
while not (verdict := (folder / "verdict").read_text()):
    time.sleep(0.02)
print("usage: bad", *sys.argv[2:])
sys.exit(int(verdict))
"""


class Check:
    def __init__(self, folder):
        self._folder = folder
        (folder / "check.py").write_text(CHECK)
        (folder / "notes").touch()
        self.ends_with("")
        words = [sys.executable, str(folder / "check.py"), "{vendor}:{gpus}"]
        secrets = ["--token=s3cr3t", "--password", "hunter2"]
        self.setting = f"validation.commands={json.dumps([words + secrets])}"

    def ends_with(self, status):
        (self._folder / "verdict").write_text(str(status))

    @property
    def notes(self):
        return (self._folder / "notes").read_text().splitlines()

    def wait_for(self, *notes):
        eventually(lambda: len(self.notes) >= len(notes), f"the notes {notes}")
        assert self.notes[: len(notes)] == list(notes)


@pytest.fixture
def check(tmp_path):
    return Check(tmp_path)


def add_idle(node, profile, count):
    devices = node.add(profile, count).devices
    for device in devices:
        device.process_count = 0
    return devices


def test_one_vendor_at_a_time(node, start_agent, check):
    add_idle(node, "a100", 2), add_idle(node, "k100", 2)
    check.ends_with(0)
    agent = start_agent(check.setting, "validation.settle=1s")
    agent.until(lambda page: page.value("validation_state", state="passed"))
    tested = [note.removeprefix("on ").split(":") for note in check.notes]
    found = sorted((vendor, gpu) for vendor, gpus in tested for gpu in gpus.split(","))
    assert found == [("hygon", "0"), ("hygon", "1"), ("nvidia", "0"), ("nvidia", "1")]


def test_a_failure_degrades_the_node_and_shows_no_argument(node, start_agent, check):
    add_idle(node, "a100", 1)
    check.ends_with(3)
    agent = start_agent(check.setting)
    agent.until(lambda page: page.faults() == [("", "validation-command-failed")])
    status = agent.json("/api/v1/status")
    assert (status["health"], status["validation"]["state"]) == ("degraded", "failed")
    assert "ended with status 3: usage: bad" in status["faults"][0]["evidence"]
    told = json.dumps([status, agent.events()]) + agent.log
    assert not [secret for secret in ("s3cr3t", "hunter2", "check.py") if secret in told]
    check.ends_with(0)
    assert on_node(node, "validate", "--wait", "60s").stdout == "Validation passed.\n"
    agent.until(lambda page: not page.faults())
    assert len(check.notes) == 2


@pytest.mark.parametrize(
    "words",
    [
        ["API_TOKEN=s3cr3tvalue", "dcgmi"],
        ["sh", "-c", 'echo "cannot fetch $0"; exit 1', "https://ci/{vendor}?sig=s3cr3tvalue"],
        ["sh", "-c", "set -x; false -u bob:s3cr3tvalue"],
    ],
)
def test_a_secret_is_hidden_wherever_it_was_put(words):
    error = failure_of(*words)
    assert HIDDEN in error
    assert "s3cr3t" not in error


def test_a_result_counts_only_for_the_run_that_it_began_in(node, start_agent, check):
    add_idle(node, "a100", 1)
    agent = start_agent(check.setting)
    check.wait_for("on nvidia:0")
    node.xid(0, 48)
    agent.until(lambda page: page.faults())
    on_node(node, "clear")
    check.wait_for("on nvidia:0", "asked", "ended", "on nvidia:0")  # It ended with status 0.
    assert agent.awaiting("commands")["state"] == "pending"


def test_an_allocation_or_a_pause_ends_it(node, start_agent, check, kubelet_says):
    first, second = (gpu.uuid.decode() for gpu in add_idle(node, "a100", 2))

    def holding(*uuids):
        return kubelet.message(kubelet.pod("job", kubelet.devices("nvidia.com/gpu", *uuids)))

    answers = {"List": holding(first)}
    agent = start_agent(check.setting, kubelet_says(answers))
    check.wait_for("on nvidia:1")
    answers["List"] = holding(first, second)
    check.wait_for("on nvidia:1", "asked", "ended")
    assert "pods have been given" in agent.awaiting("commands")["detail"]
    answers["List"] = holding(second)
    check.wait_for("on nvidia:1", "asked", "ended", "on nvidia:0")
    assert on_node(node, "pause").returncode == 0
    assert (check.notes[4:], agent.scrape().faults()) == (["asked", "ended"], [])


def test_one_that_times_out_has_ended_before_the_next_starts(node, start_agent, check):
    add_idle(node, "a100", 1)
    agent = start_agent(check.setting, "validation.command_timeout=3s")
    agent.until(lambda page: page.faults())
    assert "did not end in 3 s" in agent.awaiting("commands")["detail"]
    on_node(node, "validate")
    check.wait_for("on nvidia:0", "asked", "ended", "on nvidia:0")


def failure_of(*words):
    return asyncio.run(CommandRunner([words], 60).run([Device(Vendor.NVIDIA, 0)]))


def test_one_that_cannot_start_fails_and_does_not_end_the_agent(tmp_path, monkeypatch):
    assert failure_of("true", "a\0b") == "`true` cannot start: embedded null byte"
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "absent"))
    assert failure_of("true") == "`true` cannot start: No such file or directory"


def test_a_flood_of_output_is_dropped_but_for_its_end(tmp_path):
    script = (
        "import os, time\n"
        "os.write(1, b' ' * 2**20)\n"
        "os.write(1, b'bad card')\n"
        "while os.fstat(1).st_size: time.sleep(0.01)\n"
        "exit(1)"
    )
    (file := tmp_path / "flood.py").write_text(script)
    assert failure_of(sys.executable, str(file)).endswith("ended with status 1: bad card")
