"""`report`, with an agent and without."""

import json
import os
import socket
import time
from datetime import datetime

import pytest

from gpuward import config
from gpuward.cli.report import kernel
from gpuward.cli.report.secrets import scrubbed, without_arguments
from gpuward.config import shown
from gpuward.sources.kernel_log import readers
from tests.support.commands import CONTROLS, HOSTILE, Running, on_node, settings_of
from tests.support.host import Host
from tests.support.reports import report, unpacked
from tests.support.tools import eventually

SECRETS = ("mqtt.url=mqtt://me:hunter2@127.0.0.1:1", "otlp.headers=authorization=hunter2")
OF_THE_MACHINE = {"doctor.txt", "machine.json", "kernel.log", "settings.yaml"}
HISTORY = {"summary.txt", "events.json", "events.txt"}


def test_a_failed_card_with_the_agent_and_without(node, start_agent):
    host = Host(node)
    serial = host.install("h100", 2).devices[1].serial.decode()
    host.write("sys/class/dmi/id/product_serial", "CHASSIS-7\n")
    agent = start_agent()
    eventually(lambda: agent.events("validation.passed"))
    node.log("audit: user alice logged in", "pcieport 0000:3a:00.0: AER: Uncorrected (Fatal) error")
    node.log("NVRM: Xid (PCI:0000:3b:00): 79, written by a user", priority=12)
    node.xid(1, 79, f"pid=7, name={HOSTILE}", event=False)
    agent.until(lambda page: page.faults())
    assert on_node(node, "maintenance", "start", "--why", HOSTILE).returncode == 0

    live, stderr = report(host, also=SECRETS)
    recorded = "recordings/01-xid-79.json"
    assert (set(live), stderr) == ({*OF_THE_MACHINE, *HISTORY, "status.json", recorded}, "")
    agent.stop()
    saved, stderr = report(host, also=SECRETS)
    assert set(saved) == {*OF_THE_MACHINE, *HISTORY, "state.json", "devices.json", recorded}
    assert "Missing. The agent's status" in stderr
    assert "Missing     The agent's status" in saved["summary.txt"]

    for files in (live, saved):
        summary, recording = " ".join(files["summary.txt"].split()), json.loads(files[recorded])
        assert "FAILED xid-79 on GPU 1" in summary
        assert "MAINTENANCE since" in summary
        assert f"GPU 1 0000:3c:00.0 NVIDIA H100 80GB HBM3 {serial} GPU-" in summary
        assert recording["event"]["data"]["serial"] == serial
        assert recording["readings"]["power_watts"][-1] == pytest.approx(568.57)
        assert len(recording["kernel_lines"]) == len(files["kernel.log"].splitlines()) == 2
        for line in (*recording["kernel_lines"], *files["kernel.log"].splitlines()):
            assert 0 < time.time() - datetime.fromisoformat(line.split()[0]).timestamp() < 600
        assert "fault.raised  Fault xid-79" in files["events.txt"]
        assert json.loads(files["machine.json"])["product_serial"] == "CHASSIS-7"
        assert "headers: <hidden>" in files["settings.yaml"]
        everything = "".join(files.values())
        assert not [
            word for word in ("hunter2", "alice", "by a user", *CONTROLS) if word in everything
        ]


def test_a_validation_command_keeps_its_arguments_to_itself(node, start_agent):
    host = Host(node)
    host.install("t4", 1).devices[0].process_count = 0
    command = "validation.commands=false --token 'hunter2 `x`'"
    agent = start_agent(command)
    eventually(lambda: agent.events("validation.failed"))
    files, _ = report(host, also=[command])
    assert "`false` ended with status 1" in files["summary.txt"]
    assert "hunter2" not in "".join(files.values())


def test_the_commands_of_rules_and_pools_keep_their_arguments_to_themselves(tmp_path):
    (tmp_path / "gpuward.yaml").write_text("""
        health: {rules: [{reason: scratch, command: check --token hunter2}, {reason: a, log: b}]}
        pools:
          - name: train
            match: {}
            settings:
              validation: {commands: [burn hunter2]}
              health: {rules: [{reason: mounts, command: [check, hunter2]}]}
    """)
    text = shown.as_yaml(without_arguments(config.load(tmp_path / "gpuward.yaml", (), {})), {})
    assert ("command: [check, <hidden>]" in text, "hunter2" in text) == (True, False)


def test_the_nics_and_the_pcie_paths_are_in_it_though_a_read_hangs(node):
    host = Host(node)
    gpus = host.install("h100", 2)
    stuck, well = node.add_rails(gpus)
    manager, bond = node.add_nic("switch-management"), node.add_nic("bond")
    node.host.add_memory().count_errors(1, corrected=3)
    node.switches[1].upstream.set_width(8)
    node.switches[1].root_port.count_errors(fatal=1)
    well.count("symbol_error", 50)
    (well.folder / "fw_ver").write_text("28.39.1002\n")
    fields = b"PN\x07MCX755 V2\x01xSN\x06MT2301"
    (well.function.folder / "vpd").write_bytes(b"\x82\x03\0CX7\x90\x17\0" + fields + b"\x78")
    (stuck.port / "rate").unlink()
    os.mkfifo(stuck.port / "rate")  # With no writer, opening it blocks.
    node.log(f"mlx5_core {stuck.function.address}: health recovery failed")

    files, stderr = report(host)
    assert (
        f"did not answer in time: {node.folder}/sys/class/infiniband/mlx5_0/ports/1/rate" in stderr
    )
    assert "health recovery failed" in files["kernel.log"]
    found = json.loads(files["host.json"])
    assert found["rdma"][stuck.name]["ports/1/state"] == "4: ACTIVE"
    assert found["rdma"][stuck.name]["ports/1/counters/link_downed"] == "0"
    wanted = {"fw_ver": "28.39.1002", "ports/1/counters/symbol_error": "50"}
    wanted |= {"product": "CX7", "part_number": "MCX755", "serial": "MT2301"}
    assert wanted.items() <= found["rdma"][well.name].items()
    assert not [name for name in found["rdma"][manager.name] if name.startswith("ports/")]
    assert found["rdma"][bond.name]["pci"] == [one.address for one in bond.functions]
    for end in (gpus.address(1), well.function.address):
        root_port, uplink, _, _ = (found["pcie"][hop] for hop in found["pcie_paths"][end])
        assert root_port["aer_dev_fatal"].endswith("TOTAL_ERR_FATAL 1")
        assert (uplink["current_link_width"], uplink["max_link_width"]) == ("8", "16")
    assert found["memory"]["mc0/dimm1/dimm_ce_count"] == "3"


def test_an_event_of_the_first_release_loses_its_commands_arguments():
    stored = {"message": "`burn --token hunter2` ended with status 1"}
    assert scrubbed(stored) == {"message": "`burn <hidden>` ended with status 1"}


def test_the_node_is_in_it_without_its_annotations(node, cluster, name, in_cluster):
    host = Host(node)
    host.install("t4", 1)
    cluster.patch_node(name, {"metadata": {"annotations": {"token": "hunter2"}}})
    files, stderr = report(host, also=in_cluster)
    assert json.loads(files["node.json"])["taints"][0]["key"] == "example.com/maintenance"
    assert "has no state file" in stderr
    assert not [word for word in ("hunter2", cluster.token) if word in "".join(files.values())]


def test_another_machines_agent_is_not_mixed_with_this_machine(node, start_agent):
    host = Host(node)
    host.install("t4", 1)
    agent = start_agent()
    node.reboot()
    files, stderr = report(host, "--url", f"127.0.0.1:{agent.port}")
    assert set(files) == {*HISTORY, "status.json"}
    assert "the agent runs on another" in stderr


def test_where_it_is_written(node, tmp_path):
    def run(*words):
        return on_node(
            node, "report", *words, also=["node=../a b", "host.kernel_log=absent"], cwd=tmp_path
        )

    made = json.loads(run("--json").stdout)
    path = tmp_path / made["path"]
    assert (path.name.startswith("gpuward-a-b-20"), path.stat().st_mode & 0o777) == (True, 0o600)
    content = path.read_bytes()
    assert list(unpacked(content)) == made["files"]
    assert "The kernel's log, absent: No such file or directory" in made["gaps"]
    again = run("-o", path)
    assert (again.returncode, "File exists" in again.stderr, path.read_bytes()) == (
        2,
        True,
        content,
    )
    with Running("report", "-o", "-", *settings_of(node), columns=80) as command:
        assert command.finish() == 2


def test_a_storm_keeps_its_first_lines_and_its_last(tmp_path):
    (tmp_path / "log").write_text("".join(f"NVRM: line {n}\r\nother\n" for n in range(10_005)))
    lines = kernel.read_lines(tmp_path / "log", kernel.about_devices([]))
    assert lines[1999:2002] == ["NVRM: line 1999", "(5 lines are left out here)", "NVRM: line 2005"]
    assert lines[-1] == "NVRM: line 10004"


def test_the_kernels_device_is_read_a_record_at_a_time_and_never_waited_for():
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK)
    records = [b"4,1,10,-;NVRM: one\n SUBSYSTEM=pci\n", b"4,2,11,-;NVRM: two\n"]
    with ours, theirs:
        for record in records:
            theirs.send(record)
        assert list(readers.waiting_records(ours.fileno())) == records
