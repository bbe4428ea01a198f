"""What the chart renders, with no cluster."""

import json
import re
import shutil
import subprocess
import sys

import pytest
import yaml

from gpuward import __version__
from gpuward.config import load
from tests.support import helm
from tests.support.pod import settings_in, variables_of
from tests.support.prometheus import in_prometheus_terms, prometheus
from tests.support.tools import ROOT, eventually

FILES = helm.CHART / "files"


def pod_of(values, *flags):
    (daemon_set,) = helm.render("DaemonSet", values, *flags)
    return daemon_set["spec"]["template"]["spec"]


def test_helm_finds_no_fault_and_the_version_is_the_agents():
    helm.run("lint", "--strict", helm.CHART, "--kube-version=1.34.0")
    chart = yaml.safe_load((helm.CHART / "Chart.yaml").read_text())
    assert chart["version"] == chart["appVersion"] == __version__


def test_settings_reach_the_agent_as_they_were_written(tmp_path):
    written = {
        "sampling": {"interval": 0.5, "processes": False},
        "host": {"kernel_log": "none"},
        "health": {"overrides": {"xid-13": {"severity": "failed"}}, "expected_devices": None},
        "validation": {"commands": [["sh", "-c", 'echo $(NODE_NAME) $$ "{gpus}" {{ .é }} <\n']]},
        "quarantine": {"max_nodes": 0, "max_percent": 2.5, "pool_label": "a: #b"},
        "mqtt": {"url": "mqtt://broker:1883", "version": 5, "outbox_size": 20_000_000},
        "compat": {"dcgm": {"enabled": False}},
        "rdma": {"enabled": False, "ports": "mlx5_0, mlx5_1/1"},
        "pools": [
            {
                "name": "train",
                "match": {"example.com/gpus": 8, "spot": True},
                "settings": {"health": {"rules": [{"reason": "a", "log": r"<\d+> & 'é' \"# "}]}},
            }
        ],
    }
    values = {"settings": written, "dcgmCounters": {"csv": "x"}}
    rendered = settings_in(helm.template("--namespace=123", values=values), tmp_path)
    (tmp_path / "settings.yaml").write_text(json.dumps(written))
    direct = load(tmp_path / "settings.yaml", environment={})
    for section in ("sampling", "health", "validation", "quarantine", "rdma", "pools"):
        assert getattr(rendered, section) == getattr(direct, section)
    assert (rendered.mqtt.version, rendered.mqtt.outbox_size) == ("5", 20_000_000)
    assert (rendered.host.kernel_log, str(rendered.host.root)) == (None, "/host")
    assert (rendered.kubernetes.namespace, rendered.compat.dcgm.enabled) == ("123", False)


def test_only_what_needs_a_restart_changes_the_pods():
    policy = {
        "health": {"expected_devices": 8, "rules": [{"reason": "a", "log": "gone"}]},
        "validation": {"commands": ["/etc/gpuward/policy/burn"]},
        "quarantine": {"mode": "observe", "effect": "NoExecute", "pool_label": "zone"},
        "rdma": {"enabled": False},
        "pools": [{"name": "a", "match": {}}],
    }
    plain = helm.render("DaemonSet")
    assert helm.render("DaemonSet", {"settings": policy, "scripts": {"burn": "#!/bin/sh"}}) == plain
    renamed = {"quarantine": {"keys": {"degraded": "example.com/slow"}}}
    assert helm.render("DaemonSet", {"settings": renamed}) != plain


def test_an_empty_setting_keeps_the_charts_own():
    pod = pod_of({"settings": {"host": {"sysfs": "", "procfs": None}, "http": {"listen": None}}})
    assert variables_of(pod) == variables_of(pod_of(None))


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--set=settings.quarantine.max_node=1", "max_node"),
        ("--set=settings.quarantine.mode=off", "quarantine.mode"),
        ("--set=settings.quarantine.max_percent=101", "max_percent"),
        ("--set=settings.sampling.interval=fast", "sampling.interval"),
        ("--set=settings.http.listen=127.0.0.1:9400", "http.listen"),
        ("--set=settings.kubernetes.namespace=other", "namespace"),
        ("--set=settings.otlp.headers=token=secret", "headers"),
        ("--set=settings.mqtt.url=mqtt://user:secret@broker", "mqtt.url"),
        ("--set=secretFiles.mqtt.password_file.name=broker", "key"),
        ("--set=podMonitor.endpoint.port=other", "endpoint"),
        ("--set=nodes.anyLabel=null", "no node would get an agent"),
        ("--set=dcgmCounters.csv=x,dcgmCounters.configMap.name=y", "not both"),
        ("--set=scripts.check=echo", "scripts.check: start it with a line such as #!"),
        (
            "--set=settings.validation.commands={/etc/gpuward/policy/burn}",
            "scripts.burn: a setting",
        ),
        ("--kube-version=1.29.3", "admissionPolicy.enabled=false"),
    ],
)
def test_bad_values_are_refused_with_the_cause(flag, cause):
    with pytest.raises(helm.RefusedError, match=cause):
        helm.template(flag)


def test_of_the_host_only_the_state_is_writable_and_the_runtime_hook_stays_out():
    pod = pod_of(None)
    of_host = {volume["name"] for volume in pod["volumes"] if "hostPath" in volume}
    mounts = pod["containers"][0]["volumeMounts"]
    assert of_host - {mount["name"] for mount in mounts if mount.get("readOnly")} == {"state"}
    assert variables_of(pod)["NVIDIA_VISIBLE_DEVICES"] == "void"
    assert "runtimeClassName" not in pod


def test_ports_and_tls_follow_the_settings_everywhere():
    values = {
        "settings": {"http": {"listen": 9500}, "compat": {"dcu": {"enabled": True}}},
        "webConfig": {"secretNames": ["web"]},
        "networkPolicy": {"enabled": True},
        "podMonitor": {"enabled": True, "endpoint": {"tlsConfig": {"serverName": "gpuward"}}},
    }
    (container,) = pod_of(values)["containers"]
    ports = {port["name"]: port["containerPort"] for port in container["ports"]}
    assert ports == {"metrics": 9500, "dcu-metrics": 16080}
    assert {container[key]["httpGet"]["scheme"] for key in container if "Probe" in key} == {"HTTPS"}
    (policy,) = helm.render("NetworkPolicy", values)
    assert {port["port"] for port in policy["spec"]["ingress"][0]["ports"]} == {9500, 16080}
    endpoints = helm.render("PodMonitor", values)[0]["spec"]["podMetricsEndpoints"]
    assert {end["port"]: (end["scheme"], end["tlsConfig"]) for end in endpoints} == dict.fromkeys(
        ports, ("https", {"serverName": "gpuward"})
    )
    values["webConfig"]["tcpProbes"] = True
    assert pod_of(values)["containers"][0]["livenessProbe"]["tcpSocket"] == {"port": "metrics"}


def test_rules_and_dashboards_arrive_unchanged():
    assert helm.render("PrometheusRule") == helm.render("PodMonitor") == []
    rules = helm.render("PrometheusRule", None, "--namespace=gpuward", *helm.PROMETHEUS_OPERATOR)
    files = [yaml.safe_load(path.read_text()) for path in sorted(FILES.glob("rules/*.yaml"))]
    assert [rule["spec"] for rule in rules] == files != []
    labelled = [
        config_map
        for config_map in helm.render("ConfigMap")
        if "settings.yaml" not in config_map["data"]
    ]
    assert {config_map["metadata"]["labels"]["grafana_dashboard"] for config_map in labelled} == {
        "1"
    }
    boards = [text for config_map in labelled for text in config_map["data"].values()]
    assert boards == [path.read_text() for path in sorted(FILES.glob("dashboards/*.json"))]


def test_gke_gets_the_quota_that_the_priority_class_needs():
    assert helm.render("ResourceQuota") == []
    (quota,) = helm.render("ResourceQuota", None, "--kube-version=v1.33.4-gke.1245000")
    (scope,) = quota["spec"]["scopeSelector"]["matchExpressions"]
    assert scope["values"] == [pod_of(None)["priorityClassName"]]


def test_prometheus_gets_the_job_and_node_that_the_rules_expect(node, start_agent, tmp_path):
    """The PodMonitor's endpoints, put in Prometheus's terms as its Operator would."""

    def scrape_config(honor):
        values = {"podMonitor": {"enabled": True, "honorLabels": honor}}
        (endpoint,) = helm.render("PodMonitor", values)[0]["spec"]["podMetricsEndpoints"]
        labels = {"__meta_kubernetes_pod_node_name": "test-node", "honor": str(honor)}
        return {
            "job_name": f"podMonitor/{honor}",
            "honor_labels": endpoint["honorLabels"],
            "static_configs": [{"targets": [f"127.0.0.1:{agent.port}"], "labels": labels}],
            "relabel_configs": in_prometheus_terms(endpoint["relabelings"]),
            "metric_relabel_configs": in_prometheus_terms(endpoint.get("metricRelabelings", [])),
        }

    node.add("t4", 1)
    agent = start_agent()
    with prometheus(tmp_path, scrape_configs=[scrape_config(True), scrape_config(False)]) as ask:
        labels = '{job="gpuward", node="test-node", exported_node=""}'
        eventually(lambda: ask(f"up{labels}") == ask(f"gpuward_device_up{labels}") == [1, 1])


def test_the_image_is_built_from_files_that_are_in_its_context():
    lines = (helm.DEPLOY / "Dockerfile").read_text().splitlines()
    copied = [line.split()[1:-1] for line in lines if re.match("COPY (?!--from)", line)]
    let_in = re.findall("^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    assert copied
    for source in (source for sources in copied for source in sources):
        assert (ROOT / source).exists()
        assert source.startswith(tuple(let_in))


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="this system has no systemd")
def test_systemd_accepts_the_unit(tmp_path):
    unit = (helm.DEPLOY / "systemd/gpuward.service").read_text()
    (tmp_path / "gpuward.service").write_text(unit.replace("/opt/gpuward", sys.prefix))
    verify = ["systemd-analyze", "verify", tmp_path / "gpuward.service"]
    done = subprocess.run(verify, capture_output=True, text=True, check=True)
    assert "gpuward" not in done.stderr
