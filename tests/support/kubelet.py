"""A real standalone kubelet, with stand-ins for a container runtime and a device plugin.

Their messages are encoded here field by field, so that they do not depend on the agent's .proto.
"""

import contextlib
import json
import os
import shutil
import subprocess
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc

from tests.support import tools

NOBODY = 65534
CONFIG = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "featureGates": {"KubeletInUserNamespace": True},
    **dict.fromkeys(("enableServer", "cgroupsPerQOS", "failSwapOn", "failCgroupV1"), False),
    **dict.fromkeys(("makeIPTablesUtilChains", "localStorageCapacityIsolation"), False),
    "enforceNodeAllocatable": [],
    "healthzPort": 0,
    "authentication": {"webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "containerRuntimeEndpoint": "unix:///var/lib/kubelet/cri.sock",
    "staticPodPath": "/var/lib/kubelet/manifests",
    "fileCheckFrequency": "1s",
}


def _varint(value):
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)


def message(*fields):
    """A protobuf message, from each field's number and value."""
    encoded = []
    for tag, value in fields:
        if isinstance(value, int):
            encoded.append(_varint(tag << 3) + _varint(value))
        else:
            content = value.encode() if isinstance(value, str) else value
            encoded.append(_varint(tag << 3 | 2) + _varint(len(content)) + content)
    return b"".join(encoded)


def pod(name, *container_fields):
    return 1, message((1, name), (2, "default"), (3, message((1, "main"), *container_fields)))


def devices(resource, *ids):
    return 2, message((1, resource), *((2, id_) for id_ in ids))


def claim(name, pool, *device_names):
    listed = (message((2, "gpu.nvidia.com"), (3, pool), (4, device)) for device in device_names)
    return 5, message((2, name), (3, "default"), *((4, device) for device in listed))


class _Handler(grpc.GenericRpcHandler):
    def __init__(self, answers, stopping):
        self._answers, self._stopping = answers, stopping

    def service(self, details):
        answer = self._answers.get(details.method.rpartition("/")[2], b"")

        def stream(_request, _context):
            yield answer
            self._stopping.wait()

        if details.method.endswith("ListAndWatch"):
            return grpc.unary_stream_rpc_method_handler(stream)
        return None if answer is None else grpc.unary_unary_rpc_method_handler(lambda *_: answer)


@contextlib.contextmanager
def serving(socket, answers):
    """Serves gRPC. `answers` has each method's reply, empty by default. None is "unimplemented"."""
    stopping = threading.Event()
    server = grpc.server(ThreadPoolExecutor(8), [_Handler(answers, stopping)])
    server.add_insecure_port(f"unix:{socket}")
    server.start()
    socket.chmod(0o777)
    try:
        yield
    finally:
        stopping.set()
        server.stop(0).wait()


_DISK = message((1, 1), (2, message((1, "/var/lib/kubelet"))), (3, message((1, 1))))
RUNTIME = {
    "Version": message((1, "0.1.0"), (2, "stand-in"), (3, "1.0.0"), (4, "v1")),
    "Status": message(
        (
            1,
            message(
                *((1, message((1, kind), (2, 1))) for kind in ("RuntimeReady", "NetworkReady"))
            ),
        )
    ),
    "ImageFsInfo": message((1, _DISK), (2, _DISK)),
    "RuntimeConfig": None,
    "RunPodSandbox": None,
}


@contextlib.contextmanager
def real_kubelet(resource, device_ids):
    """Yields its folder, which holds `manifests/` and `pod-resources/kubelet.sock`."""
    with contextlib.ExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="kubelet-", dir="/tmp")))
        (root / "manifests").mkdir()
        (root / "config.json").write_text(json.dumps(CONFIG))
        shutil.copy(tools.require("kubelet"), root / "kubelet")
        # As root, even in namespaces of its own, it would tune the machine's kernel.
        user = {"user": NOBODY, "group": NOBODY, "extra_groups": []} if os.geteuid() == 0 else {}
        if user:
            os.chown(root, NOBODY, NOBODY)
        stack.enter_context(serving(root / "cri.sock", RUNTIME))
        script = (
            "mount -t tmpfs none /var/lib && mount -t tmpfs none /var/log && mkdir /var/lib/kubelet"
            ' && mount --bind "$0" /var/lib/kubelet && exec /var/lib/kubelet/kubelet'
            " --config /var/lib/kubelet/config.json --hostname-override here"
        )
        namespaces = [tools.require("unshare"), "-Urmnpf", "--mount-proc", "--kill-child"]
        if subprocess.run([*namespaces, "true"], **user).returncode:
            tools.missing("unprivileged user namespaces")
        kubelet = subprocess.Popen([*namespaces, "sh", "-c", script, root], cwd="/", **user)
        stack.callback(kubelet.wait)
        stack.callback(kubelet.kill)
        registry = root / "device-plugins/kubelet.sock"
        tools.eventually(lambda: registry.exists() or kubelet.poll() is not None, "the kubelet")
        healthy = message(*((1, message((1, id_), (2, "Healthy"))) for id_ in device_ids))
        plugin = {"ListAndWatch": healthy, "Allocate": message((1, b""))}
        stack.enter_context(serving(root / "device-plugins/gpu.sock", plugin))
        with grpc.insecure_channel(
            f"unix:{registry}", [("grpc.default_authority", "x")]
        ) as channel:
            register = channel.unary_unary("/v1beta1.Registration/Register")
            register(
                message((1, "v1beta1"), (2, "gpu.sock"), (3, resource)), 60, wait_for_ready=True
            )
        tools.eventually(
            (root / "device-plugins/kubelet_internal_checkpoint").exists, "its devices"
        )
        yield root
