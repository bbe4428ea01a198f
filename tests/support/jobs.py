"""Jobs for `fleet job` to find: a made-up past for Prometheus, and pods on an API server."""

import json
import math
import random
from collections import defaultdict

from gpuward.model.events import timestamp
from tests.support.commands import invoke
from tests.support.fleet import set_status

INTERVAL = 30
H100 = "NVIDIA H100 80GB HBM3"


def ask(which, *words, kubeconfig, url=None):
    """The exit status, and the error, the JSON or the prose."""
    words = ["fleet", "job", which, *words, "--set", f"kubernetes.kubeconfig={kubeconfig}"]
    return invoke(words, GPUWARD_PROMETHEUS=url)


def create_pod(cluster, which, node, *, owner=None, labels=None, gpus=1, started=None, ended=None):
    """`owner` is (kind, name). With `started`, it has a status as a kubelet writes it."""
    namespace, name = which.split("/")
    cluster.request("POST", "/api/v1/namespaces", {"metadata": {"name": namespace}})
    metadata = {"name": name, "labels": labels}
    if owner:
        reference = {"apiVersion": "v1", "kind": owner[0], "name": owner[1]}
        metadata["ownerReferences"] = [{**reference, "uid": "-".join(owner)}]
    limits = {"nvidia.com/gpu": gpus} if gpus else {}
    container = {"name": "main", "image": "none", "resources": {"limits": limits}}
    path = f"/api/v1/namespaces/{namespace}/pods"
    spec = {"nodeName": node, "containers": [container]}
    cluster.create(path, {"metadata": metadata, "spec": spec})
    if started:
        status = {"phase": "Failed" if ended else "Running", "startTime": timestamp(started)}
        if ended:
            state = {"terminated": {"exitCode": 1, "finishedAt": timestamp(ended)}}
            about = {"name": "main", "image": "none", "imageID": "", "ready": False}
            status["containerStatuses"] = [{**about, "restartCount": 0, "state": state}]
        set_status(cluster, f"{path}/{name}", status)


def pod_events(cluster, namespace):
    """(pod, reason) of each, in order."""
    events = cluster.items(f"/api/v1/namespaces/{namespace}/events")
    about = [(event["involvedObject"], event["reason"]) for event in events]
    return sorted((thing["name"], reason) for thing, reason in about if thing["kind"] == "Pod")


class PastNode:
    """What one agent exported. Times are minutes from `zero`."""

    def __init__(self, name, zero, minutes, gpus=2, model=H100, vendor="nvidia", **target):
        """`target` has the labels that Prometheus adds to each series."""
        self.name, self.zero, self.minutes, self._target = name, zero, minutes, target
        self._vendor, self._series, self._away = vendor, [], []
        self._random = random.Random(name)
        self._phase = self._random.uniform(1, INTERVAL - 1)
        self.add("build_info", 1)
        for gpu in range(gpus):
            self.add("device_info", 1, gpu=gpu, model=model, serial=f"S-{name}-{gpu}")

    def uuid(self, gpu):
        return f"GPU-{self.name}-{gpu}"

    def add(self, name, value, start=0, end=math.inf, gpu=None, **labels):
        if gpu is not None:
            labels |= {"gpu": str(gpu), "uuid": self.uuid(gpu), "vendor": self._vendor}
        self._series.append((name, {"node": self.name, **labels} | self._target, value, start, end))
        return self

    def away(self, start, end=math.inf):
        self._away.append((start, end))
        return self

    def hold(self, which, start, end, gpus=(0,)):
        namespace, pod = which.split("/")
        for gpu in gpus:
            names = {"workload_namespace": namespace, "workload_pod": pod}
            self.add("allocation_info", 1, start, end, gpu, **names)
        return self

    def xid(self, code, start, end=math.inf, gpu=0, count=1):
        return self.add("xid_errors_total", count, start, end, gpu, xid=str(code))

    def fault(self, reason, start, end=math.inf, gpu=0, severity="failed", **labels):
        """As the released agent shows it, which has no incidents."""
        return self.add(
            "fault_active", 1, start, end, gpu, reason=reason, severity=severity, **labels
        )

    def incident(self, reason, start, end=math.inf, gpu=0, pods=(), severity="failed", **labels):
        self.fault(reason, start, end, gpu, severity, **labels)
        its = {"incident": f"{self.name}-{start}"}
        about = {**its, "reason": reason, "severity": severity, **labels}
        self.add("incident_info", self.zero + start * 60, start, end + 60, gpu, **about)
        for namespace, pod in (which.split("/") for which in pods):
            names = {"workload_namespace": namespace, "workload_pod": pod}
            self.add("incident_workload_info", 1, start, end + 60, **its, **names)
        return self

    def work(self, gpu, megahertz, *, load=0.98, watts=700, throttle=None):
        def clock():
            return round(megahertz + self._random.uniform(-45, 45)) * 1e6

        self.add("clock_hertz", clock, gpu=gpu, clock="sm")
        self.add("utilization_ratio", load, gpu=gpu).add("power_limit_watts", watts, gpu=gpu)
        if throttle:
            self.add("throttle_active", 1, gpu=gpu, reason=throttle)
        return self

    def samples(self):
        offsets = (step * INTERVAL + self._phase for step in range(self.minutes * 60 // INTERVAL))
        scrapes = [at for at in offsets if not any(a <= at / 60 < b for a, b in self._away)]
        for name, labels, value, start, end in self._series:
            text = ",".join(f"{key}={json.dumps(its)}" for key, its in labels.items())
            for at in scrapes:
                if start <= at / 60 < end:
                    yield (
                        f"gpuward_{name}{{{text}}}",
                        self.zero + at,
                        value() if callable(value) else value,
                    )


def openmetrics(nodes):
    series = defaultdict(list)
    for node in nodes:
        for name, at, value in node.samples():
            series[name].append((at, value))
    for name in sorted(series):
        yield from (f"{name} {value} {at:.3f}" for at, value in sorted(series[name]))
