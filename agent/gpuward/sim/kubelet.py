"""A simulated kubelet, which answers only the question of which pod holds which device."""

import contextlib
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc

from gpuward.cluster.workloads import pod_resources_pb2 as messages
from gpuward.cluster.workloads.kubelet import LIST_METHOD

NAMESPACE, RESOURCE = "simulated", "nvidia.com/gpu"


class SimulatedKubelet:
    """Changes to `pods` show in its next answer."""

    def __init__(self) -> None:
        self.pods: dict[str, list[str]] = {}  # By name, the UUIDs of each pod's GPUs.

    @contextlib.contextmanager
    def serving(self, folder: Path) -> Iterator[str]:
        """Yields the path at which an agent in this process finds its socket."""
        _, service, method = LIST_METHOD.split("/")
        handlers = {method: grpc.unary_unary_rpc_method_handler(lambda *_: self._answer())}
        server = grpc.server(
            ThreadPoolExecutor(1), [grpc.method_handlers_generic_handler(service, handlers)]
        )
        with contextlib.ExitStack() as stack:
            # The folder's own path may be longer than a socket's can be.
            descriptor = os.open(folder, os.O_PATH)
            stack.callback(os.close, descriptor)
            socket = f"/proc/self/fd/{descriptor}/kubelet.sock"
            server.add_insecure_port(f"unix:{socket}")
            server.start()
            stack.callback(lambda: server.stop(None).wait())
            yield socket

    def _answer(self) -> bytes:
        pods = []
        for name, uuids in dict(self.pods).items():  # A copy, since this is another thread.
            devices = messages.PluginDevices(resource=RESOURCE, ids=uuids)
            container = messages.Container(name="main", devices=[devices])
            pods.append(messages.Pod(name=name, namespace=NAMESPACE, containers=[container]))
        return bytes(messages.ListResponse(pods=pods).SerializeToString())
