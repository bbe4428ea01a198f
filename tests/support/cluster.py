"""A throwaway Kubernetes control plane for tests, on loopback only.

There is no kubelet: Nodes are plain API objects, and pods get bound but never run.

    with start_cluster(scheduler=True) as cluster:
        status, nodes = cluster.request("GET", "/api/v1/nodes")
"""

from __future__ import annotations

import contextlib
import http.client
import json
import secrets
import ssl
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tests.support import tools

HOST = "127.0.0.1"
THEIRS = {"key": "example.com/maintenance", "value": "yes", "effect": "NoSchedule"}
THEIR_TAINT = "example.com/maintenance=yes:NoSchedule"
XID_79 = "gpuward.io/unhealthy=xid-79:NoSchedule"
LEASES = "/apis/coordination.k8s.io/v1/namespaces/{}/leases".format
# Right for Kubernetes 1.34. Later releases move DeviceTaintRule to other versions.
FEATURE_GATES = "DRADeviceTaints=true"
RUNTIME_CONFIG = "resource.k8s.io/v1alpha3=true"
RULES = "/apis/resource.k8s.io/v1alpha3/devicetaintrules"
SLICES = "/apis/resource.k8s.io/v1/resourceslices"
CLAIMS = "/apis/resource.k8s.io/v1/namespaces/default/resourceclaims"
MERGE = "application/merge-patch+json"
CONTAINERS = [{"name": "main", "image": "none"}]
AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "rules": [{"level": "Metadata", "userGroups": ["system:serviceaccounts"]}],
}


@dataclass(frozen=True)
class Cluster:
    """A running API server and its admin credentials."""

    port: int
    token: str
    ca_file: Path
    kubeconfig: Path

    @property
    def url(self) -> str:
        return f"https://{HOST}:{self.port}"

    def request(
        self,
        method: str,
        path: str,
        body: Any = None,
        content_type: str = "application/json",
        *,
        token: str | None = None,
    ) -> tuple[int, Any]:
        """Return (status, decoded JSON or text). HTTP errors do not raise."""
        context = ssl.create_default_context(cafile=self.ca_file)
        connection = http.client.HTTPSConnection(HOST, self.port, context=context, timeout=30)
        headers = {"Authorization": f"Bearer {token or self.token}", "Content-Type": content_type}
        with contextlib.closing(connection):
            connection.request(method, path, None if body is None else json.dumps(body), headers)
            response = connection.getresponse()
            text = response.read().decode()
        is_json = response.headers.get_content_type() == "application/json"
        return response.status, json.loads(text) if is_json else text

    def create(self, path: str, body: Any) -> Any:
        status, answer = self.request("POST", path, body)
        assert status == 201, answer
        return answer

    def items(self, path: str) -> list[Any]:
        status, answer = self.request("GET", path)
        assert status == 200, answer
        return answer["items"]

    def kubectl(self, *words: Any, stdin: str | None = None) -> str:
        cache = self.kubeconfig.with_name("cache")
        flags = [f"--kubeconfig={self.kubeconfig}", f"--cache-dir={cache}"]
        command = [tools.require("kubectl"), *flags, *map(str, words)]
        done = subprocess.run(command, input=stdin, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def token_for(self, namespace: str, account: str, pod: str | None = None) -> str:
        """A service account's token. With `pod`, the one that the kubelet would give that pod."""
        bound = {"boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": pod}} if pod else {}
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token"
        return self.create(path, {"spec": bound})["status"]["token"]

    def token_on(self, node: str) -> str:
        """The token of a new pod on this Node, with the chart's service account."""
        spec = {"nodeName": node, "serviceAccountName": "gpuward"}
        pod = {"metadata": {"name": node}, "spec": {"containers": CONTAINERS, **spec}}
        self.create("/api/v1/namespaces/gpuward/pods", pod)
        return self.token_for("gpuward", "gpuward", node)

    def kubeconfig_with(self, token: str, path: Path) -> Path:
        path.write_text(self.kubeconfig.read_text().replace(self.token, token))
        return path

    def audited(self, namespace: str, account: str) -> list[Any]:
        """What the API server has logged of a service account's requests."""
        lines = self.kubeconfig.with_name("audit.log").read_text().split("\n")[:-1]
        user = f"system:serviceaccount:{namespace}:{account}"
        return [entry for entry in map(json.loads, lines) if entry["user"]["username"] == user]

    def create_node(
        self, name: str, taints: Sequence[Any] = (), labels: Any = None, gpus: int = 0
    ) -> Any:
        ready = {"type": "Ready", "status": "True", "reason": "KubeletReady"}
        room = {"cpu": "8", "memory": "8Gi", "pods": "110", "nvidia.com/gpu": str(gpus)}
        node = {
            "metadata": {"name": name, "labels": labels},
            "spec": {"taints": list(taints)},
            "status": {"conditions": [ready], "capacity": room, "allocatable": room},
        }
        return self.create("/api/v1/nodes", node)

    def label(self, name: str, labels: Any) -> None:
        assert self.patch_node(name, {"metadata": {"labels": labels}}) == 200

    def set_capacity(self, name: str, resources: dict[str, int]) -> None:
        status = {"status": {"capacity": {key: str(count) for key, count in resources.items()}}}
        path = f"/api/v1/nodes/{name}/status"
        assert self.request("PATCH", path, status, "application/merge-patch+json")[0] == 200

    def offer(
        self,
        name: str,
        devices: dict[str, dict[str, str]],
        pool: str = "",
        driver: str = "gpu.nvidia.com",
    ) -> None:
        """Publish a Node's ResourceSlice: each device's name, and its attributes."""
        listed = [
            {"name": device, "attributes": {key: {"string": text} for key, text in about.items()}}
            for device, about in devices.items()
        ]
        about = {"name": pool or name, "generation": 1, "resourceSliceCount": 1}
        spec = {"driver": driver, "nodeName": name, "pool": about, "devices": listed}
        self.create(SLICES, {"metadata": {"name": name}, "spec": spec})

    def allocate(self, claim: str, pool: str, **requests: list[str]) -> None:
        """Make a ResourceClaim with each request's devices. One named `admin` has admin access."""
        allowing = {"metadata": {"labels": {"resource.kubernetes.io/admin-access": "true"}}}
        self.request("PATCH", "/api/v1/namespaces/default", allowing, MERGE)
        asked, results = [], []
        for request, devices in requests.items():
            access = {"adminAccess": True} if request == "admin" else {}
            exactly = {"deviceClassName": "gpu", "count": len(devices), **access}
            asked.append({"name": request, "exactly": exactly})
            result = {"request": request, "driver": "gpu.nvidia.com", "pool": pool, **access}
            results += [{**result, "device": device} for device in devices]
        self.create(CLAIMS, {"metadata": {"name": claim}, "spec": {"devices": {"requests": asked}}})
        allocated = {"status": {"allocation": {"devices": {"results": results}}}}
        status, answer = self.request("PATCH", f"{CLAIMS}/{claim}/status", allocated, MERGE)
        assert status == 200, answer

    def create_daemon_set(self, namespace: str, app: str, **pod: Any) -> str:
        path, labels = f"/apis/apps/v1/namespaces/{namespace}/daemonsets", {"app": app}
        template = {"metadata": {"labels": labels}, "spec": {"containers": CONTAINERS, **pod}}
        spec = {"selector": {"matchLabels": labels}, "template": template}
        self.create(path, {"metadata": {"name": app, "labels": labels}, "spec": spec})
        return f"{path}/{app}"

    def slots(self, namespace: str) -> list[str]:
        return sorted(lease["spec"]["holderIdentity"] for lease in self.leases(namespace))

    def leases(self, namespace: str) -> list[Any]:
        """All but the cards' records."""
        return self.items(f"{LEASES(namespace)}?labelSelector=!gpuward.io/card")

    def node(self, name: str) -> Any:
        status, node = self.request("GET", f"/api/v1/nodes/{name}")
        assert status == 200, node
        return node

    def patch_node(self, name: str, patch: Any) -> int:
        return self.request(
            "PATCH", f"/api/v1/nodes/{name}", patch, "application/merge-patch+json"
        )[0]

    def taints(self, name: str) -> list[str]:
        taints = self.node(name)["spec"].get("taints", [])
        return [f"{taint['key']}={taint.get('value', '')}:{taint['effect']}" for taint in taints]

    def conditions(self, name: str) -> dict[str, str]:
        return {found["type"]: found["status"] for found in self.node(name)["status"]["conditions"]}


def wait_for(cluster: Cluster, name: str, taints: list[str], condition: str) -> None:
    tools.eventually(lambda: cluster.taints(name) == taints, f"taints {taints}")
    wanted = {"Ready": "True", "GPUUnhealthy": condition}
    tools.eventually(lambda: cluster.conditions(name) == wanted, f"conditions {wanted}")


def wait_for_label(cluster: Cluster, name: str, key: str, value: str) -> None:
    def has_it() -> bool:
        return cluster.node(name)["metadata"].get("labels", {}).get(f"gpuward.io/{key}") == value

    tools.eventually(has_it, f"label {key}={value}")


def let_it_reconcile(agent: Any, cluster: Cluster, name: str, cycles: int = 4) -> None:
    """Waits for some cycles, and then for a reconcile that has begun after them.

    An idle agent reconciles only about once a minute. So this wakes it with an empty ResourceSlice,
    which leaves the Node as it is: twice, since one reconcile may be under way already.
    """

    def status() -> Any:
        return agent.json("/api/v1/status")

    agent.until(lambda page: page.select("quarantine_mode"), "the agent to read its Node")
    agent.let_pass(cycles=cycles)
    tools.eventually(lambda: status()["validation"]["check"] != "node", "the agent's watches")
    pool = {"name": name, "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": "wake.example.com", "nodeName": name, "pool": pool}
    for request in (
        ("POST", SLICES, {"metadata": {"name": f"wake-{name}"}, "spec": spec}),
        ("DELETE", f"{SLICES}/wake-{name}"),
    ):
        before = status()["reconciles"]
        assert cluster.request(*request)[0] < 300
        tools.eventually(lambda before=before: status()["reconciles"] > before, "a reconcile")


@contextlib.contextmanager
def start_cluster(
    *,
    scheduler: bool = False,
    controllers: Sequence[str] = (),
    feature_gates: str = FEATURE_GATES,
    runtime_config: str = RUNTIME_CONFIG,
    api_flags: Sequence[str] = (),
    timeout: float = 90,
) -> Iterator[Cluster]:
    """Start the control plane; on exit stop it and delete its files.

    ``controllers`` names kube-controller-manager controllers to run, for example
    ``garbage-collector-controller``. On 1.34, ``taint-eviction-controller`` evicts
    nothing unless ``daemonset-controller`` runs too and builds its pod index.
    """
    with contextlib.ExitStack() as stack:
        work = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="cluster-")))
        api_port, etcd_port, peer_port, scheduler_port, manager_port = tools.free_ports(5)
        cluster = Cluster(api_port, secrets.token_hex(16), work / "tls.crt", work / "kubeconfig")
        _write_credentials(cluster, work)
        (work / "audit.json").write_text(json.dumps(AUDIT_POLICY))

        def launch(program: str, flags: list[str], ready: Callable[[], bool]) -> None:
            log = work / f"{program}.log"
            with log.open("wb") as output:
                process = subprocess.Popen(
                    [tools.require(program), *flags],
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                )
            # Its files are thrown away, so a graceful stop would only take time.
            stack.callback(process.wait)
            stack.callback(process.kill)
            _wait_until(ready, process, log, timeout)

        def healthy(port: int, path: str) -> Callable[[], bool]:
            server = Cluster(port, cluster.token, cluster.ca_file, cluster.kubeconfig)
            return lambda: server.request("GET", path)[0] == 200

        etcd_url, peer_url = f"http://{HOST}:{etcd_port}", f"http://{HOST}:{peer_port}"
        launch(
            "etcd",
            [
                f"--data-dir={work / 'etcd'}",
                f"--listen-client-urls={etcd_url}",
                f"--advertise-client-urls={etcd_url}",
                f"--listen-peer-urls={peer_url}",
                f"--initial-advertise-peer-urls={peer_url}",
                f"--initial-cluster=default={peer_url}",
            ],
            lambda: tools.is_listening(etcd_port),
        )
        common = [
            f"--bind-address={HOST}",
            f"--tls-cert-file={cluster.ca_file}",
            f"--tls-private-key-file={work / 'tls.key'}",
            f"--feature-gates={feature_gates}",
        ]
        launch(
            "kube-apiserver",
            [
                *common,
                f"--secure-port={api_port}",
                f"--advertise-address={HOST}",
                "--endpoint-reconciler-type=none",
                f"--etcd-servers={etcd_url}",
                "--service-cluster-ip-range=10.0.0.0/24",
                "--authorization-mode=RBAC",
                f"--token-auth-file={work / 'tokens.csv'}",
                f"--service-account-issuer={cluster.url}",
                f"--service-account-key-file={work / 'sa.key'}",
                f"--service-account-signing-key-file={work / 'sa.key'}",
                f"--runtime-config={runtime_config}",
                "--allow-privileged=true",
                f"--audit-policy-file={work / 'audit.json'}",
                f"--audit-log-path={work / 'audit.log'}",
                "--audit-log-maxsize=10000",  # In MB. Rotation would hide entries.
                # Both expect controllers: one to create default service accounts,
                # one to lift the not-ready taint from each new Node.
                "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
                *api_flags,
            ],
            lambda: (
                healthy(api_port, "/readyz")() and healthy(api_port, "/api/v1/namespaces/default")()
            ),
        )
        component = [*common, f"--kubeconfig={cluster.kubeconfig}", "--leader-elect=false"]
        if scheduler:
            launch(
                "kube-scheduler",
                [*component, f"--secure-port={scheduler_port}"],
                healthy(scheduler_port, "/readyz"),
            )
        if controllers:
            launch(
                "kube-controller-manager",
                [
                    *component,
                    f"--secure-port={manager_port}",
                    f"--controllers={','.join(controllers)}",
                ],
                healthy(manager_port, "/healthz"),
            )
        yield cluster


def _write_credentials(cluster: Cluster, work: Path) -> None:
    for arguments in (
        "genrsa -out sa.key 2048",
        "req -x509 -newkey rsa:2048 -nodes -days 2 -keyout tls.key -out tls.crt"
        f" -subj /CN=test-cluster -addext subjectAltName=IP:{HOST}",
    ):
        subprocess.run(
            [tools.require("openssl"), *arguments.split()],
            cwd=work,
            check=True,
            capture_output=True,
        )
    (work / "tokens.csv").write_text(f"{cluster.token},admin,admin,system:masters\n")
    server = {"server": cluster.url, "certificate-authority": str(cluster.ca_file)}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "test", "cluster": server}],
        "users": [{"name": "admin", "user": {"token": cluster.token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
        "current-context": "test",
    }
    cluster.kubeconfig.write_text(json.dumps(config))


def _wait_until(
    ready: Callable[[], bool], process: subprocess.Popen[bytes], log: Path, timeout: float
) -> None:
    deadline = time.monotonic() + timeout
    while process.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(OSError, http.client.HTTPException):
            if ready():
                return
        time.sleep(0.1)
    tail = log.read_text(errors="replace")[-2000:]
    raise RuntimeError(f"{log.stem} did not become ready:\n{tail}")
