"""Load tests by a real agent and its real children, on the simulated libcuda."""

import json

from gpuward.model import metrics
from gpuward.sim.profiles import Part
from tests.support import kubelet
from tests.support.agent import GPUWARD
from tests.support.cluster import wait_for_label
from tests.support.commands import Running, in_process, on_node, settings_of
from tests.support.requests import workstation
from tests.support.tools import eventually

SHORT, LONG = "load_test.duration=100ms", "load_test.duration=10m"


def idle_gpus(node, count, profile="a100"):
    driver = node.add(profile, count)
    for device in driver.devices:
        device.process_count = 0
    return driver


def uuids(driver):
    return [device.uuid.decode() for device in driver.devices]


def loadtest(node, *words):
    """The exit status, and each device's result."""
    status, answer = in_process(node, "loadtest --json", *words)
    return status, [device["result"] for device in answer["devices"]]


def wait_for_load(device):
    before = device.launches
    eventually(lambda: device.launches > before, "the load")


def finished(agent, count):
    eventually(lambda: len(agent.events("loadtest.")) >= count, f"{count} results")
    return [data for _, data in agent.events("loadtest.")]


def test_each_result_reaches_the_status_the_metrics_and_the_events(node, start_agent):
    driver = idle_gpus(node, 4)
    driver.under_load(1).lie(3)
    driver.under_load(2).slow_down(30)
    driver.under_load(3).crash()
    agent = start_agent(SHORT)
    assert "load_test" not in agent.scrape().text
    results = ["passed", "failed", "slow", "could-not-test"]
    assert loadtest(node) == (1, results)

    page = agent.scrape()
    assert page.faults() == [("1", "load-test-failed"), ("2", "load-test-slow")]
    assert [one["result"] for one, value in page.select("load_test_result") if value] == results
    assert all(page.select(metric.name) for metric in metrics.LOAD_TEST_METRICS)
    assert page.values("load_test_running") == [0] * 4
    assert page.value("load_test_wrong_results", gpu=3) is None
    events = finished(agent, 4)
    assert [event["result"] for event in events] == results
    assert "from SM 3" in events[1]["message"]
    assert [part["peer"] for part in events[0]["parts"] if "peer" in part] == uuids(driver)[2:3]
    devices = agent.json("/api/v1/status")["devices"]
    assert [device["record"]["load_tests"][0]["result"] for device in devices] == results
    assert "GPU 2: slow" in in_process(node, "status")[1]

    driver.under_load(2).mend()
    status, text = in_process(node, "loadtest --device 2")
    assert (status, "passed. Covered" in text) == (0, True)
    assert agent.scrape().faults() == [("1", "load-test-failed")]
    for words in ("--device 9", "--device node", "--duration 0s", "--stop --device 0"):
        assert in_process(node, f"loadtest {words}")[0] == 2


def test_what_calls_a_test_off(node, start_agent, kubelet_says):
    driver, answers = idle_gpus(node, 3), {"List": b""}
    agent = start_agent(LONG, kubelet_says(answers))
    status, text = in_process(node, "loadtest")
    assert (status, "gpuward maintenance start" in text) == (1, True)
    assert not any(device.launches for device in driver.devices)

    in_process(node, "maintenance start --why test")
    with Running("loadtest", *settings_of(node)) as command:
        for device in driver.devices:
            wait_for_load(device)
        assert "already under way" in in_process(node, "loadtest")[1]
        held = kubelet.devices("nvidia.com/gpu", uuids(driver)[0])
        answers["List"] = kubelet.message(kubelet.pod("job", held))
        node.xid(1, 48)
        agent.until(lambda page: page.values("load_test_running") == [0, 0, 1])
        wait_for_load(driver.devices[2])
        assert command.finish(interrupt=True) == 1
    assert [(one["result"], one["hindrance"]) for one in finished(agent, 6)[3:]] == [
        ("could-not-test", "held"),
        ("failed", None),
        ("could-not-test", "stopped"),
    ]
    assert "the pod default/job holds it" in command.text


def test_a_neighbour_is_not_under_test_before_the_copies(node, start_agent):
    driver = idle_gpus(node, 2)
    agent = start_agent(LONG)
    with Running("loadtest", "--device", "1", *settings_of(node)):
        wait_for_load(driver.devices[1])
        agent.until(lambda page: page.values("load_test_running") == [0, 1])


def test_its_own_pid_may_be_anothers_in_the_hosts_procfs(node, start_agent):
    """As in a pod without hostPID, where a new driver gives the pids of the pod's namespace."""
    (device,) = idle_gpus(node, 1).devices
    agent = start_agent(LONG, "validation.load_test=auto")
    wait_for_load(device)
    procfs, pid = node.folder / "proc", device.testers[0].pid
    (procfs / "self").symlink_to("4000000")
    (procfs / str(pid)).mkdir()
    (procfs / str(pid) / "stat").write_text(f"{pid} (kworker) I 2")
    agent.let_pass(cycles=15)  # Processes are among the slow readings.
    wait_for_load(device)
    assert agent.events("loadtest.") == []


def test_a_pause_or_a_stop_ends_a_long_test_whose_wrong_bits_count_at_once(node, start_agent):
    driver = idle_gpus(node, 1)
    agent = start_agent(LONG, "validation.load_test=auto")
    wait_for_load(driver.devices[0])
    assert in_process(node, "pause")[0] == 0
    assert agent.children() == []
    driver.under_load(0).flip_bit()
    in_process(node, "resume")
    page = agent.until(lambda page: page.faults())
    assert (page.faults(), page.value("load_test_running")) == ([("0", "load-test-failed")], 1)
    assert agent.stop() == 0
    assert "Load test of GPU 0 (0000:3b:00.0): failed: memory" in agent.log


def test_validations_test_starts_again_with_new_settings(node, start_agent, tmp_path):
    driver, file = idle_gpus(node, 1), tmp_path / "gpuward.yaml"
    file.write_text("load_test: {duration: 24h}")
    agent = start_agent("validation.load_test=auto", command=(*GPUWARD, "run", "--config", file))
    wait_for_load(driver.devices[0])
    file.write_text("load_test: {duration: 100ms}")
    assert [event["result"] for event in finished(agent, 2)] == ["could-not-test", "passed"]


def test_mig_instances_are_tested_one_by_one(node, start_agent):
    driver = idle_gpus(node, 1)
    driver.devices[0].mig_mode = 1
    driver.slice(0, [Part(number, "3g.40gb", 40 * 2**30) for number in (1, 2)])
    driver.under_load(0).flip_bit(2**19)
    driver.under_load(0).only_on(2)
    agent = start_agent(SHORT)
    assert loadtest(node) == (1, ["passed", "failed"])
    assert driver.devices[0].testers[1].pid <= 0  # No second process had the GPU open.
    first = driver.devices[0].parts[0].uuid.decode()
    assert agent.scrape().value("load_test_result", mig_uuid=first, result="passed") == 1
    assert loadtest(node, "--device", first) == (0, ["passed"])


def test_required_holds_a_node_with_no_library(node, start_agent):
    idle_gpus(node, 1)
    agent = start_agent("validation.load_test=required", "load_test.library=none")
    (event,) = finished(agent, 1)
    eventually(lambda: event["detail"] in agent.json("/api/v1/status")["validation"]["detail"])
    assert agent.json("/api/v1/status")["validation"]["state"] == "pending"
    assert (event["result"], agent.scrape().faults()) == ("could-not-test", [])


def test_a_new_node_is_tested_under_its_taint_and_later_only_when_cordoned(
    node, join, cluster, name
):
    driver = idle_gpus(node, 1)
    taint = {"key": "gpuward.io/unvalidated", "effect": "NoSchedule"}
    cluster.patch_node(name, {"spec": {"taints": [taint]}})
    cluster.set_capacity(name, {"nvidia.com/gpu": 1})
    agent = join(SHORT, "validation.load_test=required")
    eventually(lambda: cluster.taints(name) == [], "the taint to lift")
    assert [event["result"] for event in finished(agent, 1)] == ["passed"]

    ask, launches = workstation(cluster.kubeconfig), driver.devices[0].launches
    outcome = ask("loadtest --json --node", name)
    assert (outcome[0], outcome.json["devices"][0]["hindrance"]) == (1, "schedulable")
    assert driver.devices[0].launches == launches
    cluster.patch_node(name, {"spec": {"unschedulable": True}})
    with Running("loadtest", "--duration", "10m", *settings_of(node)) as command:
        wait_for_load(driver.devices[0])
        cluster.patch_node(name, {"spec": {"unschedulable": False}})
        assert command.finish() == 1
    assert "a pod could be given it" in command.text


def test_a_returning_gpu_is_tested_while_its_neighbour_takes_work(node, join, cluster, name):
    driver = idle_gpus(node, 2)
    offered = {f"gpu-{n}": {"type": "gpu", "uuid": uuid} for n, uuid in enumerate(uuids(driver))}
    cluster.offer(name, offered)
    agent = join(SHORT, "validation.load_test=auto")
    wait_for_label(cluster, name, "validation", "passed")
    assert [event["hindrance"] for event in finished(agent, 2)] == ["schedulable"] * 2
    node.xid(1, 48)
    agent.until(lambda page: page.value("quarantine_by_device") == 1)
    in_process(node, "clear")
    agent.until(lambda page: page.value("quarantine_applied") == 0)
    assert [(one["uuid"], one["result"]) for one in finished(agent, 3)[2:]] == [
        (uuids(driver)[1], "passed")
    ]
    assert driver.devices[0].launches == 0


def test_with_no_agent_the_command_tests_by_itself(node, kubelet_says, tmp_path):
    driver = idle_gpus(node, 2)
    driver.under_load(1).flip_bit()

    def run(*also):
        return on_node(node, "loadtest", "--json", also=(SHORT, *also))

    def results(field, *also):
        return [device[field] for device in json.loads(run(*also).stdout)["devices"]]

    assert results("hindrance", kubelet_says({"List": b""})) == ["schedulable"] * 2
    assert "no agent answers" in run(f"kubernetes.kubeconfig={tmp_path / 'config'}").stderr
    assert not any(device.launches for device in driver.devices)
    assert results("result") == ["passed", "failed"]


def test_a_running_agent_takes_the_commands_duration_but_not_its_library(node, start_agent):
    idle_gpus(node, 1)
    start_agent(LONG)
    result = on_node(node, "loadtest", also=(SHORT, "load_test.library=none"))
    assert (result.returncode, "load_test.library has no effect" in result.stderr) == (0, True)
