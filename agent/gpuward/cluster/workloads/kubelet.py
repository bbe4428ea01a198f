"""Calls the kubelet's pod-resources API. gRPC is costly, so import this only where a kubelet is."""

from pathlib import Path

import grpc

from gpuward.cluster.workloads.grants import Grant
from gpuward.cluster.workloads.pod_resources_pb2 import ListResponse
from gpuward.model.workloads import Workload

LIST_METHOD = "/v1.PodResourcesLister/List"
TIMEOUT = 5
LARGEST_REPLY = 16 * 2**20


def list_grants(socket: Path) -> list[Grant]:
    """Every device that the kubelet has given to a container. Blocks, and raises OSError.

    Each call opens its own channel, so that a restart of the kubelet needs no handling.
    """
    options = [
        ("grpc.max_receive_message_length", LARGEST_REPLY),
        ("grpc.default_authority", "localhost"),
        ("grpc.enable_http_proxy", 0),
    ]
    try:
        with grpc.insecure_channel(f"unix:{socket}", options) as channel:
            call = channel.unary_unary(LIST_METHOD, response_deserializer=ListResponse.FromString)
            reply = call(b"", timeout=TIMEOUT)
    except grpc.RpcError as error:
        raise OSError(error.code().name.lower().replace("_", " ")) from None
    return _grants_in(reply)


def _grants_in(reply: ListResponse) -> list[Grant]:
    grants = []
    for pod in reply.pods:
        for container in pod.containers:
            workload = Workload(pod.namespace, pod.name, container.name)
            for devices in container.devices:
                grants += [Grant(workload, devices.resource, id_) for id_ in devices.ids]
            for claim in container.claims:
                grants += [
                    Grant(workload, device.driver, device.name, claim.name, device.pool)
                    for device in claim.devices
                ]
    return grants
