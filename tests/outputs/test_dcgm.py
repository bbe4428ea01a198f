"""dcgm-exporter's series and flags, from a running agent."""

import json
import re
import subprocess

import pytest

from gpuward.model.metrics import EXTRA_READINGS
from gpuward.outputs.dcgm.fields import FIELDS
from gpuward.sim.node import SimulatedNode
from gpuward.sim.state import Fault
from tests.cluster.test_workloads import PODS, pod_manifest
from tests.support import tools
from tests.support.agent import GPUWARD, Scrape, gpuward
from tests.support.kubelet import devices, message, pod
from tests.support.prometheus import prometheus
from tests.support.proxy import Proxy
from tests.support.tools import eventually

ON = "compat.dcgm.enabled=true"
DROP_IN = (*GPUWARD, "compat", "dcgm-exporter")
TEMP, USED, XID = "DCGM_FI_DEV_GPU_TEMP", "DCGM_FI_DEV_FB_USED", "DCGM_FI_DEV_XID_ERRORS"
TENSOR = "DCGM_FI_PROF_PIPE_TENSOR_ACTIVE"
HEALTH, P2P = "DCGM_EXP_GPU_HEALTH_STATUS", "DCGM_EXP_P2P_STATUS"


@pytest.fixture
def listing(tmp_path):
    """Writes a list of gauges, and returns the setting that names it."""

    def write(*names, more=""):
        (tmp_path / "list.csv").write_text("".join(f"{name}, gauge, x\n" for name in names) + more)
        return f"compat.dcgm.counters={tmp_path / 'list.csv'}"

    return write


def test_every_query_of_nvidias_dashboard_has_data(node, start_agent, tmp_path):
    folder = tools.outside_data("dcgm-exporter")
    dashboard = json.loads((folder / "dcgm-exporter-dashboard.json").read_text())
    node.add("h100", 8)
    agent = start_agent(command=(*DROP_IN, "-f", folder / "default-counters.csv"))
    with prometheus(tmp_path, agent.port) as server:
        eventually(lambda: server(TENSOR))
        variables = {}
        for variable in dashboard["templating"]["list"]:
            if found := re.fullmatch(r"label_values\((\w+), (\w+)\)", variable["query"]):
                values = server.api(f"label/{found[2]}/values", **{"match[]": found[1]})
                variables[variable["name"]] = "|".join(values)
        assert variables["gpu"] == "0|1|2|3|4|5|6|7"
        queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
        answers = [server(re.sub(r"\$(\w+)", lambda name: variables[name[1]], q)) for q in queries]
    assert sorted(map(len, answers)) == [1, 1, 8, 8, 8, 8, 8, 8]


def test_the_default_list_has_dcgms_units_types_and_labels(node, start_agent):
    gpu = node.add("h100", 2).devices[0]
    agent = start_agent(ON)
    page = agent.until(lambda page: page.values(TENSOR) and "BANDWIDTH_TOTAL{" in page.text)
    ours = {
        name.removeprefix("DCGM_FI_"): float(value)
        for name, value in re.findall(r'^(DCGM\w+)\{gpu="0".*\} (\S+)$', page.text, re.MULTILINE)
    }
    assert ours == {
        "DEV_SM_CLOCK": 1965,
        "DEV_MEM_CLOCK": 2619,
        "DEV_GPU_TEMP": 61,
        "DEV_MEMORY_TEMP": 67,
        "DEV_POWER_USAGE": 568.57,
        "DEV_TOTAL_ENERGY_CONSUMPTION": gpu.energy,
        "DEV_GPU_UTIL": 87,
        "DEV_MEM_COPY_UTIL": 43,
        "DEV_ENC_UTIL": 3,
        "DEV_DEC_UTIL": 5,
        "DEV_FB_USED": 64000,
        "DEV_FB_RESERVED": 480,
        "DEV_FB_FREE": 81559 - 64480,
        "DEV_PCIE_REPLAY_COUNTER": 150,
        "DEV_XID_ERRORS": 0,
        "DEV_NVLINK_BANDWIDTH_TOTAL": 0,
        "DEV_CORRECTABLE_REMAPPED_ROWS": 1,
        "DEV_UNCORRECTABLE_REMAPPED_ROWS": 0,
        "DEV_ROW_REMAP_FAILURE": 0,
        "DEV_VGPU_LICENSE_STATUS": 0,
        "PROF_GR_ENGINE_ACTIVE": page.value("activity_ratio", gpu=0, unit="graphics"),
        "PROF_PIPE_TENSOR_ACTIVE": page.value("activity_ratio", gpu=0, unit="tensor"),
        "PROF_DRAM_ACTIVE": page.value("activity_ratio", gpu=0, unit="dram"),
        "PROF_PCIE_TX_BYTES": int(0.87 * 95.5 * 2**20),
        "PROF_PCIE_RX_BYTES": int(0.87 * 191 * 2**20),
    }
    assert page.select(TEMP, gpu=0)[0][0] == {
        "gpu": "0",
        "UUID": gpu.uuid.decode(),
        "pci_bus_id": "00000000:3B:00.0",
        "device": "nvidia0",
        "modelName": "NVIDIA H100 80GB HBM3",
        "Hostname": "test-node",
        "hostname": "test-node",
        "DCGM_FI_DRIVER_VERSION": "580.105.08",
    }
    assert "# TYPE DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION counter\n" in page.text
    headers = agent.request("/metrics", {"Accept": "application/openmetrics-text"})[1]
    assert headers["content-type"].startswith("text/plain")


def test_every_name_of_every_field_is_served_alike(node, start_agent, listing):
    gpu = node.add("h100", 1).devices[0]
    gpu.fan, gpu.retired_corrected, gpu.retired_uncorrected, gpu.retired_pending = 40, 1, 0, 0
    gpu.throttle_reasons, gpu.fabric_health, gpu.link_version = 0x44, 1, 3
    gpu.inforom_corrupt, gpu.memory_unrepairable, gpu.compute_mode = 0, 0, 3
    gpu.default_power_limit, gpu.bar1_used, gpu.fabric_status = 650_900, 5 * 2**19, 10
    gpu.auto_boost, gpu.virtualization_mode, gpu.links[0].replays = 0, 1, 7
    gpu.links[1].replays = 9
    names = [name for field in FIELDS for name in field.names]
    agent = start_agent(ON, listing(*names))
    node.xid(0, 31)
    page = agent.until(
        lambda page: (
            page.value(XID)
            and page.values("DCGM_FI_DEV_NVLINK_BANDWIDTH_L0")
            and page.values(TENSOR)
            and page.values("DCGM_FI_DEV_INFOROM_VALID")
        )
    )
    values = {field: {(*page.values(name),) for name in field.names} for field in FIELDS}
    assert all(len(found) == 1 for found in values.values())
    absent = [field.names[0] for field, found in values.items() if found == {()}]
    texts = r".*_(VER|VERSION|NAME|BRAND|SERIAL|UUID|BUSID)"
    before_turing = r".*_ECC_.*_(L1|L2|REG|TEX|SHM|CBU)"
    elsewhere = f"{texts}|{before_turing}|.*_NVLINK_COUNT_.*"
    numbers = [name for name in absent if not re.fullmatch(elsewhere, name)]
    assert set(numbers) - {HEALTH} == {P2P}  # It has no peer, and may have no verdict yet.
    for name, value in {
        "CLOCK_THROTTLE_REASONS": 0x44,
        "THERMAL_VIOLATION": 250_000_000,
        "FAN_SPEED": 40,
        "FB_USED_PERCENT": round(64000 / (81559 - 480), 6),
        "ECC_SBE_AGG_TOTAL": 11,
        "POWER_MGMT_LIMIT": 700,
        "SLOWDOWN_TEMP": 89,
        "COUNT": 1,
        "MAX_SM_CLOCK": 1980,
        "BAR1_TOTAL": 131072,
        "BAR1_USED": 2,
        "BAR1_FREE": 131069,
        "BAR1_USED_BYTES": 5 * 2**19,
        "POWER_USAGE_INSTANT": 568.57,
        "POWER_MGMT_LIMIT_MIN": 200,
        "POWER_MGMT_LIMIT_MAX": 700,
        "POWER_MGMT_LIMIT_DEF": 650,
        "VIDEO_CLOCK": 1530,
        "MAX_VIDEO_CLOCK": 1545,
        "APP_SM_CLOCK": 1980,
        "MEMORY_APP_CLOCK_HERTZ": 2619e6,
        "COMPUTE_MODE": 2,
        "CC_MODE": 0,
        "VIRTUAL_MODE": 1,
        "AUTOBOOST": 0,
        "NVLINK_ERROR_DL_REPLAY": 7,
        "CUDA_COMPUTE_CAPABILITY": 0x90000,
        "ECC_SBE_AGG_DEV": 8,
        "ECC_SBE_AGG_SRM": 3,
        "ECC_SBE_VOL_DEV": 2,
        "INFOROM_CONFIG_VALID": 1,
        "FABRIC_MANAGER_STATUS": 4,
    }.items():
        assert page.value(f"DCGM_FI_DEV_{name}") == value, name
    promtool = [tools.require("promtool"), "check", "metrics"]
    said = subprocess.run(promtool, input=page.text, capture_output=True, text=True)
    assert "error" not in said.stderr.lower().replace("_error", "")  # It dislikes DCGM's style.


def test_nvlink_5_counts_are_of_all_links(node, start_agent, listing):
    gpu = node.add("gb200", 1).devices[0]
    gpu.links[0].recoveries, gpu.links[17].recoveries = 2, 3
    counts = {
        "LINK_RECOVERY_EVENTS": 5,
        "TX_DISCARDS": 212,
        "FEC_HISTORY_15": 250,
        "EFFECTIVE_BER": 0x30C,
        "EFFECTIVE_BER_FLOAT": 3e-12,
        "SYMBOL_BER_FLOAT": 15e-255,
    }
    expected = {f"DCGM_FI_DEV_NVLINK_COUNT_{name}": count for name, count in counts.items()}
    older = "DCGM_FI_DEV_NVLINK_ERROR_DL_RECOVERY"
    page = start_agent(ON, listing(*expected, older)).until(lambda p: all(map(p.values, expected)))
    assert {name: page.value(name) for name in expected} == pytest.approx(expected, rel=1e-9, abs=0)
    assert page.values(older) == page.values("nvlink_device_bytes_total") == []


def test_a_silent_gpu_keeps_only_its_static_labels(node, start_agent, listing):
    driver = node.add("h100", 1)
    driver.state.confidential_compute = 1
    total, mode = "DCGM_FI_DEV_FB_TOTAL", "DCGM_FI_DEV_CC_MODE"
    rows = "".join(f"{name}, label\n" for name in (total, mode, USED))
    agent = start_agent(ON, listing(XID, TEMP, "DCGM_FI_DEV_MAX_SM_CLOCK", more=rows))
    node.xid(0, 31)
    page = agent.until(lambda page: page.value(XID) and page.values("confidential_compute_mode"))
    ((before, _),) = page.select(XID)
    assert (before[total], before[mode], before.pop(USED)) == ("81559", "1", "64000")
    agent.let_pass(cycles=2)  # Labels are remembered in a cycle, and not by a scrape.
    driver.devices[0].fault = Fault.LOST
    page = agent.until(lambda page: not page.values(TEMP))
    assert page.select(XID) == [(before, 31)]
    assert page.values("DCGM_FI_DEV_MAX_SM_CLOCK") == []


def test_before_hopper_profiling_fields_are_absent_with_one_warning(node, start_agent):
    node.add("a100", 2)
    agent = start_agent(ON, "sampling.interval=100ms")
    eventually(lambda: "are absent" in agent.log)
    page = agent.until(lambda page: page.values("pcie_throughput_bytes_per_second"))
    (warning,) = (line for line in agent.log.splitlines() if "are absent" in line)
    assert "DCGM_FI_PROF" not in page.text
    assert len(re.findall("DCGM_FI_PROF", warning)) == len(re.findall("DCGM_FI", warning)) == 5


def test_xids_clock_events_and_link_rates_follow_the_device(node, start_agent, listing):
    driver = node.add("a100", 2)
    counted = [
        f"DCGM_EXP_{kind}_{span}"
        for kind in ("XID_ERRORS", "CLOCK_EVENTS")
        for span in ("COUNT", "TOTAL")
    ]
    recent_xids, all_xids, recent_clocks, all_clocks = counted
    rate = "DCGM_FI_DEV_NVLINK_BANDWIDTH_TOTAL"
    sent, received = "DCGM_FI_DEV_NVLINK_TX_BANDWIDTH_L3", "DCGM_FI_DEV_NVLINK_RX_BANDWIDTH_TOTAL"
    agent = start_agent(
        ON, listing(TEMP, XID, rate, sent, received, *counted), "compat.dcgm.xid_window=4s"
    )
    agent.until(
        lambda page: (
            page.values(recent_xids, window_size_in_ms=4000) == [0, 0] and page.values(rate)
        )
    )
    for code in (31, 13, 31):
        node.xid(1, code, event=False)
    page = agent.until(lambda page: page.value(recent_xids, xid=31) == 2)
    assert (page.values(XID), page.value(all_xids, xid=13)) == ([0, 31], 1)
    driver.devices[0].throttle_reasons = 4
    page = agent.until(lambda page: (page.value(recent_clocks, clock_event="power_cap") or 0) > 2)
    assert page.value(all_clocks, clock_event="power_cap") == 1
    driver.devices[0].links[3].sent_kib += 1_250_000  # 1000 MB/s over five intervals.
    page = agent.until(lambda page: page.value(rate, gpu=0))
    assert 100 < page.value(rate, gpu=0) == page.value(sent, gpu=0) < 1200
    assert page.values(received) == [0, 0]
    agent.until(lambda page: page.values(recent_xids) == [0, 0] and page.values(rate) == [0, 0])
    driver.set_fault(1, Fault.LOST)
    node.xid(1, 79)
    page = agent.until(lambda page: page.value(XID, err_code=79) and len(page.values(TEMP)) == 1)
    assert page.values(rate) == [0]


@pytest.mark.parametrize(
    ("selection", "shown"),
    [
        ("f", [*(("0", str(instance)) for instance in range(7, 14)), ("1", None)]),
        ("g:1+i:0,2-3", [("0", "7"), ("0", "9"), ("0", "10"), ("1", None)]),
    ],
)
def test_instances_replace_their_gpu(node, start_agent, tmp_path, selection, shown):
    whole = node.add("h100-mig", 2).devices[1]
    whole.mig_mode = whole.part_count = 0
    (tmp_path / "jobs").mkdir()
    (tmp_path / "jobs/0.7").write_text('41\r\n4"2\r\n\r\n')
    jobs = f"compat.dcgm.hpc_job_mapping_dir={tmp_path / 'jobs'}"
    agent = start_agent(ON, jobs, f"compat.dcgm.devices={selection}")
    page = agent.until(lambda page: page.values(TENSOR, GPU_I_ID=7, hpc_job='4"2'))
    found = [(labels["gpu"], labels.get("GPU_I_ID")) for labels, _ in page.select(TEMP)]
    assert found == [shown[0], *shown]
    assert page.values(USED, GPU_I_ID=9, GPU_I_PROFILE="1g.10gb") == [9984 // 4]
    assert page.values("DCGM_FI_DEV_GPU_UTIL") == [87]


def test_an_edited_list_is_taken_up_and_a_broken_one_is_not(node, start_agent, listing):
    node.add("t4", 1)
    agent = start_agent(ON, listing(TEMP))
    listing(USED, more="DCGM_FI_DEV_SERIAL, label")
    page = agent.until(lambda page: page.values(USED, DCGM_FI_DEV_SERIAL="SIM0000000059"))
    assert TEMP not in page.text
    listing("DCGM_FI_DEV_TYPO")
    eventually(lambda: "line 1: unknown field" in str(agent.json("/api/v1/status")["problems"]))
    assert agent.scrape().values(USED) == [9000]


def test_extras_are_read_only_while_the_list_needs_them(node, start_agent, listing):
    driver = node.add("a100-mig", 1)
    (gpu,) = driver.devices
    agent = start_agent(ON, listing(TEMP))
    page = agent.until(lambda page: page.values(TEMP))
    assert [metric.name for metric in EXTRA_READINGS if page.values(metric.name)] == []
    labels = {
        "DCGM_FI_CUDA_DRIVER_VERSION": "12080",
        "DCGM_FI_NVML_VERSION": "12.570.148.08",
        "DCGM_FI_PROCESS_NAME": "gpuward",
        "DCGM_FI_DEV_OEM_INFOROM_VER": "2.1",
        "DCGM_FI_DEV_ECC_INFOROM_VER": "7.16",
        "DCGM_FI_DEV_INFOROM_IMAGE_VER": "G000.0200.00.01",
        "DCGM_FI_DEV_POWER_INFOROM_VER": None,
    }
    bar1 = "DCGM_FI_DEV_BAR1_USED"
    listing(bar1, HEALTH, more="".join(f"{name}, label\n" for name in labels))
    page = agent.until(lambda page: page.values(bar1) and page.values(HEALTH))
    assert [(found["GPU_I_ID"], value) for found, value in page.select(bar1)] == [
        ("1", 1),
        ("5", 5),
    ]
    assert {name: page.select(bar1)[0][0].get(name) for name in labels} == labels
    assert page.values("bar1_total_bytes") == [gpu.bar1_total]
    assert page.values("power_instant_watts") == []
    assert [found.get("GPU_I_ID") for found, _ in page.select(HEALTH)] == [None] * 11
    listing(TEMP)
    agent.until(lambda page: page.values(TEMP) and not page.values("bar1_total_bytes"))


def test_a_library_without_the_extra_calls_loses_only_their_fields(node, start_agent, listing):
    calls = ("BAR1MemoryInfo", "P2PStatus", "InforomVersion", "CudaComputeCapability")
    node.add("a100", 2, without=[f"nvmlDeviceGet{name}" for name in calls])
    lost = ["DCGM_FI_DEV_BAR1_USED", P2P, "DCGM_FI_DEV_CUDA_COMPUTE_CAPABILITY"]
    agent = start_agent(ON, listing(*lost, HEALTH, "DCGM_FI_CUDA_DRIVER_VERSION"))
    page = agent.until(lambda page: page.values(HEALTH) == [0] * 22)
    assert [name for name in lost if page.values(name)] == []
    assert page.values("DCGM_FI_CUDA_DRIVER_VERSION") == [12080, 12080]
    assert page.values("read_errors_total") == [0, 0]


def test_health_and_peers_follow_the_devices_and_a_hung_gpu_hides_no_other(
    node, start_agent, listing
):
    driver = node.add("h100", 3)
    driver.devices[2].p2p_status = 3
    agent = start_agent(ON, listing(TEMP, HEALTH, P2P), "sampling.interval=100ms")

    def peers(page):
        return {
            (found["gpu"], found["peer_gpu"]): (found["link_status"], value)
            for found, value in page.select(P2P)
        }

    page = agent.until(lambda page: len(peers(page)) == 6 and len(page.values(HEALTH)) == 33)
    linked = dict.fromkeys([("0", "1"), ("1", "0")], ("OK", 0))
    apart = [("0", "2"), ("1", "2"), ("2", "0"), ("2", "1")]
    assert peers(page) == linked | dict.fromkeys(apart, ("TopologyNotSupported", 3))
    assert page.values(HEALTH, health_error_code="DCGM_FR_OK") == [0] * 33

    driver.set_fault(2, Fault.HANG)
    node.xid(1, 95)
    page = agent.until(lambda page: page.values("device_up") == [1, 1, 0] and page.faults())
    assert (page.values(HEALTH, gpu=2), page.values(P2P, peer_gpu=2)) == ([], [])
    assert page.values(HEALTH, gpu=0) == [0] * 11
    uncontained = {"health_watch": "ALL", "health_error_code": "DCGM_FR_UNCONTAINED_ERROR"}
    assert page.values(HEALTH, gpu=1, **uncontained) == [20]
    assert page.values(TEMP) == [61, 61]
    driver.set_fault(2, Fault.NONE)
    driver.devices[2].p2p_status = 0
    agent.until(lambda page: page.values(P2P) == [0] * 6)


def test_it_runs_on_the_operators_variables_and_writes_nothing(
    node, cluster, name, start_agent, kubelet_says, tmp_path
):
    gpus = [gpu.uuid.decode() for gpu in node.add("h100", 4).devices]
    manifest = pod_manifest(name, nodeName=name)
    manifest["metadata"]["labels"] = {"app.io/name": "x", "app.io_name": "y", "gpu": "z", "no": "n"}
    uid = cluster.create(PODS, manifest)["metadata"]["uid"]
    counters = {"metadata": {"name": "list"}, "data": {"metrics": f"{TEMP}, gauge\n{USED}, gauge"}}
    cluster.create("/api/v1/namespaces/default/configmaps", counters)
    cluster.offer(name, {"gpu-1": {"uuid": gpus[1]}})
    device = message((2, "gpu.nvidia.com"), (3, name), (4, "gpu-1"))
    held = [
        pod(name, devices("example.com/big", gpus[0])),
        pod("claimer", (5, message((2, "mine"), (3, "default"), (4, device)))),
        *(pod(f"sharer-{n}", devices("nvidia.com/gpu", f"{gpus[2]}::{n}")) for n in range(2)),
    ]
    socket, proxy = kubelet_says({"List": message(*held)}), Proxy(cluster, tmp_path)
    variables = {
        "DCGM_EXPORTER_LISTEN": ":9400",
        "DCGM_EXPORTER_KUBERNETES": "true",
        "DCGM_EXPORTER_COLLECTORS": "/etc/dcgm-exporter/dcp-metrics-included.csv",
        "DCGM_EXPORTER_CONFIGMAP_DATA": "default:list",
        "DCGM_EXPORTER_KUBERNETES_ENABLE_POD_LABELS": "true",
        "DCGM_EXPORTER_KUBERNETES_ENABLE_POD_UID": "1",
        "DCGM_EXPORTER_KUBERNETES_POD_LABEL_ALLOWLIST_REGEX": "^app,gpu",
        "DCGM_REMOTE_HOSTENGINE_INFO": "nvidia-dcgm:5555",
        "KUBERNETES_ENABLE_DRA": "true",
        "KUBERNETES_VIRTUAL_GPUS": "true",
    }
    settings = socket, f"node={name}", f"kubernetes.kubeconfig={proxy.kubeconfig}"
    agent = start_agent(*settings, command=(*DROP_IN, "-rbmn", "-n=false"), env=variables)
    node.xid(3, 79)
    page = agent.until(
        lambda page: (
            page.faults() and page.values(TEMP, pod_uid=uid) and page.values(TEMP, pod="claimer")
        )
    )
    proxy.close()
    assert page.select(TEMP, gpu=0)[0][0].items() >= {
        *{"pod": name, "namespace": "default", "container": "main", "Hostname": name}.items(),
        *{"app_io_name": "x", "pod_label_app_io_name": "y", "pod_label_gpu": "z"}.items(),
        ("modelName", "NVIDIA-H100-80GB-HBM3"),
    }
    assert ',no="' not in page.text
    assert page.values(TEMP, gpu=1, dra_claim_name="mine", dra_device_name="gpu-1") == [61]
    assert [labels["vgpu"] for labels, _ in page.select(TEMP, gpu=2)] == ["0", "1"]
    assert [labels.get("pod") for labels, _ in page.select(USED, gpu=2)][:1] == [None]
    assert (agent.request("/health")[0], proxy.writes) == (200, [])
    assert "Ignored, as DCGM is not used: --remote-hostengine-info" in agent.log


def test_flags_alone_start_it_in_the_old_namespace(node, tmp_path, kubelet_says):
    gpu = node.add("t4", 1).devices[0]
    held = kubelet_says({"List": message(pod("p", devices("nvidia.com/gpu", "nvidia0")))})
    (port,) = tools.free_ports(1)
    flags = [f"-address=127.0.0.1:{port}", "-c", "200", "-o", "-k", "--no-hostname"]
    flags += ["--pod-resources-kubelet-socket", held.partition("=")[2]]
    flags += [word for setting in node.assignments()[:-2] for word in ("--set", setting)]
    process = subprocess.Popen([*DROP_IN, *flags])
    try:
        eventually(lambda: tools.is_listening(port))
        found = eventually(
            lambda: Scrape.of(port).select(TEMP, pod_name="p", container_name="main")
        )
    finally:
        tools.stop(process)
    assert (found[0][0]["uuid"], process.returncode) == (gpu.uuid.decode(), 0)
    assert not found[0][0].keys() & {"UUID", "Hostname", "hostname"}


@pytest.mark.parametrize(
    ("flags", "error"),
    [
        ("-d x:1", "--devices: bad value 'x:1'"),
        ("-f /absent.csv", "cannot read the counters file /absent.csv"),
        ("--config-file c.yaml", "--config-file is not supported"),
        ("-m list", "NAMESPACE:NAME"),
        ("-c", "requires an argument"),
    ],
)
def test_wrong_flags_are_refused(flags, error):
    result = gpuward("compat", "dcgm-exporter", "-a", "127.0.0.1:0", *flags.split())
    assert (result.returncode, error in result.stderr) == (2, True), result.stderr


def test_diff_compares_two_live_exporters(node, start_agent, listing, tmp_path):
    node.add("t4", 2)
    twin = SimulatedNode(tmp_path / "twin")
    twin.add("t4", 2).devices[1].temperature = 90
    old = start_agent(ON, "compat.dcgm.hostname_label=old")
    new = start_agent(
        *twin.assignments(),
        ON,
        "compat.dcgm.hostname_label=new",
        listing(TEMP, "DCGM_FI_DEV_PCIE_REPLAY_COUNTER"),
    )
    urls = [f"127.0.0.1:{agent.port}/metrics" for agent in (old, new)]
    result = gpuward("compat", "diff", *urls, "--json")
    found = {
        (entry["metric"], entry["kind"]): entry["detail"]
        for entry in json.loads(result.stdout)["differences"]
    }
    assert result.returncode == 1
    assert found[TEMP, "value"] == "{gpu=1} was 61, is 90"
    assert found[TEMP, "labels"] == "has lost the labels DCGM_FI_DRIVER_VERSION, Hostname"
    assert found.keys() >= {(USED, "name"), ("DCGM_FI_DEV_PCIE_REPLAY_COUNTER", "type")}
    assert "was 61, is 90" not in gpuward("compat", "diff", *urls, "--tolerance", "40%").stdout
    refused = gpuward("compat", "diff", *urls, "--tolerance", "140")
    assert (refused.returncode, "from 0 to 100" in refused.stderr) == (2, True)
    same = gpuward("compat", "diff", urls[1], urls[1])
    assert (same.returncode, "with 0 differences" in same.stdout) == (0, True), same.stdout
    new.stop()
    assert f"127.0.0.1:{new.port}" in gpuward("compat", "diff", *urls).stderr
