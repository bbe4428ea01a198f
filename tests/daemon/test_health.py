"""Health in the running agent: from simulated devices and a log file, to metrics, API and disk."""

import json
import sqlite3
import subprocess

import pytest

from gpuward.sim.state import Fault
from tests.support import tools
from tests.support.agent import GPUWARD, gpuward, memory_mib
from tests.support.tools import eventually

STORM = 200_000


@pytest.fixture
def command(node):
    def run(*arguments):
        return gpuward(*arguments, "--set", f"state_dir={node.folder / 'state'}")

    return run


def fault_events(agent, query=""):
    events = agent.json(f"/api/v1/events{query}")["events"]
    return [event for event in events if "reason" in event["data"]]


def history(agent):
    events = fault_events(agent)
    return [
        (event["type"].removeprefix("io.gpuward."), event["data"]["reason"]) for event in events
    ]


def test_a_fault_its_event_and_its_recording(node, start_agent):
    gpu = node.add("h100", 2).devices[1]
    agent = start_agent()
    gpu.temperature = 88
    agent.until(lambda page: page.value("temperature_celsius", gpu=1, sensor="gpu") == 88)

    def recorded():
        trends = agent.json("/api/v1/status?trends=1")["devices"][1]["trends"]
        return [value for _, value in trends["temperature_celsius{sensor=gpu}"]]

    eventually(lambda: len(recorded()) >= 3 and recorded()[-1] == 88)
    node.log("pcieport 0000:3a:00.0: AER: Uncorrected error")
    node.log("what a program wrote", priority=12)
    node.xid(1, 79, event=False)
    page = agent.until(lambda page: page.faults())
    assert page.select("fault_active", gpu=1, reason="xid-79", severity="failed", action="reboot")
    node.log("the line after")

    status = agent.json("/api/v1/status")
    assert (status["health"], status["problems"]) == ("failed", [])
    assert [device["health"] for device in status["devices"]] == ["healthy", "failed"]
    assert status["devices"][1]["readings"]["temperature_celsius{sensor=gpu}"] == 88
    assert status["faults"][0]["serial"] == gpu.serial.decode()

    (event,) = fault_events(agent)
    assert (event["specversion"], event["type"]) == ("1.0", "io.gpuward.fault.raised")
    assert (event["source"], event["subject"]) == ("/nodes/test-node", gpu.uuid.decode())
    assert fault_events(agent, f"?after={event['id']}") == []
    path = f"/api/v1/recording?event={event['id']}"
    eventually(lambda: len(agent.json(path)["kernel_lines"]) == 3)
    agent.stop()

    recording = start_agent().json(path)
    assert [line.split(";")[1][:8] for line in recording["kernel_lines"]] == [
        "pcieport",
        "NVRM: Xi",
        "the line",
    ]
    heat = recording["readings"]["temperature_celsius{sensor=gpu}"]
    assert (heat[0], heat[-1], len(heat)) == (61, 88, len(recording["times"]))


def test_kill_9_forgets_nothing_and_revives_nothing(node, start_agent, command):
    driver = node.add("a100", 3)
    agent = start_agent()
    node.xid(0, 79, event=False)
    driver.send_event(1, 8, 48)
    agent.until(lambda page: len(page.faults()) == 2)
    agent.kill()
    node.xid(2, 62, event=False)
    agent = start_agent()
    page = agent.until(lambda page: len(page.faults()) == 3)
    assert page.values("xids_total") == [1, 1, 1]
    assert command("clear", "79", "--device", "0").stdout == "Cleared xid-79 on 0000:3b:00.\n"
    agent.kill()
    agent = start_agent()
    node.xid(0, 31)
    page = agent.until(lambda page: page.value("xid_errors_total", xid=31))
    assert page.faults() == [("1", "xid-48"), ("2", "xid-62")]
    assert len([kind for kind, _ in history(agent) if kind == "fault.raised"]) == 3


def test_lines_from_before_installation_are_notices(node, start_agent):
    driver = node.add("a100", 2)
    for index in (0, 1):
        node.xid(index, 48, event=False)
    driver.devices[1].ecc_uncorrected = 1
    agent = start_agent()
    assert agent.until(lambda page: page.faults()).faults() == [("1", "xid-48")]
    agent.kill()
    page = start_agent().until(lambda page: page.health() == ["healthy", "failed"])
    assert page.values("xids_total") == [1, 1]


def test_a_storm_is_counted_exactly_and_hides_nothing(node, start_agent):
    node.add("a100", 2)
    agent = start_agent()
    agent.scrape()
    before = memory_mib(agent.process.pid, "Anonymous")
    node.log(*["NVRM: Xid (PCI:0000:3b:00): 95, pid=9, Uncontained: LTC TAG. RST: Yes"] * STORM)
    node.xid(1, 79, event=False)
    peak = [before]

    def has_ended(page):
        peak.append(memory_mib(agent.process.pid, "Anonymous"))
        return len(page.faults()) == 2

    assert agent.until(has_ended).values("xids_total") == [STORM, 1]
    assert history(agent) == [("fault.raised", "xid-95"), ("fault.raised", "xid-79")]
    assert max(peak) - before < 20


def test_the_log_is_reopened_and_gaps_are_counted(node, start_agent):
    node.add("a100", 1)
    node.kernel_log.unlink()
    agent = start_agent()
    assert agent.scrape().value("kernel_log_up") == 0
    line = "4,{},1,-;NVRM: Xid (PCI:0000:3b:00): 31, x\n".format
    node.kernel_log.write_text(line(1) + line(2) + line(10))
    page = agent.until(lambda page: page.value("xids_total") == 3)
    assert (page.value("kernel_log_up"), page.value("kernel_log_overruns_total")) == (1, 7)
    node.kernel_log.rename(node.folder / "rotated")
    node.kernel_log.write_text(line(11).replace("31", "79"))
    assert agent.until(lambda page: page.faults()).value("xids_total") == 4


def test_the_first_xid_moves_a_counter_that_was_already_there(node, start_agent):
    node.add("a100", 1)
    agent = start_agent()
    assert agent.scrape().value("xids_total") == 0
    for count in (1, 2):
        node.xid(0, 31)
        agent.until(lambda page, count=count: page.value("xids_total") == count)


def test_a_gpu_that_needs_a_reset_says_so_and_recovers_with_no_restart(node, start_agent):
    gpu = node.add("h100", 1).devices[0]
    agent = start_agent()
    node.xid(0, 119)
    gpu.recovery_action = 1
    page = agent.until(lambda page: len(page.faults()) == 2)
    assert (page.value("recovery_action"), page.health()) == (1, ["failed"])
    gpu.recovery_action = 0
    page = agent.until(lambda page: page.health() == ["healthy"])
    assert (page.faults(), page.value("xid_errors_total", xid=119)) == ([], 1)
    assert ("fault.cleared", "xid-119") in history(agent)


def test_a_slow_flag_is_read_again_before_it_is_believed(node, start_agent):
    gpu = node.add("a100", 1).devices[0]
    gpu.remap_failed = 1
    agent = start_agent("sampling.interval=1s")
    assert agent.scrape().health() != ["healthy"]
    assert agent.until(lambda page: page.faults()).select("fault_active", action="replace")


def test_a_hang_is_itself_a_finding_and_hides_no_other(node, start_agent):
    driver = node.add("a100", 3)
    agent = start_agent("health.hang_timeout=2s")
    driver.set_fault(0, Fault.HANG)
    driver.devices[1].ecc_uncorrected = 1
    expected = [("0", "device-unresponsive"), ("1", "ecc-uncorrected")]
    agent.until(lambda page: page.faults() == expected)
    assert agent.request("/healthz")[0] == 200


def test_seven_good_and_one_bad_from_the_start(node, start_agent):
    node.add("a100", 8).set_fault(5, Fault.LOST)
    start_agent().until(lambda page: sorted(page.health()) == ["failed"] + ["healthy"] * 7)


def test_a_gpu_that_falls_off_with_no_xid(node, start_agent, command):
    driver = node.add("a100", 3)
    agent = start_agent("health.overrides.device-missing.raise_after=0")
    node.log(
        "NVRM: The NVIDIA GPU 0000:3d:00.0\\x0aNVRM: (PCI ID: 10de:20b0) installed"
        " in this system has"
        "\\x0aNVRM: fallen off the bus and is not responding to commands."
    )
    driver.state.device_count = 2
    node.unplug(driver, 2)
    agent.until(lambda page: page.faults() == [("2", "device-lost"), ("2", "device-missing")])
    assert command("clear").returncode == 0
    agent.until(lambda page: page.health() == ["healthy"] * 2 and not page.faults())
    assert agent.let_pass(cycles=2).json("/api/v1/status")["health"] == "healthy"


def test_only_accelerators_are_counted_on_the_bus(node, start_agent):
    driver = node.add("a100", 2)
    driver.state.device_count = 1
    node.plug(driver, 1, "vfio-pci")
    for address, vendor, kind in (
        ("0000:3b:00.1", "0x10de", "0x040300"),
        ("0000:c4:00.0", "0x10de", "0x068000"),
        ("0000:02:00.0", "0x1a03", "0x030000"),
    ):
        (function := node.folder / "sys/bus/pci/devices" / address).mkdir()
        (function / "vendor").write_text(vendor)
        (function / "class").write_text(kind)
    agent = start_agent("health.startup_grace=0", "health.overrides.device-missing.raise_after=0")
    assert agent.json("/api/v1/status")["health"] == "healthy"
    node.plug(driver, 1, "")
    agent.until(lambda page: page.select("fault_active", reason="device-missing", pci="0000:3c:00"))


def test_a_dcu_that_vanishes_or_has_new_ecc_errors_fails(node, start_agent):
    driver = node.add("k100", 4)
    driver.state.blocking_us, driver.devices[2].ecc_uncorrected = 0, 4
    agent = start_agent().let_pass(cycles=4)
    driver.set_fault(0, Fault.LOST)
    driver.devices[1].ecc_uncorrected = 1
    node.log("hycu 0000:a4:00.0: hycu:(serial:x)XID:2, pasid:0, info:UMC UE")
    page = agent.until(lambda page: page.health() == ["failed", "failed", "degraded", "healthy"])
    assert page.value("xid_errors_total", gpu=3, xid=2) == 1


def test_a_straggler_has_a_metric_that_names_the_reason(node, start_agent):
    gpu = node.add("h100", 4).devices[3]
    gpu.core_clock, gpu.throttle_reasons = 1100, 0x4
    agent = start_agent("health.overrides={straggler-power: {raise_after: 0}}")
    page = agent.until(lambda page: page.select("straggler", gpu=3, reason="power"))
    assert (page.health(), history(agent)) == (["healthy"] * 4, [("notice", "straggler-power")])


def test_failed_gpm_sampling_drops_the_series_counts_an_error_and_retries(node, start_agent):
    gpu = node.add("h100", 1).devices[0]
    agent = start_agent()
    agent.until(lambda page: page.values("activity_ratio"))
    gpu.gpm_fails = 1
    page = agent.until(lambda page: page.value("read_errors_total"))
    assert (page.values("activity_ratio"), page.health()) == ([], ["healthy"])
    gpu.gpm_fails = 0
    agent.until(lambda page: page.values("activity_ratio"))


def test_the_status_says_why_a_mig_a100_has_no_utilisation(node, start_agent):
    node.add("a100-mig", 1)
    (device,) = start_agent().json("/api/v1/status")["devices"]
    assert not [name for name in device["readings"] if name.startswith(("utilization", "mig_act"))]
    assert "Hopper" in device["notes"][0]


def test_pause_reset_resume_clear(node, start_agent, command):
    driver = node.add("a100", 2)
    agent = start_agent()
    node.xid(0, 48)
    agent.until(lambda page: page.faults())
    assert command("pause").returncode == 0
    assert (agent.children(), driver.state.shutdowns) == ([], 1)
    page = agent.until(lambda page: page.health() == ["failed", "unknown"])
    assert (page.value("paused"), page.values("power_watts")) == (1, [])
    assert command("resume").returncode == 0
    agent.until(lambda page: page.values("device_up") == [1, 1])
    assert json.loads(command("clear", "--json").stdout)["cleared"][0]["reason"] == "xid-48"
    agent.until(lambda page: page.health() == ["healthy"] * 2)


def test_a_drill_is_marked_and_ends_by_itself(node, start_agent, command):
    gpu = node.add("a100", 2).devices[1]
    agent = start_agent()
    assert command("inject", "79", "--gpu", gpu.serial.decode(), "--for", "1h").returncode == 0
    assert agent.scrape().select("fault_active", gpu=1, drill="true")
    assert command("inject", "xid-79", "--gpu", "0000:3c:00.0", "--for", "1s").returncode == 0
    assert agent.until(lambda page: not page.faults()).values("xids_total") == [0, 0]
    assert all(event["data"]["drill"] for event in fault_events(agent))
    assert agent.json("/api/v1/status")["devices"][1]["record"]["failures"] == 0


def test_admin_errors(node, start_agent, command):
    assert "no agent answers" in command("clear").stderr
    node.add("a100", 1)
    node.add("k100", 1)
    start_agent()
    assert (node.folder / "state/admin.sock").stat().st_mode & 0o777 == 0o600
    for arguments, message in (
        (("inject", "row-remap-faild"), "did you mean row-remap-failed?"),
        (("inject", "79", "--gpu", "0"), "write nvidia-0 or hygon-0"),
        (("clear", "--device", "9"), "no device '9'"),
        (("inject", "79", "--for", "2d"), "from 1s to 1d"),
    ):
        result = command(*arguments)
        assert (result.returncode, message in result.stderr) == (2, True), result.stderr
    second = command("run", "--set", "http.listen=127.0.0.1:0")
    assert (second.returncode, "another agent is using" in second.stderr) == (1, True)


def test_newer_state_is_refused(node, command):
    (node.folder / "state").mkdir()
    with sqlite3.connect(node.folder / "state/state.db") as database:
        database.execute("PRAGMA user_version = 99")
    result = command("run", "--set", "http.listen=127.0.0.1:0")
    assert (result.returncode, "from a newer gpuward" in result.stderr) == (1, True)


def test_corrupt_state_is_reported(node, start_agent):
    (node.folder / "state").mkdir()
    (node.folder / "state/state.db").write_text("junk" * 1000)
    agent = start_agent()
    assert agent.scrape().value("state_files_set_aside") == 1
    assert "is set aside as" in agent.log


@pytest.mark.parametrize("options", ["ro", "size=4k"], ids=["read-only", "full"])
def test_a_disk_that_takes_nothing_stops_no_detection(node, start_agent, tmp_path, options):
    node.add("a100", 1)
    (tmp_path / "disk").mkdir()
    script = f'mount -t tmpfs -o {options} none "$0" && exec "$@"'
    wrapper = (tools.require("unshare"), "-Urm", "sh", "-c", script, str(tmp_path / "disk"))
    if subprocess.run([*wrapper, "true"]).returncode:
        tools.missing("a user namespace with its own mounts")
    agent = start_agent(f"state_dir={tmp_path / 'disk/state'}", command=(*wrapper, *GPUWARD, "run"))
    node.xid(0, 79)
    agent.until(lambda page: page.faults() and page.value("state_up") == 0)
    assert history(agent) == [("fault.raised", "xid-79")]
    assert (agent.stop(), agent.log.count("Cannot write")) == (0, 1)
