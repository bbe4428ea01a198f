"""A running agent on a node with rails: its series, its faults, and a NIC that does not answer."""

import sys

import yaml

from gpuward.model import metrics
from gpuward.outputs.otlp.names import translate
from gpuward.util.tasks import MOST_SPARE_THREADS
from tests.support.agent import GPUWARD, thread_count
from tests.support.collector import Collector
from tests.support.reading_bench import blocking, training_pool
from tests.support.tools import eventually

OFTEN = "host.interval=100ms"
AT_ONCE = {"raise_after": 0, "clear_after": 0}


def log_recovery(node, nic, outcome):
    start = f"mlx5_core {nic.function.address}: mlx5_health_try_recover:345:(pid 9):"
    node.log(f"{start} health recovery {outcome}")


def test_series_faults_and_a_change_of_settings(node, start_agent, tmp_path):
    first, second = node.add_rails(node.add("h100", 2))
    first.count("port_xmit_data", 25)
    memory = node.host.add_memory()
    node.host.add_nvswitches()
    file = tmp_path / "settings.yaml"

    def configure(**rdma):
        overrides = dict.fromkeys(("rdma-port-down", "fabric-manager-down"), AT_ONCE)
        file.write_text(yaml.safe_dump({"health": {"overrides": overrides}, "rdma": rdma}))

    def faults_are(*expected):
        def matches(page):
            found = page.select("fault_active")
            return sorted((one["reason"], one["component"]) for one, _ in found) == [*expected]

        return agent.until(matches, f"the faults {expected}")

    configure(enabled=True)
    with Collector() as collector:
        otlp = f"otlp.endpoint={collector.url}", "otlp.interval=300ms"
        agent = start_agent(OFTEN, *otlp, command=(*GPUWARD, "run", "--config", str(file)))
        page = agent.until(lambda page: all(page.select(one.name) for one in metrics.HOST_METRICS))
        names = {translate(one, {})[0].name for one in metrics.HOST_METRICS}
        eventually(lambda: names <= {point.name for point in collector.points()})
        sent = {"device": "mlx5_0", "port": "1", "direction": "transmit"}
        traffic = collector.points("gpuward.rdma")
        assert [point.value for point in traffic if point.attributes == sent] == [100]
    assert page.select("rdma_bytes_total", **sent) == [({"node": "test-node", **sent}, 100)]
    assert page.value("rdma_affinity_info", device="mlx5_1", gpu=1) == 1
    first.count("port_xmit_data", 25)
    agent.until(lambda page: page.value("rdma_bytes_total", **sent) == 200)

    second.link.set_down()
    node.host.stop_fabric_manager()
    page = faults_are(("fabric-manager-down", "Fabric Manager"), ("rdma-port-down", "mlx5_1/1"))
    assert page.values("rdma_port_up") == [1, 0]
    assert page.health() == ["healthy", "healthy"]
    node.host.start_fabric_manager()
    configure(ports=["mlx5_0"])
    assert faults_are().values("rdma_port_expected") == [1, 0]

    configure(enabled=False)
    agent.until(
        lambda page: not page.select("rdma_port_up") and not page.select("rdma_bytes_total")
    )
    configure(enabled=True)
    agent.until(lambda page: page.values("rdma_port_expected") == [1, 0])
    log_recovery(node, first, "failed")
    memory.count_errors(uncorrected=1)
    faults_are(("host-memory-uncorrected", "the host's memory"), ("rdma-nic-lost", "mlx5_0/1"))


def test_a_nic_that_does_not_answer_holds_up_nothing(node, start_agent):
    stuck, other = node.add_rails(node.add("h100", 2))
    files = stuck.port / "state", stuck.port / "rate", *stuck.port.glob("*counters/*")
    with blocking(*files):
        agent = start_agent(OFTEN)
        assert "mlx5_0" in agent.problem("a read does not return")
        page = agent.until(lambda page: page.values("rdma_port_up") == [1])
        assert page.select("rdma_errors_total", device="mlx5_0") == []
        threads = thread_count(agent.process.pid)
        for words in (1, 2, 3):
            other.count("port_rcv_data", 1)
            agent.until(lambda page, words=words: 4 * words in page.values("rdma_bytes_total"))
        eventually(lambda: thread_count(agent.process.pid) <= threads + MOST_SPARE_THREADS)
        assert agent.scrape().faults() == []
        assert agent.stop() == 0


def test_the_manuals_training_pool_takes_a_node_out_and_back(
    node, start_agent, cluster, name, in_cluster, tmp_path
):
    nic, _ = node.add_rails(node.add("h100", 2))
    (tmp_path / "settings.yaml").write_text(training_pool())
    cluster.label(name, {"pool": "train"})
    command = (*GPUWARD, "run", "--config", str(tmp_path / "settings.yaml"))
    agent = start_agent(OFTEN, *in_cluster, command=command)
    agent.until(lambda page: page.value("pool_info", pool="train"))
    log_recovery(node, nic, "failed")
    eventually(lambda: cluster.conditions(name).get("GPUUnhealthy") == "True")
    log_recovery(node, nic, "succeeded")
    eventually(lambda: cluster.conditions(name).get("GPUUnhealthy") == "False")


def test_a_node_with_none_of_these_imports_no_reader_of_them(node, start_agent):
    node.add("t4", 1)
    command = (sys.executable, "-X", "importtime", "-m", "gpuward", "run")
    log = start_agent(OFTEN, command=command).let_pass(cycles=2).log
    assert "gpuward.sources.host.pcie_paths" in log
    for reader in ("rdma", "edac", "fabric_manager"):
        assert f"gpuward.sources.host.{reader}" not in log
