"""`health.rules` in a running agent, and in the tool."""

import json
from pathlib import Path

from tests.support.agent import GPUWARD
from tests.support.commands import in_process, on_node
from tests.support.tools import eventually

EVICTED = "LustreError: 167-0: fs-OST0001: This client was evicted"
LUSTRE = {"reason": "lustre-evicted", "log": "LustreError: .* was evicted", "severity": "failed"}
HOT = {"reason": "hbm-hot", "reading": "temperature_celsius{sensor=memory}", "above": 90}


def write_rules(file, *rules):
    new = file.with_suffix(".new")
    new.write_text(json.dumps({"health": {"rules": rules}}, indent=1))
    new.replace(file)


def rule_states(agent):
    return {rule["reason"]: rule["health"] for rule in agent.json("/api/v1/status")["rules"]}


def await_faults(agent, *reasons):
    expected = sorted(reasons)
    agent.until(lambda page: sorted(one for _, one in page.faults()) == expected, f"{reasons}")


def fault_of(agent, reason):
    return next(one for one in agent.json("/api/v1/status")["faults"] if one["reason"] == reason)


def test_patterns_and_limits_through_edits_a_restart_and_a_reboot(node, start_agent, tmp_path):
    gpus, dcus = node.add("h100", 2), node.add("k100", 1)
    file = tmp_path / "settings.yaml"
    write_rules(file)
    options = {"command": (*GPUWARD, "run", "--config", file)}
    agent = start_agent(**options)
    assert "_re2" not in Path(f"/proc/{agent.process.pid}/maps").read_text()

    write_rules(file, LUSTRE, HOT)
    eventually(lambda: len(rule_states(agent)) == 2)
    node.log(EVICTED, priority=11)
    node.log("LustreError: [7]: segfault at 0 ip 0 sp 0 error 4 in was evicted[1000+1000]")
    gpus.devices[1].memory_temperature, dcus.devices[0].memory_temperature = 91, 91_000
    await_faults(agent, "hbm-hot", "hbm-hot")
    gpus.devices[1].memory_temperature, dcus.devices[0].memory_temperature = 60, 60_000
    node.log(EVICTED)
    await_faults(agent, "lustre-evicted")
    assert fault_of(agent, "lustre-evicted")["evidence"] == EVICTED

    explained = json.loads(on_node(node, "explain", "lustre-evicted", "--json").stdout)
    assert (explained["severity"], LUSTRE["log"] in explained["watches"]) == ("failed", True)
    assert explained["remedy"] == fault_of(agent, "lustre-evicted")["way_out"]

    write_rules(file, {**LUSTRE, "log": "(?=evicted)"})
    assert "line 6" in agent.problem("no lookaround")
    assert rule_states(agent) == {"lustre-evicted": "failed", "hbm-hot": "healthy"}
    write_rules(file, LUSTRE)

    assert on_node(node, "clear", "lustre-evicted").returncode == 0
    agent.stop()
    agent = start_agent(**options).let_pass(cycles=2)
    assert agent.scrape().faults() == []  # The line that was cleared does not count again.
    agent.stop()
    node.log(EVICTED)
    agent = start_agent(**options)
    await_faults(agent, "lustre-evicted")
    agent.stop()
    node.reboot()
    await_faults(start_agent(**options))


def test_the_end_of_maintenance_goes_by_a_fresh_run_of_each_command(node, start_agent, tmp_path):
    node.add("a100", 1)
    mounted = tmp_path / "mounted"
    mounted.touch()
    rule = {"reason": "scratch-gone", "command": ["test", "-e", str(mounted)], "every": "1h"}
    agent = start_agent(f"health.rules={json.dumps([rule | {'severity': 'failed'}])}")
    agent.until(lambda page: page.value("validation_state", state="passed"))
    assert in_process(node, "maintenance start --why disks")[0] == 0
    mounted.unlink()
    in_process(node, "maintenance end")
    await_faults(agent, "scratch-gone")
    assert len(agent.events("validation.passed")) == 1


def test_a_command_raises_clears_and_cannot_tell(node, start_agent, tmp_path):
    node.add("h100", 1)
    file, script, pid = tmp_path / "settings.yaml", tmp_path / "check", tmp_path / "pid"

    def check_does(text):
        script.with_suffix(".new").write_text(text)
        script.with_suffix(".new").replace(script)

    rule = {"reason": "scratch-gone", "command": f"sh {script}", "severity": "failed"}
    check_does("echo /scratch is not mounted; exit 1")
    write_rules(file, {**rule, "every": "200ms"}, LUSTRE)
    agent = start_agent("host.kernel_log=none", command=(*GPUWARD, "run", "--config", file))
    assert rule_states(agent)["lustre-evicted"] == "unknown"
    await_faults(agent, "scratch-gone")
    assert fault_of(agent, "scratch-gone")["evidence"] == "/scratch is not mounted"
    assert agent.scrape().value("rule_up", reason="scratch-gone") == 1
    assert agent.events("validation.passed") == []
    assert "of sh, run every 0.2 s" in on_node(node, "explain", "scratch-gone").stdout

    check_does("exit 3")
    page = agent.until(lambda page: page.value("rule_up") == 0)
    assert (page.faults(), bool(agent.problem("status 3"))) == ([("", "scratch-gone")], True)
    check_does("exit 0")
    await_faults(agent)
    assert [kind for kind, _ in agent.events("fault.")] == ["fault.raised", "fault.cleared"]

    # However seldom it runs, neither the fault nor an operator's `clear` waits for the next turn.
    write_rules(file, {**rule, "every": "1h", "command": f"sh -c 'exit 1; . {script}'"})
    await_faults(agent, "scratch-gone")
    on_node(node, "clear", "scratch-gone")
    eventually(lambda: len(agent.events("fault.raised")) == 3)

    check_does(f"sleep 600 & echo $! > {pid}; wait")
    write_rules(file, {**rule, "reason": "other", "timeout": "10m"})
    await_faults(agent)
    eventually(lambda: pid.exists() and pid.read_text())
    assert (rule_states(agent), agent.scrape().values("rule_up")) == ({"other": "unknown"}, [])
    assert on_node(node, "inject", "other").returncode == 0
    await_faults(agent, "other")
    assert agent.stop() == 0
    eventually(lambda: not Path(f"/proc/{pid.read_text().strip()}/cwd").exists())


def test_replay_and_explain_take_rules_from_a_file(node, tmp_path):
    file = tmp_path / "settings.yaml"
    write_rules(file, LUSTRE, HOT)
    log = (
        f"[ 1.000000] {EVICTED}\n[ 2.000000] nvme nvme2: Disabling device after reset failure: -19"
    )
    result = on_node(node, "replay", "-", "--json", "--config", file, input=log)
    faults = [(one["reason"], one["pci"]) for one in json.loads(result.stdout)["faults"]]
    assert (result.returncode, faults) == (1, [("lustre-evicted", None), ("disk-failed", None)])
    explained = on_node(node, "explain", "hbm-hot", "--config", file).stdout
    assert "temperature_celsius{sensor=memory} above 90" in explained
