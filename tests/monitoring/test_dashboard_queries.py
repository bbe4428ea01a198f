"""Every query of every dashboard, on a real Prometheus that scrapes a small, troubled fleet."""

import contextlib
import re
import tempfile
import threading
from pathlib import Path
from socket import socket as tcp_socket

import pytest

from gpuward.sim.node import SimulatedNode
from tests.support.agent import GPUWARD, RunningAgent, gpuward
from tests.support.alerting import RULE_FILES
from tests.support.dashboards import BOARDS, fill, panels, run_target, run_variable, variables
from tests.support.kubelet import devices, message, pod, serving
from tests.support.prometheus import prometheus
from tests.support.tools import ROOT, eventually

NODES = ("mixed", "sliced", "observed", "serviced")
SETTINGS = (
    "sampling.interval=500ms",
    "validation.settle=0",
    "quarantine.max_nodes=1",
    "host.interval=250ms",
    "health.overrides={straggler-power: {raise_after: 0}, rdma-port-down: {raise_after: 0}, "
    "fabric-manager-down: {raise_after: 0}}",
    "pools=[{name: train, match: {pool: train}, settings: {}}]",
)


def holders(gpus, dcus):
    """Two pods share a GPU and leave it idle; one holds the straggler, and one a DCU."""
    idle, slow = (gpus.devices[index].uuid.decode() for index in (0, 4))
    return message(
        pod("one", devices("nvidia.com/gpu", f"{idle}::0")),
        pod("two", devices("nvidia.com/gpu", f"{idle}::1")),
        pod("trainer", devices("nvidia.com/gpu", slow)),
        pod("serve", devices("hygon.com/dcu", f"DCU-{dcus.devices[0].serial.decode()}")),
    )


@contextlib.contextmanager
def wearing(nic, switch, memory):
    """Keeps their counters rising, as tables of rates show only the present."""
    ended = threading.Event()

    def count():
        while not ended.wait(1):
            nic.count("port_xmit_data", 10**9)
            nic.count("port_rcv_errors", 1)
            switch.root_port.count_errors(corrected=1)
            memory.count_errors(corrected=1)

    thread = threading.Thread(target=count)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


@pytest.fixture(scope="module")
def fleet(cluster, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fleet")
    mixed, sliced, observed, serviced = nodes = [SimulatedNode(folder / name) for name in NODES]
    gpus, dcus = mixed.add("h100", 5), mixed.add("k100-vdcu", 1)
    idle, worn, *_, slow = gpus.devices
    idle.utilization = idle.process_count = dcus.state.blocking_us = 0
    slow.core_clock, slow.throttle_reasons = 1100, 0x4
    sliced.add("h100-mig", 1)
    observed.add("t4", 2)
    serviced.add("t4", 1).devices[0].process_count = 0
    rails, memory = mixed.add_rails(gpus), mixed.host.add_memory()
    rails[4].link.set_down()  # It was never cabled.
    mixed.host.add_nvswitches()
    mixed.host.stop_fabric_manager()
    sliced.add_nic("bond")
    unreadable = sliced.add_nic()
    mixed.set_in_motion()
    settings_file = folder / "settings.yaml"
    settings_file.write_text("{}")
    with contextlib.ExitStack() as stack:
        stack.enter_context(wearing(rails[0], mixed.switches[0], memory))
        # A socket's path must be short.
        socket = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp")), "kubelet.sock")
        stack.enter_context(serving(socket, {"List": holders(gpus, dcus)}))
        # Reserved and never listened on, so that it refuses every scrape and every sink.
        silent = stack.enter_context(tcp_socket())
        silent.bind(("127.0.0.1", 0))
        refusing = silent.getsockname()[1]
        own = {
            "mixed": [
                f"kubernetes.pod_resources_socket={socket}",
                "health.rules=[{reason: scratch-gone, command: sh -c 'exit 3', severity: failed}]",
                *("repair.up_to=reset", mixed.repairs.reset_setting),  # It waits for the pods.
            ],
            "sliced": ["repair.up_to=reset", sliced.repairs.reset_setting],  # It needs a reboot.
            "observed": [
                "quarantine.mode=observe",
                *(f"mqtt.url=mqtt://127.0.0.1:{refusing}", "mqtt.outbox_size=1"),
                *(f"otlp.endpoint=http://127.0.0.1:{refusing}", "otlp.timeout=1s"),
            ],
        }
        agents = {}
        for name, node in zip(NODES, nodes, strict=True):
            cluster.create_node(name, labels={} if name == "observed" else {"pool": "train"})
            place = [f"node={name}", f"kubernetes.kubeconfig={cluster.kubeconfig}"]
            settings = [*node.assignments(), *SETTINGS, *place, *own.get(name, ())]
            command = (*GPUWARD, "run", *(["--config", settings_file] if node is sliced else []))
            agents[name] = RunningAgent(folder / f"{name}.log", settings, command=command)
            stack.callback(agents[name].stop)
        ports = {name: agent.wait_until_ready().port for name, agent in agents.items()}
        ports["dark"] = refusing
        server = stack.enter_context(prometheus(folder, nodes=ports, rule_files=RULE_FILES))
        seen = 'count_over_time(gpuward:device:xids{node="mixed"}[1m]) > 1'
        eventually(lambda: len(server(seen) or ()) == 6, "the rules to run", pause=0.3)
        eventually(lambda: server("gpuward_nvlink_errors_total"), pause=0.3)
        eventually(lambda: server('gpuward_sink_dropped_total{sink="mqtt"}'), pause=0.3)
        for words in ("maintenance start", "silence xid-48 --for 1h"):
            state = f"state_dir={serviced.folder / 'state'}"
            assert gpuward(*words.split(), "--why", "a test", "--set", state).returncode == 0
        for node, status in ((serviced, 0), (observed, 1)):  # Only one is out of service.
            state = f"state_dir={node.folder / 'state'}"
            assert gpuward("loadtest", "--duration=100ms", "--set", state).returncode == status
        serviced.xid(0, 48)
        rails[1].link.set_down()
        (unreadable.port / "state").write_text("garbled\n")
        settings_file.write_text("health: {no_such_key: 1}")
        worn.ecc_corrected, worn.links[0].crc_errors = 500, 7
        worn.throttled_ns[0] += 10**9
        mixed.xid(0, 31)
        mixed.xid(0, 48)
        agents["mixed"].until(lambda page: page.value("quarantine_applied"))
        sliced.xid(0, 79)
        observed.xid(0, 63)
        observed.xid(1, 48)
        yield server


def query_of(uid, title, position=0):
    board = BOARDS[f"gpuward-{uid}"]
    (panel,) = (panel for panel in panels(board) if panel["title"] == title)
    return fill(board, panel["targets"][position]["expr"], "mixed")


def answers(server, board, target):
    """For each node that the board can be set to."""
    nodes = NODES if board["uid"] == "gpuward-node" else NODES[:1]
    return [rows for node in nodes if (rows := run_target(server, board, target, node))]


@pytest.mark.parametrize("board", BOARDS.values(), ids=BOARDS)
def test_every_panel_has_data_and_its_legends_tell_series_apart(fleet, board):
    vendors = set()
    for panel in panels(board):
        for target in panel["targets"]:
            found = eventually(
                lambda target=target: answers(fleet, board, target),
                f"{panel['title']}: {target['expr']}",
                pause=0.3,
            )
            vendors |= {row.get("vendor") for rows in found for row in rows}
            if panel["type"] == "stat":
                assert {len(rows) for rows in found} == {1}, panel["title"]
            if panel["type"] == "table":
                continue
            legend = re.findall(r"{{(\w+)}}", target.get("legendFormat", ""))
            for rows in found:
                names = [tuple(row.get(label) for label in legend) for row in rows]
                assert len(set(names)) == len(names), f"{panel['title']} has twins in its legend"
                assert all(all(name[:3]) for name in names), panel["title"]
    assert vendors >= {"nvidia", "hygon"}


@pytest.mark.parametrize("uid", [uid for uid, board in BOARDS.items() if variables(board)])
def test_variables_have_values(fleet, uid):
    board = BOARDS[uid]
    expected = {
        "node": {*NODES, "dark"},
        "gpu": set("01234"),
        "namespace": {"default"},
        "vendor": {"nvidia", "hygon"},
    }
    for variable in variables(board):
        eventually(
            lambda variable=variable: (
                set(run_variable(fleet, board, variable, "mixed")) == expected[variable["name"]]
            ),
            variable["name"],
            pause=0.3,
        )


@pytest.mark.parametrize(
    ("uid", "title", "value"),
    [
        ("fleet", "Failed devices", 3),
        ("fleet", "Degraded devices", 1),
        ("fleet", "Agents down", 1),
        ("fleet", "Taints withheld", 1),
        ("fleet", "Capacity lost", 8 / 10),
        ("node", "Health", 3),
        ("node", "Quarantine", 2),
        ("node", "Maintenance", 0),
        ("node", "Replacement", 0),
        ("node", "RDMA ports down", 1),
        ("node", "Fabric Manager", 0),
        ("agent", "Devices with no readings", 0),
        ("agent", "Sinks unreachable", 2),
    ],
)
def test_the_opening_numbers_are_right(fleet, uid, title, value):
    expression = query_of(uid, title)
    eventually(lambda: fleet(expression) == [value], title, pause=0.3)


@pytest.mark.parametrize(
    ("uid", "title", "column", "label", "expected"),
    [
        (
            "node",
            "RDMA ports",
            2,
            "rdma_port",
            {"mlx5_0/1": 1, "mlx5_1/1": 0, "mlx5_2/1": 1, "mlx5_3/1": 1, "mlx5_4/1": 2},
        ),
        ("node", "RDMA ports", 3, "rdma_port", {f"mlx5_{n}/1": 400e9 for n in (0, 2, 3)}),
        ("fleet", "Expected ports that are down", 0, "rdma_port", {"mlx5_1/1": 1}),
        ("fleet", "Nodes in maintenance", 0, "node", {"serviced": 1}),
        ("fleet", "Xids by code", 0, "xid", {"31": 1, "48": 3, "63": 1, "79": 1}),
        ("fleet", "Repairs", 0, "phase", {"waiting": 1, "stopped": 1}),
        ("fleet", "Devices that have not passed their load test", 0, "gpu", {"0": 1, "1": 1}),
        ("fleet", "Pools", 0, "pool", {"train": 3}),
        ("fleet", "Pools", 1, "pool", {"train": 1}),
    ],
)
def test_the_tables_are_right(fleet, uid, title, column, label, expected):
    expression = query_of(uid, title, column)

    def shown():
        return {labels[label]: value for labels, value in fleet.rows(expression)}

    eventually(lambda: shown() == expected, title, pause=0.3)


@pytest.mark.parametrize(
    "series",
    [
        'ALERTS{alertname="GpuwardNetworkDegraded", node="mixed"}',
        'ALERTS{alertname="GpuwardDeviceDegraded", node="mixed", component="Fabric Manager"}',
        'ALERTS{alertname="GpuwardRuleUnknown", node="mixed", reason="scratch-gone"}',
        'ALERTS{alertname="GpuwardRdmaUnreadable", node="sliced"}',
        'ALERTS{alertname="GpuwardSettingsNotInForce", node="sliced"}',
        'ALERTS{alertname="GpuwardMaintenanceLong", node="serviced"}',
        'ALERTS{alertname="GpuwardDeviceDegraded", node="observed"}',
        'ALERTS{alertname="GpuwardCorrectedEccRising", node="mixed", gpu="1"}',
        'ALERTS{alertname="GpuwardQuarantineWithheld", node="sliced", cause="budget"}',
        'ALERTS{alertname="GpuwardBudgetExhausted"}',
        'ALERTS{alertname="GpuwardRepairStopped", node="sliced", cause="up-to"}',
        'ALERTS{alertname="GpuwardDeviceIdle", namespace="default", workload_pod="one"}',
        'ALERTS{alertname="GpuwardAgentDown", node="dark"}',
        'ALERTS{alertname="GpuwardSinkFailing", node="observed", sink="otlp"}',
        'ALERTS{alertname="GpuwardSinkFailing", node="observed", sink="mqtt"}',
        'ALERTS{alertname="GpuwardSinkDropping", node="observed", sink="mqtt"}',
        'gpuward:agent:problem{node="observed", problem="mqtt unreachable"}',
    ],
)
def test_the_rules_notice_what_real_agents_report(fleet, series):
    """Pending is enough: promtool's tests, on made-up series, cover the waits."""
    eventually(lambda: fleet(series), series, pause=0.3)


def test_the_manuals_count_of_xids_is_right(fleet):
    text = (ROOT / "docs/metrics.md").read_text("utf-8")
    (query,) = re.findall(r"```promql\n(sum by \(xid\).*?)```", text, re.DOTALL)
    eventually(lambda: sorted(fleet(query)) == [1, 1, 1, 3], pause=0.3)


def test_the_manuals_queries_about_jobs_have_answers(fleet):
    text = (ROOT / "docs/jobs.md").read_text("utf-8").replace("NAMESPACE", "default")
    queries = re.findall(r"```promql\n(.*?)```", text, re.DOTALL)
    assert queries
    for query in queries:
        eventually(lambda query=query: fleet(query), query, pause=0.3)


def test_no_rule_fails(fleet):
    eventually(lambda: fleet('gpuward:fault{reason="xid-63"}'), pause=0.3)
    rules = [rule for group in fleet.api("rules")["groups"] for rule in group["rules"]]
    assert [rule for rule in rules if rule["health"] != "ok"] == []
