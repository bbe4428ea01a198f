"""The real Helm, on our chart."""

import json
import os
import subprocess
import tempfile

import yaml

from tests.support import tools

DEPLOY = tools.ROOT / "deploy"
CHART = DEPLOY / "helm/gpuward"
PROMETHEUS_OPERATOR = [
    f"--api-versions=monitoring.coreos.com/v1/{kind}" for kind in ("PodMonitor", "PrometheusRule")
]


class RefusedError(Exception):
    """Helm failed. The text is its output."""


def run(*words, cluster=None, values=None):
    """Run Helm with a home of its own, so that it sees no user's cluster, plugins or charts."""
    command = [tools.require("helm"), *map(str, words), *(["--values=-"] if values else [])]
    with tempfile.TemporaryDirectory() as home:
        environment = {"HOME": home, "KUBECONFIG": cluster.kubeconfig if cluster else os.devnull}
        environment["GOGC"] = os.environ.get("GOGC", "100")
        done = subprocess.run(
            command, input=json.dumps(values), env=environment, capture_output=True, text=True
        )
    if done.returncode:
        raise RefusedError(done.stderr + done.stdout)
    return done.stdout


def template(*flags, values=None, release="gpuward"):
    return run("template", release, CHART, "--kube-version=1.34.0", *flags, values=values)


def render(kind, values=None, *flags):
    things = yaml.safe_load_all(template(*flags, values=values))
    return [thing for thing in things if thing and thing["kind"] == kind]


def install(cluster, values=None, *flags, release="gpuward", namespace="gpuward", chart=CHART):
    """Install or upgrade the chart, and return its notes."""
    words = ("upgrade", "--install", release, chart, f"-n{namespace}", "--create-namespace")
    return run(*words, *flags, cluster=cluster, values=values)
